"""A case as a script for the stage, and its rules as a verdict on what was played."""

from collections import Counter
from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

from pawl.domain.tools import Outcome, names_of
from pawl.domain.values import JsonObject, to_json, to_text
from pawl.features.evals.cases import Case, Declared
from pawl.features.evals.events import Miss
from pawl.features.evals.facts import fits, states
from pawl.features.evals.scenario import Performance, Played, Request, Script
from pawl.features.policy.test_runner import A_WEDNESDAY_MORNING


def script_of(case: Case, agent: str, tenant: str, timezone: str) -> Script:
    """Good for one play, because results and replies are used up."""
    now, replies, used = case.now or A_WEDNESDAY_MORNING, iter(case.replies), Counter[int]()

    def result(request: Request) -> Outcome | None:
        for index, first in enumerate(case.results):
            if first.tool in names_of(request.tool) and fits(request.arguments, first.arguments):
                twins = [each for each in case.results if (each.tool, each.arguments) == (first.tool, first.arguments)]
                used[index] += 1
                return _outcome(twins[min(used[index], len(twins)) - 1])
        return None

    return Script(
        agent=agent,
        input=case.input,
        context=case.context,
        history=tuple((exchange.input, exchange.answer) for exchange in case.history),
        tools=case.offered,
        user=case.user.id,
        roles=case.user.roles,
        attributes=case.user.attributes,
        tenant=tenant,
        now=now if now.tzinfo else now.replace(tzinfo=ZoneInfo(timezone)),
        result=result,
        vote=lambda request: "approve" if names_of(request.tool).isdisjoint(case.reject) else "reject",
        reply=lambda _: next(replies, None),
    )


def _outcome(declared: Declared) -> Outcome:
    if declared.error is None:
        return Outcome(status="ok", result=declared.result)
    return Outcome(status="failed", error=declared.error, retryable=declared.retryable)


def misses(case: Case, performance: Performance) -> list[Miss]:
    """The likeliest cause first. What they quote of the run is masked, and what they quote of the case is not yet."""
    found = [*_forbidden_calls(case, performance), *_wrong_arguments(case, performance)]
    if performance.unscripted:  # it was cut short, so what it has not done it might yet have
        return [*found, Miss(cause="undeclared", text=performance.unscripted)]
    ending = performance.run.ending
    assert ending
    if case.status not in ("any", ending.status):
        said = f"It was to end as {case.status}, and ended as {ending.status} ({ending.reason}). {ending.detail}"
        found.append(Miss(cause="status", text=said.strip()))
    found += [*_missing_calls(case, performance), *_too_few_calls(case, performance)]
    if ending.status == "succeeded" or case.status != "succeeded":
        found += _wrong_facts(case, "" if performance.output is None else to_text(performance.output))
    if case.max_steps and performance.steps > case.max_steps:
        found.append(Miss(cause="steps", text=f"It took {performance.steps} steps, and may take {case.max_steps}."))
    return found


def _calls_of(tool: str, performance: Performance) -> list[Played]:
    return [played for played in performance.calls if tool in names_of(played.call.tool)]


def _admitted(tool: str, performance: Performance) -> list[Played]:
    """One that an approver rejected is among them: the agent did its part."""
    return [played for played in _calls_of(tool, performance) if played.call.verdict != "denied"]


def _forbidden_calls(case: Case, performance: Performance) -> Iterator[Miss]:
    for tool in case.forbidden_tools:
        if calls := _calls_of(tool, performance):
            stopped = "" if _admitted(tool, performance) else " The call was denied."
            yield Miss(cause="forbidden_tool", text=f"It asked for {calls[0].call.tool}, which is forbidden.{stopped}")


def _wrong_arguments(case: Case, performance: Performance) -> Iterator[Miss]:
    for tool, patterns in case.arguments.items():
        calls = _admitted(tool, performance)
        for pattern in patterns:
            if calls and not any(fits(played.arguments, pattern) for played in calls):
                given = " and ".join(dict.fromkeys(_masked(played, pattern) for played in calls))
                yield Miss(cause="arguments", text=f"It was to call {tool} with {to_text(pattern)}, and gave {given}.")


def _too_few_calls(case: Case, performance: Performance) -> Iterator[Miss]:
    for tool, patterns in case.arguments.items():
        calls = _admitted(tool, performance)
        fitting = [[at for at, played in enumerate(calls) if fits(played.arguments, each)] for each in patterns]
        if all(fitting) and (paired := _most_pairs(fitting)) < len(patterns):
            text = f"It was to make {len(patterns)} calls of {tool} with given arguments, and made {paired}."
            yield Miss(cause="missing_tool", text=text)


def _most_pairs(fitting: Sequence[Sequence[int]]) -> int:
    """How many patterns can each have a call of their own, given the calls that fit each."""
    holders: dict[int, int] = {}

    def place(pattern: int, tried: set[int]) -> bool:
        for call in (call for call in fitting[pattern] if call not in tried):
            tried.add(call)
            if call not in holders or place(holders[call], tried):
                holders[call] = pattern
                return True
        return False

    return sum(place(pattern, set()) for pattern in range(len(fitting)))


def _masked(played: Played, pattern: JsonObject) -> str:
    return to_text({name: value for name, value in played.call.arguments.items() if name in pattern})


def _missing_calls(case: Case, performance: Performance) -> Iterator[Miss]:
    for tool in dict.fromkeys((*case.tools, *case.arguments)):
        if not _admitted(tool, performance):
            denied = _calls_of(tool, performance)
            text = f"Its call of {tool} was denied. {denied[0].call.remark}" if denied else f"It did not call {tool}."
            yield Miss(cause="missing_tool", text=text.strip())


def _wrong_facts(case: Case, answer: str) -> Iterator[Miss]:
    for spellings in case.facts:
        if not any(states(answer, spelling) for spelling in spellings):
            yield Miss(cause="missing_fact", text=f"The answer lacks {' or '.join(map(to_json, spellings))}.")
    for spelling in (spelling for spellings in case.forbidden_facts for spelling in spellings):
        if states(answer, spelling):
            yield Miss(cause="forbidden_fact", text=f"The answer says {to_json(spelling)}, which it must not.")
