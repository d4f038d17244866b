"""Commands for the policy's owner."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, decode_text, open_workspace, parse_json, write_out

if TYPE_CHECKING:
    from pawl.features.policy.service import PolicyStatus

app = typer.Typer(
    name="policy", help="Test policy, explain its decisions, and try a change on history.", no_args_is_help=True
)


@app.command("test")
def run_tests(
    junit: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write JUnit XML there.")] = None,
    require_coverage: Annotated[bool, typer.Option("--require-coverage", help="Fail below 100% of the rules.")] = False,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Run the cases in policies/**/*.test.yaml. It needs no database and no credentials."""
    from pawl.cli import output
    from pawl.features.policy import cli_reports
    from pawl.features.policy.test_runner import run_tests_offline

    report, problems = run_tests_offline(workspace.resolve()), []
    if not (report.cases or report.faults):
        problems.append("There are no cases. Write some in a file such as policies/rules.test.yaml.")
    if require_coverage and (gaps := [rule.rule for rule in report.rules if not rule.is_full]):
        problems.append(f"Coverage is {report.coverage}%, and 100% is required. Add cases for: {', '.join(gaps)}.")
    if junit:
        write_out([cli_reports.as_junit(report, problems)], junit)
    passed = report.ok and not problems
    if as_json:
        output.emit(report.model_dump(mode="json") | {"ok": passed, "problems": problems})
    else:
        cli_reports.show_tests(report, problems)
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
    from pawl.cli import output
    from pawl.features.policy import cli_reports
    from pawl.features.policy.explain import explain_call, explain_offline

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
        with open_workspace(workspace, key, tenant) as (system, caller):
            explanation = explain_call(system, caller, run, call, seq=seq, current=current)
    elif described and not run and seq is None:
        explanation = explain_offline(workspace.resolve(), described, tenant)
    else:
        raise typer.BadParameter("give either RUN and CALL, or --tool with the options that describe its call.")
    return output.emit(explanation) if as_json else cli_reports.show_explanation(explanation)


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
    from pawl.cli import output
    from pawl.features.policy import cli_reports
    from pawl.features.policy.replay import replay_policy

    with open_workspace(workspace, key, tenant) as (system, caller):
        report = replay_policy(system, caller, candidate, since=since, until=until, agent=agent)
    return output.emit(report) if as_json else cli_reports.show_replay(report)


# MERGED `pawl policy exposure`.


@app.command()
def exposure(
    accepted: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An earlier --json. Only what is new is listed.")
    ] = None,
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """List what a hijacked model could do with no person involved, and where confidential data could go.

    It needs no database and no credentials. Exits 1 if anything listed needs no approval.
    """
    from pawl.cli import output
    from pawl.features.policy.cli_reports import show_exposure
    from pawl.features.policy.exposure import Exposure, analyse
    from pawl.workspace.offline import load_offline

    found = analyse(load_offline(workspace.resolve()))
    if accepted:
        text = decode_text(accepted.read_bytes(), str(accepted), "--accepted")
        try:
            found = found.beyond(Exposure.model_validate_json(text))
        except ValueError:
            problem = f"{accepted} is not a report. Make one with `pawl policy exposure --json`."
            raise typer.BadParameter(problem, param_hint="--accepted") from None
    if as_json:
        output.emit(found)
    else:
        show_exposure(found, " new" if accepted else "")
    raise typer.Exit(1 if found.is_open else 0)


# MERGED `pawl policy add`.


@app.command()
def add(
    pack: Annotated[str, typer.Argument(help="read-only, four-eyes-payments, outbound-messages or business-hours.")],
    workspace: Folder = HERE,
    as_json: AsJson = False,
) -> None:
    """Copy a pack of rules, with its test cases, into policies/. A running server puts it in force."""
    from pawl.cli import output
    from pawl.features.policy.service import add_pack

    files = [str(path) for path in add_pack(workspace.resolve(), pack)]
    if as_json:
        return output.emit({"files": files})
    return output.say(f"Wrote {' and '.join(files)}.\nFit them to your tools, then run `pawl policy test`.")


# MERGED Commands about the policy that a server has in force.


@app.command()
def reload(workspace: Folder = HERE, key: Key = None, as_json: AsJson = False) -> None:
    """Have the running server load the agents, tools and policy now.

    Exits with 1 if it finds faults, and so keeps the last good version.
    """
    from pawl.features.policy.service import reload_policy

    with open_workspace(workspace, key, None) as (system, user):
        done = reload_policy(system, user)
    _show(done, "The server loaded a new version." if done.changed else "The server already has these files.", as_json)


@app.command()
def status(workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Show which policy is in force.

    Exits with 1 if the server has refused the files, or holds a tool.
    """
    from pawl.features.policy.service import policy_status

    with open_workspace(workspace, key, tenant) as (system, user):
        found = policy_status(system.gateway, system.state, user)
    _show(found, "A server is running." if found.served else "No server is running.", as_json)


def _show(found: "PolicyStatus", headline: str, as_json: bool) -> None:
    from pawl.cli import output

    if as_json:
        output.emit(found)
    else:
        if not (found.faults and found.served):
            output.say(headline)
        if found.faults:
            output.say("The server refused the files, and kept the last good version in force.", "red")
        for fault in found.faults:
            output.say(output.one_line(fault), "red")
        for name, why in found.held.items():
            output.say(output.one_line(f"The tool '{name}' is held. {why}"), "red")
        if found.four_eyes:
            output.say("Four-eyes is on, so changed files count only once accepted. See `pawl proposals list`.")
        label = "in force" if found.served else "last in force"
        output.fields((label, found.version), ("since", found.since), ("refused", found.refused_at))
    raise typer.Exit(1 if found.faults or found.held else 0)
