"""Describing a run's status and side effects in a chat reply, from the journal, as a model can claim anything."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import tree_ids
from pawl.domain.events import CallDecided
from pawl.domain.run import ENDED, Call, Run
from pawl.domain.users import User
from pawl.domain.values import same_json, to_text
from pawl.domain.views import RunView
from pawl.features.chat.messages import AskedQuestion
from pawl.features.masking.reveals import show_run
from pawl.kernel.gate import REPEATED_CALL
from pawl.runtime.system import System
from pawl.workspace.tools import Tool

_QUOTED_CHARS = 60
_WAITS = {
    "queued": "is about to start",
    "running": "is still being worked on",
    "waiting_approval": "is waiting for approval",
    "waiting_input": "is waiting for an answer to its question",
    "paused": "is paused, and goes on when it is resumed",
    "in_doubt": "is waiting for an operator to find out whether a call had its effect",
}
_COME_BACK = (
    "There is no need to ask again. To see how it went, regenerate this reply or open the link. "
    "The reply to your next message will report on it too."
)
_NOT_DONE = {
    "denied": "was denied",
    "rejected": "was rejected by an approver",
    "expired": "was not approved in time",
    "lapsed": "lost its approval",
    "withdrawn": "was withdrawn after an operator's guidance",
    "error": "failed",
}
_REPEATED = "was the same as one for another message of this chat, and was not made twice"


@dataclass(frozen=True)
class RunReport:
    """One run's state for a chat reply, limited to what the user who started it may see."""

    run: RunView
    link: str
    notes: Sequence[str]
    """Notes for the user on the run's tool calls: those that had no effect or, if the run failed, those that did."""
    input_tokens: int
    output_tokens: int

    @property
    def has_ended(self) -> bool:
        return self.run.status in ENDED

    @property
    def question(self) -> AskedQuestion | None:
        run = self.run
        if run.question and run.question_call and run.status in ("waiting_input", "waiting_approval"):
            return AskedQuestion(run.id, run.question_call)
        return None

    def as_reply(self) -> str:
        """Return the reply text for the message that started this run. An answer comes without Pawl's remarks."""
        if self.run.status == "succeeded":
            return to_text(self.run.output)
        if self.has_ended:
            return " ".join([f"The run {self.run.id} {self._failure}", *self.notes])
        return self._asking() if self.question else f"This {self._wait}. {_COME_BACK}\n\nThe run: {self.link}"

    def as_earlier(self, *, asking: bool = False) -> str:
        """Describe this run's status in the reply to a later message. With `asking`, include its open question."""
        words = " ".join(self.run.input.split())
        quoted = words if len(words) <= _QUOTED_CHARS else f"{words[:_QUOTED_CHARS]}…"
        subject = f"Your earlier message “{quoted}”" if quoted else "Your earlier message"
        if self.run.withheld:
            return f"{subject} is in a run above your clearance, whose status is {self.run.status}: {self.link}"
        if self.run.status == "succeeded":
            answer = textwrap.indent("\n\n".join([self.as_reply(), *self.notes]), "> ", lambda _: True)
            return f"{subject} has this answer:\n\n{answer}"
        if self.has_ended:
            return " ".join([f"{subject} got no answer: its run {self._failure}", *self.notes, self.link])
        return f"{subject} led to a question:\n\n{self._asking()}" if asking else f"{subject} {self._wait}: {self.link}"

    def _asking(self) -> str:
        return f"{self.run.question}\n\nYour next message answers this. The run: {self.link}#{self.run.question_call}"

    @property
    def _wait(self) -> str:
        if (outage := self.run.outage) and self.run.status == "running":
            return f"is waiting for {outage.service}, which is unavailable, until {outage.until:%H:%M} UTC at most"
        return _WAITS.get(self.run.status, "is waiting")

    @property
    def _failure(self) -> str:
        return f"{'was killed' if self.run.status == 'killed' else 'failed'}. {self.run.detail}".strip()


def report_on(system: System, caller: User, run_id: str, address: str) -> RunReport | None:
    """Read one of the caller's runs, with its children. Returns None if it has been erased."""
    with system.database.read() as connection:
        ids = tree_ids(connection, run_id)
        streams = [read_entries(connection, each) for each in ids]
    if run_id not in ids:
        return None
    tree = [replay(entries) for entries in streams]
    view, notes = show_run(system, caller, tree[0]), []
    if view.status == "succeeded":
        if view.detail not in to_text(view.output):
            notes.append(view.detail)
        for run, entries in zip(tree, streams, strict=True):
            decisions = (entry.event() for entry in entries if entry.type == CallDecided.type)
            malformed = {each.call for each in decisions if isinstance(each, CallDecided) and not each.policy_version}
            notes += _not_done(system.workspace.tools, run, malformed)
            notes += _done_otherwise(run)
        notes += filter(None, [view.hidden_note])
    elif view.status in ENDED:
        notes += _effects(tree)
    usage = [used for run in tree for used in run.usage.by_model.values()]
    read, written = sum(read for read, _ in usage), sum(written for _, written in usage)
    return RunReport(view, f"{address}/console/runs/{run_id}", list(dict.fromkeys(notes)), read, written)


def _not_done(tools: Mapping[str, Tool], run: Run, malformed: set[str]) -> Iterator[str]:
    """List the calls with side effects that a model requested but that did not happen, unless redone later."""
    chosen = [call for call in run.calls.values() if call.purpose is None]

    def is_effect(call: Call) -> bool:
        return call.sent_effect or (call.tool in tools and tools[call.tool].effect != "read")

    def is_made_up_for(call: Call) -> bool:
        later = (each for each in chosen if each.step > call.step and each.tool == call.tool and each.verdict == "ok")
        was_corrected = call.id in malformed and not call.rechecks and call.remark != REPEATED_CALL
        return call.succeeded_late or any(was_corrected or same_json(each.requested, call.requested) for each in later)

    missed = Counter(
        (call.tool, _REPEATED if call.remark == REPEATED_CALL else _NOT_DONE[call.verdict])
        for call in chosen
        if call.verdict and call.verdict in _NOT_DONE and is_effect(call) and not is_made_up_for(call)
    )
    for (tool, why), count in missed.items():
        yield f"Not done: a call to {tool} {why}{f' ({count} times)' if count > 1 else ''}."


def _done_otherwise(run: Run) -> Iterator[str]:
    """List the calls with side effects that were sent, but not as the model asked or without the expected result."""
    for call in run.calls.values():
        if call.sent_effect and call.purpose is None:
            if call.edited and call.verdict in ("ok", "failed_checks"):
                yield f"An approver changed the arguments of a call to {call.tool} before it was made."
            if call.verdict == "failed_checks":
                yield f"A call to {call.tool} was made, but its result failed the tool's checks."


def _effects(tree: Sequence[Run]) -> Iterator[str]:
    """List the side effects of a run that gave no answer, so that the user does not ask for them again."""
    sent = [call for run in tree for call in run.calls.values() if call.sent_effect and call.purpose != "history"]
    if done := [call.tool for call in sent if call.took_effect]:
        yield f"Before that, these calls took effect: {_counted(done)}."
    if unknown := [call.tool for call in sent if call.verdict is None]:
        yield f"It is not known yet whether these calls took effect: {_counted(unknown)}."


def _counted(tools: Sequence[str]) -> str:
    return ", ".join(tool if count == 1 else f"{tool} ({count} times)" for tool, count in Counter(tools).items())
