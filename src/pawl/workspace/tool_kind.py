"""The protocol that every kind of tool follows.

To add a kind, extend `ToolKind` in the `config.py` of its folder, write its `Backend`, and list it in `pawl.app`.
The loader and the kernel use these classes, so their modules import no SQL, no asyncio and nothing heavy.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pawl.domain.quoting import Language
from pawl.domain.values import Json, JsonObject
from pawl.registry import listed_tool_kinds
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.fields import Definition, KeyPath

if TYPE_CHECKING:
    from pawl.workspace.agents import Agent
    from pawl.workspace.files import Files
    from pawl.workspace.references import DefinitionSet
    from pawl.workspace.rules import Rule
    from pawl.workspace.settings import Settings
    from pawl.workspace.tools import Tool


class ToolKind(Definition):
    """The section of a tool's file that says how it is reached, and all that Pawl has to know about that kind.

    Its fields are the section's keys. A kind sets `key` and `backend`, and overrides only what differs.
    """

    key: ClassVar[str]
    """The section's key in a tool's file, such as `http`."""
    backend: ClassVar[str]
    """The `Backend` that sends its calls, as "module:class". It is imported only by processes that send calls."""

    # What a tool's file may say.

    seconds: ClassVar[float | None] = None
    """The default timeout in seconds. Without one, the timeout depends on the tool's effect."""
    is_read_only: ClassVar[bool] = False
    is_cacheable: ClassVar[bool] = True
    """Whether results may be cached, which they may not if they depend on more than the call's arguments."""
    can_refuse: ClassVar[bool] = False
    """Whether `result.refused_when` applies."""
    reads_parameters: ClassVar[bool] = False
    """Whether `load` gets the tool's parameters from outside its file, such as from a function's signature."""
    tool_keys: ClassVar[tuple[str, ...]] = ()
    """The section's keys whose values are names of other tools."""

    @classmethod
    def field_type(cls) -> object:
        """Return the type of the section's field in a tool."""
        return cls | None

    @property
    def parameters(self) -> JsonObject | None:
        """Return the JSON Schema of the arguments, if the kind fixes them."""
        return None

    @property
    def usage(self) -> str:
        """Return how to call the tool. The model reads this after the tool's own description."""
        return ""

    def default_timeout(self, tool: "Tool") -> float:
        return self.seconds or (5.0 if tool.effect == "read" else 10.0)

    def check(self, tool: "Tool") -> None:
        """Raise `FieldError` if the rest of the tool's file does not suit this section."""

    def load(self, tool: "Tool", source: Source, files: "Files", errors: list[ConfigError]) -> "Tool | None":
        """Complete the tool from other files of the workspace, or return None after adding to `errors`."""
        return tool

    def check_references(self, root: Path, source: Source, settings: "Settings | None") -> Iterator[ConfigError]:
        """Yield an error for each file or setting that this section needs, and that is missing."""
        return iter(())

    def warnings(
        self, tool: "Tool", agent: "Agent", source: Source, rules: "DefinitionSet[Rule]"
    ) -> Iterator[ConfigError]:
        """Yield warnings about this agent's use of the tool. `source` is where the agent is defined."""
        return iter(())

    @property
    def code_digest(self) -> str | None:
        """Return the digest of any code that the tool runs. It is part of the tool's version."""
        return None

    def snapshot_fields(self) -> JsonObject:
        """Return what the stored definition holds besides the file's own text."""
        return {"parameters": self.parameters} if self.parameters else {}

    @classmethod
    def offline(cls, section: Json) -> Json:
        """Return the section without addresses and credentials, for testing policy. None if policy does not need it."""
        return None if cls.credential_keys else section

    # Toolsets: one file that stands for several tools.

    is_toolset: ClassVar[bool] = False
    discovers_members: ClassVar[bool] = False
    """Whether a server lists the tools, so that their names are not known from the files."""
    has_similar_members: ClassVar[bool] = False
    """Whether this kind's tools have similar descriptions on purpose, so that no warning is given."""

    @property
    def members(self) -> dict[str, JsonObject]:
        """Return the definitions, by name, of the built-in tools that this kind provides, such as a browser's."""
        return {}

    # Credentials.

    credential_keys: ClassVar[tuple[str, ...]] = ()
    """The section's keys into which a credential may be filled."""

    @classmethod
    def written_credentials(cls, section: Json) -> dict[KeyPath, set[str]]:
        """Return what looks like a credential at each place in a section whose variables are not filled in."""
        return {}

    @property
    def credentials(self) -> set[str]:
        return set()

    @property
    def hidden_in_results(self) -> set[str]:
        """Return the texts to hide if a result repeats them."""
        return self.credentials

    @property
    def hidden_in_errors(self) -> set[str]:
        """Return the texts to hide if an error repeats them. Hiding too much does an error no harm."""
        return self.credentials

    # How calls are judged and sent.

    masked_values: ClassVar[Literal["revealed", "tagged", "kept"]] = "revealed"
    """How placeholders in a call's arguments are restored.

    With `revealed`, the tool gets the values that `reveal` allows. `tagged` and `kept` are for Pawl's own stores, which
    get every value tagged with its kind. `tagged` is recorded as a disclosure. `kept` is not, because the store keeps
    the values masked.
    """
    data_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of masked data that only this kind of tool produces."""
    supplied_arguments: ClassVar[tuple[str, ...]] = ()
    """The arguments that Pawl fills in from what the run has seen."""
    binds_values: ClassVar[bool] = False
    """Whether the argument `sql` is a statement in which placeholders' real values are bound as parameters."""
    fails_per_user: ClassVar[bool] = False
    """Whether a call can fail because of what the model wrote, so that each user needs their own circuit breaker."""
    outlives_timeout: ClassVar[bool] = False
    """Whether an abandoned attempt goes on in Pawl's own process, and so may still take effect."""

    @property
    def language(self) -> Language | None:
        """Return the language of the code that a model writes for this tool, if it writes any."""
        return None

    @property
    def input_tools(self) -> tuple[str, ...]:
        """Return the tools whose latest results each call is given."""
        return ()


class MemoryKind(ToolKind):
    """A kind that provides the tools `recall`, `remember` and `forget`. Pawl can call the first two automatically."""

    max_query_chars: ClassVar[int] = 1000

    recall_first: bool = True
    """Whether to fetch memories relevant to the task before the model's first turn. Flows and teams never do."""
    history: bool = True
    """Whether to remember each task and its outcome when its run ends. Children, killed runs, and
    runs that tried to forget or used only memory are left out."""


def member_keys(effect: str, description: str, *required: str, **properties: JsonObject) -> JsonObject:
    """Return the definition of one tool of a built-in toolset, for `ToolKind.members`."""
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"effect": effect, "description": description, "parameters": parameters}


@cache
def tool_kinds() -> Mapping[str, type[ToolKind]]:
    """Return every kind of tool by its key, in the order of the list in `pawl.app`."""
    return {kind.key: kind for kind in listed_tool_kinds()}
