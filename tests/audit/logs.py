"""A log worth tampering with, and the means of someone who can write its database or its export."""

import json

import sqlalchemy as sa

from pawl.audit import tables
from pawl.audit.chain import Entry, entry_hash, payload_hash
from pawl.audit.file_check import check_file
from pawl.audit.journal import read_entries
from pawl.audit.merkle import Frontier
from pawl.audit.projections import delete_approvals
from pawl.audit.sealer import MerkleTree
from pawl.audit.verification import Claim
from pawl.domain.events import RunErased
from pawl.features.approvals import service as approvals
from pawl.features.audit.evidence import export_journal
from pawl.features.audit.verification import verify_journal
from pawl.runtime.signing_key import signer
from pawl.storage.catalog import declared_tables
from tests.support.model_server import call, say

events = tables.events.c


def approved_run(bench):
    """A finished run in which bo approved a refund. Nothing runs in the background afterwards."""
    run = bench.run(call("refund", amount=500), say("Refunded. 已退款\u2028"))
    [approval] = approvals.list_approvals(bench.system, bench.approver, status="pending").items
    bench.decide(approval.id)
    assert bench.settle(run.id).status == "succeeded"
    bench.stop()
    return run.id


def execute(bench, *statements):
    for statement in statements:
        bench.system.database.write(lambda transaction, statement=statement: transaction.connection.execute(statement))


def entries(bench, stream):
    with bench.system.database.read() as connection:
        return read_entries(connection, stream)


def seq_of(bench, stream, kind):
    return next(entry.seq for entry in entries(bench, stream) if entry.type == kind)


def edit(stream, number, /, **values):
    return sa.update(tables.events).where(events.stream == stream, events.seq == number).values(**values)


def rechained(chain: list[Entry], seq, payload):
    """The entries from `seq` on, with that one's payload replaced and every hash recomputed."""
    forged, prev = [], chain[seq - 1].prev
    for entry in chain[seq - 1 :]:
        if entry.seq == seq:
            entry = entry._replace(payload=payload, payload_hash=payload_hash(entry.salt, payload))
        entry = entry._replace(prev=prev)
        forged.append(entry._replace(hash=(prev := entry_hash(entry))))
    return forged


def rewrite_vote(bench, run_id):
    seq, chain = seq_of(bench, run_id, "approval.voted"), entries(bench, run_id)
    forged = rechained(chain, seq, chain[seq - 1].payload.replace('"bo"', '"eve"'))
    execute(bench, *(edit(run_id, entry.seq, **entry._asdict()) for entry in forged))
    return seq


def rebuild_tree(bench):
    with bench.system.database.read() as connection:
        hashes = connection.scalars(sa.select(events.hash).where(events.leaf.is_not(None)).order_by(events.leaf)).all()
        frontier = Frontier()
        tiles = MerkleTree(connection, "default").tiles_with(node for data in hashes for node in frontier.append(data))
    execute(bench, sa.delete(tables.tiles), sa.insert(tables.tiles).values(tiles))


def unseal(bench):
    execute(bench, sa.delete(tables.tiles), sa.delete(tables.checkpoints), sa.update(tables.events).values(leaf=None))


def empty(bench):
    execute(bench, *(sa.delete(table) for table in declared_tables()))


def erase(bench, run_id, short_by=0):
    last, system = entries(bench, run_id)[-1].seq, bench.system
    event = RunErased(through=last - short_by, reason="retention")
    system.database.write(lambda writing: system.journal.append_unfolded(writing, "default", run_id, event, "kernel"))
    execute(
        bench,
        sa.update(tables.events)
        .where(events.stream == run_id, events.seq <= last)
        .values(salt=None, payload=None, tool=None, decision=None),
        sa.delete(tables.runs).where(tables.runs.c.id == run_id),
    )
    system.database.write(lambda writing: delete_approvals(writing.connection, run_id))
    return last


def held(*checkpoints):
    return [Claim(checkpoint, "auditor", "held") for checkpoint in checkpoints]


def verify(bench, *checkpoints):
    return verify_journal(bench.system, bench.admin, held(*checkpoints))


def first_bad(report):
    assert not report.ok, report.summary
    finding = report.logs[0].findings[0]
    return finding.stream, finding.seq


def exported(bench, user=None):
    data = b"".join(export_journal(bench.system, user or bench.admin))
    return [json.loads(line) for line in data.splitlines()]


def check_records(path, records, trust, *checkpoints):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return check_file(path, trust, held(*checkpoints))


def trust_of(bench):
    return signer(bench.system.gateway).trust
