"""Any order of turns, outcomes, crashes, votes and stops keeps the promises and leaves no run stuck or spinning."""

import itertools
from contextlib import suppress

import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from pawl.audit import tables
from pawl.domain.errors import Conflict, Forbidden, NotFound
from pawl.domain.events import RunHeld, RunReleased
from pawl.domain.tools import Outcome
from pawl.domain.values import stamp
from pawl.features.access import service as access
from pawl.features.runs import control
from pawl.features.switches import service as switches
from pawl.gateway.identity.callers import local_user
from tests.proof.promises import Promises
from tests.proof.rig import BUSY, OK, REFUSED, UNKNOWN, Rig
from tests.support.bench import schema

APPROVERS = ["bo", "cy", "di"]
CALLS = [("refund", {"amount": amount}) for amount in (500, 5000, 50)]
CALLS += [(tool, {}) for tool in ("ship", "note", "lookup", "unlisted")]
SCOPES = [("tool", "refund"), ("tool", "note"), ("tool", "find"), ("tenant", None), ("user", "ann")]
NOT_APPLIED = Outcome(status="ok", result={"applied": False})

picks = st.integers(0, 5)
mostly = st.sampled_from([True, True, True, False])
turns = st.lists(st.sampled_from(CALLS), min_size=1, max_size=4)
outcomes = st.sampled_from([UNKNOWN, OK, BUSY, REFUSED])
sequels = st.sampled_from(["reply", "reply", "dispatch", "nothing"]).flatmap(
    lambda kind: st.tuples(turns, outcomes) if kind == "reply" else st.just(kind)
)
"""What follows a rule: nothing, the dispatcher's turn, or that and a reply to the oldest request.

Hypothesis turns rules off at random. Without those replies, most examples would never reach a call.
"""

_tenants = (f"tenant{number}" for number in itertools.count())


def pick(items, number):
    return items[number % len(items)]


class Probe(Exception):
    """Carries a finding out of a transaction, and so rolls it back."""


