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
    """The base class for a kind of tool, such as `http` or `sql`: its section in a tool's file, and its behaviour.

    Its fields are the section's keys. A subclass sets `key` and `backend`, and overrides only what differs.
    """

    key: ClassVar[str]
    """The YAML key, such as `http`, under which a tool's file configures this kind of tool."""
    backend: ClassVar[str]
    """The class that sends this kind of tool's calls, as "module:class". Only processes that send calls import it."""

    # What a tool's file may say.

    seconds: ClassVar[float | None] = None
    """The default timeout of this kind of tool's calls, in seconds. With None, it depends on the tool's effect."""
    is_read_only: ClassVar[bool] = False
    is_cacheable: ClassVar[bool] = True
    """Whether results may be cached, which they may not if they depend on more than the call's arguments."""
    can_refuse: ClassVar[bool] = False
    """Whether this kind of tool supports `result.refused_when`, which marks a result as a refusal with no effect."""
    reads_parameters: ClassVar[bool] = False
    """Whether `load` gets the tool's parameters from outside its file, such as from a function's signature."""
    tool_keys: ClassVar[tuple[str, ...]] = ()
    """The keys in this kind's section of a tool's file that name other tools, which must exist."""

    @classmethod
    def field_type(cls) -> object:
        """Return the pydantic type with which this kind's section, such as `http`, is parsed in a tool's file."""
        return cls | None

    @property
    def parameters(self) -> JsonObject | None:
        """Return the JSON Schema of the arguments, if this kind of tool defines them instead of the tool's file."""
        return None

    @property
    def usage(self) -> str:
        """Return how to call the tool. The model reads this after the tool's own description."""
        return ""

    def default_timeout(self, tool: "Tool") -> float:
        return self.seconds or (5.0 if tool.effect == "read" else 10.0)

    def check(self, tool: "Tool") -> None:
        """Raise `FieldError` if the tool's other keys, such as its effect, do not suit this kind of tool."""

    def load(self, tool: "Tool", source: Source, files: "Files", errors: list[ConfigError]) -> "Tool | None":
        """Return the tool with what it needs from other files, such as its Python function.

        If that fails, add to `errors` and return None.
        """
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
        """Return extra fields for the journal's copy of the tool's definition, such as parameters not in its file."""
        return {"parameters": self.parameters} if self.parameters else {}

    @classmethod
    def offline(cls, section: Json) -> Json:
        """Return this kind's section of a tool's file without addresses and credentials, for offline policy tests.

        Return None if policy does not need the section.
        """
        return None if cls.credential_keys else section

    # Toolsets: one file that stands for several tools.

    is_toolset: ClassVar[bool] = False
    discovers_members: ClassVar[bool] = False
    """Whether this kind's tools are listed by a server, as with MCP, so that the files do not give their names."""
    has_similar_members: ClassVar[bool] = False
    """Whether this kind's tools are described alike on purpose, so that loading does not warn of their similarity."""

    @property
    def members(self) -> dict[str, JsonObject]:
        """Return the definitions, by name, of the built-in tools that this kind provides, such as a browser's."""
        return {}

    # Credentials.

    credential_keys: ClassVar[tuple[str, ...]] = ()
    """The keys in this kind's section, such as `headers`, in which a `${VARIABLE}` may supply a credential."""

    @classmethod
    def written_credentials(cls, section: Json) -> dict[KeyPath, set[str]]:
        """Return the credentials that are written literally in this kind's section of a tool's file, by key path."""
        return {}

    @property
    def credentials(self) -> set[str]:
        return set()

    @property
    def hidden_in_results(self) -> set[str]:
        """Return the tool's secrets, such as its API key, which are hidden if they appear in a call's result."""
        return self.credentials

    @property
    def hidden_in_errors(self) -> set[str]:
        """Return every text that may be a secret of the tool, to hide in errors, where hiding more is harmless."""
        return self.credentials

    # How calls are judged and sent.

    masked_values: ClassVar[Literal["revealed", "tagged", "kept"]] = "revealed"
    """Which placeholders in a call's arguments are replaced by real values for this kind of tool.

    With `revealed`, those that the tool's `reveal` allows. `tagged` and `kept` are for Pawl's own stores, which get
    every value, tagged with its kind of data. The journal records `tagged` as a disclosure. It does not record `kept`,
    because such a store masks the values again.
    """
    data_kinds: ClassVar[tuple[str, ...]] = ()
    """The kinds of masked data that only this kind of tool produces."""
    supplied_arguments: ClassVar[tuple[str, ...]] = ()
    """The arguments that Pawl sets from earlier results in the run, such as the label of a browser page's element."""
    binds_values: ClassVar[bool] = False
    """Whether the argument `sql` is a statement in which placeholders' real values are bound as parameters."""
    fails_per_user: ClassVar[bool] = False
    """Whether each user has their own circuit breaker for this tool, as one user's bad calls can make it fail."""
    outlives_timeout: ClassVar[bool] = False
    """Whether a call keeps running in Pawl's own process after it times out, and so may still take effect."""

    @property
    def language(self) -> Language | None:
        """Return the language of the code that a model writes for this tool, if it writes any."""
        return None

    @property
    def input_tools(self) -> tuple[str, ...]:
        """Return the other tools whose latest results in the run are passed to each call of this tool."""
        return ()


class MemoryKind(ToolKind):
    """The base of the kind of tool that gives an agent long-term memory: `recall`, `remember` and `forget`.

    Pawl can call the first two automatically, at a run's start and end.
    """

    max_query_chars: ClassVar[int] = 1000

    recall_first: bool = True
    """Whether to fetch memories relevant to the task before the model's first turn. Flows and teams never do."""
    history: bool = True
    """Whether to store each task and its outcome in the agent's memory when the run ends.

    Child runs, killed runs, and runs that tried to forget something or used only memory tools are left out.
    """


def member_keys(effect: str, description: str, *required: str, **properties: JsonObject) -> JsonObject:
    """Return the definition of one tool of a built-in toolset, for `ToolKind.members`."""
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"effect": effect, "description": description, "parameters": parameters}


@cache
def tool_kinds() -> Mapping[str, type[ToolKind]]:
    """Return every kind of tool by its key, in the order of the list in `pawl.app`."""
    return {kind.key: kind for kind in listed_tool_kinds()}
