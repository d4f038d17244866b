"""pawl.yaml: the sections that Pawl's core reads, and how features add their own."""

import zoneinfo
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar, cast

from pydantic import Field, SecretStr, create_model, field_validator, model_validator

from pawl.domain.classification import Classification
from pawl.domain.errors import suggest
from pawl.domain.users import PRIVILEGED_ROLES
from pawl.domain.values import JsonObject
from pawl.registry import parts
from pawl.workspace.documents import ConfigError
from pawl.workspace.fields import (
    BrokenSection,
    Class,
    Count,
    Definition,
    Duration,
    FieldError,
    Kind,
    Lower,
    Name,
    Names,
    OneOrMany,
    OnOrOff,
    Section,
    Url,
)
from pawl.workspace.sections.access import Console, Cors, Oidc
from pawl.workspace.sections.directory import Cover, Directory
from pawl.workspace.sections.keys import IssuerConfig, KeyStores
from pawl.workspace.sections.masking import Masking
from pawl.workspace.sections.network import Network, Remote, share_network
from pawl.workspace.sections.opa import Opa
from pawl.workspace.sections.quotas import Quota

if TYPE_CHECKING:
    from pawl.workspace.references import CheckContext


class Embedded(Definition):
    """A model that Pawl serves itself, with llama.cpp on loopback. It replaces `base_url` and `model`."""

    source: str
    """A Hugging Face repository, or the path of a GGUF file or a folder."""
    file: str | None = None
    """Which GGUF file to load, where the source has several."""
    context: Annotated[int, Field(ge=256)] = 8192
    """The context length, in tokens."""
    threads: Count | None = None
    """How many CPU threads to use. By default, one for each core."""


class Price(Definition):
    """What a model costs, in the workspace's `currency`. Behaviour monitoring, evaluations and metrics use it."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """The price of a million input tokens."""
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    """The price of a million output tokens."""


class Model(Remote):
    """A language model, either behind an OpenAI-compatible server or embedded."""

    base_url: Url | None = None
    """The server's address, usually ending in /v1."""
    model: str | None = None
    """The model's name on that server."""
    embedded: Embedded | None = None
    calling: Annotated[Literal["native", "json", "auto"], Lower] = "auto"
    """How the model calls tools: natively, as schema-constrained JSON, or whichever a probe finds to work."""
    api_key: SecretStr | None = None
    """The key that is sent as a bearer token. Without one, `user:password@` in the address is sent
    as Basic authentication."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate. No other CA is then trusted."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    """The sampling temperature. If it is not set, some model families have a default of their own.

    That is 0.7 for Qwen3, 0.6 for Qwen3 with thinking, QwQ and DeepSeek-R1, and 1 for gpt-oss.
    """
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    """The probability mass to sample from. If it is not set: 0.8 for Qwen3, 0.95 for Qwen3 with
    thinking, QwQ and DeepSeek-R1, 1 for gpt-oss, and otherwise the server's default."""
    seed: int | None = None
    """The sampling seed that is sent with each request."""
    max_output_tokens: Count = 1024
    """The most tokens in one reply, thinking included. If it is not set, Qwen3 gets 4096 and a
    model that thinks gets 8192, but no more than half of the context."""
    context: Annotated[int, Field(ge=256)] | None = None
    """The context length in tokens. Set it if the server does not report one, or to stay within less."""
    thinking: bool | None = None
    """Whether a reasoning model thinks, sent as `chat_template_kwargs.enable_thinking`. By default
    it is off for Qwen3, and otherwise left to the server."""
    extra_body: JsonObject = {}
    """Further fields for every request, such as `top_k`. They cannot change the model, the token
    limit or streaming."""
    timeout: Duration = 120.0
    """The deadline for one whole request to the model. If it is not set, a model that thinks gets 5 minutes.

    The time starts again whenever the model answers an earlier request, so waiting in its queue does not use it up.
    """
    concurrent: Count | None = None
    """How many requests one process sends to this model at a time. By default, any number.

    Further requests wait, and tenants take turns.
    """
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """How often a request is retried at once after a timeout, a 429, a 5xx or a lost connection,
    before the run falls back or waits."""
    fallback: Name | None = None
    """The model that takes over a run when this one fails."""
    ceiling: Class = "internal"
    """The highest data classification that this model may be shown."""
    price: Price | None = None
    cache_salt: bool = True
    """Whether to send a per-tenant secret that keeps tenants apart in vLLM's prefix cache. If the
    server refuses the field, it is left out, and `pawl doctor` fails until this is false."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.base_url is None) == (self.embedded is None):
            raise ValueError("a model needs either 'base_url' (a server) or 'embedded'. Give exactly one.")
        if self.base_url and not self.model:
            raise ValueError("'model' is missing. Add the name under which the server offers the model.")
        return self


class ActsFor(Definition):
    """Permission for a service to call on behalf of a user whom it names, in the service's own tenant."""

    users: Annotated[tuple[Annotated[str, Lower], ...], OneOrMany] = ("*",)
    """The users for whom the service may act. `*` stands for any text, and `?` for one character."""
    roles: Names = ("user",)
    """The roles that a user has whenever this service acts on their behalf."""
    if_held: Names = ()
    """Further roles that a user has through this service, but only if their own API key or sign-in has them too."""

    @field_validator("roles", "if_held")
    @classmethod
    def _are_not_privileged(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        if privileged := PRIVILEGED_ROLES.intersection(roles):
            raise ValueError(f"a service cannot act as {min(privileged)}: that takes the person's own key. Remove it.")
        return roles

    def covers(self, name: str) -> bool:
        """Tell whether the service may act for the user of this name."""
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in self.users)


