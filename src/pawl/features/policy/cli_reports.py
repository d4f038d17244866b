"""Printing policy tests, explanations, replays and exposure reports."""

from typing import TYPE_CHECKING

from junitparser import Failure

from pawl.cli import junit
from pawl.cli.output import fields, one_line, say, table
from pawl.domain.values import to_text
from pawl.features.totals.cli import show_totals

if TYPE_CHECKING:
    from pawl.features.policy.explain import Explanation
    from pawl.features.policy.exposure import Exposure
    from pawl.features.policy.replay import Example, Replay
    from pawl.features.policy.test_runner import CaseReport
    from pawl.policies.trace import RuleAccount

_CAUSES = {"error": "Denied by an error, not by a rule that matched.", "refused": "Refused before policy was asked."}
_CAVEATS = {
    "refused": "The gate refused this call before policy was asked.",
    "erased": "A rule needs a value that has been erased since.",
    "no_tool": "The tool cannot be rebuilt as it was, and no longer exists.",
    "todays_tool": "The tool cannot be rebuilt as it was, so today's definition stands in.",
    "short_totals": "Totals may be too low: some calls are erased, or above your clearance.",
}
_OUTCOMES = {
    "matched": "matches",
    "unmatched": "does not match",
    "error": "fails, and so denies",
    "erased": "is unknown",
}
_TRUTHS = {True: "true ", False: "false", None: "error"}
_TONES = {"allow": "green", "approve": "yellow", "deny": "red"}


def as_junit(report: "CaseReport", problems: list[str]) -> bytes:
    """Return the results of the policy's test cases as JUnit XML."""
    cases = []
    for result in report.cases:
        case = junit.Case(result.file, result.name, result.file, result.line)
        if result.failure:
            case.set_result(Failure, result.failure, result.reason)
        elif result.cause != "rules" and result.reason:
            case.set_output(result.reason)
        cases.append(case)
    cases += junit.error_cases("policies", [*map(str, report.faults), *problems])
    return junit.to_xml("pawl policy test", cases)


def show_tests(report: "CaseReport", problems: list[str]) -> None:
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


def show_explanation(explanation: "Explanation") -> None:
    recorded = explanation.recorded
    fields(
        ("call", f"{explanation.tool} {to_text(explanation.arguments)}"),
        ("agent", explanation.agent),
        ("policy", explanation.policy_version and explanation.policy_version[:12]),
    )
    for each in explanation.judgements:
        about = f"{each.decision}, after approval" if each.after_approval else each.decision
        mark = " (explained here)" if each == recorded and explanation.judgements[1:] else ""
        line = f"Recorded at {each.time:%Y-%m-%d %H:%M:%S}Z, seq {each.seq}: {about}{mark}. {each.reason}"
        say(one_line(line.strip()))
    for account in (account for account in explanation.rules if account.outcome != "filtered"):
        _show_account(account)
    if filtered := [account for account in explanation.rules if account.outcome == "filtered"]:
        say("\nTheir filters keep the call out:", "dim")
        for account in filtered:
            filters = "; ".join(f"{name}: {', '.join(allowed)}" for name, allowed in account.stopped_by.items())
            say(f"  {account.rule} ({filters})", "dim")
    result = f"Result: {explanation.decision or 'it can no longer be decided'}. {explanation.reason}"
    say(f"\n{one_line(result.strip())}", _TONES.get(explanation.decision or "", ""))
    for need in explanation.asks:
        say(one_line(f"Needs {need.count} from {need.asks} [{need.rule}]"))
    if explanation.shadow_decision:
        say(f"With the shadow rules enforced: {explanation.shadow_decision}.")
    for caveat in explanation.caveats:
        say(_CAVEATS[caveat], "yellow")


