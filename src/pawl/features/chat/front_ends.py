"""Recognises what chat front ends such as Open WebUI and LibreChat write in the user's name.

They ask the chat's own model for titles, tags and summaries, in a message that quotes the chat. An agent would take
that for a task, and might do what is quoted a second time. So these background requests get a plain reply and start
no run. Front ends also put attachments into the user's message, where they must not be trusted as the user's words.
"""

import re
from collections.abc import Callable, Sequence

from pawl.domain.values import to_json
from pawl.features.chat.messages import SUMMARY, Message

_NO_RUN = (
    "Pawl took this for a chat front end's background request, and started no run. "
    "If it is a task, send it again as the next message of this chat."
)
_NO_MERGE = "Pawl's agents do not merge replies, because that could repeat their work. Choose another model for this."
_SUMMARY = re.compile(rf"(?:\[CONVERSATION SUMMARY\]\n)?({SUMMARY.pattern})")
_SPEAKER = re.compile(r"^(USER|ASSISTANT): ", re.MULTILINE)

_PROMPTS = {
    "context_compaction": re.compile(r"### Task:\s++Summarize the conversation history"),
    "memory_review": re.compile(r"Review the completed conversation turn"),
    "moa_response_generation": re.compile(r"You have been provided with a set of responses from various models"),
    "emoji_generation": re.compile(r"Your task is to reflect the speaker's likely facial expression"),
    "plain_title": re.compile(
        r"(?s).{0,250}?concise(?:, 5-word-or-less title for the conversation| title in the detected language)"
    ),
}
"""Patterns for the prompts that Open WebUI and LibreChat send automatically, such as for a chat title, by task name."""
_FIRST_TAG = re.compile(r"<(context|chat_history)>")
_TRANSCRIPT = re.compile(r"<chat_history>\s*+(?:USER|ASSISTANT|SYSTEM): |\nASSISTANT: ?(?:\n\n|\n</|\Z)")
"""Matches a chat transcript quoted in a front end's customised prompt for a title or summary.

A title is requested before the assistant has answered, so the transcript may end in an empty reply.
"""
_QUOTED_USER = re.compile(r"USER: (.+?)(?=\n(?:ASSISTANT|USER): |\n</|\Z)", re.DOTALL)
_MAX_QUOTES = 20
_FIRST_WORDS = re.compile(r"^(?:\|\|>)?user:\s*+\"?(.+)", re.IGNORECASE | re.MULTILINE)
_TITLE_CHARS = 48
_PASSAGES_END = re.compile(r"</source>\s*+</context>")
_REASONING = re.compile(r'<think>.*?</think>|<details type="reasoning".*?</details>', re.DOTALL)


def header_value(header: str | None) -> str | None:
    """Return an HTTP header's value, or None if it is missing or is an unfilled `{{...}}` template from Open WebUI."""
    return None if header is None or header.strip().startswith("{{") else header.strip()


def background_task(messages: Sequence[Message], header: str | None, was_sent: Callable[[Sequence[str]], bool]) -> str:
    """Return the front end's background job that a request is for, such as a title, or "" for a user's message.

    `header` is the front end's own name for the job, if it sends one. An empty header marks a user's message, unless
    the prompt is a known one. `was_sent` tells whether the user has sent any of the given texts to this agent.
    """
    if header:
        return header.lower()
    if len(messages) > 2 or any(role == "assistant" for role, _ in messages):
        return ""  # such a prompt comes alone, so a chat that talks about one is not taken for one
    system, prompt = ("\n".join(text for role, text in messages if role == each) for each in ("system", "user"))
    if task := _known_prompt(system, prompt):
        return task
    return "quotes_the_chat" if header is None and _quotes_the_chat(prompt, was_sent) else ""


def background_reply(task: str, messages: Sequence[Message], summarise: Callable[[list[Message]], str]) -> str:
    """Reply to a front end's request for a chat title, tags or summary, without calling a model."""
    prompt = messages[-1].text if messages[-1].role == "user" else messages[0].text
    if task == "context_compaction":
        return summarise(_compacted(prompt))
    title = _title(prompt.partition("<chat_history>")[2] or prompt)
    texts = {"moa_response_generation": _NO_MERGE, "emoji_generation": "🙂", "plain_title": title}
    nothing: dict[str, list[str]] = {name: [] for name in ("tags", "follow_ups", "queries", "tool_calls", "operations")}
    return texts.get(task) or to_json({"title": title, **nothing, "text": "", "note": _NO_RUN})


