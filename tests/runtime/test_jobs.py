"""A run and its job, in the orders that a cluster can bring about."""

import asyncio
import threading
from functools import partial

import pytest
import sqlalchemy as sa

from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.events import StepThought
from pawl.domain.models import ProposedCall, Turn
from pawl.features.audit import sealing, verification
from pawl.features.switches.service import set_switch
from pawl.gateway.masking.vault_keys import new_keys
from pawl.runtime import tool_calls
from pawl.runtime.cluster import queue
from pawl.runtime.driver import Driver
from pawl.runtime.editions import put_in_force
from pawl.runtime.signing_key import keyring, share_keys
from pawl.runtime.system import System
from pawl.workspace.model import WorkspaceVersion
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl

on_postgres = pytest.mark.parametrize("bench", ["postgres"], indirect=True)


def jobs_of(bench, run_id):
    with bench.system.database.read() as connection:
        return connection.scalars(sa.text("SELECT id FROM procrastinate_jobs WHERE lock = :id"), {"id": run_id}).all()


def hand_back(bench, job_id, run_id, **options):
    now = bench.system.journal.clock()
    bench.system.database.write(
        lambda transaction: queue.finish_and_reschedule(transaction, job_id, run_id, now, **options)
    )


@on_postgres
@pytest.mark.parametrize("vote_first", [True, False])
def test_a_vote_that_lands_as_the_driver_returns_leaves_the_run_with_one_job(bench, vote_first):
    run = bench.run(call("refund", amount=500), say("Done."))
    bench.stop()
    assert jobs_of(bench, run.id) == []
    bench.system.database.write(lambda transaction: queue.defer(transaction, queue.ADVANCE, "default", run.id))
    [returning] = jobs_of(bench, run.id)
    moves = [partial(bench.decide, run.approvals[0]), partial(hand_back, bench, returning, run.id)]

    for move in moves if vote_first else reversed(moves):
        move()

    [successor] = jobs_of(bench, run.id)
    assert successor != returning
    assert bench.settle(run.id).status == "succeeded"


@on_postgres
def test_a_worker_that_comes_back_to_a_job_that_was_rescued_can_neither_claim_the_run_nor_end_the_next_job(bench):
    run_id, system = bench.start(), bench.system
    [old] = jobs_of(bench, run_id)
    hand_back(bench, old, run_id, fence=True)
    [new] = jobs_of(bench, run_id)

    asyncio.run(Driver(run_id, system.kernel, system.recorder, None, partial(queue.job_exists, old)).drive())
    hand_back(bench, old, run_id)

    assert [event.type for event in bench.events(run_id)] == ["run.created"]
    assert jobs_of(bench, run_id) == [new]


@on_postgres
def test_a_run_that_a_fenced_driver_has_made_due_gets_a_job_when_that_driver_returns(bench):
    run_id = bench.start()
    [gone] = jobs_of(bench, run_id)
    bench.system.database.write(lambda transaction: queue.finish(transaction, gone))

    hand_back(bench, gone, run_id)

    assert len(jobs_of(bench, run_id)) == 1


@on_postgres
def test_a_due_run_that_came_without_a_job_is_given_one(bench):
    run_id = bench.start()
    bench.system.database.write(lambda transaction: queue.finish(transaction, jobs_of(bench, run_id)[0]))
    bench.model.script(say("Done."))

    assert bench.settle(run_id).status == "succeeded"


@on_postgres
def test_a_call_that_was_admitted_before_a_stall_is_not_sent_after_a_kill(bench):
    bench.model.script(call("refund", amount=5))
    run_id, operator, stalls = bench.start(), bench.operator, []

    def stall(commit):
        if commit.stream == run_id and not stalls and bench.events(run_id, "call.started"):
            stalls.append(commit)
            bench.pass_time(seconds=2)
            with System(bench.root) as elsewhere:
                set_switch(elsewhere, operator, "all", None, "kill", "Stop.")

    with bench.system.journal.listening(stall):
        run = bench.settle(run_id)

    [finished] = bench.events(run_id, "call.finished")
    assert (run.status, run.doubts, bench.sent("refund")) == ("killed", [], [])
    assert "stalled after admitting" in finished["outcome"]["error"]


