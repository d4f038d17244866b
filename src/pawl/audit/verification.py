"""The checks and reports shared by the verification of databases, exports and evidence bundles.

No input is trusted: any field may hold a value of any type. Damage is a finding, never an exception.
"""

import math
from bisect import insort
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from pawl.audit.admin_events import admin_stream
from pawl.audit.chain import FORMAT_VERSION, GENESIS, Entry, entry_hash, payload_hash
from pawl.audit.definitions import references
from pawl.audit.events import Restored
from pawl.audit.merkle import Frontier, MerkleNode
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.domain.events import RunErased
from pawl.domain.values import Frozen, digest, stamp

MAX_FINDINGS = 20

UNSEALED = 2.0**62
"""The sort key that reports damage to an event not yet in the Merkle tree after damage to those that are."""
LAST = math.inf
"""The sort key that puts a problem last in a verification report, if it is not damage to the event chain."""


class VerificationProblem(Frozen):
    message: str
    stream: str | None = None
    seq: int | None = None
    """The position in `stream` of the damaged event, if it can be identified."""
    leaves: tuple[int, int] | None = None
    """The first and last Merkle leaf of the damaged range, if no single event can be identified."""


class Findings:
    """The earliest problems that a verification found. Only a few are kept, to bound memory."""

    def __init__(self) -> None:
        self._earliest: list[tuple[float, VerificationProblem]] = []

    def __bool__(self) -> bool:
        return bool(self._earliest)

    @property
    def earliest(self) -> list[VerificationProblem]:
        return [finding for _, finding in self._earliest]

    def event(self, place: float, stream: object, seq: int, problem: str) -> None:
        name = printable(stream)
        self._keep(
            place, VerificationProblem(message=f"Event {seq} of {name} is bad: {problem}.", stream=name, seq=seq)
        )

    def add(self, message: str, place: float = LAST, leaves: tuple[int, int] | None = None) -> None:
        self._keep(place, VerificationProblem(message=message, leaves=leaves))

    def _keep(self, place: float, finding: VerificationProblem) -> None:
        if finding not in self.earliest:
            insort(self._earliest, (place, finding), key=lambda kept: kept[0])
            del self._earliest[MAX_FINDINGS:]


class LogReport(Frozen):
    tenant: str
    events: int = 0
    sealed: int = 0
    """How many of the verified events are covered by a signed Merkle tree head."""
    erased: int = 0
    """How many events had their payloads erased by an erasure that the log records."""
    outside_checkpoints: int = 0
    """How many signed tree heads kept outside the database, or by the auditor, agree with the log."""
    findings: list[VerificationProblem] = []
    gaps: list[str] = []
    """Descriptions of the events that were lost by restoring a backup, as the log itself records."""
    totals_unchecked: str | None = None
    """Why the stored sums that policy limits, such as payments per day, could not be checked against the log."""


class VerificationReport(Frozen):
    ok: bool
    summary: str
    logs: list[LogReport]

    @classmethod
    def of(cls, logs: list[LogReport], subject: str = "log") -> Self:
        if bad := next((log for log in logs if log.findings), None):
            where = f"Tenant {bad.tenant}: " if len(logs) > 1 else ""
            return cls(ok=False, summary=where + bad.findings[0].message, logs=logs)
        events, sealed = sum(log.events for log in logs), sum(log.sealed for log in logs)
        parts = [pluralize(events, "event") + (f" in {len(logs)} tenants" if len(logs) > 1 else "")]
        if events > sealed:
            parts.append(f"{events - sealed:,} not sealed yet")
        if erased := sum(log.erased for log in logs):
            parts.append(f"{erased:,} erased")
        if gaps := sum(len(log.gaps) for log in logs):
            parts.append(f"with {pluralize(gaps, 'gap')} left by a restore")
        why = next((log.totals_unchecked for log in logs if log.totals_unchecked), None)
        unchecked = f" The totals were not checked: {why}." if why else ""
        return cls(ok=True, summary=f"The {subject} verifies: {', '.join(parts)}.{unchecked}", logs=logs)


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(value: object) -> str:
    """Render an untrusted value so that it fits one line of a report."""
    return (value if isinstance(value, str) and value.isprintable() else ascii(value))[:100]


_SALT_BYTES = 16
_ENVELOPE_TYPES = (int, str, str, int, str, str, str, bytes, bytes, bytes)


