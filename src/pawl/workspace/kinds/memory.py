"""The section `memory` of a tool, with the three tools that it stands for, and that of pawl.yaml."""

from typing import Annotated

from pydantic import Field

from pawl.domain.memory import KINDS
from pawl.domain.values import JsonObject
from pawl.workspace.fields import Definition

MAX_QUERY_CHARS = 1000
MAX_TEXT_CHARS = 2500

_KIND = {"type": "string", "enum": list(KINDS)}


def _text(longest: int, description: str) -> JsonObject:
    return {"type": "string", "maxLength": longest, "description": description}


def _member(effect: str, description: str, *required: str, **properties: JsonObject) -> JsonObject:
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"effect": effect, "description": description, "parameters": parameters, "idempotent": effect != "read"}


class Memory(Definition):
    """Long-term memory, for each user their own."""

    recall_first: bool = True
    """Recall what bears on the task before the model's first turn."""
    history: bool = True
    """Remember each task and its outcome when its run ends."""
    items: Annotated[int, Field(ge=1, le=20)] = 4
    """How many a recall returns at most."""

    @property
    def members(self) -> dict[str, JsonObject]:
        """The keys of each member: its description, parameters and effect, and any other of a tool's."""
        recall = _member(
            "read",
            "Look up what you remember of this user from earlier tasks. Returns a few dated items, or none.",
            query=_text(MAX_QUERY_CHARS, "A question, or key words. Leave it out for the newest items."),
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
