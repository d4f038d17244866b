"""The checks that the database, an export and an evidence bundle have in common.

Nothing here believes its input: any field may hold a value of any type. Damage is a finding, never an exception.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pawl.audit.admin_events import admin_stream
from pawl.audit.chain import FORMAT_VERSION, GENESIS, Entry, entry_hash, payload_hash
from pawl.audit.events import Restored
from pawl.audit.findings import UNSEALED, Findings, LogReport, shown
from pawl.audit.references import references
from pawl.audit.statements import Checkpoint, Trust
from pawl.domain.events import RunErased
from pawl.domain.values import digest, stamp

_SALT_BYTES = 16
_ENVELOPE_TYPES = (int, str, str, int, str, str, str, bytes, bytes, bytes)


class Claim(NamedTuple):
    """A checkpoint, and who vouches for it: the log itself, one of its witnesses, or the auditor."""

    checkpoint: Checkpoint
    origin: Literal["own", "witness", "auditor"]
    label: str


@dataclass(slots=True)
class Chain:
    """How far one stream has been followed."""

    stream: str
    seq: int = 0
    hash: bytes = GENESIS
    place: float = -1
    sound: bool = True
    erased: bool = False
    first_kept: tuple[int, float] | None = None
    first_missing: tuple[int, float] | None = None
    """The sequence number and place of a missing payload that no erasure has covered so far."""
    last_missing: int = 0


class Verifier:
    """One tenant's log. Streams may be interleaved, but each must come in order."""

    def __init__(self, tenant: str, trust: Trust) -> None:
        self.tenant = tenant
        self.trust = trust
        self.findings = Findings()
        self.referenced: dict[str, str] = {}
        self.events = self.sealed = self.erased = self.outside_checkpoints = 0
        self._restores: list[tuple[Entry, Restored]] = []
        self._contradicted: list[tuple[Claim, str, float, tuple[int, int] | None]] = []

    def follow(self, chain: Chain, entry: Entry, leaf: object) -> None:
        self.events += 1
        place = max(leaf if isinstance(leaf, int) else UNSEALED, chain.place)
        if tuple(map(type, entry[:10])) != _ENVELOPE_TYPES:
            self._break(chain, place, chain.seq + 1, "its envelope holds a value of the wrong type")
            chain.seq += 1
            return
        if entry.seq != chain.seq + 1 and self._envelope_problem(entry):
            self._follow_renumbered(chain, entry, place)
            return
        if entry.seq > chain.seq + 1:
            self._break(chain, chain.place + 0.5, chain.seq + 1, "it is missing or out of place")
        elif entry.seq <= chain.seq:
            self._break(chain, place, entry.seq, "it is repeated or out of place")
        elif problem := self._envelope_problem(entry):
            self._break(chain, place, entry.seq, problem)
        elif entry.prev != chain.hash and chain.sound:
            problem = "it was rewritten, or else the next event was, for that one does not follow from it"
            self._break(chain, chain.place, max(chain.seq, 1), problem if chain.seq else "it does not start its stream")
        self._follow_payload(chain, entry, place)
        chain.seq, chain.hash, chain.place = entry.seq, entry.hash, place

    def close(self, chain: Chain) -> None:
        if chain.first_missing:
            seq, place = chain.first_missing
            self._break(chain, place, seq, "its payload is gone, and no erasure covers it")

    def check_definitions(self, definitions: list[tuple[str, str, str]]) -> None:
        """Each is a version, a kind and a body. Call it after the last event."""
        for version, kind, body in definitions:
            if version not in self.referenced:
                self.findings.add(f"The definition {shown(version)} is one that no event refers to.")
            elif kind != self.referenced[version] or not _is_text(body) or digest(body) != version:
                self.findings.add(f"The {self.referenced[version]} definition {shown(version)} was changed.")
        for version in sorted(self.referenced.keys() - {version for version, _, _ in definitions}):
            self.findings.add(f"The {self.referenced[version]} definition {shown(version)} is missing.")

    def believes(self, claim: Claim) -> bool:
        if objection := self.trust.objection(claim.checkpoint, self.tenant):
            self.findings.add(f"The checkpoint {claim.label} {objection}.", UNSEALED)
        return objection is None

    def contradict(self, claim: Claim, message: str, place: float, leaves: tuple[int, int] | None = None) -> None:
        """Judged at the end, because a restore that explains it may come later in the log."""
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
        """Its number cannot be believed, so it must not make the events around it look out of place."""
        if self._envelope_problem(entry._replace(seq=chain.seq + 1)):
            self._break(chain, place, entry.seq, "its envelope was changed, and perhaps its number")
        else:
            chain.seq, chain.hash, chain.place = chain.seq + 1, entry.hash, place
            self._break(chain, place, chain.seq, f"its number was changed to {entry.seq}")

    def _follow_payload(self, chain: Chain, entry: Entry, place: float) -> None:
        salt, payload = entry.salt, entry.payload
        if salt is None and payload is None:
            self.erased += 1
            chain.first_missing, chain.last_missing = chain.first_missing or (entry.seq, place), entry.seq
        # With a salt of any length, bytes could move between salt and payload and leave the hash as it is.
        elif not (isinstance(salt, bytes) and len(salt) == _SALT_BYTES and payload and _is_text(payload)) or (
            payload_hash(salt, payload) != entry.payload_hash
        ):
            self._break(chain, place, entry.seq, "its payload was changed")
        elif entry.type in (RunErased.type, Restored.type):
            self._follow_loss(chain, entry, place)
        else:
            chain.first_kept = chain.first_kept or (entry.seq, place)
            self.referenced.update(references(entry.type, payload))

    def _follow_loss(self, chain: Chain, entry: Entry, place: float) -> None:
        try:
            event = entry.event()
        except ValueError:
            return self._break(chain, place, entry.seq, "its payload is not one of its type")
        administrative = entry.stream == admin_stream(self.tenant)
        if isinstance(event, Restored) and administrative:
            return self._restores.append((entry, event))
        if not isinstance(event, RunErased) or administrative:
            return self._break(chain, place, entry.seq, "its type has no place in this stream")
        chain.erased = True
        if chain.first_kept and chain.first_kept[0] <= event.through:
            seq, kept_at = chain.first_kept
            self._break(chain, kept_at, seq, "its payload is still there, though it is recorded as erased")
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

    def _break(self, chain: Chain, place: float, seq: int, problem: str) -> None:
        chain.sound = False
        self.findings.event(place, chain.stream, seq, problem)


def _gap(entry: Entry, event: Restored, lost_size: int) -> str:
    return (
        f"The restore at {shown(entry.time)} put the log back to {event.size:,} events, those of a backup. "
        f"It had reached {lost_size:,}, and what the backup lacks is lost."
    )


def _is_text(value: object) -> bool:
    """A string that UTF-8 can hold."""
    try:
        return isinstance(value, str) and (value.isascii() or bool(value.encode()))
    except UnicodeEncodeError:
        return False
