"""What each party saw. The checks get nothing else, and never use Pawl's own fold of the journal."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

Body = dict[str, Any]


@dataclass(frozen=True)
class Delivery:
    """A request that reached the tool server."""

    key: str
    tool: str
    body: Body
    time: datetime
    applied: bool


@dataclass(frozen=True)
class Vote:
    """A decision that the server acknowledged, with the approval as its answer showed it."""

    run: str
    approval: str
    by: str
    decision: str
    revision: int
    status: str


@dataclass(frozen=True)
class Stop:
    """A pause or a kill, from its acknowledgement until someone first asked to undo it."""

    id: str
    scope: str
    target: str | None
    mode: str
    since: datetime
    until: datetime | None


@dataclass(frozen=True)
class Record:
    """An event of the journal."""

    type: str
    time: datetime
    payload: Body


@dataclass
class Evidence:
    deliveries: list[Delivery] = field(default_factory=list)
    runs: dict[str, str] = field(default_factory=dict)
    """The id that was acknowledged for each task."""
    votes: list[Vote] = field(default_factory=list)
    stops: list[Stop] = field(default_factory=list)
    resolutions: list[tuple[str, str]] = field(default_factory=list)
    """Those acknowledged, each with its call's Idempotency-Key."""
    retries: set[str] = field(default_factory=set)
    """The keys of the calls that the operator asked to have sent again."""
    surprises: list[str] = field(default_factory=list)
    """Answers that no client should get, and whatever broke a client."""
    streams: dict[str, list[Record]] = field(default_factory=dict)
    complaint: str | None = None
    """What `pawl audit verify` said, if it failed."""

    kills: int = 0
    kills_mid_effect: int = 0
    """Those at which the tool server held an effect that it had not yet answered."""
    freezes: int = 0
    long_freezes: int = 0
    """Those that lasted until the worker was taken for dead."""
    database_restarts: int = 0
    conflicts: int = 0
    """Decisions that were refused: they lost a race, or came from the requester."""

    @property
    def run_streams(self) -> dict[str, list[Record]]:
        return {name: records for name, records in self.streams.items() if not name.startswith(("admin:", "note_"))}

    def payloads(self, kind: str, stream: str | None = None) -> list[Body]:
        streams = self.streams.values() if stream is None else [self.streams.get(stream, [])]
        return [record.payload for records in streams for record in records if record.type == kind]