class Role(Definition):
    """What a role grants: other roles, and the data that its holders may see."""

    inherits: Names = ()
    """The other roles that anyone with this role also has."""
    tenants: Names | None = None
    """The tenants in which this definition of the role applies. By default, all."""
    clearance: Class | None = None
    """The highest data classification of the runs that someone with this role may read.

    By default it is `internal`, and for the role `auditor` it is `restricted`.
    """
    reveals: Annotated[tuple[Kind, ...], OneOrMany] = ()
    """The kinds of masked data, such as `email`, whose real values someone with this role may see, or `all`."""
    acts_for: ActsFor | None = None

    def clearance_as(self, name: str) -> Classification:
        """Return the highest data classification that the role may read. The default depends on the role's name."""
        return self.clearance or ("restricted" if name == "auditor" else "internal")


class FourEyes(Definition):
    """Makes a change to tools, agents or policy wait until a second person has accepted it."""

    role: Name = "admin"
    """The role that a second person must hold to accept a change to tools, agents or policy."""


class Outages(Definition):
    """How a run waits for a model or a tool that is down. With `false`, a request fails after its retries."""

    wait: Duration = 30 * 60.0
    """How long one request waits for its model or tool to come back."""


class SettingsPart(Section):
    """Some sections of pawl.yaml. A feature extends this with a field for each of its own, and lists it in `Feature`.

    The loaded settings are one object that inherits from every part.
    """

    @property
    def broken(self) -> Mapping[str, BrokenSection]:
        """Return the sections of pawl.yaml that could not be read, wholly or in part, for code that must do without."""
        return self._broken

    def check(self, context: "CheckContext") -> Iterator[ConfigError]:
        """Yield the errors in these sections that can be found only by comparing with other sections and files."""
        return iter(())

    def named_roles(self) -> tuple[str, ...]:
        """Return the roles that these sections of pawl.yaml mention."""
        return ()


Part = TypeVar("Part", bound=SettingsPart)


