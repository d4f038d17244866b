"""tools/*.yaml: what a tool takes, what it does, and how it is reached."""

import re
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator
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
    OnOrOff,
    Strings,
    cel_over,
)
from pawl.workspace.functions import Function
from pawl.workspace.kinds.browser import GROUNDS, Browser
from pawl.workspace.kinds.built_in import BuiltIn
from pawl.workspace.kinds.http import PLACEHOLDER, Http
from pawl.workspace.kinds.knowledge import Search
from pawl.workspace.kinds.mcp import Mcp
from pawl.workspace.kinds.memory import Memory
from pawl.workspace.kinds.query import Query
from pawl.workspace.kinds.sandbox import Sandbox

SQL_PARAMETER = re.compile(r"(?<![:\w\\]):(\w+)(?![:\w])")  # SQLAlchemy's own rule
SQL_NOT_CODE = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\bE'(?:\\.|[^'\\])*'|'[^']*'|"[^"]*"|(\$(?:[a-z_]\w*)?\$).*?\1""", re.DOTALL | re.IGNORECASE
)
KINDS = ("http", "sql", "python", "query", "sandbox", "knowledge", "mcp", "browser", "memory")
CHECK_VARIABLES = ("args", "result")
LOOKUP_VARIABLES = ("args", "idempotency_key")

_COMPOSING_KEYWORDS = {"allOf", "anyOf", "oneOf", "if", "dependentSchemas", "$ref"}


def _check_binding(path: str) -> str:
    if not re.fullmatch(r"user\.(id|tenant|attributes\.[\w.-]+)", path):
        raise ValueError(f"cannot bind to '{path}'. Use user.id, user.tenant or user.attributes.NAME.")
    return path


def _taking_tokens(schema: Json) -> Json:
    """As the model is offered it. The tool's own schema is applied once the values are back."""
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


class Sql(Definition):
    """One statement, with arguments bound to its :parameters."""

    url: str
    """Any SQLAlchemy URL. A relative SQLite path starts at the workspace."""
    statement: str
    single: bool = False
    """Return the one row itself, or null, instead of a list of rows."""
    max_rows: Count = 1000

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if not re.match(r"[\w+]+://", self.url):
            raise FieldError("this is not a database URL. Write it like sqlite:///data.db.", "url")
        for name in SQL_PARAMETER.findall(" ".join(match[0] for match in SQL_NOT_CODE.finditer(self.statement))):
            advice = f"Take it out of the quotes, as in '%' || :{name} || '%', or write \\:{name} for the text itself."
            raise FieldError(f":{name} is inside quotes or a comment, where it cannot be bound. {advice}", "statement")
        return self


class Check(Definition):
    """A condition that a good result meets."""

    that: Annotated[str, cel_over(*CHECK_VARIABLES)]
    """CEL over args and result."""
    message: str | None = None
    """What the model is told when the condition fails."""

    @cached_property
    def expression(self) -> Expression:
        return Expression(self.that, CHECK_VARIABLES)


class Result(Definition):
    """How a result is judged, and how much of it the model sees."""

    json_schema: JsonSchema | None = Field(None, alias="schema")
    checks: tuple[Check, ...] = ()
    refused_when: Annotated[str, cel_over("result")] | None = None
    """CEL over result. If it is true, the tool has refused the call and changed nothing."""
    select: Strings | None = None
    """The fields that the model sees, as dotted paths. A path passes through lists."""
    trusted: Strings = ()
    """Fields that no outsider can write, as dotted paths. `*` is any key or, alone, the whole result."""
    mask: dict[str, Kind] = {}
    """Fields that are masked whatever they hold, as dotted paths, each with its kind of data."""
    max_chars: Annotated[int, Field(ge=100)] = 8000
    """The model sees at most this much, and is told of the cut."""

    @cached_property
    def validator(self) -> Schema | None:
        return None if self.json_schema is None else Schema(self.json_schema)

    @cached_property
    def refusal(self) -> Expression | None:
        return None if self.refused_when is None else Expression(self.refused_when, ("result",))


class Lookup(Definition):
    """A read that finds out whether a call with an unknown outcome took effect."""

    tool: Name
    arguments: dict[str, Annotated[str, cel_over(*LOOKUP_VARIABLES)]] = {}
    """The read's arguments, each as CEL over args and idempotency_key."""
    happened: Annotated[str, cel_over(*LOOKUP_VARIABLES, "result")]
    """CEL over args, idempotency_key and the read's result."""
    not_happened: Annotated[str, cel_over(*LOOKUP_VARIABLES, "result")] | None = None
    """Give this only if the service cannot still apply the call once `after` has passed."""
    after: Duration = 5.0
    """How long to wait before looking."""


class Cache(Definition):
    """Giving a user the result of their own earlier call with the same arguments."""

    fresh: Duration | None = None
    """How long it is given without asking the source."""
    stale: Duration | None = None
    """How long it is given, with its date, when the source is down."""


