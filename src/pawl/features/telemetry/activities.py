"""What runs have done, from its beginning to its end. Spans and metrics are both made of these."""

from dataclasses import dataclass
from datetime import datetime

from pawl.domain.events import CallDecided, CallFinished, CallStarted, RunEnded, StepFailed, StepThought


@dataclass(frozen=True, slots=True)
class Heading:
    """What is fixed when a run is created, without anything that a person wrote."""

    id: str
    tenant: str
    agent: str
    version: str
    traceparent: str | None
    parent_call: str | None
    conversation: str | None
    """Its keyed digest."""


@dataclass(frozen=True, slots=True)
class Activity:
    run: Heading
    began: datetime
    ended: datetime

    @property
    def seconds(self) -> float:
        """The clock may have been set back in between."""
        return max((self.ended - self.began).total_seconds(), 0)


@dataclass(frozen=True, slots=True)
class Creation(Activity):
    pass


@dataclass(frozen=True, slots=True)
class WholeRun(Activity):
    ending: RunEnded
    input: str
    steps: int
    usage: dict[str, tuple[int, int]]


@dataclass(frozen=True, slots=True)
class ModelRequest(Activity):
    seq: int
    model: str
    reply: StepThought | StepFailed

    @property
    def outcome(self) -> str:
        if isinstance(self.reply, StepFailed):
            return self.reply.failure
        return "unusable" if self.reply.turn.fault else "ok"


@dataclass(frozen=True, slots=True)
class Ruling(Activity):
    seq: int
    tool: str
    decided: CallDecided


@dataclass(frozen=True, slots=True)
class ApprovalWait(Activity):
    seq: int
    tool: str
    call: str
    approval: str
    status: str


@dataclass(frozen=True, slots=True)
class Attempt(Activity):
    tool: str
    arguments: str
    started: CallStarted
    finished: CallFinished