class Claim(NamedTuple):
    """A signed Merkle tree head to verify the audit log against, and where it came from.

    The source is the log itself, a copy stored elsewhere (a witness), or the auditor.
    """

    checkpoint: Checkpoint
    origin: Literal["own", "witness", "auditor"]
    label: str


@dataclass(slots=True)
class Chain:
    """The state of verifying one stream's hash chain."""

    stream: str
    seq: int = 0
    hash: bytes = GENESIS
    place: float = -1
    sound: bool = True
    erased: bool = False
    first_kept: tuple[int, float] | None = None
    first_missing: tuple[int, float] | None = None
    """The stream's first event whose payload is missing with no erasure on record so far: its `seq` and sort key."""
    last_missing: int = 0


class Verifier:
    """Checks the hash chains of one tenant's audit log. Streams may interleave, but each must be in order."""

    def __init__(self, tenant: str, trust: TrustedKeys) -> None:
        self.tenant = tenant
        self.trust = trust
        self.findings = Findings()
        self.referenced: dict[str, str] = {}
        self.events = self.sealed = self.erased = self.outside_checkpoints = 0
        self._restores: list[tuple[Entry, Restored]] = []
        self._contradicted: list[tuple[Claim, str, float, tuple[int, int] | None]] = []

    def follow(self, chain: Chain, entry: Entry, leaf: object) -> None:
        """Check a stream's next event against its hashes and its predecessor, and record any damage as a finding."""
        self.events += 1
        place = max(leaf if isinstance(leaf, int) else UNSEALED, chain.place)
        if tuple(map(type, entry[:10])) != _ENVELOPE_TYPES:
            self._mark_bad(chain, place, chain.seq + 1, "its envelope holds a value of the wrong type")
            chain.seq += 1
            return
        if entry.seq != chain.seq + 1 and self._envelope_problem(entry):
            self._follow_renumbered(chain, entry, place)
            return
        if entry.seq > chain.seq + 1:
            self._mark_bad(chain, chain.place + 0.5, chain.seq + 1, "it is missing or out of place")
        elif entry.seq <= chain.seq:
            self._mark_bad(chain, place, entry.seq, "it is repeated or out of place")
        elif problem := self._envelope_problem(entry):
            self._mark_bad(chain, place, entry.seq, problem)
        elif entry.prev != chain.hash and chain.sound:
            problem = "it was rewritten, or else the next event was, for that one does not follow from it"
            self._mark_bad(
                chain, chain.place, max(chain.seq, 1), problem if chain.seq else "it does not start its stream"
            )
        self._follow_payload(chain, entry, place)
        chain.seq, chain.hash, chain.place = entry.seq, entry.hash, place

    def close(self, chain: Chain) -> None:
        if chain.first_missing:
            seq, place = chain.first_missing
            self._mark_bad(chain, place, seq, "its payload is gone, and no erasure covers it")

    def check_definitions(self, definitions: list[tuple[str, str, str]]) -> None:
        """Report each agent, tool or policy definition that is missing, changed, or not named by any event.

        `definitions` holds (version, kind, body) triples. Call this after the last event.
        """
        for version, kind, body in definitions:
            if version not in self.referenced:
                self.findings.add(f"The definition {printable(version)} is one that no event refers to.")
            elif kind != self.referenced[version] or not _is_text(body) or digest(body) != version:
                self.findings.add(f"The {self.referenced[version]} definition {printable(version)} was changed.")
        for version in sorted(self.referenced.keys() - {version for version, _, _ in definitions}):
            self.findings.add(f"The {self.referenced[version]} definition {printable(version)} is missing.")

    def check_signature(self, claim: Claim) -> bool:
        """Tell whether a trusted key signed a Merkle tree head, and record a finding if not."""
        if problem := self.trust.why_untrusted(claim.checkpoint, self.tenant):
            self.findings.add(f"The checkpoint {claim.label} {problem}.", UNSEALED)
        return problem is None

    def contradict(self, claim: Claim, message: str, place: float, leaves: tuple[int, int] | None = None) -> None:
        """Remember that the audit log disagrees with a signed Merkle tree head, to report it as damage.

        A later event that records the restore of a backup may still explain the difference.
        """
        self._contradicted.append((claim, message, place, leaves))

    def report(self) -> LogReport:
        gaps = {entry.seq: _gap(entry, event, event.lost_size) for entry, event in self._restores if event.lost_size}
        for claim, message, place, leaves in self._contradicted:
            restore = self._restore_behind(claim.checkpoint) if claim.origin != "own" else None
            if restore is None:
                self.findings.add(message, place, leaves)
            elif claim.origin == "witness":
                entry, event = restore
                gaps[entry.seq] = _gap(entry, event, max(claim.checkpoint.size, event.lost_size or 0))
            else:
                self.findings.add(f"{message} {_gap(*restore, claim.checkpoint.size)}", place, leaves)
        return LogReport(
            tenant=self.tenant,
            events=self.events,
            sealed=self.sealed,
            erased=self.erased,
            outside_checkpoints=self.outside_checkpoints,
            findings=self.findings.earliest,
            gaps=[gaps[seq] for seq in sorted(gaps)],
        )

    def _envelope_problem(self, entry: Entry) -> str | None:
        try:
            if entry.hash != entry_hash(entry):
                return "its envelope was changed"
        except ValueError:
            return "its envelope is not text"
        if entry.v != FORMAT_VERSION:
            return f"it is in format {entry.v}, which this version of Pawl does not know"
        return None if entry.tenant == self.tenant else "it belongs to another tenant"

    def _follow_renumbered(self, chain: Chain, entry: Entry, place: float) -> None:
        """Report an event whose sequence number is wrong, without also reporting the intact events around it."""
        if self._envelope_problem(entry._replace(seq=chain.seq + 1)):
            self._mark_bad(chain, place, entry.seq, "its envelope was changed, and perhaps its number")
        else:
            chain.seq, chain.hash, chain.place = chain.seq + 1, entry.hash, place
            self._mark_bad(chain, place, chain.seq, f"its number was changed to {entry.seq}")

    def _follow_payload(self, chain: Chain, entry: Entry, place: float) -> None:
        salt, payload = entry.salt, entry.payload
        if salt is None and payload is None:
            self.erased += 1
            chain.first_missing, chain.last_missing = chain.first_missing or (entry.seq, place), entry.seq
        # With a salt of any length, bytes could move between salt and payload and leave the hash as it is.
        elif not (isinstance(salt, bytes) and len(salt) == _SALT_BYTES and payload and _is_text(payload)) or (
            payload_hash(salt, payload) != entry.payload_hash
        ):
            self._mark_bad(chain, place, entry.seq, "its payload was changed")
        elif entry.type in (RunErased.type, Restored.type):
            self._follow_loss(chain, entry, place)
        else:
            chain.first_kept = chain.first_kept or (entry.seq, place)
            self.referenced.update(references(entry.type, payload))

    def _follow_loss(self, chain: Chain, entry: Entry, place: float) -> None:
        try:
            event = entry.event()
        except ValueError:
            return self._mark_bad(chain, place, entry.seq, "its payload is not one of its type")
        administrative = entry.stream == admin_stream(self.tenant)
        if isinstance(event, Restored) and administrative:
            return self._restores.append((entry, event))
        if not isinstance(event, RunErased) or administrative:
            return self._mark_bad(chain, place, entry.seq, "its type has no place in this stream")
        chain.erased = True
        if chain.first_kept and chain.first_kept[0] <= event.through:
            seq, kept_at = chain.first_kept
            self._mark_bad(chain, kept_at, seq, "its payload is still there, though it is recorded as erased")
        if chain.last_missing <= event.through:
            chain.first_missing = None
        elif chain.first_missing:
            chain.first_missing = max(chain.first_missing[0], event.through + 1), chain.first_missing[1]
        return None

    def _restore_behind(self, checkpoint: Checkpoint) -> tuple[Entry, Restored] | None:
        for entry, event in self._restores:
            beyond_backup = checkpoint.size > event.size or checkpoint.time >= stamp(event.made_at)
            if beyond_backup and checkpoint.time < entry.time:
                return entry, event
        return None

    def _mark_bad(self, chain: Chain, place: float, seq: int, problem: str) -> None:
        chain.sound = False
        self.findings.event(place, chain.stream, seq, problem)