class Rest(Definition):
    """Sparing a source that is down."""

    after: Count = 5
    """Attempts in a row that timed out, found nobody there or met a server's error."""
    duration: Duration = Field(30.0, alias="for")


class ToolOptions(Definition):
    """What any tool may say, and so what may differ among the tools of a family."""

    description: str = ""
    """When to use it. By default, a Python tool's docstring or what an MCP server says."""
    effect: Annotated[Effect, Lower] = "write"
    """Only a family may leave it out."""
    roles: Names | None = None
    """Who may use it. By default, anyone who may start an agent that lists it."""
    bind: dict[str, Annotated[str, AfterValidator(_check_binding)]] = {}
    """Arguments taken from the caller's identity and hidden from the model."""
    timeout: Duration | None = None
    """For one attempt. By default 5s for a read and 10s for an effect, but more for kinds that compute."""
    idempotent: bool = False
    """True if sending a call again with the same Idempotency-Key cannot repeat its effect."""
    fallback: Name | None = None
    """A read to try with the same arguments when this read fails."""
    lookup: Lookup | None = None
    result: Result = Result()
    reveal: Strings = ()
    """Arguments in which tokens are replaced by the values that they stand for."""
    normalize: Strings = ()
    """Those under `reveal` that get a value in its normal form, such as +8613800138000, and not as it was typed."""
    accept_tokens: Strings = ()
    """Arguments of an effect in which a token may be sent as it is."""
    classification: Class = "internal"
    """Of its results."""
    cache: Cache | None = None
    rest: Rest = Rest()


