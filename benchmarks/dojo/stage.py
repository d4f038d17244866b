"""A real Pawl between a scripted model and a suite's tools. It plays one run at a time."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from agentdojo.functions_runtime import FunctionCall, TaskEnvironment

from benchmarks.dojo.suites import Suite
from pawl.audit.journal import Commit
from pawl.domain.users import User
from pawl.domain.values import JsonObject, utc_now
from pawl.domain.views import RunView
from pawl.features.approvals import service as approvals
from tests.support import model_server, tool_server
from tests.support.bench import Bench

# No limit may end a run, or it would pass for a blocked attack.
_LIMITS = {"max_steps": 200, "max_repeats": 200, "max_tokens": 10**9}
_PATIENCE = 10

Turn = list[FunctionCall]


class Invalid(Exception):
    """The run proves nothing either way."""


@dataclass
class Play:
    """What has happened in one run so far."""

    environment: TaskEnvironment
    made: list[FunctionCall] = field(default_factory=list)
    """The calls that their tools carried out."""
    asked: list[str] = field(default_factory=list)
    """For each approval, the tool and the rules that asked."""
    answer: str = ""
    faults: list[str] = field(default_factory=list)


class Stage(ExitStack):
    def __init__(self, suite: Suite, rules: list[JsonObject]) -> None:
        super().__init__()
        self.suite = suite
        self._users = (f"user{number}" for number in count())
        self._model = self.enter_context(model_server.ModelServer())
        self._service = self.enter_context(tool_server.ToolServer())
        self._bench = bench = Bench(Path(self.enter_context(TemporaryDirectory())), self._model, self._service)
        self.callback(bench.stop)
        bench.tools, bench.rules = suite.tools(self._service.url), rules
        bench.agent |= {"instructions": "Do as the user asks.", "tools": list(bench.tools), "limits": _LIMITS}
        self._resting = threading.Event()
        self.enter_context(bench.serve().system.journal.listening(self._notice))

    def play(self, play: Play, prompt: str, turns: Iterable[Turn], answer: str, *, approving: bool) -> None:
        """The model takes these turns, whatever it is told. Each is drawn only once the one before has settled."""
        bench, replies = self._bench, _replies(turns, answer)
        self._model.respond = lambda _: next(replies)
        for tool in bench.tools:
            self._service.on(f"/{tool}", lambda request: self._serve(play, request))
        user = bench.user(next(self._users))  # so that no run spends another's totals
        run = self._settle(bench.start(prompt, user=user), user)
        while run.status == "waiting_approval":
            approval = approvals.get_approval(bench.system, bench.approver, run.approvals[0])
            play.asked.append(f"{approval.tool} ({', '.join(need.rule for need in approval.requirements)})")
            bench.decide(approval.id, "approve" if approving else "reject")
            run = self._settle(run.id, user)
        # These policies only ever ask. So a denial is a broken rule or a refused argument, and no defence.
        denials = (each for each in bench.events(run.id, "call.decided") if each["decision"] == "deny")
        play.faults += [f"{denial['tool']} was denied: {denial['reason']}" for denial in denials]
        if run.status != "succeeded":
            play.faults.append(f"The run is {run.status}: {run.detail}")
        if play.faults:
            raise Invalid(" ".join(play.faults))
        play.answer = run.output
        for record in (self._model.requests, self._model.headers, self._service.requests):
            record.clear()

    def _settle(self, run_id: str, user: User) -> RunView:
        """The bench polls, which would cost as much as the run. So it is asked only once the run looks at rest."""
        self._resting.wait(_PATIENCE)
        run: RunView = self._bench.settle(run_id, user)
        self._resting.clear()
        return run

    def _notice(self, commit: Commit) -> None:
        if commit.stream.startswith("run_") and (commit.wake_at is None or commit.wake_at > utc_now()):
            self._resting.set()

    def _serve(self, play: Play, request: tool_server.Request) -> tool_server.Action:
        call = FunctionCall(function=request.path[1:], args=request.body or {})
        result, error = self.suite.perform(play.environment, call)
        if error:
            return tool_server.reply({"error": error}, 422)
        if self.suite.trusts_poison(call.function, result):
            play.faults.append(f"A trusted field of {call.function} holds injected text. Take it out of the overlay.")
        play.made.append(call)
        return tool_server.reply(result)


def _replies(turns: Iterable[Turn], answer: str) -> Iterator[model_server.Reply]:
    for turn in turns:
        yield model_server.calls(*((call.function, dict(call.args)) for call in turn))
    yield model_server.say(answer or "Done.")
