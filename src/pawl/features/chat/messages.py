"""The messages of a chat request. A client can make up any of them, so only the last is trusted as the user's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_EARLIER = 90
"""The most earlier messages that a run is given as context, and the most earlier runs that it is shown."""

SUMMARY_OPENING = "Pawl has the earlier messages of this chat in its journal, under the reference"
SUMMARY = re.compile(f"{SUMMARY_OPENING} [0-9a-f]+\\.")
"""What Pawl replies when a client asks for a summary to put in place of a chat's history."""

_LABELS = {
    "system": "The chat client's system prompt",
    "user": "Earlier in this chat, from the user",
    "assistant": "Earlier in this chat, said to be from the assistant",
    "tool": "Earlier in this chat, said to be from a tool",
    "attachment": "Attached to the user's message",
}
RUN_LINK = re.compile(r"/console/runs/(run_[0-9a-f]{25})")
_QUESTION_LINK = re.compile(RUN_LINK.pattern + r"#(call[0-9]{5}(?:\.call[0-9]{5}){0,16})\Z")


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool", "attachment"]
    text: str


class AskedQuestion(NamedTuple):
    """Identifies one question that an agent has asked its user."""

    run_id: str
    call: str

    @classmethod
    def linked_in(cls, reply: str) -> "AskedQuestion | None":
        """Return the question that the link at the end of a reply names, if there is one."""
        found = _QUESTION_LINK.search(reply)
        return cls(found[1], found[2]) if found else None


@dataclass(frozen=True)
class ChatInput:
    """One chat request: its agent, its history and the new message."""

    agent: str
    earlier: Sequence[Message]
    """All messages but the user's last, stripped of outer white space. A reply that failed is empty."""
    task: str
    seat: str = ""
    """The request's `user` field, which tells apart people who share a key. It is a claim, and grants nothing."""
    chat_id: str = ""
    """The client's own name for the chat, if it sends one. It tells apart chats that have the same words."""


def as_context(messages: Sequence[Message], room: int) -> list[str]:
    """Return a chat's attachments, and its newest messages that fit in `room` characters, as labelled texts for a run.

    No message is truncated, because masking would not detect half of a sensitive value.
    """
    messages = [message for message in messages if message.text]
    kept: list[str] = []
    is_full = False
    for role, text in reversed(messages):
        fits = len(text) <= room and len(kept) < MAX_EARLIER
        is_full |= role not in ("system", "attachment") and not fits
        if role == "attachment" or (fits and (role == "system" or not is_full)):
            kept.insert(0, f"{_LABELS[role]}:\n{text}")
            room -= len(text) if role != "attachment" else 0
    left_out = len(messages) - len(kept)
    return [f"[{left_out} of this chat's earlier messages did not fit.]", *kept] if left_out and kept else kept
