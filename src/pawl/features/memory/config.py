"""The `memory` kind of tool, and the `memory` section of pawl.yaml."""

from collections.abc import Iterator
from typing import Annotated, Literal, TypeAlias, get_args

from pydantic import Field, field_validator

from pawl.domain.values import JsonObject
from pawl.workspace.agents import Agent
from pawl.workspace.documents import ConfigError, Source
from pawl.workspace.fields import Definition, Duration, FieldError, OnOrOff, Strings
from pawl.workspace.references import DefinitionSet
from pawl.workspace.rules import Rule
from pawl.workspace.settings import SettingsPart
from pawl.workspace.tool_kind import MemoryKind, member_keys
from pawl.workspace.tools import Tool

Kind: TypeAlias = Literal["fact", "preference", "commitment", "lesson", "task"]
KINDS: tuple[Kind, ...] = get_args(Kind)

Sharing: TypeAlias = Literal["proposed", "approved", "rejected"]
"""Whether a lesson (advice saved by an agent) is shared. Only an approved one reaches users other than its author."""

MAX_TEXT_CHARS = 2500

_KIND = {"type": "string", "enum": list(KINDS)}


def _text(longest: int, description: str) -> JsonObject:
    return {"type": "string", "maxLength": longest, "description": description}


def _member(effect: str, description: str, *required: str, **properties: JsonObject) -> JsonObject:
    return member_keys(effect, description, *required, **properties) | {"idempotent": effect != "read"}


class Memory(MemoryKind):
    """Gives each user a long-term memory of their own, as the tools `recall`, `remember` and `forget`.

    Keep the tool's `timeout` above 10s, after which a recall stops waiting for embeddings and matches only keywords.
    """

    key = "memory"
    backend = "pawl.features.memory.tool:MemoryBackend"
    seconds = 30.0
    is_cacheable = False
    is_toolset = True
    masked_values = "kept"

    items: Annotated[int, Field(ge=1, le=20)] = 4
    """The most remembered items that one call of the `recall` tool returns."""

    @classmethod
    def field_type(cls) -> object:
        return Annotated[cls | None, OnOrOff]

    def check(self, tool: Tool) -> None:
        if tool.result.trusted:
            raise FieldError("a model wrote what is remembered, so it can vouch for no value. Remove it.", "result")

    def warnings(self, tool: Tool, agent: Agent, source: Source, rules: DefinitionSet[Rule]) -> Iterator[ConfigError]:
        if tool.member == "recall" and agent.public:
            problem = "memory goes by the key's user, so outsiders who come through one key would share theirs."
            yield source.error(f"{problem} Give each a key, or leave it out.", "public")
        if tool.member == "remember" and self.history:
            for rule in rules.valid.values():
                always_asks = rule.decision == "approve" and not (rule.when or rule.total or rule.shadow)
                if always_asks and rule.covers(agent.name, tool.name, tool.effect):
                    problem = f"each answer of '{agent.name}' would wait until the note of its task is approved."
                    yield rules.sources[rule.id].error(f"{problem} Add a condition, or set 'history: false'.")

    @property
    def members(self) -> dict[str, JsonObject]:
        recall = _member(
            "read",
            "Look up what you remember of this user from earlier tasks. Returns a few dated items, or none.",
            query=_text(self.max_query_chars, "A question, or key words. Leave it out for the newest items."),
            kind=_KIND,
            period=_text(100, "Only what is about this time, such as 2026-11, Q3 or last week."),
        )
        remember = _member(
            "write",
            "Keep something for later tasks, at once: a fact or a preference that the user states, a commitment that "
            "you make, or a general lesson. Not what a tool can look up again. Tasks are kept for you.",
            "kind",
            "text",
            kind=_KIND,
            text=_text(MAX_TEXT_CHARS, "One sentence that stands alone, with its dates and numbers. Tokens may stay."),
            key=_text(100, "What it is about, such as 'delivery address'. It replaces what had this key before."),
        )
        forget = _member(
            "delete", "Delete one remembered item, when the user asks.", "id", id=_text(64, "As a recall gave it.")
        )
        return {"recall": recall, "remember": remember | {"accept_tokens": ["text", "key"]}, "forget": forget}


class MemoryConfig(Definition):
    """How long remembered items are kept, and how they are matched."""

    expire_after: Duration = 90 * 86400.0
    """How long a remembered item is kept after it was last written or recalled. It needs a unit, as in `90d`."""
    max_items: Annotated[int, Field(ge=1, le=5000)] = 1000
    """The most remembered items for one user. Adding another deletes the task summary that has been unused longest."""
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.5
    """The cosine similarity to a query below which a remembered item is recalled only if it has the query's words.

    Set it anew for another embedding model.
    """
    merge_similarity: Annotated[float, Field(ge=0, le=1)] = 0.9
    """The cosine similarity from which a newly remembered preference replaces an older one that shares many of its
    words. Set it anew for another embedding model.
    """
    distinct: tuple[Strings, ...] = ()
    """Lists of names, such as sites or Chinese department names, that memory must tell apart: a query about one recalls
    nothing about another. Write the spellings of one name as `Berlin|柏林`.
    """

    @field_validator("expire_after", mode="before")
    @classmethod
    def _has_a_unit(cls, age: object) -> object:
        if not str(age).strip()[-1:].isalpha():
            raise ValueError("a bare number is seconds, which would forget nearly everything. Write it like 90d.")
        return age


class MemorySettings(SettingsPart):
    """The part of pawl.yaml that belongs to long-term memory."""

    memory: MemoryConfig = MemoryConfig()
