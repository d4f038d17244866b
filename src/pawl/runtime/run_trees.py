"""Keeping the runs of a tree in step: a stop goes down, and news goes up, in the transaction that causes it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeAlias

from pawl.domain.errors import PawlError
from pawl.domain.events import CallFinished, RunEnded, Status
from pawl.domain.outages import Outage
from pawl.domain.run import ENDED, Call, Run
from pawl.domain.strategy_events import ChildChanged, ParentPaused, ParentResumed
from pawl.domain.tools import Labels, Outcome
from pawl.domain.trees import PARTLY_FAILED, parent_of
from pawl.domain.values import Json
from pawl.runtime.artifacts import vetted
from pawl.runtime.transaction import RunTransaction
from pawl.workspace.agents import POST, SEND_MESSAGE

Consequence: TypeAlias = tuple[str, Callable[[RunTransaction], None]]
"""A run, and what to do in it."""


_EFFECTS_TOLD = 12


class TreeStatus(NamedTuple):
    """All of a run that its parent and its children go by."""

    status: Status
    approvals: tuple[str, ...]
    question_call: str | None
    outage: Outage | None
    ended: bool
    halted: bool

    @classmethod
    def of(cls, run: Run) -> "TreeStatus":
        """A child has not ended for its parent while an effect may be under way, or the parent could ask again."""
        status: Status = run.status
        if status == "queued" or (status == "paused" and run.is_busy):
            status = "running"
        if run.ending and run.open_calls:
            waits = (call.waits_for if call.stage != "in_doubt" else "in_doubt" for call in run.open_calls.values())
            status = "in_doubt" if "in_doubt" in waits else "running"
        question_call = None if run.ending else run.question_call
        outage = run.outage and run.outage.model_copy(update={"error": ""})  # the parent may be of a lower class
        return cls(status, run.pending_approvals, question_call, outage, bool(run.ending), run.halted)


UNRELATED = TreeStatus("running", (), None, None, ended=False, halted=False)
"""Will do for a run that has neither a parent nor a child yet."""


def consequences(tx: RunTransaction, before: TreeStatus) -> Iterator[Consequence]:
    """Of what `ledger` has appended. News goes up first, because what the children do about it may overtake it."""
    run = tx.run
    if not (run.created.parent or run.children):
        return
    now = TreeStatus.of(run)
    if (parent := parent_of(run.id)) and now[:4] != before[:4] and before.status not in ENDED:
        yield parent, partial(_report, tx, now)
    if (now.ended, now.halted) != (before.ended, before.halted) or (now.halted and tx.spawned):
        for call in run.calls_at("delegated"):
            yield call.child or "", partial(_follow, run)


def _follow(parent: Run, tx: RunTransaction) -> None:
    child = tx.run
    if child.ending:
        return
    if ending := parent.ending:
        why = ending.detail if ending.by else ""  # a failure can quote results, of a class that the child lacks
        detail = f"The run that delegated to it ended as {ending.status}. {why}".strip()
        tx.append(RunEnded(status="killed", reason="killed", detail=detail, by=ending.by, switch=ending.switch))
    elif parent.halted != child.stops.parent_paused:
        tx.append(ParentPaused() if parent.halted else ParentResumed())


def _report(below: RunTransaction, stance: TreeStatus, tx: RunTransaction) -> None:
    child = below.run
    assert child.created.parent
    call = tx.run.calls[child.created.parent.call]
    if call.stage != "delegated":
        return
    news = ChildChanged(
        call=call.id,
        status=stance.status,
        approvals=stance.approvals,
        question_call=stance.question_call,
        outage=stance.outage,
    )
    if child.asking_call and stance.question_call not in (None, call.child_update and call.child_update.question_call):
        tx.classify(child.classification, call.id)
        try:
            tx.append(news.model_copy(update={"question": below.carry(child.asking_call.question)}))
        except PawlError:  # killing one child brings up another's question, and a stop must not need the vault
            tx.append(news.model_copy(update={"question": f"Read the question in {child.id}."}), only_names=True)
    else:
        tx.append(news)
    if stance.status in ENDED:
        finished = CallFinished(
            call=call.id, attempt=call.attempts, outcome=_outcome(below), seconds=child.usage.seconds
        )
        tx.append(finished, only_names=stance.status == "killed")


def _outcome(below: RunTransaction) -> Outcome:
    child, ending = below.run, below.run.ending
    assert ending
    labelled = Outcome(status="failed", labels=Labels(tainted=child.tainted, classification=child.classification))
    if ending.status == "killed":
        return labelled.model_copy(update={"error": f"'{child.created.agent}' was stopped.{_effects(child)}"})
    if ending.status == "failed":
        error = f"'{child.created.agent}' failed ({ending.reason}): {ending.detail}{_effects(child)}"
        return labelled.model_copy(update={"error": below.carry(error)})
    files = (below.with_content(each) for each in child.artifacts.values() if each.kinds or not each.unmasked)
    answered = {"status": "ok", "result": below.carry(_answer(child)), "artifacts": tuple(filter(None, files))}
    if ending.detail:  # some of its work failed, and its answer alone may not say so
        answered["metadata"] = {PARTLY_FAILED: below.carry(ending.detail)}
    return vetted(labelled.model_copy(update=answered), str)


def _answer(child: Run) -> Json:
    assert child.ending
    if not (child.created.parent and child.created.parent.peer):
        return child.ending.output
    done = [call for call in child.calls.values() if call.verdict == "ok" and not call.started]
    return {
        "answer": child.ending.output,
        "posts": [call.requested for call in done if call.tool == POST],
        "messages": [call.requested for call in done if call.tool == SEND_MESSAGE],
        "effects": [[call.tool, call.requested] for call in _acts(child)],
    }


def _effects(child: Run) -> str:
    called = ", ".join(call.tool for call in _acts(child))
    return called and f" Before that it had called: {called}."


def _acts(child: Run) -> list[Call]:
    """So that they are not asked for again."""
    done = [
        call
        for call in child.calls.values()
        if call.child or (call.sent_effect and call.verdict in ("ok", "failed_checks"))
    ]
    return done[-_EFFECTS_TOLD:]
