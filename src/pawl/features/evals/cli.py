"""Commands that evaluate agents on golden sets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, RunId, Tenant, open_workspace, write_out

if TYPE_CHECKING:
    from pawl.features.evals.replay import RunReplay

REGRESSED, INCOMPLETE = 1, 2

EvaluationId = Annotated[str, typer.Argument(metavar="EVALUATION")]


@contextmanager
def giving_a_verdict(as_json: bool) -> Iterator[None]:
    """Where the exit code 1 is a finding, an error must have another."""
    from pawl.cli import output
    from pawl.domain.errors import PawlError

    try:
        yield
    except (PawlError, OSError) as error:
        if as_json:
            output.emit({"error": str(error)})
        output.say(str(error), "red", stderr=True)
        raise typer.Exit(INCOMPLETE) from None


class _RunByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args and (args[0] in self.commands or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["run", *args])


commands = typer.Typer(
    name="eval", cls=_RunByDefault, help="Evaluate agents on golden sets. Without a command, it means `run`."
)
app = typer.Typer()


@commands.command()
def run(
    sets: Annotated[
        list[str] | None, typer.Argument(metavar="[SET]...", help="Names or files. By default, all.")
    ] = None,
    agent: Annotated[str | None, typer.Option(help="Only this agent. It also gets the cases that name none.")] = None,
    model: Annotated[str | None, typer.Option(help="This model of pawl.yaml, in place of the agent's.")] = None,
    case: Annotated[str | None, typer.Option(metavar="TEXT", help="Only cases with this in their name.")] = None,
    repeat: Annotated[int, typer.Option(help="How often to play each case.")] = 1,
    jobs: Annotated[int, typer.Option("--jobs", "-j", help="How many to play at once.")] = 1,
    against: Annotated[
        str | None, typer.Option(metavar="VERSION", help="Compare with a kept version, an agent's file or an agent.")
    ] = None,
    against_model: Annotated[str | None, typer.Option(metavar="MODEL", help="Compare with this model.")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="EVALUATION", help="Hold it to this one, and not to the reference file.")
    ] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write JUnit XML there.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Play the cases in evals/. No tool is called.

    It exits with 1 on a regression, and with 2 if it could not evaluate.
    """
    import asyncio

    from pawl.cli import output
    from pawl.domain.errors import PawlError
    from pawl.features.evals import cli_reports
    from pawl.features.evals.runner import EvalOptions, EvalReport, evaluate

    options = EvalOptions(
        sets=sets or (),
        agent=agent,
        model=model,
        only=case,
        repeats=repeat,
        jobs=jobs,
        against=against,
        against_model=against_model,
        reference=reference,
    )
    reports: list[EvalReport] = []
    problems: list[str] = []

    async def play_all() -> None:
        with open_workspace(workspace, key, tenant, as_written=True) as (system, caller):
            async for report in evaluate(system, caller, options, cli_reports.ProgressPrinter(repeat)):
                reports.append(report)
                if not as_json:
                    cli_reports.show_report(report)

    def write_junit(problems: list[str]) -> None:
        if junit:
            with giving_a_verdict(as_json):
                write_out([cli_reports.as_junit(reports, problems)], junit)

    # A bad path must not cost the evaluation, and an interrupted one must not leave an old report.
    write_junit(["The evaluation did not finish."])
    try:
        asyncio.run(play_all())
    except (PawlError, OSError) as error:
        problems.append(str(error))
        output.say(str(error), "red", stderr=True)
    write_junit(problems)
    incomplete = problems or any(report.errors for report in reports)
    code = INCOMPLETE if incomplete else REGRESSED if any(report.regressed for report in reports) else 0
    if as_json:
        output.emit(
            {"ok": not code, "reports": [cli_reports.as_json(report) for report in reports], "problems": problems}
        )
    raise typer.Exit(code)


