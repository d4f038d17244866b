"""Where a run that was played again first leaves its record."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.run import Call, Run
from pawl.domain.switches import SWITCH_RULE
from pawl.domain.tokens import Values, fill, parse_token, plain_token, restore, token_for
from pawl.domain.values import Frozen, Json, to_json, to_text
from pawl.evals.script import chosen_calls
from pawl.kernel.approvals import same_arguments

Difference: TypeAlias = Literal["tool", "arguments", "decision", "checks", "ending", "answer"]


class Tree(NamedTuple):
    runs: Mapping[str, Run]
    values: Mapping[str, Values]


class Beat(Frozen):
    """One call, or a run's end, before and now. Both sides hold the record's tokens."""

    run: str
    agent: str
    step: str
    """The step's number, a flow's name for it, or `end`."""
    before: str
    now: str
    differs: Difference | None


def beats(before: Tree, now: Tree) -> Iterator[Beat]:
    """As far as the record goes. Whatever follows the first difference means little."""
    return _Comparison(before, now).of(next(iter(before.runs.values())), next(iter(now.runs.values())))


class _Comparison:
    def __init__(self, before: Tree, now: Tree) -> None:
        self._before, self._now = before, now
        self._tokens = _renumbering(before, now)

    def of(self, old: Run, new: Run) -> Iterator[Beat]:
        olds, news = _by_place(old), _by_place(new)
        for place in olds | (news if _is_whole(old) else {}):
            was, got = olds.get(place), news.get(place)
            if got is None and not _is_whole(new):  # it was ended at a departure in another branch
                continue
            step = place[0] or str((was or news[place]).step)
            differs = self._difference(old, was, new, got) if was and got else "tool"
            yield self._beat(old, step, _call(was) if was else _end(old), _call(got) if got else _end(new), differs)
            if was and got and was.child and got.child:
                yield from self.of(self._before.runs[was.child], self._now.runs[got.child])
        if old.ending and new.ending and _is_whole(old) and (_is_whole(new) or not new.created.parent):
            is_alike = (old.ending.status, old.ending.reason) == (new.ending.status, new.ending.reason)
            differs = None if self._same(old, old.ending.output, new, new.ending.output) else "answer"
            yield self._beat(old, "end", _end(old), _end(new), differs if is_alike else "ending")

    def _difference(self, old: Run, was: Call, new: Run, got: Call) -> Difference | None:
        if was.tool != got.tool:
            return "tool"
        if not self._same(old, was.proposed, new, got.proposed):
            return "arguments"
        if was.verdict in (None, "abandoned") and not was.approval:  # the record ends before it was judged
            return None
        if _decision(was) != _decision(got):
            return "decision"
        if was.edited == got.edited and not self._same(old, was.arguments, new, got.arguments):
            return "arguments"
        return "checks" if {was.verdict, got.verdict} == {"ok", "failed_checks"} else None

    def _same(self, old: Run, was: Json, new: Run, got: Json) -> bool:
        real = restore(was, self._before.values[old.id]), restore(got, self._now.values[new.id])
        return same_arguments({"": real[0]}, {"": real[1]})

    def _beat(
        self,
        old: Run,
        step: str,
        before: str,
        now: str,
        differs: Difference | None,
    ) -> Beat:
        now = fill(now, self._tokens)
        return Beat(run=old.id, agent=old.created.agent, step=step, before=before, now=now, differs=differs)


def _by_place(run: Run) -> dict[tuple[str, int], Call]:
    """A flow's calls go by their steps, because branches that run side by side finish in any order."""
    seen, places = Counter[str](), {}
    for call in chosen_calls(run):
        name = call.subject if call.purpose == "flow" else ""
        seen[name] += 1
        places[name, seen[name]] = call
    return places


def _is_whole(run: Run) -> bool:
    """It ended by itself."""
    return run.ending is not None and run.ending.reason not in ("killed", "taken_over")


def _decision(call: Call) -> str:
    if call.verdict == "denied":
        return "denied"
    needs = call.approval.requirements if call.approval else ()
    asked = sorted(
        f"{need.count} {need.role or 'requester'}" for need in needs if not need.rule.startswith(SWITCH_RULE)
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
    """The record's token for each of the new run's, or one that the record does not use."""
    given: dict[tuple[str, str], str] = {}
    last = Counter[str]()
    for token, value in (each for values in before.values.values() for each in values.items()):
        kind, number, _ = parse_token(token)
        given[kind, value.normal], last[kind] = plain_token(token), max(last[kind], number)
    tokens = {}
    for token, value in (each for values in now.values.values() for each in values.items()):
        kind = parse_token(token).kind
        if (kind, value.normal) not in given:
            last[kind] += 1
            given[kind, value.normal] = token_for(kind, last[kind])
        tokens[token] = given[kind, value.normal]
    return tokens
