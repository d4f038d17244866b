"""The keys of tools/*.yaml: what a tool takes, what it does, and how it is reached."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Annotated, Any, Self, TypeVar, cast

from pydantic import AfterValidator, Field, create_model, model_validator
from pydantic.json_schema import SkipJsonSchema

from pawl.domain.errors import suggest
from pawl.domain.expressions import Expression
from pawl.domain.models import ToolSpec
from pawl.domain.schemas import Schema
from pawl.domain.tools import Effect
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject
from pawl.workspace.fields import (
    Class,
    Count,
    Definition,
    Duration,
    FieldError,
    JsonSchema,
    Kind,
    Lower,
    Name,
    Names,
    Strings,
    cel_over,
)
from pawl.workspace.tool_kind import ToolKind, tool_kinds

CHECK_VARIABLES = ("args", "result")
LOOKUP_VARIABLES = ("args", "idempotency_key")

K = TypeVar("K", bound=ToolKind)

_DELEGATION = ToolKind.model_construct()
"""The `ToolKind` of a tool that delegates a task to another agent. It overrides no default."""
_COMPOSING_KEYWORDS = {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "$ref"}


def _check_binding(path: str) -> str:
    if not re.fullmatch(r"user\.(id|tenant|attributes\.[\w.-]+)", path):
        raise ValueError(f"cannot bind to '{path}'. Use user.id, user.tenant or user.attributes.NAME.")
    return path


def _taking_tokens(schema: Json) -> Json:
    """Loosen an argument's JSON Schema so that a model can pass a placeholder, such as `[EMAIL_1]`, for the value.

    The tool's own schema is applied once the real values have been restored.
    """
    if not isinstance(schema, dict):
        return schema
    note = "A masked value's token is welcome here, brackets included."
    return _loosened(schema) | {"description": f"{schema.get('description', '')} {note}".strip()}


def _loosened(schema: Json) -> Json:
    if isinstance(schema, list):
        return [_loosened(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    loose = {key: part for key, part in schema.items() if key not in ("format", "pattern", "minLength", "maxLength")}
    loose |= {key: _loosened(loose[key]) for key in ("items", "anyOf") if key in loose}
    if "properties" in loose:
        loose["properties"] = {name: _loosened(part) for name, part in loose["properties"].items()}
    return loose | {"type": [loose["type"], "string"]} if loose.get("type") in ("integer", "number") else loose


class Check(Definition):
    """A condition that a tool's result must meet to count as correct."""

    that: Annotated[str, cel_over(*CHECK_VARIABLES)]
    """The CEL condition that the tool's `result` must meet. It can also read the call's `args`."""
    message: str | None = None
    """What the model is told when the tool's result fails this check."""

    @cached_property
    def expression(self) -> Expression:
        return Expression(self.that, CHECK_VARIABLES)


class Result(Definition):
    """How a tool's result is checked, and how much of it the model sees.

    A dotted path passes through lists, and covers everything below it.
    """

    json_schema: JsonSchema | None = Field(None, alias="schema")
    """A JSON Schema that the result must satisfy."""
    checks: tuple[Check, ...] = ()
    """The conditions that the tool's result must meet to count as correct."""
    refused_when: Annotated[str, cel_over("result")] | None = None
    """A condition over `result` that means that the tool refused the call and changed nothing. It
    applies to HTTP 2xx, MCP and Python results. If it cannot be evaluated, the call counts as
    made."""
    select: Strings | None = None
    """The fields of the tool's result that the model sees, as dotted paths. By default, all."""
    trusted: Strings = ()
    """The fields of the tool's result that no outsider can write, so that policy may trust their values.

    Each is a dotted path. `*` is any key or, alone, the whole result.
    """
    mask: dict[str, Kind] = {}
    """The fields of the tool's result that are always replaced by placeholders, each with its kind of data.

    They are dotted paths. In an error, only a plain field of that name is covered.
    """
    max_chars: Annotated[int, Field(ge=100)] = 8000
    """The most characters of the tool's result that the model sees. The model is told when a result was cut."""

    @cached_property
    def validator(self) -> Schema | None:
        return None if self.json_schema is None else Schema(self.json_schema)

    @cached_property
    def refusal(self) -> Expression | None:
        return None if self.refused_when is None else Expression(self.refused_when, ("result",))


