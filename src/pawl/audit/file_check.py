"""Verifying an export or an evidence bundle, with nothing but a public key."""

import codecs
import pickle
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from pawl.audit.chain import Entry
from pawl.audit.evidence import Bundle, summarise
from pawl.audit.export import ExportHeader, KeptDefinition, parse_object, read_event
from pawl.audit.merkle import proves_consistency, proves_inclusion
from pawl.audit.statements import Checkpoint, TrustedKeys, unreadable_file
from pawl.audit.verification import (
    UNSEALED,
    Chain,
    Claim,
    LogReport,
    SealCheck,
    VerificationReport,
    Verifier,
    printable,
)
from pawl.domain.errors import InvalidRequest
from pawl.domain.values import JsonObject


def held_claims(paths: Iterable[Path]) -> list[Claim]:
    """Read the files of signed Merkle tree heads (checkpoints) that an auditor saved earlier."""
    return [Claim(Checkpoint.read(path), "auditor", f"in {path}") for path in paths]


def check_file(path: Path, trust: TrustedKeys, held: Iterable[Claim] = ()) -> VerificationReport:
    """Verify an exported audit log or a run's evidence bundle. Raise `InvalidRequest` if the file is neither."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise unreadable_file(path, error) from None
    with file:
        lines = _lines(file)
        number, first = next(lines, (0, b""))
        if not first:
            raise _invalid_file(f"{path} is empty")
        try:
            opening = _opening(first, lines)
            if opening.get("record") == "export":
                header = ExportHeader.model_validate(opening)
            elif opening.get("record") == "evidence":
                bundle = Bundle.model_validate(opening)
                if extra := next(lines, None):
                    raise _invalid_file(f"{path}, line {extra[0]}, is not part of the bundle")
            else:
                raise ValueError("it begins neither an export nor a bundle")
        except ValueError as error:
            raise _invalid_file(f"{path}, line {number}, cannot be read: {_explain(error)}") from None
        if opening["record"] == "export":
            return VerificationReport.of([check_export(header, lines, printable(str(path)), trust, held)], "export")
    return VerificationReport.of([check_bundle(bundle, trust, held)], f"evidence for {bundle.head.stream}")


def _invalid_file(problem: str) -> InvalidRequest:
    remedy = "Give a file from `pawl audit export` or `pawl audit evidence`."
    return InvalidRequest(f"{problem}. {remedy}", code="invalid_audit_file")


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(file, 1):
        if line := (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).strip():
            yield number, line


def _opening(first: bytes, rest: Iterator[tuple[int, bytes]]) -> JsonObject:
    """Parse the JSON object that begins a file: the first line or, if that is only `{`, the whole file."""
    return parse_object(b"\n".join([first, *(line for _, line in rest)]) if first == b"{" else first)


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{printable('.'.join(map(str, first['loc'])))}: {first['msg']}"


CHAINS_IN_MEMORY = 2_000


def check_export(
    header: ExportHeader, lines: Iterable[tuple[int, bytes]], name: str, trust: TrustedKeys, held: Iterable[Claim]
) -> LogReport:
    """Verify an exported audit log in one pass. `lines` are those after the header, with their line numbers."""
    verifier = Verifier(header.checkpoint.tenant, trust)
    claims = [Claim(header.checkpoint, "own", f"that heads {name}"), *held]
    seals = SealCheck(verifier, sorted(claims, key=lambda claim: claim.checkpoint.size))
    definitions = []
    with closing(_Chains()) as chains:
        for number, line in lines:
            try:
                record = parse_object(line)
                if record.get("record") == "checkpoint":
                    claim = Claim(Checkpoint.model_validate(record), "own", f"on line {number}")
                    # These only narrow a finding down, so an auditor who trusts just a later key can do without.
                    unknown = claim.checkpoint.is_intact and not trust.reaches(claim.checkpoint)
                    if not unknown and verifier.check_signature(claim):
                        seals.confirm(claim)
                    continue
                if record.get("record") == "definition":
                    definitions.append(KeptDefinition.model_validate(record).row)
                    continue
                entry, leaf = read_event(record)
            except ValueError as error:
                problem = "it does not have the fields of its kind" if isinstance(error, ValidationError) else error
                # Before all else: the events that it held will be reported as missing, which is only its effect.
                verifier.findings.add(f"{name}, line {number}, cannot be read: {problem}.", -1)
                continue
            verifier.follow(chains.get(entry.stream), entry, leaf)
            seals.add(leaf, entry.stream, entry.seq, entry.hash)
        for chain in chains:
            verifier.close(chain)
    seals.finish()
    verifier.check_definitions(definitions)
    return verifier.report()


class _Chains:
    """How far each stream's hash chain has been verified in an export. Idle streams go to a temporary file."""

    def __init__(self) -> None:
        self._recent: dict[str, Chain] = {}
        self._idle = sqlite3.connect("")
        self._idle.execute("CREATE TABLE chains (stream TEXT PRIMARY KEY, state BLOB) WITHOUT ROWID")

    def get(self, stream: str) -> Chain:
        if stream not in self._recent:
            if len(self._recent) >= CHAINS_IN_MEMORY:
                self._spill()
            idle = self._idle.execute("SELECT state FROM chains WHERE stream = ?", (stream,)).fetchone()
            self._recent[stream] = pickle.loads(idle[0]) if idle else Chain(stream)
        return self._recent[stream]

    def __iter__(self) -> Iterator[Chain]:
        self._spill()
        return (pickle.loads(state) for (state,) in self._idle.execute("SELECT state FROM chains"))

    def close(self) -> None:
        self._idle.close()

    def _spill(self) -> None:
        rows = ((stream, pickle.dumps(chain)) for stream, chain in self._recent.items())
        self._idle.executemany("REPLACE INTO chains VALUES (?, ?)", rows)
        self._recent.clear()


