"""Printing evaluations as text, JSON and JUnit XML."""

from collections.abc import Iterator, Sequence

from junitparser import Failure, Skipped

from pawl.cli import junit, output
from pawl.domain.values import JsonObject
from pawl.domain.views import Page
from pawl.features.evals.runner import CaseAttempt, EvalReport, EvalTarget
from pawl.features.evals.scores import case_id
from pawl.features.evals.service import Comparison, Evaluation, EvaluationSummary

_ANSWER_CHARS = 200


class ProgressPrinter:
    """Prints a line on standard error for each case that is run, for a terminal or a CI log."""

    def __init__(self, repeats: int) -> None:
        self._repeats, self._done = repeats, 0
        self._target: EvalTarget | None = None

    def __call__(self, target: EvalTarget, name: str, attempt: CaseAttempt) -> None:
        self._done = self._done + 1 if target is self._target else 1
        self._target = target
        total = str(len(target.cases) * self._repeats)
        mark, style = ("ERROR", "red") if attempt.error else ("FAIL ", "yellow") if attempt.misses else ("ok   ", "dim")
        line = f"{target.agent} {self._done:>{len(total)}}/{total} {mark} {name} ({attempt.seconds:.1f} s)"
        output.say(output.one_line(line), style, stderr=True)


def show_report(report: EvalReport) -> None:
    output.say()
    if (evaluation := report.evaluation) is None:
        output.say(f"{_title(report)} could not be evaluated, so it has no score.", "red")
        for error in report.errors:
            output.say(f"  {output.one_line(error)}", "red")
        return
    show_evaluation(evaluation, report)
    if report.comparison:
        show_comparison(report.comparison)
    elif report.regressed and report.recorded:
        output.say(f"If that is to be the reference: pawl eval accept {evaluation.id} --reason '…'", "dim")


def show_evaluation(evaluation: Evaluation, report: EvalReport | None = None) -> None:
    """Print an evaluation's failures and score. Only a fresh `report` has the agent's answers."""
    is_rival = report is not None and report.is_rival
    for case in (case for case in evaluation.results if case.misses and not is_rival):
        label, style = ("FAIL ", "red") if evaluation.is_worse(case) else ("known", "yellow")
        share = f" (passed {case.passes} of {evaluation.repeats})" if evaluation.repeats > 1 else ""
        output.say(f"{label} {output.one_line(case.name)}{share}", style)
        for miss in case.misses:
            output.say(f"      {output.one_line(miss.text)}")
        if report and (answer := next(attempt.answer for attempt in report.attempts[case.id] if attempt.misses)):
            output.say(f"      The answer: {output.one_line(answer[:_ANSWER_CHARS])}", "dim")
    if evaluation.withheld:
        output.say(f"Its cases are {evaluation.classification}, and none of your roles is cleared for that.", "yellow")
    times = f", {evaluation.repeats} times each" if evaluation.repeats > 1 else ""
    money = "" if evaluation.cost is None else f", {evaluation.cost:.4f} {evaluation.currency}"
    output.fields(
        ("Evaluation", "not recorded: it is of part of the set" if report and not report.recorded else evaluation.id),
        ("Agent", f"{evaluation.agent} {evaluation.agent_version[:12]}, on the model {evaluation.model}"),
        ("Set", f"{evaluation.set_name}: {evaluation.cases} case{'s' * (evaluation.cases != 1)}{times}"),
        ("Score", f"{evaluation.score:.1%} (95% interval: {_interval(evaluation)})"),
        ("Failures", ", ".join(f"{cause.replace('_', ' ')} {count}" for cause, count in evaluation.causes.items())),
        ("Cost", f"{evaluation.tokens:,} tokens{money}, {evaluation.seconds:.1f} s"),
        ("Reference", None if is_rival else evaluation.reference or "none, so every case is expected to pass"),
    )
    if not is_rival and evaluation.regression:
        output.say(f"Regression: {evaluation.regression}", "red")
    elif not is_rival:
        output.say("No regression.", "green")


def show_comparison(comparison: Comparison) -> None:
    change, low, high = 100 * comparison.difference, 100 * comparison.low, 100 * comparison.high
    output.say()
    output.fields(
        ("Compared", f"{comparison.after} with {comparison.before}, on {comparison.cases} cases"),
        ("Difference", f"{change:+.1f} points (95% interval: {low:+.1f} to {high:+.1f})"),
        (f"Better: {len(comparison.better)}", "; ".join(comparison.better)),
        (f"Worse: {len(comparison.worse)}", "; ".join(comparison.worse)),
    )
    verdict = "That is unlikely to be chance" if comparison.is_clear else "That could be chance"
    output.say(f"{verdict}: p = {comparison.p:.2g} by the sign test.")
    if not comparison.same_set:
        output.say("The set was not the same both times.", "yellow")


def show_list(page: Page[EvaluationSummary]) -> None:
    rows = (
        (
            *(each.id, each.created_at, each.set_name, each.agent, each.agent_version[:12], each.model),
            *(f"{each.score:.1%}", _interval(each)),
            "accepted" if each.accepted_at else "regression" if each.regressed else "",
        )
        for each in page.items
    )
    headers = ("EVALUATION", "TIME", "SET", "AGENT", "VERSION", "MODEL", "SCORE", "95% INTERVAL", "")
    output.table(headers, rows, empty="There are no evaluations. Run `pawl eval`.", cursor=page.next)


def as_json(report: EvalReport) -> JsonObject:
    return {
        "set_name": report.target.golden.name,
        "agent": report.target.agent,
        "is_rival": report.is_rival,
        "recorded": report.recorded,
        "errors": report.errors,
        "evaluation": report.evaluation and report.evaluation.model_dump(mode="json"),
        "comparison": report.comparison and report.comparison.model_dump(mode="json"),
    }


def as_junit(reports: Sequence[EvalReport], problems: Sequence[str]) -> bytes:
    """Return JUnit XML that fails exactly when the command does. A known or tolerated failure is `skipped`."""
    entries = [entry for report in reports for entry in _entries(report)]
    return junit.to_xml("pawl eval", entries + junit.error_cases("evals", "\n".join(problems).splitlines()))


def _entries(report: EvalReport) -> Iterator[junit.Case]:
    suite, evaluation = _title(report), report.evaluation
    if evaluation is None:
        yield from junit.error_cases(suite, report.errors)
        return
    if report.is_rival:
        return
    scores = {case.id: case for case in evaluation.results}
    for located in report.target.cases:
        case = scores[case_id(located.case.title)]
        attempts = report.attempts[case.id]
        entry = junit.Case(suite, case.name, located.file, located.line)
        entry.time = round(sum(each.seconds for each in attempts), 3)
        if case.misses:
            answer = next(attempt.answer for attempt in attempts if attempt.misses)
            lines = [f"It passed {case.passes} of {len(attempts)}.", *(miss.text for miss in case.misses), answer]
            fails = report.regressed and evaluation.is_worse(case)
            entry.set_result(Failure if fails else Skipped, lines[1], "\n".join(lines))
        yield entry
    if evaluation.regression and not any(map(evaluation.is_worse, evaluation.results)):
        score = junit.Case(suite, "The score")
        score.set_result(Failure, evaluation.regression)
        yield score


def _title(report: EvalReport) -> str:
    return f"{report.target.golden.name}.{report.target.agent}"


def _interval(summary: EvaluationSummary) -> str:
    return f"{summary.low:.1%} to {summary.high:.1%}"
