"""The `chat` section of pawl.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from pawl.workspace.fields import Definition, Duration, Lower


class Chat(Definition):
    """Agents offered as OpenAI-style models."""

    history_chars: Annotated[int, Field(ge=0, le=200_000)] = 16_000
    """How much of a client's system prompts and earlier messages an agent is given. The newest are kept."""
    repeat_after: Duration = 60.0
    """How long after its answer the same request counts as a retry. Later, it starts a new run."""
    lead_in: Annotated[Annotated[int, Field(ge=0)] | Literal["all"], Lower] = 160
    """How many characters are held back while they may still be a remark before a native tool call, or `all`."""
    client_tools: Annotated[Literal["refuse", "ignore"], Lower] = "refuse"
    """What happens to a request that offers tools of its own. An agent never calls them."""