def split_attachments(text: str) -> tuple[list[Message], str]:
    """Separate what Open WebUI puts in front of a message, retrieved passages and file names, from what was typed.

    Each is cut at its last closing tag, so a document or a file name that holds such a tag gains no trust.
    """
    attached = []
    ends = [found.end() for found in _PASSAGES_END.finditer(text)] if "<context>" in text else []
    if not ends and text.startswith("### Task:") and "</context>" in text:
        ends = [text.rindex("</context>") + len("</context>")]
    if ends:
        passages, text = text[: ends[-1]].removesuffix("</context>"), text[ends[-1] :].strip()
        is_default_template = passages.startswith("### Task:")  # other text before the tag may be the user's
        attached.append((is_default_template and passages.partition("<context>")[2].strip()) or passages)
        if quoted := re.match(r"<user_query>(.*)</user_query>(.*)", text, re.DOTALL):
            text = quoted[2].strip() or quoted[1].strip()
    if text.startswith("<attached_files>") and "</attached_files>" in text:
        names, _, text = text.removeprefix("<attached_files>").rpartition("</attached_files>")
        attached.append(names.strip())
    return [Message("attachment", each) for each in attached], text.strip()


def without_additions(messages: Sequence[Message]) -> list[Message]:
    """Strip what a chat front end adds to earlier messages, such as attachments, so that they match Pawl's records."""
    summaries, rest = [], []
    for role, text in messages:
        if role == "user":
            text = split_attachments(text)[1]
        elif role == "assistant" and (reasoning := _REASONING.match(text)):
            text = text[reasoning.end() :]
        elif role == "system" and (summary := _SUMMARY.search(text)):
            summaries.append(Message("assistant", summary[1]))
            text = text.replace(summary[0], "")
        rest.append(Message(role, text.strip()))
    return [*summaries, *rest]


def _compacted(prompt: str) -> list[Message]:
    """Parse the chat messages that are quoted in a front end's request for a summary."""
    before, *quoted = _SPEAKER.split(prompt.rpartition("### Recent Messages")[0] or prompt)
    said = [
        Message("user" if speaker == "USER" else "assistant", text.strip())
        for speaker, text in zip(quoted[::2], quoted[1::2], strict=True)
    ]
    return without_additions([Message("system", before), *said])


def _known_prompt(system: str, prompt: str) -> str:
    """Return the name of the background job, such as a title, if this is a front end's default prompt for one."""
    if "Available Tools:" in system and prompt.startswith(("Query:", "History:")):
        return "function_calling"
    for text in (prompt, system):
        tag = _FIRST_TAG.search(text)
        if task := next((task for task, opening in _PROMPTS.items() if opening.match(text)), None):
            return task
        if text.startswith("### Task:") and tag and tag[1] == "chat_history":
            return "quotes_the_chat"
    return ""


def _quotes_the_chat(prompt: str, was_sent: Callable[[Sequence[str]], bool]) -> bool:
    """Tell whether a prompt quotes the chat, as a front end's customised prompt for a title or summary does."""
    if (tag := _FIRST_TAG.search(prompt)) and tag[1] == "context":  # an attachment can hold a transcript
        return False
    if "USER: " in prompt and _TRANSCRIPT.search(prompt):
        return True
    quotes = _QUOTED_USER.findall(prompt)[-_MAX_QUOTES:]
    return bool(quotes) and was_sent([split_attachments(quote)[1] for quote in quotes])


def _title(quoted_chat: str) -> str:
    found = _FIRST_WORDS.search(quoted_chat)
    words = " ".join(found[1].split()).strip('"') if found else "Chat"
    return words if len(words) <= _TITLE_CHARS else f"{words[:_TITLE_CHARS].rsplit(' ', 1)[0]}…"