def check_bundle(bundle: Bundle, trust: TrustedKeys, held: Iterable[Claim]) -> LogReport:
    """Verify a run's evidence bundle, also against the signed tree heads that the auditor saved (`held`)."""
    verifier = Verifier(bundle.checkpoint.tenant, trust)
    verifier.check_signature(Claim(bundle.checkpoint, "own", "in the bundle"))
    chain = Chain(bundle.head.stream)
    entries = _check_events(bundle, verifier, chain)
    _check_head(bundle, verifier, chain)
    verifier.check_definitions([definition.row for definition in bundle.definitions])
    for claim in filter(verifier.check_signature, held):
        _check_consistency(bundle, verifier, claim)
    if not verifier.findings and not _summary_holds(bundle, entries):
        verifier.findings.add("The bundle's summary does not say what its events say.")
    return verifier.report()


def _check_events(bundle: Bundle, verifier: Verifier, chain: Chain) -> list[Entry]:
    entries = []
    size, root = bundle.checkpoint.size, bytes.fromhex(bundle.checkpoint.root)
    for included in bundle.events:
        expected = chain.seq + 1
        try:
            entry, leaf = read_event(included.event)
        except ValueError as error:
            verifier.findings.event(chain.place + 0.25, chain.stream, expected, str(error))
            continue
        entries.append(entry)
        verifier.follow(chain, entry, leaf)
        proof = [bytes.fromhex(step) for step in included.proof]
        if isinstance(entry.hash, bytes) and proves_inclusion(entry.hash, leaf, size, proof, root):
            verifier.sealed += 1
        else:
            verifier.findings.event(leaf, chain.stream, expected, "its proof does not lead to the checkpoint")
    verifier.close(chain)
    return entries


def _check_head(bundle: Bundle, verifier: Verifier, chain: Chain) -> None:
    head, checkpoint = bundle.head, bundle.checkpoint
    if problem := verifier.trust.why_untrusted(head, verifier.tenant):
        verifier.findings.add(f"The statement of the run's last event {problem}.", UNSEALED)
    elif (head.size, head.root) != (checkpoint.size, checkpoint.root):
        verifier.findings.add("The statement of the run's last event was made for another checkpoint.", UNSEALED)
    elif chain.seq < head.seq:
        problem = f"it is missing, for the signed head of the run is event {head.seq}"
        verifier.findings.event(chain.place + 0.5, chain.stream, chain.seq + 1, problem)
    elif (chain.seq, chain.hash.hex()) != (head.seq, head.hash):
        verifier.findings.event(chain.place, chain.stream, chain.seq, "it is not the signed head of the run")


def _check_consistency(bundle: Bundle, verifier: Verifier, claim: Claim) -> None:
    old, new = claim.checkpoint, bundle.checkpoint
    if old.size == new.size:
        proof = []
    elif bundle.consistency and bundle.consistency.since == old.size:
        proof = [bytes.fromhex(step) for step in bundle.consistency.proof]
    else:
        verifier.findings.add(
            f"The bundle has no proof that its log extends the checkpoint {claim.label}. "
            "Ask for one made with `pawl audit evidence RUN --checkpoint FILE`."
        )
        return
    if proves_consistency(old.size, bytes.fromhex(old.root), new.size, bytes.fromhex(new.root), proof):
        verifier.outside_checkpoints += 1
    else:
        verifier.findings.add(
            f"The bundle's log does not extend the checkpoint {claim.label}: it was rewritten, or put back "
            "by a restore. Verify an export to learn which."
        )


def _summary_holds(bundle: Bundle, entries: list[Entry]) -> bool:
    try:
        return summarise(entries) == bundle.summary
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
