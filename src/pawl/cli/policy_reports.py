"""What the policy commands print."""

from pawl.cli.output import one_line, say
from pawl.operations.policy_tests import CaseReport

_CAUSES = {"error": "Denied by an error, not by a rule that matched.", "refused": "Refused before policy was asked."}


def show_tests(report: CaseReport, problems: list[str]) -> None:
    for case in report.cases:
        if case.failure:
            say(one_line(f"FAIL {case.file}:{case.line}: {case.name}"), "red")
            say(f"     {case.failure}")
        else:
            say(one_line(f"ok   {case.name}"))
        if case.cause != "rules":
            say(one_line(f"     {_CAUSES[case.cause]} {case.reason}"), "yellow")
        elif case.failure:
            say(one_line(f"     Matched: {', '.join(case.matched) or 'no rule'}. {case.reason}".rstrip()))
    for fault in report.faults:
        say(one_line(str(fault)), "red")
    if report.cases:
        failed, covered = len(report.failures), sum(rule.is_full for rule in report.rules)
        say(f"\n{len(report.cases) - failed} passed, {failed} failed.", "green" if report.ok else "red")
        say(f"Coverage: {covered} of {len(report.rules)} rules ({report.coverage}%).")
        for rule in (rule for rule in report.rules if not rule.is_full):
            gap = "every case that passes its filters matches it" if rule.matched else "no case matches it"
            say(f"  {rule.rule}: {gap}", "yellow")
    if report.faults:
        say(f"{len(report.faults)} to mend.", "red")
    for problem in problems:
        say(problem, "red")
