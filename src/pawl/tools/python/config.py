"""The `python` setting in a tool's file, which names the function to call."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainSerializer

from pawl.domain.values import JsonObject
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.files import Files
from pawl.workspace.functions import FunctionError, ToolFunction
from pawl.workspace.tool_kind import ToolKind
from pawl.workspace.tools import Tool

_HELP = "Calls a typed Python function: `file.py:function`, relative to the workspace, or `package.module:function`."


class Python(ToolKind):
    """A Python function. The file gives only the reference to it, as text."""

    key = "python"
    backend = "pawl.tools.python.backend:PythonBackend"
    can_refuse = True
    reads_parameters = True
    outlives_timeout = True

    reference: str
    _function: ToolFunction | None = None

    @classmethod
    def field_type(cls) -> object:
        parse = AfterValidator(lambda reference: cls(reference=reference))
        write = PlainSerializer(lambda config: config.reference)
        return Annotated[Annotated[str, parse, write] | None, Field(description=_HELP)]

    @property
    def function(self) -> ToolFunction:
        """Return the tool's Python function as it was when the tool was loaded, even if its file has changed since."""
        assert self._function
        return self._function

    def with_function(self, function: ToolFunction) -> Self:
        """Return a copy of these settings with the function, so a reload cannot change an allowed call's code."""
        bound = self.model_copy()
        bound._function = function
        return bound

    def default_timeout(self, tool: Tool) -> float:
        return 30.0 if tool.effect == "read" else 10.0

    def load(self, tool: Tool, source: Source, files: Files, errors: list[ConfigError]) -> Tool | None:
        """Import the function, and take the tool's parameters and default description from it."""
        try:
            function = files.function(self.reference)
        except FunctionError as error:
            errors.append(source.error(str(error), "python"))
            return None
        if "parameters" in source.value:
            problem = "a Python tool's parameters come from its signature. Remove them."
            errors.append(source.error(problem, "parameters"))
            return None
        described = {"description": function.description, **source.value, "parameters": function.parameters}
        complete = source.parse(type(tool), errors, described)
        return complete.with_config(self.with_function(function)) if complete else None

    @property
    def code_digest(self) -> str:
        return self.function.source_digest

    def snapshot_fields(self) -> JsonObject:
        return {"parameters": self.function.parameters, "source_digest": self.code_digest}