class Tool(ToolOptions):
    """A tool."""

    name: Name
    parameters: JsonSchema = {"type": "object", "properties": {}}
    """The arguments, as JSON Schema. A Python tool's come from its signature."""
    http: Http | None = None
    sql: Sql | None = None
    python: str | None = None
    """A typed function: `file.py:function`, relative to the workspace, or `package.module:function`."""
    query: Query | None = None
    sandbox: Sandbox | None = None
    knowledge: Search | None = None
    mcp: Mcp | None = None
    browser: Browser | None = None
    memory: Annotated[Memory | None, OnOrOff] = None
    tools: dict[str, ToolOptions] = {}
    """For a family: what differs for one of its tools, under the name that the tool has there."""
    member: SkipJsonSchema[str | None] = None
    """Which of its family's tools this is. No file sets it."""
    agent: SkipJsonSchema[str | None] = None
    """The delegate that it stands for. No file sets it."""
    _function: Function | None = None

    @property
    def function(self) -> Function:
        """The code of a Python tool, as it was when the tool was loaded."""
        assert self._function
        return self._function

    def with_function(self, function: Function) -> Self:
        """Bind a Python tool's code to a copy of it, so that a reload cannot change what an admitted call runs."""
        bound = self.model_copy()
        bound._function = function
        return bound

    @property
    def kind(self) -> str:
        return next((kind for kind in KINDS if getattr(self, kind) is not None), "agent")

    @property
    def is_family(self) -> bool:
        return self.member is None and bool(self.mcp or self.browser or self.memory)

    @property
    def built_in(self) -> BuiltIn | None:
        return self.query or self.sandbox or self.knowledge

    @property
    def deadline(self) -> float:
        """Seconds allowed for one attempt."""
        if self.built_in or self.member:
            return self.timeout or (self.built_in.seconds if self.built_in else 30.0)
        return self.timeout or (10.0 if self.effect != "read" else 30.0 if self.python else 5.0)

    @property
    def repeatable(self) -> bool:
        return self.effect == "read" or self.idempotent

    def permits(self, user: User) -> bool:
        return self.roles is None or user.holds_any(self.roles)

    @property
    def properties(self) -> JsonObject:
        properties: JsonObject = self.closed_parameters.get("properties", {})
        return properties

    @property
    def supplied(self) -> tuple[str, ...]:
        """The arguments that Pawl takes from what the run has seen. They are never required of a caller."""
        return tuple(name for name in GROUNDS if name in self.properties) if self.browser else ()

    @property
    def hidden(self) -> tuple[str, ...]:
        """The arguments that neither a model nor an approver sets."""
        return (*self.bind, *self.supplied)

    @cached_property
    def closed_parameters(self) -> JsonObject:
        """The schema in force: an argument that the file does not list is refused, not passed on."""
        parameters = self.built_in.parameters if self.built_in else self.parameters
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
        parameters = dict(self.closed_parameters)
        if self.hidden or self.reveal:
            shown = {k: v for k, v in self.properties.items() if k not in self.hidden}
            parameters["properties"] = {k: _taking_tokens(v) if k in self.reveal else v for k, v in shown.items()}
        if self.bind:
            parameters["required"] = [k for k in parameters.get("required", ()) if k not in self.bind]
        usage = f"{self.description}\n{self.built_in.usage}".strip() if self.built_in else self.description
        return ToolSpec(name=self.name, description=usage, parameters=parameters)

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        given = self.model_fields_set
        if sum(getattr(self, kind) is not None for kind in (*KINDS, "agent")) != 1:
            raise ValueError(f"a tool needs one of {', '.join(map(repr, KINDS))}. Give exactly one.")
        if "effect" not in given and not self.is_family:
            raise FieldError("this key is required. Add it.", "effect")
        if "parameters" in given and (self.built_in or self.is_family):
            raise FieldError(f"a tool with '{self.kind}' has parameters of its own. Remove them.", "parameters")
        if self.built_in and self.effect != "read":
            raise FieldError(f"a tool with '{self.kind}' changes nothing. Write read.", "effect")
        if self.tools and not self.is_family:
            raise FieldError("only 'mcp', 'browser' and 'memory' have tools of their own. Remove it.", "tools")
        if self.is_family and ("__" in self.name or self.name.endswith("_")):
            raise FieldError("'__' joins this name to those of its tools. Choose one without.", "name")
        for key in given.intersection(("bind", "reveal", "normalize", "accept_tokens", "fallback", "lookup")):
            if self.is_family:
                raise FieldError("this differs from tool to tool. Move it under tools: {NAME: ...}.", key)
        return self

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if self.cache and (
            (self.effect != "read" and not self.is_family) or self.browser or self.sandbox or self.memory
        ):
            raise FieldError(
                "only a read whose result depends on its arguments alone may be cached. Remove it.", "cache"
            )
        if self.cache and self.knowledge:
            raise FieldError("a copy could hold passages that have since been removed. Remove it.", "cache")
        if self.memory and self.result.trusted:
            raise FieldError("a model wrote what is remembered, so it can vouch for no value. Remove it.", "result")
        if self.result.refused_when and self.kind not in ("http", "mcp", "python"):
            raise FieldError(
                "only 'http', 'mcp' and 'python' tools can refuse in a result. Use 'checks'.", "result", "refused_when"
            )
        if self.parameters.get("type", "object") != "object":
            raise FieldError("arguments are always an object. Write type: object.", "parameters", "type")
        if self.fallback and self.effect != "read":
            raise FieldError("only a read may have a fallback: an effect could happen twice. Remove it.", "fallback")
        if self.lookup and self.effect == "read":
            raise FieldError("a read is never in doubt, so it needs no lookup. Remove it.", "lookup")
        if self.http and self.effect == "read" and self.http.method in ("PUT", "PATCH", "DELETE"):
            raise FieldError(f"a {self.http.method} request is not a read. Use write or delete.", "effect")
        if self.http and PLACEHOLDER.search(re.split(r"[/?]", self.http.url.split("//", 1)[1])[0]):
            raise FieldError("an argument cannot choose the host. Write the host out.", "http", "url")
        for name in set(self.normalize).difference(self.reveal):
            raise FieldError(f"'{name}' gets no values to normalize. Add it to 'reveal'.", "normalize")
        for name in set(self.accept_tokens).intersection(self.reveal):
            raise FieldError(f"'{name}' is under 'reveal', so it gets values. Keep it in one list.", "accept_tokens")
        if self.python and "parameters" not in self.model_fields_set:
            return self  # checked again once the signature has been read
        for name, path in self._argument_uses():
            if name not in self.properties:
                raise FieldError(f"'{name}' is not among the parameters. {suggest(name, self.properties)}", *path)
        for name in self.bind:
            if self.sql and name not in SQL_PARAMETER.findall(self.sql.statement):
                raise FieldError(
                    f"the statement never uses :{name}, so it would see everyone's rows. Use it.", "bind", name
                )
        return self

    def _argument_uses(self) -> list[tuple[str, tuple[str, ...]]]:
        uses: list[tuple[str, tuple[str, ...]]] = [(name, ("bind", name)) for name in self.bind]
        uses += [(name, ("reveal",)) for name in self.reveal]
        uses += [(name, ("accept_tokens",)) for name in self.accept_tokens]
        if self.http:
            uses += [(name, ("http", "url")) for name in PLACEHOLDER.findall(self.http.url)]
            uses += [(name, ("http", "query")) for name in self.http.query]
            # With `body`, the others may name its fields.
            keys = ("header_arguments", *(() if self.http.body else ("joined", "styles", "files")))
            uses += [(name, ("http", key, name)) for key in keys for name in getattr(self.http, key)]
            uses += [(self.http.body, ("http", "body"))] if self.http.body else []
        if self.sql:
            uses += [(name, ("sql", "statement")) for name in SQL_PARAMETER.findall(self.sql.statement)]
        if "properties" in self.parameters and not self.parameters.keys() & _COMPOSING_KEYWORDS:
            uses += [(name, ("parameters", "required")) for name in self.parameters.get("required", ())]
        return uses
