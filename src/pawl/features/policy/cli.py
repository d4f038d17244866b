"""The `pawl policy` commands, which test, explain, replay and reload policy."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import JunitFile, decode_text, parse_json, write_out

if TYPE_CHECKING:
    from pawl.features.policy.service import PolicyStatus

app = typer.Typer(
    name="policy", help="Test policy, explain its decisions, and try a change on history.", no_args_is_help=True
)


@command(app, "test", without=["key", "tenant"])
def run_tests(
    ctx: CommandContext,
    junit: JunitFile = None,
    require_coverage: Annotated[
        bool, Option("--require-coverage", help="Fail unless the cases cover every rule.")
    ] = False,
) -> None:
    """Run the cases in policies/**/*.test.yaml. It needs no database and no credentials.

    Exits with 1 if a case fails, a file has an error, or there are no cases. No MCP server is
    contacted. The coverage of Rego is not measured.
    """
    from pawl.features.policy import cli_reports
    from pawl.features.policy.test_runner import run_tests_offline

    report = run_tests_offline(ctx.workspace.resolve())
    problems = []
    if not (report.cases or report.faults):
        problems.append("There are no cases. Write some in a file such as policies/rules.test.yaml.")
    if require_coverage and (gaps := [rule.rule for rule in report.rules if not rule.is_full]):
        problems.append(f"Coverage is {report.coverage}%, and 100% is required. Add cases for: {', '.join(gaps)}.")
    if junit:
        write_out([cli_reports.as_junit(report, problems)], junit)
    passed = report.ok and not problems
    if ctx.as_json:
        output.emit(report.model_dump(mode="json") | {"ok": passed, "problems": problems})
    else:
        cli_reports.show_tests(report, problems)
    raise typer.Exit(0 if passed else 1)


@command(app)
def explain(
    ctx: CommandContext,
    run: Annotated[str | None, Argument(metavar="[RUN]", help="The id of the run that made the call.")] = None,
    call: Annotated[str | None, Argument(metavar="[CALL]", help="The call's id, such as call00001.")] = None,
    current: Annotated[
        bool, Option("--current", help="Judge it by today's files, not by the policy of that time.")
    ] = False,
    seq: Annotated[
        int | None, Option(help="The event number of the decision to explain. By default, the call's strictest.")
    ] = None,
    tool: Annotated[str | None, Option(help="Describe a call of this tool instead.")] = None,
    args: Annotated[str | None, Option(metavar="JSON", help="The described call's arguments.")] = None,
    agent: Annotated[
        str | None, Option(help="The agent that makes it. By default, the first that lists the tool.")
    ] = None,
    task: Annotated[str | None, Option("--input", help="The task of the run that makes it.")] = None,
    roles: Annotated[list[str] | None, Option("--role", help="A role of the run's user. Repeat it for more.")] = None,
    now: Annotated[str | None, Option(help="The time of the call, such as '2026-03-02 14:30'.")] = None,
    given: Annotated[
        str | None, Option(metavar="JSON", help="More keys of a test case, such as results, tainted or totals.")
    ] = None,
) -> None:
    """Say which rules match a call, and why. Name a recorded call, or describe one with --tool."""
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
        explanation = explain_call(ctx.system, ctx.caller, run, call, seq=seq, current=current)
    elif described and not run and seq is None:
        explanation = explain_offline(ctx.workspace.resolve(), described, ctx.tenant)
    else:
        raise typer.BadParameter("give either RUN and CALL, or --tool with the options that describe its call.")
    ctx.print_with(explanation, cli_reports.show_explanation)


@command(app)
def replay(
    ctx: CommandContext,
    candidate: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="The folder of the candidate policy. By default, policies/ as it is now.",
        ),
    ] = None,
    since: Annotated[
        str | None, Option(help="The start of the period, such as 2026-03-01, '2026-03-01 14:30', yesterday or 30d.")
    ] = None,
    until: Annotated[
        str | None, Option(help="The end of the period, written like --since. A day is included whole.")
    ] = None,
    agent: Annotated[str | None, Option(help="Only this agent's calls.")] = None,
) -> None:
    """Show which past tool calls a candidate policy would decide differently. The replay is audited."""
    from pawl.features.policy import cli_reports
    from pawl.features.policy.replay import replay_policy

    report = replay_policy(ctx.system, ctx.caller, candidate, since=since, until=until, agent=agent)
    ctx.print_with(report, cli_reports.show_replay)


@command(app, without=["key", "tenant"])
def exposure(
    ctx: CommandContext,
    accepted: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="The --json output of an earlier report. Only what is new is listed."),
    ] = None,
) -> None:
    """List what a hijacked model could do with no person involved, and where confidential data could go.

    It needs no database and no credentials. Exits 1 if anything listed needs no approval.
    """
    from pawl.features.policy.cli_reports import show_exposure
    from pawl.features.policy.exposure import Exposure, analyse
    from pawl.workspace.loader import load_offline

    found = analyse(load_offline(ctx.workspace.resolve()))
    if accepted:
        text = decode_text(accepted.read_bytes(), str(accepted), "--accepted")
        try:
            found = found.beyond(Exposure.model_validate_json(text))
        except ValueError:
            problem = f"{accepted} is not a report. Make one with `pawl policy exposure --json`."
            raise typer.BadParameter(problem, param_hint="--accepted") from None
    if ctx.as_json:
        output.emit(found)
    else:
        show_exposure(found, " new" if accepted else "")
    raise typer.Exit(1 if found.is_open else 0)


@command(app, without=["key", "tenant"])
def add(
    ctx: CommandContext,
    pack: Annotated[str, Argument(help="read-only, four-eyes-payments, outbound-messages or business-hours.")],
) -> None:
    """Copy a pack of rules, with its test cases, into policies/. A running server puts it in force."""
    from pawl.features.policy.service import add_pack

    files = [str(path) for path in add_pack(ctx.workspace.resolve(), pack)]
    ctx.print_line(
        {"files": files}, f"Wrote {' and '.join(files)}.\nFit them to your tools, then run `pawl policy test`."
    )


@command(app, without=["tenant"])
def reload(ctx: CommandContext) -> None:
    """Have the running server load the agents, tools and policy now.

    Only an admin of the default tenant may. Exits with 1 if the files have errors, in which case the last good version
    stays in force.
    """
    from pawl.features.policy.service import reload_policy

    done = reload_policy(ctx.system, ctx.caller)
    _print_status(
        ctx, done, "The server loaded a new version." if done.changed else "The server already has these files."
    )


@command(app)
def status(ctx: CommandContext) -> None:
    """Show which version of the policy is in force.

    Exits with 1 if the server has refused the files, or has disabled a tool that lacks a variable or a file.
    """
    from pawl.features.policy.service import policy_status

    found = policy_status(ctx.gateway, ctx.system.state, ctx.caller)
    _print_status(ctx, found, "A server is running." if found.served else "No server is running.")


def _print_status(ctx: CommandContext, found: "PolicyStatus", headline: str) -> None:
    if ctx.as_json:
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