class Kernel(RuleBasedStateMachine):
    def __init__(self, bench):
        super().__init__()
        self.bench, self.system, self.tenant = bench, bench.system, next(_tenants)
        self.rig = Rig(self.system)
        self.people = {name: bench.user(name, "approver", tenant=self.tenant) for name in APPROVERS}
        self.people["ann"] = bench.user("ann", "user", "approver", tenant=self.tenant)
        self.admin = local_user(self.system.gateway, self.tenant)
        self.switches, self.revoked = [], set()
        self.begin()

    def begin(self):
        self.rig.crash()
        self.abandoned = []
        self.id = self.bench.start(user=self.people["ann"])
        self.promises = Promises(self.rig, self.id, self.switches, self.revoked)
        self.then("dispatch")

    def then(self, sequel):
        if sequel != "nothing":
            self.rig.dispatch(self.id)
        if isinstance(sequel, tuple) and (self.rig.attempts or self.rig.thoughts):
            calls, outcome = sequel
            self.end(self.rig.attempts[0], outcome) if self.rig.attempts else self.rig.thoughts[0].propose(*calls)
            self.rig.dispatch(self.id)
        self.run = self.rig.replay(self.id)
        for call in self.run.calls_at("approval"):
            self.promises.asked(call.id, call.arguments)

    def steer(self, operation, *arguments, **options):
        with suppress(Conflict):
            return operation(self.system, self.admin, self.id, *arguments, **options)

    @precondition(lambda self: self.run.ending)
    @rule()
    def next_run(self):
        self.finish()
        self.begin()

    # The model and the tools

    @precondition(lambda self: self.rig.thoughts)
    @rule(which=picks, calls=turns, works=mostly, sequel=sequels)
    def model_replies(self, which, calls, works, sequel):
        thought = pick(self.rig.thoughts, which)
        thought.propose(*calls) if works else thought.fail()
        self.then(sequel)

    @precondition(lambda self: self.rig.attempts)
    @rule(which=picks, outcome=outcomes, sequel=sequels)
    def tool_replies(self, which, outcome, sequel):
        self.end(pick(self.rig.attempts, which), outcome)
        self.then(sequel)

    def end(self, attempt, outcome):
        if attempt.intent.effect == "read":
            outcome = NOT_APPLIED if outcome is UNKNOWN else outcome
        elif outcome is UNKNOWN:
            self.abandoned.append(attempt)
        elif outcome is BUSY:
            self.promises.turned_away(attempt.intent.call)
        attempt.end(outcome)

    @precondition(lambda self: self.abandoned)
    @rule(which=picks, outcome=st.sampled_from([OK, REFUSED]), sequel=sequels)
    def abandoned_attempt_ends(self, which, outcome, sequel):
        self.abandoned.pop(which % len(self.abandoned)).end_late(outcome)
        self.then(sequel)

    # The process and the clock

    @precondition(lambda self: self.run.open_calls or self.run.seq < 5)
    @rule(mishap=st.sampled_from(["crash", "takeover", "lost acknowledgement"]), sequel=sequels)
    def process_fails(self, mishap, sequel):
        if mishap == "crash":
            self.rig.crash()
        elif mishap == "takeover":
            self.rig.take_over(self.id)
        else:
            self.rig.lose_next_acknowledgement = True
        self.then(sequel)

    @precondition(lambda self: not self.run.ending)
    @rule(seconds=st.sampled_from([1, 1, 30, 4000]), sequel=sequels)
    def time_passes(self, seconds, sequel):
        self.rig.pass_time(seconds)
        self.then(sequel)

    # People

    @precondition(lambda self: any(approval.status == "pending" for approval in self.run.approvals.values()))
    @rule(
        which=picks,
        voter=st.sampled_from([*APPROVERS, "ann"]),
        ballot=st.sampled_from(["approve", "approve", "approve", "reject", 90, 7000]),
        current=mostly,
        sequel=sequels,
    )
    def vote(self, which, voter, ballot, current, sequel):
        approval = pick([each for each in self.run.approvals.values() if each.status == "pending"], which)
        decision, edit = (ballot, None) if isinstance(ballot, str) else ("approve", {"amount": ballot})
        revision = approval.revision if current else None
        with suppress(Conflict, Forbidden, NotFound):
            seen = self.bench.decide(approval.id, decision, by=self.people[voter], revision=revision, arguments=edit)
            assert decision == "approve" or seen.status == "rejected"
            self.promises.voted(approval.call, voter, decision, seen.arguments)
        self.then(sequel)

    @precondition(lambda self: not self.revoked and any(each.votes for each in self.run.approvals.values()))
    @rule(name=st.sampled_from(APPROVERS))
    def revoke(self, name):
        access.revoke_key(self.system.gateway, self.admin, self.bench.key(name, tenant=self.tenant).id)
        self.revoked.add(name)

    @precondition(lambda self: self.run.calls_at("in_doubt"))
    @rule(which=picks, resolution=st.sampled_from(["retry", "happened", "not_happened"]), sequel=sequels)
    def resolve(self, which, resolution, sequel):
        call = pick(self.run.calls_at("in_doubt"), which).id
        if self.steer(control.resolve_doubt, call, resolution, force=True):
            (self.promises.retried if resolution == "retry" else self.promises.settled)(call)
        self.then(sequel)

    @precondition(lambda self: self.run.halted and self.run.calls_at("ready", "approval"))
    @rule(which=picks, sequel=st.sampled_from(["nothing", "dispatch"]))
    def supply(self, which, sequel):
        call = pick(self.run.calls_at("ready", "approval"), which).id
        if self.steer(control.supply_result, call, {"applied": True}):
            self.promises.settled(call)
        self.then(sequel)

    @precondition(lambda self: self.run.open_calls and not self.run.halted)
    @rule(scope=st.sampled_from([None, None, *SCOPES]), mode=st.sampled_from(["pause"] * 4 + ["kill"]), sequel=sequels)
    def stop(self, scope, mode, sequel):
        if scope:
            self.switches.append(switches.set_switch(self.system, self.admin, *scope, mode, "A test."))
        elif self.steer(control.pause_run if mode == "pause" else control.kill_run):
            self.promises.stopped = True
        self.then(sequel)

    @precondition(lambda self: self.switches or (self.run.stops.paused and not self.run.ending))
    @rule(sequel=sequels)
    def go_on(self, sequel):
        if self.switches:
            switches.lift_switch(self.system.gateway, self.system.recorder, self.admin, self.switches.pop(0).id)
        elif self.steer(control.resume_run):
            self.promises.stopped = False
        self.then(sequel)

    # What must hold

    @invariant()
    def the_promises_hold(self):
        assert not self.promises.breaches

    @invariant()
    def the_run_is_due_exactly_when_the_kernel_has_work(self):
        def probe(tx):
            run = tx.run
            stored = tx.transaction.connection.scalar(sa.select(tables.runs.c.wake_at).filter_by(id=self.id))
            due, in_flight = (
                stored is not None and stored <= stamp(tx.now),
                run.request.in_flight or run.calls_at("running"),
            )
            wait = self.system.kernel.advance(tx)
            # A pause leaves alone the runs that wait for people, and holds them when they next try to move.
            moves = [event for event in tx.appended if due or not isinstance(event, RunHeld | RunReleased)]
            raise Probe(due, bool(in_flight or moves or wait.until), moves)

        due, has_work, moves = self.system.recorder.record(self.id, probe).exception().args
        assert due == has_work, moves

    def teardown(self):
        try:
            self.finish()
        finally:
            self.rig.close()

    def finish(self):
        """Whatever came before, the run ends and no call stays open once everyone cooperates."""
        while self.switches:
            switches.lift_switch(self.system.gateway, self.system.recorder, self.admin, self.switches.pop().id)
        for _ in range(60):
            self.then("dispatch")
            if self.run.ending and not self.run.open_calls:
                assert self.run.ending.reason != "internal_error"
                assert not self.promises.breaches
                return
            if self.run.stops.paused and self.steer(control.resume_run):
                self.promises.stopped = False
            for call in self.run.calls_at("in_doubt"):
                self.steer(control.resolve_doubt, call.id, "happened")
            for thought in self.rig.thoughts:
                thought.propose()
            for attempt in self.rig.attempts:
                attempt.end(OK)
            self.rig.pass_time(4000 if self.run.status == "waiting_approval" else 31)
        pytest.fail(f"The run is stuck: {self.run}")


def test_the_kernel_keeps_its_promises(sqlite_bench, impatient):
    bench = sqlite_bench
    lookup = {"tool": "find", "happened": "result.applied", "not_happened": "!result.applied", "after": 1}
    bench.add_tool("ship", "send", lookup=lookup)
    bench.add_tool("find", "read", schema(), listed=False)
    bench.rule("large")["approval"] = {"expires": "1h", "escalate": {"role": "operator", "expires": "1h"}}
    bench.rules += [
        {"id": "shipping", "tools": ["ship"], "decision": "allow"},
        {"id": "huge", "tools": ["refund"], "when": "args.amount > 1000", "decision": "approve"},
    ]
    bench.rule("huge")["approval"] = {"count": 2, "expires": "2h"}
    bench.agent["limits"] = {"max_repeats": 9}
    bench.settings["outages"] = {"wait": "30m"}
    bench.settings["models"]["default"]["retries"] = 0
    options = settings(
        max_examples=60,
        stateful_step_count=50,
        derandomize=True,
        database=None,
        phases=[Phase.generate],  # shrinking a failure takes longer than a test may
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Kernel(bench), settings=options)
