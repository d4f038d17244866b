"""Where a run that was played again first leaves its record."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.approvals import approver_label
from pawl.domain.placeholders import Values, fill, format_placeholder, parse_placeholder, plain_placeholder, restore
from pawl.domain.run import Call, Run
from pawl.domain.switches import SWITCH_RULE
from pawl.domain.values import Frozen, Json, same_json, to_json, to_text
from pawl.features.evals.scenario import chosen_calls, ended_by_itself

Difference: TypeAlias = Literal["tool", "arguments", "decision", "checks", "ending", "answer"]

_NO_STEP = "no such step"


class Tree(NamedTuple):
    runs: Mapping[str, Run]
    values: Mapping[str, Values]


class StepDiff(Frozen):
    """One call, or a run's end, before and now. Both sides hold the record's placeholders."""

    run: str
    agent: str
    step: str
    """The step's number, a flow's name for it, or `end`."""
    before: str
    now: str
    differs: Difference | None


def beats(before: Tree, now: Tree) -> Iterator[StepDiff]:
    """As far as the record goes. Whatever follows the first difference means little."""
    return _Comparison(before, now).of(next(iter(before.runs.values())), next(iter(now.runs.values())))


class _Comparison:
    def __init__(self, before: Tree, now: Tree) -> None:
        self._before, self._now = before, now
        self._placeholders = _renumbering(before, now)

    def of(self, old: Run, new: Run) -> Iterator[StepDiff]:
        olds, news = _by_place(old), _by_place(new)
        for place in olds | (news if ended_by_itself(old) else {}):
            was, got = olds.get(place), news.get(place)
            if got is None and _was_halted(new):  # it was ended at a departure in another branch
                continue
            step = place[0] or str((was or news[place]).step)
            differs = self._difference(old, was, new, got) if was and got else "tool"
            then, now = (_NO_STEP, _NO_STEP) if place[0] else (_end(old), _end(new))
            if new.status != "succeeded":  # which says why it never got there
                now = _end(new)
            yield self._beat(old, step, _call(was) if was else then, _call(got) if got else now, differs)
            if was and got and was.child and got.child:
                yield from self.of(self._before.runs[was.child], self._now.runs[got.child])
        if old.ending and new.ending and ended_by_itself(old) and not (_was_halted(new) and new.created.parent):
            is_alike = (old.ending.status, old.ending.reason) == (new.ending.status, new.ending.reason)
            differs = None if self._same(old, old.ending.output, new, new.ending.output) else "answer"
            yield self._beat(old, "end", _end(old), _end(new), differs if is_alike else "ending")

    def _difference(self, old: Run, was: Call, new: Run, got: Call) -> Difference | None:
        if was.tool != got.tool:
            return "tool"
        if not self._same(old, was.proposed, new, got.proposed):
            return "arguments"
        if was.verdict in (None, "abandoned", "withdrawn") and not was.approval:  # the record ends before it was judged
            return None
        if _decision(was) != _decision(got):
            return "decision"
        if was.edited == got.edited and not self._same(old, was.arguments, new, got.arguments):
            return "arguments"
        return "checks" if {was.verdict, got.verdict} == {"ok", "failed_checks"} else None

    def _same(self, old: Run, was: Json, new: Run, got: Json) -> bool:
        real = restore(was, self._before.values[old.id]), restore(got, self._now.values[new.id])
        return same_json(*real)

    def _beat(
        self,
        old: Run,
        step: str,
        before: str,
        now: str,
        differs: Difference | None,
    ) -> StepDiff:
        now = fill(now, self._placeholders)
        return StepDiff(run=old.id, agent=old.created.agent, step=step, before=before, now=now, differs=differs)


def _by_place(run: Run) -> dict[tuple[str, int], Call]:
    """A flow's calls go by their steps, because branches that run side by side finish in any order.

    The approval of a step or of a plan is among them: a flow that has lost one does something else.
    """
    seen, places, chosen = Counter[str](), {}, set(chosen_calls(run))
    for call in (call for call in run.calls.values() if call in chosen or call.purpose == "approval"):
        name = call.subject if call.purpose in ("flow", "approval") else ""
        seen[name] += 1
        places[name, seen[name]] = call
    return places


def _was_halted(run: Run) -> bool:
    return run.status == "killed"


def _decision(call: Call) -> str:
    if call.verdict == "denied":
        return "denied"
    needs = call.approval.requirements if call.approval else ()
    asked = sorted(
        f"{need.count} {approver_label(need) or 'requester'}" for need in needs if not need.rule.startswith(SWITCH_RULE)
    )
    return f"needs approval ({', '.join(asked)})" if asked else "allowed"


def _call(call: Call) -> str:
    said = f"{call.tool} {to_json(call.proposed if call.edited else call.arguments)}: {_decision(call)}"
    if call.verdict == "denied":
        return f"{said}. {call.remark}"
    return f"{said}, and its result failed its checks" if call.verdict == "failed_checks" else said


def _end(run: Run) -> str:
    if run.ending is None:
        return run.status
    if run.ending.status == "succeeded":
        return f"answered: {to_text(run.ending.output)}"
    return f"{run.ending.status}: {run.ending.detail or run.ending.reason}"


def _renumbering(before: Tree, now: Tree) -> dict[str, str]:
    """The record's placeholder for each of the new run's, or one that the record does not use."""
    given: dict[tuple[str, str], str] = {}
    last = Counter[str]()
    for placeholder, value in (each for values in before.values.values() for each in values.items()):
        kind, number, _ = parse_placeholder(placeholder)
        given[kind, value.normal], last[kind] = plain_placeholder(placeholder), max(last[kind], number)
    placeholders = {}
    for placeholder, value in (each for values in now.values.values() for each in values.items()):
        kind = parse_placeholder(placeholder).kind
        if (kind, value.normal) not in given:
            last[kind] += 1
            given[kind, value.normal] = format_placeholder(kind, last[kind])
        placeholders[placeholder] = given[kind, value.normal]
    return placeholders
