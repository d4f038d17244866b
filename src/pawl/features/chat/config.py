"""The `chat` section of pawl.yaml."""

import math
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pawl.workspace.fields import Definition, Duration, Lower
from pawl.workspace.settings import SettingsPart


def _count_or_all(value: object) -> int | str:
    text = str(value).strip().lower()
    if text != "all" and not (text.isascii() and text.isdigit()):
        raise ValueError(f"'{value}' is not a length. Give a number of characters, or all.")
    return text if text == "all" else int(text)


class ChatConfig(Definition):
    """The OpenAI-compatible chat API, which offers agents as models."""

    history_chars: Annotated[int, Field(ge=0, le=200_000)] = 16_000
    """How many characters of a client's system prompts and earlier messages an agent is given. The
    newest are kept."""
    repeat_after: Duration = 60.0
    """For how long after a chat request was answered an identical one counts as a retry, and starts no new run.

    A retry that an OpenAI SDK marks as such counts for 15 minutes.
    """
    lead_in: Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] = 160
    """How many characters of a model's text are buffered before streaming, in case a native tool call follows.

    Text before a tool call is not the answer, and must not be sent. A shorter answer arrives whole. `all` buffers
    everything, which prevents the error `answer_withdrawn`.
    """
    client_tools: Annotated[Literal["refuse", "ignore"], Lower] = "ignore"
    """What happens to a request that offers tools of its own without forcing a call. An agent never
    calls them."""


class ChatSettings(SettingsPart):
    """The part of pawl.yaml that belongs to the chat API."""

    chat: ChatConfig = ChatConfig()

    @property
    def lead_in_chars(self) -> float:
        return math.inf if self.chat.lead_in == "all" else self.chat.lead_in