class Lookup(Definition):
    """A read-only call that finds out whether an earlier call took effect, when that is unknown, as after a timeout."""

    tool: Name
    """The read-only tool that finds out whether a call took effect.

    It needs no whitelist entry, but roles, policy and operators' pauses and kills apply.
    """
    arguments: dict[str, Annotated[str, cel_over(*LOOKUP_VARIABLES)]] = {}
    """The arguments of the read-only call, each as CEL over the original call's `args` and `idempotency_key`."""
    happened: Annotated[str, cel_over(*LOOKUP_VARIABLES, "result")]
    """A CEL condition that is true if the call whose outcome is unknown did take effect.

    It can read that call's `args` and `idempotency_key`, and the `result` of the read-only call that checks.
    """
    not_happened: Annotated[str, cel_over(*LOOKUP_VARIABLES, "result")] | None = None
    """A CEL condition that is true if the call whose outcome is unknown had no effect.

    Give it only if the service cannot still apply the call once the time in `after` has passed.
    """
    after: Duration = 5.0
    """How long to wait after a call's outcome becomes unknown before checking whether it took effect."""


class Cache(Definition):
    """Reuses the result of a read-only call for the same user, roles, arguments and tool definition.

    After a run has made a call with a side effect, it gets no result cached before that call. A result is dropped if
    its run is erased, or if a later result of the same call fails its checks.
    """

    fresh: Duration | None = None
    """How long a cached result is reused without calling the tool again."""
    stale: Duration | None = None
    """How old a cached result may be to be used, labelled with its date, while the tool's service is down.

    It is preferred to the tool's `fallback`.
    """


class BreakerConfig(Definition):
    """The settings of a tool's circuit breaker, which stops calls to the tool while its service is down."""

    after: Count = 5
    """How many attempts in a row must time out, fail to connect or meet a server error to open the breaker."""
    duration: Duration = Field(30.0, alias="for")
    """How long the circuit breaker stops calls to the tool once it has opened."""


class ToolOptions(Definition):
    """The keys that any tool can have. A file with several tools, such as an MCP server's, can set them for each."""

    description: str = ""
    """When to use the tool. The model reads this. By default, a Python tool's docstring or an MCP
    server's text."""
    effect: Annotated[Effect, Lower] = "write"
    """What calling the tool does, such as `read` or `write`. Anything but `read` counts as a side effect.

    It is required, except for the tools of a toolset such as an MCP server, to which the default applies.
    """
    roles: Names | None = None
    """The roles that may use the tool. By default, anyone who may start an agent that lists it."""
    bind: dict[str, Annotated[str, AfterValidator(_check_binding)]] = {}
    """Arguments that are hidden from the model, and taken from `user.id`, `user.tenant` or
    `user.attributes.NAME`. A missing attribute denies the call."""
    timeout: Duration | None = None
    """The deadline for one attempt at a call. By default 5s for a read, and 10s for a call with a side effect.

    The default is 30s for a Python read and for `mcp`, `query`, `browser`, `knowledge` and `memory`, and 60s for
    `sandbox`.
    """
    idempotent: bool = False
    """Whether sending a call again with the same idempotency key cannot repeat its effect."""
    fallback: Name | None = None
    """Another read-only tool to call with the same arguments when this read-only tool fails.

    It needs no whitelist entry, but must pass roles and policy.
    """
    lookup: Lookup | None = None
    result: Result = Result()
    reveal: Strings = ()
    """The arguments in which placeholders are replaced by their real values."""
    normalize: Strings = ()
    """The arguments, among those in `reveal`, that get a masked value in its standard form and not as typed.

    A phone number, for example, is then sent as +8613800138000.
    """
    accept_tokens: Strings = ()
    """The arguments in which a tool with a side effect may be sent a placeholder itself, such as `[EMAIL_1]`."""
    classification: Class = "internal"
    """The data classification of the tool's results."""
    cache: Cache | None = None
    rest: BreakerConfig = BreakerConfig()


