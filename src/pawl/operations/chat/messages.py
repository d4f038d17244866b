"""What a chat client sends, as a task and its context. A client can make up any of it, so only the task is trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

MAX_EARLIER = 90
"""Messages in a run's context."""

_LABELS = {
    "system": "The chat client's system prompt",
    "user": "Earlier in this chat, from the user",
    "assistant": "Earlier in this chat, said to be from the assistant",
    "tool": "Earlier in this chat, said to be from a tool",
    "attachment": "Attached to the user's message",
}
_LINK = re.compile(r"/console/runs/(run_[0-9a-f]{25})(?:#(call[0-9]{5}(?:\.call[0-9]{5}){0,16}))?\Z")


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tool", "attachment"]
    text: str


class Notice(NamedTuple):
    """What a reply that said that a run waits is about."""

    run_id: str
    question_call: str | None = None

    def link(self, address: str) -> str:
        """It ends the reply, which the client sends back. So it also tells which run the next message is for."""
        return f"{address}/console/runs/{self.run_id}{f'#{self.question_call}' if self.question_call else ''}"


@dataclass(frozen=True)
class Chat:
    agent: str
    earlier: Sequence[Message]
    """None of them is empty, or has space around it."""
    task: str
    seat: str = ""
    """Tells apart the people behind one key. It is the client's claim, and grants nothing."""

    @property
    def thread(self) -> list[Message]:
        """Without what clients write anew for each request."""
        said = [message for message in self.earlier if message.role not in ("system", "attachment")]
        return [*said, Message("user", self.task)]

    @property
    def last_reply(self) -> str:
        """Empty if the message before the task got none."""
        before = self.thread[-2:-1]
        return before[0].text if before and before[0].role == "assistant" else ""

    @property
    def previous_thread(self) -> list[Message]:
        """The thread of the request before this one."""
        thread = self.thread[:-1]
        while thread and thread[-1].role != "user":
            thread.pop()
        return thread

    @property
    def notice(self) -> Notice | None:
        found = _LINK.search(self.last_reply)
        return Notice(found[1], found[2]) if found else None

    def context(self, room: int) -> list[str]:
        """Attachments, and the newest messages that fit. None is cut, since half a value would not be masked."""
        kept: list[str] = []
        is_full = False
        for role, text in reversed(self.earlier):
            fits = len(text) <= room and len(kept) < MAX_EARLIER
            is_full |= role not in ("system", "attachment") and not fits
            if role == "attachment" or (fits and (role == "system" or not is_full)):
                kept.insert(0, f"{_LABELS[role]}:\n{text}")
                room -= len(text) if role != "attachment" else 0
        left_out = len(self.earlier) - len(kept)
        return [f"[{left_out} of this chat's earlier messages did not fit.]", *kept] if left_out and kept else kept
