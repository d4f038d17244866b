"""Reading the data that an approval depends on, such as an order's status, for approvers and again before the call.

Each read is a tool call of its own, so it is checked, recorded and masked like any other, and a crash loses nothing.
The call that needs the data waits meanwhile, and is checked again when its reads have ended.
"""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from difflib import get_close_matches

from pawl.domain.errors import ExpressionError
from pawl.domain.events import CallAdded, Reading
from pawl.domain.expressions import Expression, scope
from pawl.domain.paths import ABSENT, ANY, parse_paths, value_at
from pawl.domain.placeholders import lost_fields
from pawl.domain.run import Call
from pawl.domain.values import Json, JsonObject, NotJson, same_json, storable
from pawl.kernel.approvals import has_new_facts
from pawl.kernel.arguments import Refused
from pawl.kernel.facts import CallFacts
from pawl.kernel.protocols import KernelTransaction
from pawl.workspace.rules import Recheck, Rule

FRESH_FOR = timedelta(minutes=1)
MAX_READS = 5
"""The most reads of the data for one call's approval. A read is repeated if it goes stale before the call starts."""
MAX_CHANGES = 3
"""The most times that approvers are asked again about one call because the data shown to them has changed."""

_NEAR_MISS = 0.8
"""The least similarity, from 0 to 1, at which a field name in a rule is taken as a misspelling of a result's key."""


def is_reading(call: Call) -> bool:
    """Tell whether a call is waiting for other tool calls that fetch the data which its approvers are shown."""
    return any(read.stage != "settled" for read in call.rechecks)


def take_readings(tx: KernelTransaction, facts: CallFacts, rules: Iterable[Rule]) -> tuple[Reading, ...] | CallAdded:
    """Return the tool data that the rules' `recheck` settings want approvers to see, or the event for the next read.

    Raises `Refused` if the data cannot be read, or keeps changing.
    """
    call, readings = facts.call, []
    for rule, recheck in ((rule.id, rule.recheck) for rule in rules if rule.recheck):
        arguments = _arguments(tx, facts, rule, recheck)
        made = [read for read in call.rechecks if read.tool == recheck.tool and same_json(read.requested, arguments)]
        failed = [read for read in made if read.verdict != "ok"]
        if failed and (failed[1:] or failed[0].verdict != "error"):  # one error may be a server that was stopping
            raise _refusal(rule, f"'{recheck.tool}' {_failure(failed[-1])}")
        if made and made[-1].verdict == "ok" and _is_fresh(tx, made[-1]):
            readings.append(_reading(tx, rule, recheck, made[-1]))
            continue
        if len(made) >= MAX_READS:
            raise _refusal(rule, f"'{recheck.tool}' was read {MAX_READS} times, and each went stale")
        [read] = tx.run.next_call_ids(1)
        return CallAdded(call=read, tool=recheck.tool, arguments=arguments, serves=call.id, purpose="recheck")
    if call.approval and len(call.approval.outdated) >= MAX_CHANGES and has_new_facts(call.approval, readings):
        raise Refused(f"The facts behind this call have changed after each of {MAX_CHANGES + 1} approvals.")
    return tuple(readings)


def _refusal(rule: str, why: str) -> Refused:
    return Refused(f"Rule '{rule}' checks the facts first, and could not: {why.rstrip('. ')}.")


def _failure(read: Call) -> str:
    """Say how a read of data for approvers failed, without quoting the tool's untrusted text to the model."""
    if read.verdict == "denied":
        return f"was denied. {read.remark}"
    return "gave a result that failed its checks" if read.verdict == "failed_checks" else "failed"


def _arguments(tx: KernelTransaction, facts: CallFacts, rule: str, recheck: Recheck) -> JsonObject:
    variables = {"args": facts.variable("args")}
    try:
        expressions = {name: Expression(source, variables) for name, source in recheck.arguments.items()}
        if any(expression.names(facts.lost("args")) for expression in expressions.values()):
            raise ExpressionError("it needs a value that was blocked or erased")
        real = {name: storable(expression.value(scope(variables))) for name, expression in expressions.items()}
    except (ExpressionError, NotJson) as error:
        raise _refusal(rule, f"an argument of '{recheck.tool}' cannot be evaluated, for {error}") from None
    return tx.mask_arguments(real)


def _is_fresh(tx: KernelTransaction, read: Call) -> bool:
    """Tell whether a read of data for approvers is still usable: recent, after the run's last write, and from the tool.

    A result that an operator typed in does not count.
    """
    if read.started_at is None or read.finished_at is None or read.remark:
        return False
    return tx.now - read.finished_at <= FRESH_FOR and read.started_at >= (tx.run.acted_at or read.started_at)


def _reading(tx: KernelTransaction, rule: str, recheck: Recheck, read: Call) -> Reading:
    """Extract from a tool's result the fields that a rule wants approvers to see. They stay masked."""
    paths = zip(recheck.fields, parse_paths(recheck.fields), strict=True)
    found = {field: value_at(read.result, path) for field, path in paths}
    if all(value is ABSENT for value in found.values()):
        raise _refusal(rule, f"the result of '{recheck.tool}' has none of the fields {', '.join(recheck.fields)}")
    for field in [field for field, value in found.items() if value is ABSENT]:
        if meant := _respelt(read.result, field.split(".")):  # the field may be optional, so both are compared
            found[".".join(meant)] = value_at(read.result, meant)
    facts = {path: None if value is ABSENT else value for path, value in found.items()}
    if lost := [path for path, value in facts.items() if lost_fields(value, tx.values)]:
        raise _refusal(rule, f"a value in '{lost[0]}' was blocked or erased, so no change to it would show")
    return Reading(rule=rule, tool=recheck.tool, facts=facts)


def _respelt(result: Json, path: Sequence[str]) -> list[str] | None:
    """Return the path in a tool's result that `path`, which is not in it, probably misspells. None if none is close."""
    meant: list[str] = []
    for name in path:
        keys = {key.casefold(): key for key in _keys(value_at(result, meant), meant.count(ANY))}
        if name == ANY or name in keys.values():
            meant.append(name)
        elif close := get_close_matches(name.casefold(), keys, 1, _NEAR_MISS):
            meant.append(keys[close[0]])
        else:
            return None
    return None if value_at(result, meant) is ABSENT else meant


def _keys(value: Json, wildcards: int) -> list[str]:
    """List the keys of the objects in a value, descending through lists and `wildcards` levels of objects."""
    if isinstance(value, dict) and wildcards:
        return _keys(list(value.values()), wildcards - 1)
    if isinstance(value, list):
        return [key for item in value for key in _keys(item, wildcards)]
    return list(value) if isinstance(value, dict) else []
