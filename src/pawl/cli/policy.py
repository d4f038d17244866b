"""Commands for the policy's owner."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli import exposure, packs, reloading
from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, acting, parse_json, write_out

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
    from pawl.operations.policy.policy_tests import run_tests_offline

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


@app.command()
def explain(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    call: Annotated[str | None, typer.Argument(metavar="[CALL]", help="Such as call00001.")] = None,
    current: Annotated[bool, typer.Option("--current", help="Under today's files, not that time's policy.")] = False,
    seq: Annotated[int | None, typer.Option(help="Which of the call's decisions. By default the strictest.")] = None,
    tool: Annotated[str | None, typer.Option(help="Describe a call of this tool instead.")] = None,
    args: Annotated[str | None, typer.Option(metavar="JSON", help="Its arguments.")] = None,
    agent: Annotated[str | None, typer.Option(help="By default the first that lists the tool.")] = None,
    task: Annotated[str | None, typer.Option("--input", help="The run's task.")] = None,
    roles: Annotated[list[str] | None, typer.Option("--role", help="One of the user's. Repeat it for more.")] = None,
    now: Annotated[str | None, typer.Option(help="As '2026-03-02 14:30'.")] = None,
    given: Annotated[
        str | None, typer.Option(metavar="JSON", help="More keys of a test case, such as results, tainted or totals.")
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Say which rules match a call, and why. Name a recorded call, or describe one with --tool."""
    from pawl.cli import output, policy_reports
    from pawl.operations.policy.explaining import explain_call, explain_offline

    described = parse_json(given, "--given") if given else {}
    if not isinstance(described, dict) or not isinstance(described.get("user", {}), dict):
        raise typer.BadParameter(
            "write an object with a test case's keys, like '{\"tainted\": true}'.", param_hint="--given"
        )
    options = {"tool": tool, "args": args and parse_json(args, "--args"), "agent": agent, "input": task, "now": now}
    described |= {name: value for name, value in options.items() if value is not None}
    if roles:
        described["user"] = described.get("user", {}) | {"roles": roles}
    if run and call and not described:
        with acting(workspace, key, tenant) as (system, caller):
            explanation = explain_call(system, caller, run, call, seq=seq, current=current)
    elif described and not run and seq is None:
        explanation = explain_offline(workspace.resolve(), described, tenant)
    else:
        raise typer.BadParameter("give either RUN and CALL, or --tool with the options that describe its call.")
    return output.emit(explanation) if as_json else policy_reports.show_explanation(explanation)


@app.command()
def replay(
    candidate: Annotated[
        Path | None,
        typer.Option(metavar="DIR", exists=True, file_okay=False, help="By default, policies/ as it is now."),
    ] = None,
    since: Annotated[str | None, typer.Option(help="As 2026-03-01, '2026-03-01 14:30', yesterday or 30d.")] = None,
    until: Annotated[str | None, typer.Option(help="The same. A day is included whole.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent's calls.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Judge recorded calls by a candidate policy, and say what would change. The replay is itself recorded."""
    from pawl.cli import output, policy_reports
    from pawl.operations.policy.replaying import replay_policy

    with acting(workspace, key, tenant) as (system, caller):
        report = replay_policy(system, caller, candidate, since=since, until=until, agent=agent)
    return output.emit(report) if as_json else policy_reports.show_replay(report)


for commands in (exposure, packs, reloading):
    app.add_typer(commands.app)