class _NamedTool(ToolOptions):
    """A base of `Tool` that puts these keys first. Key order matters, because cache keys hash the definition."""

    name: Name
    """The name by which agents, policy and the model refer to the tool."""
    parameters: JsonSchema = {"type": "object", "properties": {}}
    """The arguments. A Python tool's come from its signature. Unlisted arguments are refused,
    unless the schema has `additionalProperties` or no `properties`. Nested objects are open.
    Top-level defaults are filled in before policy. An unknown keyword is an error. The formats
    `time` and `duration` are ISO 8601, and `date-time` needs an offset, which `iso-date-time` does
    not."""


class Tool(_NamedTool):
    """A tool, of any kind. `tool_model()` extends this with a field for each kind's section, and parses files."""

    tools: dict[str, ToolOptions] = {}
    """For a toolset (`mcp`, `browser` or `memory`): keys to override for single tools, by each tool's own name."""
    member: SkipJsonSchema[str | None] = None
    """For a tool of a toolset, its own name within the toolset. No file sets it."""
    agent: SkipJsonSchema[str | None] = None
    """For a tool that stands for a delegate, the name of that agent. No file sets it."""

    @cached_property
    def kind(self) -> str:
        """Return the kind of tool, such as `http` or `sql`, or `agent` if it delegates to another agent."""
        return next((kind for kind in tool_kinds() if getattr(self, kind) is not None), "agent")

    @property
    def config(self) -> ToolKind:
        """Return the section that says how the tool is reached, such as its `http` section."""
        config: ToolKind = _DELEGATION if self.agent is not None else getattr(self, self.kind)
        return config

    def config_as(self, kind: type[K]) -> K:
        """Return the tool's kind-specific settings, such as its `http` section, typed as the class `kind`.

        The caller must know that the tool is of that kind.
        """
        config = self.config
        assert isinstance(config, kind)
        return config

    def with_config(self, config: ToolKind) -> Self:
        """Return a copy of the tool with its kind's section, such as `http`, replaced by `config`."""
        return self.model_copy(update={self.kind: config})

    @property
    def is_toolset(self) -> bool:
        return self.member is None and self.config.is_toolset

    @property
    def deadline(self) -> float:
        """Return the seconds that one attempt at a call may take."""
        return self.timeout or self.config.default_timeout(self)

    @property
    def repeatable(self) -> bool:
        """Tell whether sending a call twice is harmless."""
        return self.effect == "read" or self.idempotent

    def permits(self, user: User) -> bool:
        return self.roles is None or user.holds_any(self.roles)

    @property
    def properties(self) -> JsonObject:
        properties: JsonObject = self.closed_parameters.get("properties", {})
        return properties

    @property
    def supplied(self) -> tuple[str, ...]:
        """Return the arguments that Pawl sets from the run's earlier results, which no caller has to give."""
        return tuple(name for name in self.config.supplied_arguments if name in self.properties)

    @property
    def hidden(self) -> tuple[str, ...]:
        """Return the arguments that Pawl sets, and that neither a model nor an approver can."""
        return (*self.bind, *self.supplied)

    @cached_property
    def closed_parameters(self) -> JsonObject:
        """Return the JSON Schema that arguments are validated against, which by default refuses unlisted ones."""
        parameters = self.config.parameters or self.parameters
        schema, keywords = {"type": "object", **parameters}, parameters.keys()
        if keywords & {"additionalProperties", "unevaluatedProperties"}:
            return schema
        if keywords & _COMPOSING_KEYWORDS:  # their branches may list arguments too
            return schema | {"unevaluatedProperties": False}
        return schema | {"additionalProperties": False} if "properties" in keywords else schema

    @cached_property
    def validator(self) -> Schema:
        return Schema(self.closed_parameters)

    @cached_property
    def offer(self) -> ToolSpec:
        """Return the tool as a model is shown it: without hidden arguments, and accepting placeholders."""
        parameters = dict(self.closed_parameters)
        if self.hidden or self.reveal:
            shown = {k: v for k, v in self.properties.items() if k not in self.hidden}
            parameters["properties"] = {k: _taking_tokens(v) if k in self.reveal else v for k, v in shown.items()}
        if self.bind:
            parameters["required"] = [k for k in parameters.get("required", ()) if k not in self.bind]
        usage = f"{self.description}\n{self.config.usage}".strip() if self.config.usage else self.description
        return ToolSpec(name=self.name, description=usage, parameters=parameters)

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        given, kinds = self.model_fields_set, tool_kinds()
        if sum(getattr(self, kind) is not None for kind in (*kinds, "agent")) != 1:
            raise ValueError(f"a tool needs one of {', '.join(map(repr, kinds))}. Give exactly one.")
        if "effect" not in given and not self.is_toolset:
            raise FieldError("this key is required. Add it.", "effect")
        if "parameters" in given and (self.config.parameters or self.is_toolset):
            raise FieldError(f"a tool with '{self.kind}' has parameters of its own. Remove them.", "parameters")
        if self.config.is_read_only and self.effect != "read":
            raise FieldError(f"a tool with '{self.kind}' changes nothing. Write read.", "effect")
        if self.tools and not self.is_toolset:
            toolsets = _listed(key for key, kind in kinds.items() if kind.is_toolset)
            raise FieldError(f"only {toolsets} have tools of their own. Remove it.", "tools")
        if self.is_toolset and ("__" in self.name or self.name.endswith("_")):
            raise FieldError("'__' joins this name to those of its tools. Choose one without.", "name")
        for key in given.intersection(("bind", "reveal", "normalize", "accept_tokens", "fallback", "lookup")):
            if self.is_toolset:
                raise FieldError("this differs from tool to tool. Move it under tools: {NAME: ...}.", key)
        return self

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.cache and not (self.config.is_cacheable and (self.effect == "read" or self.is_toolset)):
            raise FieldError(
                "only a read whose result depends on its arguments alone may be cached. Remove it.", "cache"
            )
        if self.result.refused_when and not self.config.can_refuse:
            refusing = _listed(sorted(key for key, kind in tool_kinds().items() if kind.can_refuse))
            raise FieldError(f"only {refusing} tools can refuse in a result. Use 'checks'.", "result", "refused_when")
        if self.parameters.get("type", "object") != "object":
            raise FieldError("arguments are always an object. Write type: object.", "parameters", "type")
        if self.fallback and self.effect != "read":
            raise FieldError("only a read may have a fallback: an effect could happen twice. Remove it.", "fallback")
        if self.lookup and self.effect == "read":
            raise FieldError("a read is never in doubt, so it needs no lookup. Remove it.", "lookup")
        for name in set(self.normalize).difference(self.reveal):
            raise FieldError(f"'{name}' gets no values to normalize. Add it to 'reveal'.", "normalize")
        for name in set(self.accept_tokens).intersection(self.reveal):
            raise FieldError(f"'{name}' is under 'reveal', so it gets values. Keep it in one list.", "accept_tokens")
        if self.config.reads_parameters and "parameters" not in self.model_fields_set:
            return self  # checked again once they have been read
        for name in self.bind:
            self.require_parameters([name], "bind", name)
        self.require_parameters(self.reveal, "reveal")
        self.require_parameters(self.accept_tokens, "accept_tokens")
        self.config.check(self)
        if "properties" in self.parameters and not self.parameters.keys() & _COMPOSING_KEYWORDS:
            self.require_parameters(self.parameters.get("required", ()), "parameters", "required")
        return self

    def require_parameters(self, names: Iterable[str], *path: str) -> None:
        """Raise `FieldError` at `path` unless each of these is one of the tool's parameters."""
        for name in names:
            if name not in self.properties:
                raise FieldError(f"'{name}' is not among the parameters. {suggest(name, self.properties)}", *path)


def _listed(keys: Iterable[str]) -> str:
    *others, last = map(repr, keys)
    return f"{', '.join(others)} and {last}" if others else last


@cache
def tool_model() -> type[Tool]:
    """Return the model of a tool's file: `Tool` with an optional field for each kind."""
    sections: dict[str, Any] = {key: (kind.field_type(), None) for key, kind in tool_kinds().items()}
    bases: tuple[Any, ...] = (Tool, create_model("Sections", __base__=_NamedTool, **sections))
    return cast(type[Tool], create_model("Tool", __base__=bases, __doc__="A tool."))
