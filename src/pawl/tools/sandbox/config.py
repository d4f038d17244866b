"""The section `sandbox` of a tool."""

from typing import Annotated, ClassVar

from pydantic import Field

from pawl.domain.quoting import Language
from pawl.domain.values import JsonObject
from pawl.workspace.fields import Duration, Names
from pawl.workspace.tool_kind import ToolKind

MAX_CODE_CHARS = 100_000


class Sandbox(ToolKind):
    """Runs Python that the model writes, in a sandbox. A program that passes its timeout is not retried.

    The files that it saves are given to the user. Those whose names start with a dot are ignored. Links, folders and
    any excess are named under `left_out`.
    """

    key = "sandbox"
    backend = "pawl.tools.sandbox.backend:SandboxBackend"
    seconds: ClassVar[float] = 60.0
    is_read_only = True
    is_cacheable = False
    tool_keys = ("inputs",)
    fails_per_user = True

    inputs: Names = ()
    """The tools whose latest successful result the code finds as NAME.json. It is masked and
    selected as for the model, but not cut short."""
    python: str | None = None
    """The interpreter, 3.9 or later, whose packages the code may import. By default, Pawl's own."""
    cpu: Duration = 20.0
    """The limit on processor time, in whole seconds."""
    memory_mib: Annotated[int, Field(ge=64, le=2**20)] = 1024
    """The limit on address space in MiB, which is more than the memory in use."""
    disk_mib: Annotated[int, Field(ge=1, le=2**20)] = 64
    """The limit on all the files that the code writes, in MiB. They are held in memory."""
    output_kib: Annotated[int, Field(ge=1, le=128)] = 64
    """The limit on what the code prints, in KiB. Code that prints more is stopped."""
    threads: Annotated[int, Field(ge=1, le=1024)] = 16
    """The limit on threads. There is only ever one process."""
    concurrent: Annotated[int, Field(ge=1, le=1024)] = 4
    """How many calls to this tool one server runs at a time. Others wait for up to half of the timeout."""

    @property
    def language(self) -> Language:
        return "python"

    @property
    def input_tools(self) -> tuple[str, ...]:
        return self.inputs

    @property
    def usage(self) -> str:
        usage = (
            "Runs a Python program. Print what you want to see. Files that it saves in the current folder are given "
            "to the user. It has no network, starts no processes, and keeps nothing from one call to the next."
        )
        if not self.inputs:
            return usage
        return (
            f"{usage} Do not copy data into the code: once you have called {' or '.join(self.inputs)}, the latest "
            f"result is in a JSON file named after the tool, so use json.load(open('{self.inputs[0]}.json')). "
            "Where it prints a token as [~EMAIL_1], write [EMAIL_1]."
        )

    @property
    def parameters(self) -> JsonObject:
        code = {"type": "string", "description": "The whole program.", "maxLength": MAX_CODE_CHARS}
        return {"type": "object", "properties": {"code": code}, "required": ["code"]}
