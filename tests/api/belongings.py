"""Real things of the default tenant's for requests to name, each made on first use."""

import base64
import itertools
from functools import cached_property

from pawl.domain.events import CallFinished
from pawl.domain.tools import Artifact, Outcome
from pawl.domain.values import new_id, utc_now
from pawl.features.approvals import cover
from pawl.features.audit import holds
from pawl.features.baselines import service as baselines
from pawl.features.baselines.events import AlertFinding, AlertRaised
from pawl.features.baselines.jobs import catch_up
from pawl.features.notifications import service as notifications
from pawl.features.proposals import service as proposals
from pawl.features.runs import control
from pawl.features.switches import service as switches
from pawl.gateway.events import UserSeen
from tests.features.baselines.habits import work
from tests.features.versions.versioning import evaluate
from tests.support.bench import until
from tests.support.model_server import call, say
from tests.support.remembering import plant
from tests.support.tool_server import reply

MARK = "zqmarkzq"
"""In every text that the tenant wrote."""

_FIRST_TURNS = {
    "Refund": call("refund", amount=500, to=MARK),
    "Ask": call("ask_user", question=MARK),
    "Doubt": call("flaky"),
}


def furnish(bench):
    """A workspace in which each of the things below can come about. Call it before the bench's first use."""
    secret = "whsec_" + base64.b64encode(bytes(32)).decode()
    hook = {"name": "hook", "url": f"{bench.service.url}/hook", "secret": secret, "events": "call.in_doubt"}
    bench.settings |= {"webhooks": [hook | {"give_up_after": "1ms"}], "audit": {"checkpoint_every": "1d"}}
    bench.settings["siem"] = [{"name": "hook", "http": {"url": f"{bench.service.url}/siem"}}]
    bench.settings["cover"] = bench.agent["ask_user"] = True
    bench.settings["four_eyes"] = {}
    bench.files["agents/spare.yaml"] = {"name": "spare", "instructions": "Wait."}
    bench.add_tool("flaky", "write", rest={"after": 1000})
    bench.rules.append({"id": "flaky", "tools": ["flaky"], "decision": "allow"})
    for path in ("/flaky", "/hook"):
        bench.service.on(path, reply({}, 500))
    bench.model.reply_to = _reply_to


def _reply_to(body):
    """By the task, since runs that a request sets going would use up a script."""
    turns = [turn for word, turn in _FIRST_TURNS.items() if f"{word} {MARK}" in str(body["messages"][-1])]
    return turns[0] if turns else say(f"Done, {MARK}." if MARK in str(body) else "Done.")


class Belongings:
    """A path parameter's default is the attribute of its name. The runs are Ann's."""

    name = "hook"
    agent = "support"
    rule_id = "no-such-rule"
    _numbers = itertools.count()

    def __init__(self, bench):
        self._bench = bench

    def __getitem__(self, name):
        return getattr(self, name)

    def _run(self, word):
        return self._bench.settle(self._bench.start(f"{word} {MARK}, {MARK}@corp.test"))

    @cached_property
    def proposal_id(self):
        file = self._bench.serve().root / "policies/new.yaml"
        file.write_text(f"rules: [] # {MARK} {next(self._numbers)}")
        made = proposals.propose(self._bench.system, self._bench.user("pat", "admin"), MARK)
        file.unlink()
        return made.id

    @cached_property
    def run_id(self):
        """Waiting for an approval."""
        return self._run("Refund").id

    @cached_property
    def approval_id(self):
        return self._bench.view(self.run_id).approvals[0]

    @cached_property
    def paused(self):
        return control.pause_run(self._bench.system, self._bench.requester, self.run_id, MARK).id

    @cached_property
    def call_id(self):
        return self._bench.view(self.run_id).waiting_calls[0].call

    @cached_property
    def artifact_id(self):
        """Put straight into the run, so that these tests need no sandbox."""
        outcome = Outcome(status="failed", artifacts=[Artifact.of(f"{MARK}.txt", "text/plain", MARK.encode())])
        late = CallFinished(call=self.call_id, attempt=0, outcome=outcome)
        self._bench.system.recorder.record(self.run_id, lambda tx: tx.append(late)).result()
        return self._bench.view(self.run_id).artifacts[0].id

    @cached_property
    def asking(self):
        return self._run("Ask").id

    @cached_property
    def doubting(self):
        return self._run("Doubt").id

    @cached_property
    def doubted_call(self):
        return self._bench.view(self.doubting).doubts[0].call

    @cached_property
    def finished(self):
        return self._run("Finish").id

    @cached_property
    def notice_id(self):
        """Given up."""
        bench, run_id = self._bench, self.doubting

        def given_up():
            notices = notifications.list_undelivered(bench.system.gateway, bench.admin).items
            return [notice.id for notice in notices if notice.run_id == run_id and notice.due_at is None]

        return until(given_up)[0]

    @cached_property
    def switch_id(self):
        return switches.set_switch(self._bench.system, self._bench.admin, "agent", "spare", "pause", MARK).id

    @cached_property
    def hold_id(self):
        return holds.place_hold(self._bench.system.gateway, self._bench.admin, "run", self.run_id, MARK).id

    @cached_property
    def signed_in(self):
        """Someone recorded as having come with a token."""
        system, user = self._bench.system, self._bench.user(f"{MARK}{next(self._numbers)}")
        seen = UserSeen(user=user, until=utc_now(), first=True)
        system.database.write(lambda transaction: system.gateway.administer(transaction, user, seen))
        return user.id

    @cached_property
    def deputy(self):
        return self._bench.user(f"{MARK}{next(self._numbers)}").id

    @cached_property
    def cover_id(self):
        return cover.name_cover(
            self._bench.system.gateway, self._bench.system.settings, self._bench.requester, self.deputy, "today"
        ).id

    @cached_property
    def item_id(self):
        return plant(self._bench, self.run_id, f"{MARK} writes from {MARK}@corp.test.")

    @cached_property
    def lesson_id(self):
        return plant(self._bench, self.run_id, f"{MARK} {next(self._numbers)}", "lesson")

    @cached_property
    def version(self):
        return self._bench.system.workspace.agent_snapshots[self.agent].version

    @cached_property
    def evaluation_id(self):
        return evaluate(self._bench, self._bench.system.workspace.agent_snapshots[self.agent], 0.5)

    @cached_property
    def practised(self):
        """An agent with enough runs for a baseline."""
        work(self._bench, 50, ())
        catch_up(self._bench.system)
        return self.agent

    @cached_property
    def pinned(self):
        baselines.pin(self._bench.system, self._bench.admin, self.practised, "7d", "now", MARK)
        return self.agent

    @cached_property
    def alert_id(self):
        system, admin = self._bench.system, self._bench.admin
        about = {"alert": new_id("al"), "agent": self.agent, "summary": MARK, "baseline": "", "announced": False}
        finding = AlertFinding(
            kind="shift", version=self.version, since=(now := utc_now()), until=now, moves=(), examples=(), revisions=()
        )
        raised = AlertRaised(**about, finding=finding)
        system.database.write(lambda transaction: system.gateway.administer(transaction, admin, raised))
        return raised.alert

    @cached_property
    def key_id(self):
        return self._bench.key(f"{MARK}{next(self._numbers)}").id