@commands.command("list")
def list_evaluations(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    set_name: Annotated[str | None, typer.Option("--set", help="Only this set's.")] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List recorded evaluations, newest first."""
    from pawl.cli import output
    from pawl.features.evals import cli_reports, service

    with open_workspace(workspace, key, tenant) as (system, caller):
        page = service.list_evaluations(system.gateway, caller, agent, set_name, cursor, limit)
    return output.emit(page) if as_json else cli_reports.show_list(page)


@commands.command()
def show(
    evaluation: EvaluationId, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Show an evaluation, with the cases that failed."""
    from pawl.cli import output
    from pawl.features.evals import cli_reports
    from pawl.features.evals.service import get_evaluation

    with open_workspace(workspace, key, tenant) as (system, caller):
        found = get_evaluation(system.gateway, caller, evaluation)
    return output.emit(found) if as_json else cli_reports.show_evaluation(found)


@commands.command()
def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE")],
    after: Annotated[str, typer.Argument(metavar="AFTER")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Compare two recorded evaluations, case by case."""
    from pawl.cli import output
    from pawl.features.evals import cli_reports
    from pawl.features.evals.service import compare_evaluations

    with open_workspace(workspace, key, tenant) as (system, caller):
        comparison = compare_evaluations(system.gateway, caller, before, after)
    return output.emit(comparison) if as_json else cli_reports.show_comparison(comparison)


@commands.command()
def accept(
    evaluation: EvaluationId,
    reason: Annotated[str, typer.Option(help="Why. It is needed if any case did worse than expected.")] = "",
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Make an evaluation the reference of its set and agent."""
    from pawl.cli import output
    from pawl.features.evals import service

    with open_workspace(workspace, key, tenant) as (system, caller):
        path = service.accept(system, caller, evaluation, reason)
    return output.emit({"file": str(path)}) if as_json else output.say(f"Wrote {path}. Commit it.", "green")


@commands.command()
def add(
    run: RunId,
    set_name: Annotated[str, typer.Option("--set", help="It is made if need be.")] = "recorded",
    name: Annotated[str | None, typer.Option(help="The case's. By default, the beginning of the task.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Make a case of a recorded run. Masked values become made-up ones."""
    from pawl.cli import output
    from pawl.features.evals.capture import add_case

    with open_workspace(workspace, key, tenant) as (system, caller):
        added = add_case(system, caller, run, set_name, name)
    if as_json:
        return output.emit(added)
    output.say(f"Added '{added.name}' at {added.file}:{added.line}.", "green")
    for warning in added.warnings:
        output.say(warning, "yellow")
    return output.say("Read it before you commit it: what masking does not detect, such as a name, is as it was.")


# MERGED The command that plays a recorded run again.

_DEPARTURES = {
    "tool": "It takes another step",
    "arguments": "It gives other arguments",
    "decision": "The call is judged otherwise",
    "checks": "The result is checked otherwise",
    "ending": "It ends otherwise",
    "answer": "It gives another answer",
}


@app.command()
def replay(
    run_id: RunId,
    model: Annotated[str | None, typer.Option(help="Ask this model of pawl.yaml, in place of the agent's.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Play a recorded run with today's agent and no side effects.

    It exits with 1 if the agent departs, and with 2 if it could not replay.
    """
    import asyncio

    from pawl.cli import output
    from pawl.features.evals.replay import replay_run

    with giving_a_verdict(as_json), open_workspace(workspace, key, tenant, as_written=True) as (system, user):
        result = asyncio.run(replay_run(system, user, run_id, model=model))
    output.emit(result) if as_json else _show(result)
    raise typer.Exit(1 if result.departs else 0)


def _show(result: "RunReplay") -> None:
    from pawl.cli import output

    output.say(f"Changed since: {', '.join(result.changed) or 'no definition that the run used'}.")
    for beat in result.beats:
        place = beat.step if beat.run == result.run else f"{beat.agent} {beat.step}"
        if beat.differs:
            output.say(
                f"{_DEPARTURES[beat.differs]}, at {'the end' if beat.step == 'end' else 'step ' + place}:", "red"
            )
            output.fields(("  before", beat.before), ("  now", beat.now))
        else:
            output.say(output.one_line(f"same  {place}  {beat.before}"), "dim")
    if not result.departs:
        output.say("It does not depart from the record.", "green")
    for caveat in result.caveats:
        output.say(caveat, "yellow")