def _show_account(account: "RuleAccount") -> None:
    outcome = "fails" if account.shadow and account.outcome == "error" else _OUTCOMES[account.outcome]
    tone = _TONES["deny" if account.error else account.decision] if account.outcome != "unmatched" else ""
    say(f"\n{account.rule} ({account.decision}{', shadow' * account.shadow}) {outcome}", tone)
    if account.when:
        say(one_line(f"  {_TRUTHS[account.holds]}  {' '.join(account.when.split())}"))
    for index, part in enumerate(account.parts):
        joiner = account.joined_by if index else "  "
        say(one_line(f"    {_TRUTHS[part.holds]}  {joiner} {' '.join(part.source.split())}"))
    if account.error:
        say(one_line(f"  It cannot be evaluated: {account.error}."))
    elif account.closed:
        say("  Its total was not known, so its limit was closed.")
    elif account.limit is not None and account.holds is not False:
        total = "hidden, as it adds up masked values" if account.total is None else f"{account.total:,.12g}"
        say(f"  Its limit is {account.limit:,.12g}. The total with this call is {total}.")
    elif not account.when:
        say("  It has no condition.", "dim")


def show_replay(report: "Replay") -> None:
    summary = f"{report.changed:,} of {report.calls:,} calls would be decided differently."
    say(summary if report.calls else "No recorded call could be judged in this range.", "bold")
    if report.changes:
        say()
        rows = [
            (c.tool, c.before, c.after, f"{c.count:,}", _rules(c.rules, c.error), _examples(c.examples))
            for c in report.changes
        ]
        table(("tool", "from", "to", "calls", "by", "for example"), rows, empty="")
    if report.undecided:
        say("\nThese can no longer be decided:", "yellow")
        lacks = {"values": "a value is erased", "tool": "its definition is lost"}
        unknown = [
            (u.tool, f"{u.count:,}", lacks[u.lacks], ", ".join(u.rules), _examples(u.examples))
            for u in report.undecided
        ]
        table(("tool", "calls", "because", "needed by", "for example"), unknown, empty="")
    if report.workload:
        say(f"\nApprovers' workload, before → after, over {report.days:,} day{'s' * (report.days != 1)}:")
        loads = [
            (
                each.role or "(requesters)",
                *(f"{a:,} → {b:,}" for (_, a), (_, b) in zip(each.before, each.after, strict=True)),
            )
            for each in report.workload
        ]
        table(("role", "approvals", "votes", "approvals a day", "votes a day", "busiest day"), loads, empty="")
    if report.totals:
        say("\nIts totals, if it came into force now:")
        show_totals(report.totals)
    say()
    left_out = {
        f"Erased runs: {report.erased_runs:,}, with {report.erased_decisions:,} decisions.": report.erased_runs,
        f"Decisions in runs above your clearance: {report.withheld_decisions:,}.": report.withheld_decisions,
        f"Calls that the gate refused before policy was asked: {report.refused:,}.": report.refused,
    }
    for line in (line for line, count in left_out.items() if count):
        say(f"Left out. {line}", "yellow")
    if report.judged_by_todays_tool:
        say(f"Calls judged by today's definition of their tool: {report.judged_by_todays_tool:,}.", "yellow")
    if report.totals_are_short:
        say(_CAVEATS["short_totals"], "yellow")
    say("History after a changed decision is taken as it was. The model might have gone on differently.", "dim")


def _rules(rules: tuple[str, ...], error: str | None) -> str:
    return f"{rules[0]} fails: {error}" if error else ", ".join(rules) or "no rule allows it"


def _examples(examples: list["Example"]) -> str:
    return f"{examples[0].run} {examples[0].call}"


def show_exposure(found: "Exposure", new: str) -> None:
    for effect in found.effects:
        say(f"{effect.agent}: {effect.tool} ({effect.effect}) needs no person", "yellow")
        fields(
            ("  allowed by", ", ".join(effect.rules)),
            ("  only if", " && ".join(effect.only_if) or "(nothing holds for every such call)"),
            *(("  total", total) for total in effect.totals),
            ("  gets values in", ", ".join(effect.reveals) or None),
        )
    if not found.effects:
        say(f"No{new} effect can happen without a person.", "green")
    say()
    for leak in found.leaks:
        way = f"{leak.source or 'its task'} ({leak.classification}) → {leak.destination or 'its answer to the public'}"
        guard = "needs no person" if leak.unattended else "needs an approval"
        say(f"{leak.agent}: {way} {guard}", "red" if leak.unattended else "")
        if leak.only_if:
            fields(("  only if", " && ".join(leak.only_if)))
    if not found.leaks:
        say(f"No{new} path leads out from data that is labelled confidential or restricted.", "green")