def _gap(entry: Entry, event: Restored, lost_size: int) -> str:
    return (
        f"The restore at {printable(entry.time)} put the log back to {event.size:,} events, those of a backup. "
        f"It had reached {lost_size:,}, and what the backup lacks is lost."
    )


def _is_text(value: object) -> bool:
    """Tell whether a value is a string that UTF-8 can encode."""
    try:
        return isinstance(value, str) and (value.isascii() or bool(value.encode()))
    except UnicodeEncodeError:
        return False


class SealCheck:
    """Rebuilds a Merkle tree leaf by leaf, and compares it with each signed tree head on the way."""

    def __init__(self, verifier: Verifier, claims: Iterable[Claim]) -> None:
        """Begin an empty Merkle tree, to compare with the signed tree heads `claims`, sorted smallest tree first."""
        self._verifier = verifier
        self._findings = verifier.findings
        self._claims = filter(verifier.check_signature, claims)
        self._due = next(self._claims, None)
        self._frontier = Frontier()
        self._has_gap = False
        """Whether an event is missing from the Merkle tree. If so, later roots cannot match, and go unreported."""
        self._last: tuple[object, int] = ("", 0)
        self._suspect: tuple[int, object, int] | None = None
        self._agreed = {"own": 0, "witness": 0, "auditor": 0}

    def add(self, leaf: object, stream: object, seq: object, entry_hash: object) -> list[MerkleNode]:
        """Add the next event as a leaf, and return the Merkle nodes that it completes."""
        if self._has_gap:
            return []
        index, self._last = self._frontier.size, (stream, seq if isinstance(seq, int) else 0)
        self._settle_claims()
        if leaf == index and isinstance(entry_hash, bytes):
            return self._frontier.append(entry_hash)
        self._has_gap = True
        if isinstance(leaf, int) and leaf > index:
            message = f"The event that was sealed as leaf {index} is missing or out of place."
            self._findings.add(message, index + 0.75, (index, index))
        else:
            self._findings.event(index + 0.25, *self._last, "it is not where it was sealed")
        return []

    def suspect(self) -> None:
        """Remember that the stored Merkle tree differs from the rebuilt one at the event just added.

        The next signed root shows whether the event or the stored tree was changed.
        """
        self._suspect = self._suspect or (self._frontier.size - 1, *self._last)

    def confirm(self, claim: Claim) -> None:
        """Compare the Merkle root rebuilt so far with a trusted signed tree head, and record any mismatch."""
        size, checkpoint = self._frontier.size, claim.checkpoint
        if self._has_gap:
            return
        if checkpoint.size > size:
            message = (
                f"The log was cut short: it has {pluralize(size, 'sealed event')}, "
                f"and the checkpoint {claim.label} of {checkpoint.time} has {checkpoint.size:,}."
            )
            self._verifier.contradict(claim, message, size + 0.75, (size, checkpoint.size - 1))
        elif checkpoint.size < size:
            self._findings.add(f"The checkpoint {claim.label} is out of place.", size)
        elif checkpoint.root == self._frontier.root.hex():
            self._agree(claim)
        else:
            self._disagree(claim)

    def finish(self) -> None:
        self._settle_claims(everything=True)
        signed, size = self._agreed["own"], self._frontier.size
        self._verifier.sealed = signed
        if signed < size and not self._has_gap and not self._findings:
            message = f"Leaves {signed} to {size - 1} claim to be sealed, but no checkpoint covers them."
            self._findings.add(message, size, (signed, size - 1))

    def _settle_claims(self, *, everything: bool = False) -> None:
        while self._due and (everything or self._due.checkpoint.size <= self._frontier.size):
            self.confirm(self._due)
            self._due = next(self._claims, None)

    def _agree(self, claim: Claim) -> None:
        self._agreed[claim.origin] = claim.checkpoint.size
        self._verifier.outside_checkpoints += claim.origin != "own"
        if self._suspect:
            self._findings.add(f"The stored tree was changed at leaf {self._suspect[0]}. The event there is intact.")
            self._suspect = None

    def _disagree(self, claim: Claim) -> None:
        if claim.origin == "own" and self._suspect:
            self._findings.event(*self._suspect, "it is not the event that was sealed in its place")
            return
        # Whoever has the key can sign the log's own checkpoints anew, so those clear nothing for an outsider's.
        cleared = [size for origin, size in self._agreed.items() if origin != "own" or claim.origin == "own"]
        last = claim.checkpoint.size - 1
        first = min(max(cleared), last)
        message = (
            f"The log was rewritten between leaves {first} and {last}: it does not match the checkpoint "
            f"{claim.label} of {claim.checkpoint.time}. A root does not show which of those events changed."
        )
        self._verifier.contradict(claim, message, last + 0.9, (first, last))
