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
from pawl.workspace.sections.console import Console, Cors
from pawl.workspace.sections.directory import Cover, Directory
from pawl.workspace.sections.issuing import Issuing
from pawl.workspace.sections.key_stores import KeyStores
from pawl.workspace.sections.masking import Masking
from pawl.workspace.sections.network import Network, Remote, share_network
from pawl.workspace.sections.oidc import Oidc
from pawl.workspace.sections.opa import Opa
from pawl.workspace.sections.quotas import Quota

if TYPE_CHECKING:
    from pawl.workspace.references import CheckContext


class Embedded(Definition):
    """A model that Pawl serves itself, with llama.cpp on loopback."""

    source: str
    """A Hugging Face repository, or a GGUF file or a folder, relative to the workspace."""
    file: str | None = None
    """Which GGUF file to load, where the source has several."""
    context: Annotated[int, Field(ge=256)] = 8192
    """The context length, in tokens."""
    threads: Count | None = None
    """CPU threads. By default, one for each core."""


class Price(Definition):
    """What a million tokens cost."""

    input: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    output: Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Model(Remote):
    """A model behind an OpenAI-compatible server."""

    base_url: Url | None = None
    """The server's address, usually ending in /v1."""
    model: str | None = None
    """The model's name on that server."""
    embedded: Embedded | None = None
    calling: Annotated[Literal["native", "json", "auto"], Lower] = "auto"
    """How the model calls tools: natively, as schema-constrained JSON, or whichever a probe finds to work."""
    api_key: SecretStr | None = None
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int | None = None
    max_output_tokens: Count = 1024
    """The cap on one reply, thinking included."""
    context: Annotated[int, Field(ge=256)] | None = None
    """Its context length in tokens, for a server that does not tell, or to keep within less."""
    thinking: bool | None = None
    """Turns a reasoning model's thinking on or off. Unset leaves the server's default."""
    extra_body: JsonObject = {}
    """Further fields for every request, such as top_k."""
    timeout: Duration = 120.0
    """The deadline for one whole request. It begins anew whenever one that was sent before it is answered."""
    concurrent: Count | None = None
    """How many requests one process has out at a time. Others wait, and tenants take turns. By default, any number."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """Quick retries after a timeout, a 429, a 5xx or a lost connection, before the run falls back or waits."""
    fallback: Name | None = None
    """The model that takes over a run when this one fails."""
    ceiling: Class = "internal"
    """The highest class of data that it may be shown."""
    price: Price | None = None
    """For the cost of runs in baselines, evaluations and metrics."""
    cache_salt: bool = True
    """Keeps tenants apart in vLLM's prefix cache. Turn it off for a server that refuses unknown fields."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.base_url is None) == (self.embedded is None):
            raise ValueError("a model needs either 'base_url' (a server) or 'embedded'. Give exactly one.")
        if self.base_url and not self.model:
            raise ValueError("'model' is missing. Add the name under which the server offers the model.")
        return self


class ActsFor(Definition):
    """For whom a service may act, and with which roles."""

    users: Annotated[tuple[Annotated[str, Lower], ...], OneOrMany] = ("*",)
    """Their names, in which * stands for any text."""
    roles: Names = ("user",)
    """Everyone it acts for has these."""
    if_held: Names = ()
    """These come too, for someone who holds them by a key or a sign-in of their own."""

    @field_validator("roles", "if_held")
    @classmethod
    def _are_not_offices(cls, roles: tuple[str, ...]) -> tuple[str, ...]:
        if offices := PRIVILEGED_ROLES.intersection(roles):
            raise ValueError(f"a service cannot act as {min(offices)}: that takes the person's own key. Remove it.")
        return roles

    def covers(self, name: str) -> bool:
        return any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in self.users)


class Role(Definition):
    """What a role brings with it: other roles, and the data that its holders may see."""

    inherits: Names = ()
    tenants: Names | None = None
    """The tenants in which it does so. By default, all."""
    clearance: Class | None = None
    """The highest class of run that it may read. By default internal, and for an auditor restricted."""
    reveals: Annotated[tuple[Kind, ...], OneOrMany] = ()
    """The kinds of masked value that it may see, or `all`."""
    acts_for: ActsFor | None = None
    """Lets a service that holds it name the user for whom it calls."""

    def clearance_as(self, name: str) -> Classification:
        return self.clearance or ("restricted" if name == "auditor" else "internal")


class FourEyes(Definition):
    """A change to tools, agents or policy takes effect only once a second person has accepted it."""

    role: Name = "admin"
    """What that person must hold."""


class Outages(Definition):
    """Waiting for a model or a tool that is down. With `outages: false`, a request fails after its quick retries."""

    wait: Duration = 30 * 60.0
    """How long one request waits for its model or tool to come back."""


class SettingsPart(Section):
    """Some sections of pawl.yaml. A feature extends this with a field for each of its own, and lists it in `Feature`.

    The loaded settings are one object that inherits from every part.
    """

    @property
    def broken(self) -> Mapping[str, BrokenSection]:
        """Return the sections that could not be read, wholly or in part, for code that has to work without them."""
        return self._broken

    def check(self, context: "CheckContext") -> Iterator[ConfigError]:
        """Find the faults in this part's sections that only show beside other sections and files."""
        return iter(())

    def named_roles(self) -> tuple[str, ...]:
        """Return the roles that this part's sections name."""
        return ()


Part = TypeVar("Part", bound=SettingsPart)


class Settings(SettingsPart):
    """The workspace's settings."""

    version: Literal[1] = 1
    timezone: str = "UTC"
    """An IANA name such as Asia/Shanghai. It sets the date that the model is told, and `now` in policy."""
    database: SecretStr | None = None
    """A postgresql:// URL. By default, SQLite in .pawl/pawl.db."""
    models: dict[Name, Model] = {}
    roles: dict[Name, Role] = {}
    oidc: Oidc | None = None
    opa: Opa = Opa()
    console: Console = Console()
    cors: Cors = Cors()
    issuer: Issuing = Issuing()
    network: Network = Network()
    directory: Directory = Directory()
    cover: Annotated[Cover | None, OnOrOff] = None
    outages: Annotated[Outages | None, OnOrOff] = Outages()
    four_eyes: FourEyes | None = None
    keys: KeyStores = KeyStores()
    quotas: tuple[Quota, ...] = ()
    masking: Masking = Masking()
    currency: Annotated[str, Field(min_length=1, max_length=8)] = "USD"
    """Of the models' prices."""
    max_active_runs: Count = 500
    """How many runs one process advances at once. The rest stay queued, but each tenant can count on a tenth."""

    def of(self, part: type[Part]) -> Part:
        """Return these settings typed as one feature's part, as in `settings.of(ChatSettings).chat`."""
        assert isinstance(self, part), f"no feature lists {part.__name__}"
        return self

    def require(self, *keys: str) -> Self:
        """Raise `WorkspaceError` unless these sections are whole, for work that must not stop halfway."""
        for key in keys:
            if key in self.broken:
                raise self.broken[key].error()
        return self

    # The runtime asks these two questions. The feature that owns the section overrides the answer.

    @property
    def lead_in_chars(self) -> float:
        """Return how much streamed text is held back while it may still be a remark before a tool call."""
        return 0

    def propagates_traces(self, tenant: str) -> bool:
        """Tell whether this tenant's tools are told the `traceparent` of their call."""
        return False

    def cost(self, usage: Mapping[str, tuple[int, int]]) -> float | None:
        """Of input and output tokens, by model. None unless each of those models has a price."""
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
