"""What Open WebUI and LibreChat write in the user's name.

They ask the chat's own model for titles and tags, in a message that quotes the chat. An agent would take that for a
task, and might do what is quoted a second time. So these requests get a plain reply, and start no run.
"""

import re

from pawl.domain.values import to_json
from pawl.operations.chat.messages import Message

_OPEN_WEBUI = "### Task:"
_LIBRECHAT = re.compile(r"concise(?:, 5-word-or-less title for the conversation| title in the detected language)")
_FIRST_WORDS = re.compile(r"^(?:\|\|>)?user:\s*+\"?(.+)", re.IGNORECASE | re.MULTILINE)
_TITLE_CHARS = 48


def housekeeping(messages: list[Message]) -> str | None:
    """The reply, if this is such a request. They come alone, so a chat that talks about one is not taken for one."""
    if len(messages) > 2 or any(role == "assistant" for role, _ in messages):
        return None
    for _, text in messages:
        if text.startswith(_OPEN_WEBUI) and "<chat_history>" in text and "</context>" not in text:
            title = _title(text.partition("<chat_history>")[2])
            return to_json({"title": title, "tags": [], "follow_ups": [], "queries": [], "text": ""})
        if _LIBRECHAT.search(text, 0, 300):
            return _title(text)
    return None


def split_attachments(text: str) -> tuple[list[Message], str]:
    """Open WebUI puts retrieved passages in front of what the user typed. They must not be trusted as the user's."""
    passages, end, typed = text.rpartition("</context>")
    if not (text.startswith(_OPEN_WEBUI) and end):
        return [], text
    quoted = re.match(r"\s*<user_query>(.*)</user_query>(.*)", typed, re.DOTALL)
    task = (quoted[2].strip() or quoted[1]) if quoted else typed
    return [Message("attachment", passages.partition("<context>")[2].strip() or passages)], task.strip()


def _title(quoted_chat: str) -> str:
    found = _FIRST_WORDS.search(quoted_chat)
    words = " ".join(found[1].split()).strip('"') if found else "Chat"
    return words if len(words) <= _TITLE_CHARS else f"{words[:_TITLE_CHARS].rsplit(' ', 1)[0]}…"