def test_a_call_that_is_merely_late_is_sent_without_its_run_being_replayed(bench, monkeypatch):
    bench.model.script(call("refund", amount=5), say("Done."))
    run_id, replays, replay = bench.start(), [], tool_calls.replay
    monkeypatch.setattr(tool_calls, "replay", lambda entries: replays.append(entries) or replay(entries))

    with bench.system.journal.listening(lambda _: bench.pass_time(seconds=1)):
        run = bench.settle(run_id)

    assert (run.status, bench.sent("refund"), replays) == ("succeeded", [{"amount": 5}], [])


@on_postgres
def test_a_stop_ends_the_admission_of_a_process_that_has_fallen_silent_and_nothing_of_it_is_kept(bench):
    run_id, operator, inside, wake = bench.start(), bench.operator, threading.Event(), threading.Event()

    def admit(tx):
        silent.kernel.advance(tx)
        inside.set()
        wake.wait()

    with System(bench.root) as silent:
        admission = silent.recorder.record(run_id, admit)
        inside.wait()
        set_switch(bench.system, operator, "all", None, "pause", "Stop.")
        wake.set()
        assert isinstance(admission.exception(), Unavailable)

    assert [event.type for event in bench.events(run_id)] == ["run.created", "run.held"]


@on_postgres
def test_no_call_is_judged_by_a_policy_that_another_process_has_replaced(bench):
    stale, run_id = bench.system.kernel, bench.start()
    bench.rules.remove(bench.rule("small"))
    with System(bench.write()) as system:
        assert system.kernel.gate.policy.version != stale.gate.policy.version
        system.database.write(lambda transaction: put_in_force(transaction, WorkspaceVersion.of(system.workspace)))
        current = system.kernel
    thought = StepThought(
        step=1, turn=Turn(calls=[ProposedCall(tool="refund", arguments={"amount": 5})]), calls=("c1",), seconds=0
    )

    def advance(kernel, tx):
        kernel.advance(tx)
        if tx.run.request.in_flight and not tx.run.calls:
            tx.append(thought)
            kernel.advance(tx)

    bench.system.recorder.record(run_id, partial(advance, stale)).result()
    assert bench.events(run_id, "call.decided") == []
    bench.system.recorder.record(run_id, partial(advance, current)).result()
    assert [each["decision"] for each in bench.events(run_id, "call.decided")] == ["deny"]


@on_postgres
def test_a_process_with_other_keys_or_with_one_that_was_rotated_away_may_not_use_them(bench):
    system = bench.system
    share_keys(system)
    before = (path := keyring(system.gateway).path).read_text()
    sealing.rotate_key(system, bench.admin)
    path.write_text(before)
    bench.start()

    with raises_code(PawlError, "key_file_unusable", match="is out of date"):
        sealing.seal(system)
    system.gateway.key_file.save(new_keys())
    with raises_code(PawlError, "key_file_unusable", match="does not hold the vault's key of this cluster"):
        bench.start("Write to ann@example.com.")


@on_postgres
def test_a_verification_is_known_to_every_process_and_cannot_be_forged_in_the_database(bench):
    verification.start_verification(bench.system, bench.admin)
    until(lambda: verification.last_verification(bench.system, bench.admin).state == "ok")

    with System(bench.root) as other:
        assert verification.last_verification(other, bench.admin).state == "ok"
        forge = sa.text("UPDATE agreed SET value = '00' || value WHERE name LIKE 'verification %'")
        other.database.write(lambda transaction: transaction.connection.execute(forge))
        assert verification.last_verification(other, bench.admin) is None


@on_postgres
def test_with_no_worker_up_the_command_advances_its_own_run_and_no_other(bench):
    bench.model.script(say("Done."))
    waiting = bench.start()

    assert "Done." in pawl(bench.root, "run", "support", "Hello.").stdout
    assert bench.view(waiting).status == "queued"


@pytest.mark.parametrize("command", [["worker"], ["serve", "--no-worker"]])
def test_sqlite_has_no_workers(sqlite_bench, command):
    assert "needs PostgreSQL" in pawl(sqlite_bench.write(), *command, "--port", "0", exits=1).stderr
