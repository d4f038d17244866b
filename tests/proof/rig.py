"""Real drivers on a real journal, in a world where nothing moves until a test moves it."""

import asyncio
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, wait
from datetime import timedelta

from pydantic import BaseModel

from pawl.audit.journal import read_entries, replay
from pawl.domain.errors import Unavailable
from pawl.domain.events import CallFinished, CallStarted, StepFailed, StepThought
from pawl.domain.models import Prompt, ProposedCall, Turn
from pawl.domain.run import Call
from pawl.domain.tools import Outcome
from pawl.domain.values import utc_now
from pawl.runtime.driver import Driver

OK = Outcome(status="ok", result={"applied": True})
REFUSED = Outcome(status="failed", error="refused")
BUSY = Outcome(status="failed", error="busy", retryable=True, retry_after=2)
UNKNOWN = Outcome(status="unknown", error="lost", retryable=True, stopped=False)

_TURNS_OF_THE_LOOP = 40


@dataclasses.dataclass
class Thought:
    step: int
    reply: asyncio.Future
    prompt: Prompt

    def say(self, turn):
        self.reply.set_result(StepThought(step=self.step, turn=turn, seconds=0))

    def propose(self, *calls):
        proposals = tuple(ProposedCall(tool=tool, arguments=arguments) for tool, arguments in calls)
        self.say(Turn(calls=proposals) if calls else Turn(answer="Done."))

    def fail(self):
        self.reply.set_result(StepFailed(step=self.step, failure="unavailable", error="down"))


@dataclasses.dataclass
class Attempt:
    intent: CallStarted
    tool: str
    arguments: dict
    on_late: Callable
    reply: asyncio.Future

    def end(self, outcome):
        self.reply.set_result(self._fact(outcome))

    def end_late(self, outcome):
        self.on_late(self._fact(outcome))

    def _fact(self, outcome):
        return CallFinished(call=self.intent.call, attempt=self.intent.attempt, outcome=outcome)


class Rig:
    """It is the drivers' clock and their executor. `on_start` and `on_commit` let a test watch them."""

    def __init__(self, system):
        self.system = system
        self.requests = []
        self.lose_next_acknowledgement = False
        self.on_start = self.on_commit = lambda _: None
        self._drivers = []
        self._seconds, self._origin = 0.0, utc_now()
        self._loop = asyncio.new_event_loop()
        self._loop.time = lambda: self._seconds
        system.journal.clock = self.now
        self._submit, system.database.submit = system.database.submit, self._submit_and_wait

    def close(self):
        self.crash()
        self._loop.close()
        del self.system.database.submit

    def now(self):
        return self._origin + timedelta(seconds=self._seconds)

    def pass_time(self, seconds):
        self._seconds += seconds

    def replay(self, run_id):
        with self.system.database.read() as connection:
            return replay(read_entries(connection, run_id))

    @property
    def thoughts(self):
        return [request for request in self.requests if isinstance(request, Thought) and not request.reply.done()]

    @property
    def attempts(self):
        return [request for request in self.requests if isinstance(request, Attempt) and not request.reply.done()]

    def sent(self, tool):
        return [request for request in self.requests if isinstance(request, Attempt) and request.tool == tool]

    # Drivers

    def take_over(self, run_id):
        """Start another driver, whether or not one is at work."""
        driver = Driver(run_id, self.system.kernel, self.system.recorder, self)
        self._drivers.append((driver, self._loop.create_task(driver.drive())))
        self.spin()

    def dispatch(self, run_id):
        """What the dispatcher does: wake the run's driver, or start one if the run is due."""
        driver, task = next((each for each in reversed(self._drivers) if each[0].run_id == run_id), (None, None))
        if task and not task.done():
            driver.wake()
        self.spin()
        if not task or task.done():
            wake_at = self.replay(run_id).wake_at
            if wake_at and wake_at <= self.now():
                self.take_over(run_id)

    def crash(self):
        tasks = [task for _, task in self._drivers]
        self._drivers.clear()
        for task in tasks:
            task.cancel()
        self.spin()

    def spin(self):
        async def turn():
            for _ in range(_TURNS_OF_THE_LOOP):
                await asyncio.sleep(0)

        self._loop.run_until_complete(turn())
        for _, task in self._drivers:
            if task.done():
                task.result()

    def _submit_and_wait(self, work):
        future = self._submit(work)
        wait([future])
        tx = None if future.exception() else getattr(future.result(), "tx", None)
        if tx:
            self.on_commit(tx)
        if tx and tx.appended and self.lose_next_acknowledgement:
            self.lose_next_acknowledgement, future = False, Future()
            future.set_exception(Unavailable("The connection was lost during the commit."))
        return future

    # The outside

    async def think(self, step, run, prompt, values, stop, *, is_open):
        return await self._hold(Thought(step.step, self._loop.create_future(), prompt))

    async def act(self, errand, stop, on_late):
        reply = self._loop.create_future()
        return await self._hold(Attempt(errand.intent, errand.tool.name, errand.arguments, on_late, reply))

    def release(self, run_id):
        pass

    def _hold(self, request):
        self.requests.append(request)
        self.on_start(request)
        return request.reply


def plain(value, inside_call=False):
    """A run's state as data that compares by value. Calls refer to each other, so those links become ids."""
    if isinstance(value, Call) and inside_call:
        return value.id
    if dataclasses.is_dataclass(value):
        inside_call = isinstance(value, Call)
        return {field.name: plain(getattr(value, field.name), inside_call) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value.model_dump() if isinstance(value, BaseModel) else value