class Settings(SettingsPart):
    """The settings of a workspace."""

    version: Literal[1] = 1
    """The version of the files' format."""
    timezone: str = "UTC"
    """An IANA time zone, such as Asia/Shanghai, for the date in the model's prompt and for `now` in policy rules."""
    database: SecretStr | None = None
    """The postgresql:// URL of Pawl's own database. By default, SQLite in .pawl/pawl.db."""
    models: dict[Name, Model] = {}
    """The models, by name. An agent uses the one named `default` unless it names another."""
    roles: dict[Name, Role] = {}
    """What each role grants, by the role's name."""
    oidc: Oidc | None = None
    opa: Opa = Opa()
    console: Console = Console()
    cors: Cors = Cors()
    issuer: IssuerConfig = IssuerConfig()
    network: Network = Network()
    directory: Directory = Directory()
    cover: Annotated[Cover | None, OnOrOff] = None
    outages: Annotated[Outages | None, OnOrOff] = Outages()
    four_eyes: FourEyes | None = None
    keys: KeyStores = KeyStores()
    quotas: tuple[Quota, ...] = ()
    """Limits on requests, runs and tokens."""
    masking: Masking = Masking()
    currency: Annotated[str, Field(min_length=1, max_length=8)] = "USD"
    """The currency of the models' prices."""
    max_active_runs: Count = 500
    """How many runs one process advances at once, not counting those that wait for people or a service.

    The rest stay queued, but each tenant is guaranteed a tenth of this number.
    """

    def of(self, part: type[Part]) -> Part:
        """Return these settings typed as one feature's part, as in `settings.of(ChatSettings).chat`."""
        assert isinstance(self, part), f"no feature lists {part.__name__}"
        return self

    def require(self, *keys: str) -> Self:
        """Raise `WorkspaceError` if any of these sections of pawl.yaml is invalid, so work does not fail halfway."""
        for key in keys:
            if key in self.broken:
                raise self.broken[key].error()
        return self

    # The runtime asks these two questions. The feature that owns the section overrides the answer.

    @property
    def lead_in_chars(self) -> float:
        """Return how many characters to buffer before streaming, in case the text only introduces a tool call."""
        return 0

    def propagates_traces(self, tenant: str) -> bool:
        """Tell whether this tenant's tool calls carry a `traceparent` for distributed tracing."""
        return False

    def cost(self, usage: Mapping[str, tuple[int, int]]) -> float | None:
        """Return the cost of the input and output tokens of each model, or None if one of the models has no price."""
        total = 0.0
        for name, (read, written) in usage.items():
            if name not in self.models or (price := self.models[name].price) is None:
                return None
            total += (read * price.input + written * price.output) / 1e6
        return total if usage else None

    @model_validator(mode="after")
    def _shares_its_network(self) -> Self:
        share_network(self.network, self)
        return self

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, name: str) -> str:
        zones = {zone.lower(): zone for zone in zoneinfo.available_timezones()} if name != "UTC" else {}
        if zones and name.lower() not in zones:
            cities = [zone for key, zone in zones.items() if key.endswith("/" + name.lower())]
            advice = f"Did you mean '{cities[0]}'?" if cities else suggest(name, zones.values())
            raise ValueError(f"unknown time zone '{name}'. {advice}")
        return zones.get(name.lower(), name)

    @field_validator("database")
    @classmethod
    def _is_postgres(cls, url: SecretStr | None) -> SecretStr | None:
        if url and not url.get_secret_value().startswith(("postgresql://", "postgres://", "postgresql+psycopg://")):
            raise ValueError("this is not a postgresql:// URL. Give one, or remove the key to use SQLite.")
        return url

    @field_validator("models")
    @classmethod
    def _fallbacks_end(cls, models: dict[str, Model]) -> dict[str, Model]:
        for first in models:
            chain = [first]
            while name := models[chain[-1]].fallback:
                if name not in models:
                    raise FieldError(f"unknown model '{name}'. {suggest(name, models)}", chain[-1], "fallback")
                if name in chain:
                    circle = " → ".join([*chain, name])
                    raise FieldError(f"fallbacks go in a circle: {circle}. Remove one.", chain[-1], "fallback")
                chain.append(name)
        return models


@cache
def settings_model() -> type[Settings]:
    """Return the model of the whole file: `Settings` with every feature's part."""
    bases = (*reversed(parts("settings")), Settings)
    return cast(type[Settings], create_model("Settings", __base__=bases, __doc__=Settings.__doc__))
