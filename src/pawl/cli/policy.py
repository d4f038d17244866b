"""Commands for the policy's owner."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, write_out

app = typer.Typer(help="Test policy, explain its decisions, and try a change on history.", no_args_is_help=True)


@app.command("test")
def run_tests(
    junit: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write JUnit XML there.")] = None,
    require_coverage: Annotated[bool, typer.Option("--require-coverage", help="Fail below 100% of the rules.")] = False,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Run the cases in policies/**/*.test.yaml. It needs no database and no credentials."""
    from pawl.cli import output, policy_reports
    from pawl.cli.junit import junit as as_junit
    from pawl.operations.policy_tests import run_tests_offline

    report, problems = run_tests_offline(workspace.resolve()), []
    if not (report.cases or report.faults):
        problems.append("There are no cases. Write some in a file such as policies/rules.test.yaml.")
    if require_coverage and (gaps := [rule.rule for rule in report.rules if not rule.is_full]):
        problems.append(f"Coverage is {report.coverage}%, and 100% is required. Add cases for: {', '.join(gaps)}.")
    if junit:
        write_out([as_junit(report, problems)], junit)
    passed = report.ok and not problems
    if as_json:
        output.emit(report.model_dump(mode="json") | {"ok": passed, "problems": problems})
    else:
        policy_reports.show_tests(report, problems)
    raise typer.Exit(0 if passed else 1)
