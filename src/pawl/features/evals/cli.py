"""Commands that evaluate agents on golden sets, and replay a recorded run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from pawl.cli import output
from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, JunitFile, Limit, RunId, write_out
from pawl.domain.errors import PawlError

if TYPE_CHECKING:
    from pawl.features.evals.replay import RunReplay

app = typer.Typer()


REGRESSED, INCOMPLETE = 1, 2

EvaluationId = Annotated[str, Argument(metavar="EVALUATION", help="The evaluation's id, from `pawl eval list`.")]

_DEPARTURES = {
    "tool": "It takes another step",
    "arguments": "It gives other arguments",
    "decision": "The call is judged otherwise",
    "checks": "The result is checked otherwise",
    "ending": "It ends otherwise",
    "answer": "It gives another answer",
}


@contextmanager
def _errors_exit_with_2(as_json: bool) -> Iterator[None]:
    """Make an error exit with 2, in a command where 1 means that a regression was found."""
    try:
        yield
    except (PawlError, OSError) as error:
        output.error(error, as_json=as_json)
        raise typer.Exit(INCOMPLETE) from None


class _RunByDefault(TyperGroup):
    """A group of commands that runs its `run` command when none is named."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        named = args and (args[0] in self.commands or args[0] in ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["run", *args])


eval_app = typer.Typer(
    name="eval", cls=_RunByDefault, help="Evaluate agents on golden sets. Without a command, it means `run`."
)


@command(eval_app)
def run(
    ctx: CommandContext,
    sets: Annotated[
        list[str] | None,
        Argument(metavar="[SET]...", help="The golden sets to play, by name or file. By default, all."),
    ] = None,
    agent: Annotated[str | None, Option(help="Only this agent's cases, and those that name no agent.")] = None,
    model: Annotated[str | None, Option(help="Use this model of pawl.yaml in place of the agent's.")] = None,
    case: Annotated[str | None, Option(metavar="TEXT", help="Only cases with this in their name.")] = None,
    repeat: Annotated[int, Option(help="How often to play each case.")] = 1,
    jobs: Annotated[int, Option("--jobs", "-j", help="How many cases to play at once.")] = 1,
    against: Annotated[
        str | None, Option(metavar="VERSION", help="Compare with a kept version, an agent's file or an agent.")
    ] = None,
    against_model: Annotated[str | None, Option(metavar="MODEL", help="Compare with this model.")] = None,
    reference: Annotated[
        str | None,
        Option(metavar="EVALUATION", help="Compare with this recorded evaluation, not with the reference file."),
    ] = None,
    junit: JunitFile = None,
) -> None:
    """Run the test cases in evals/ and compare with the accepted results. No real tool is called.

    Exits with 1 on a regression, and with 2 if it could not evaluate. An evaluation with --case is not recorded.
    """
    import asyncio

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
        with ctx.open(as_written=True) as (system, caller):
            async for report in evaluate(system, caller, options, cli_reports.ProgressPrinter(repeat)):
                reports.append(report)
                if not ctx.as_json:
                    cli_reports.show_report(report)

    def write_junit(problems: list[str]) -> None:
        if junit:
            with _errors_exit_with_2(ctx.as_json):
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
    code = REGRESSED if any(report.regressed for report in reports) else 0
    if incomplete:
        code = INCOMPLETE
    if ctx.as_json:
        output.emit(
            {"ok": not code, "reports": [cli_reports.as_json(report) for report in reports], "problems": problems}
        )
    raise typer.Exit(code)


@command(eval_app, "list")
def list_evaluations(
    ctx: CommandContext,
    agent: Annotated[str | None, Option(help="Only this agent's evaluations.")] = None,
    set_name: Annotated[str | None, Option("--set", help="Only the evaluations of this golden set.")] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> None:
    """List recorded evaluations, newest first."""
    from pawl.features.evals import cli_reports, service

    page = service.list_evaluations(ctx.gateway, ctx.caller, agent, set_name, cursor, limit)
    ctx.print_with(page, cli_reports.show_list)


@command(eval_app)
def show(ctx: CommandContext, evaluation: EvaluationId) -> None:
    """Show an evaluation, with the cases that failed."""
    from pawl.features.evals import cli_reports
    from pawl.features.evals.service import get_evaluation

    found = get_evaluation(ctx.gateway, ctx.caller, evaluation)
    ctx.print_with(found, cli_reports.show_evaluation)


@command(eval_app)
def compare(
    ctx: CommandContext,
    before: Annotated[str, Argument(metavar="BEFORE", help="The id of the evaluation to compare with.")],
    after: Annotated[str, Argument(metavar="AFTER", help="The id of the newer evaluation.")],
) -> None:
    """Compare two recorded evaluations, case by case."""
    from pawl.features.evals import cli_reports
    from pawl.features.evals.service import compare_evaluations

    comparison = compare_evaluations(ctx.gateway, ctx.caller, before, after)
    ctx.print_with(comparison, cli_reports.show_comparison)


@command(eval_app)
def accept(
    ctx: CommandContext,
    evaluation: EvaluationId,
    reason: Annotated[str, Option(help="Why. Required if any case did worse than expected.")] = "",
) -> None:
    """Accept an evaluation's results as the standard that later ones of its set and agent must match."""
    from pawl.features.evals import service

    path = service.accept(ctx.system, ctx.caller, evaluation, reason)
    ctx.print_line({"file": str(path)}, f"Wrote {path}. Commit it.", "green")


@command(eval_app)
def add(
    ctx: CommandContext,
    run: RunId,
    set_name: Annotated[
        str, Option("--set", help="The set to add it to. It is made if it does not exist.")
    ] = "recorded",
    name: Annotated[str | None, Option(help="The case's name. By default, the beginning of the task.")] = None,
) -> None:
    """Turn a recorded run into a case of a golden set. Masked values become made-up ones."""
    from pawl.features.evals.capture import add_case

    added = add_case(ctx.system, ctx.caller, run, set_name, name)
    if ctx.as_json:
        return output.emit(added)
    output.say(f"Added '{added.name}' at {added.file}:{added.line}.", "green")
    for warning in added.warnings:
        output.say(warning, "yellow")
    return output.say("Read it before you commit it: what masking does not detect, such as a name, is as it was.")


@command(app)
def replay(
    ctx: CommandContext,
    run_id: RunId,
    model: Annotated[str | None, Option(help="Ask this model of pawl.yaml, in place of the agent's.")] = None,
) -> None:
    """Run a recorded run again with the current agent, without side effects.

    Exits with 1 if the agent departs from the record, and with 2 if the run cannot be replayed.
    """
    import asyncio

    from pawl.features.evals.replay import replay_run

    with _errors_exit_with_2(ctx.as_json), ctx.open(as_written=True) as (system, user):
        result = asyncio.run(replay_run(system, user, run_id, model=model))
    ctx.print_with(result, _print_replay)
    raise typer.Exit(1 if result.departs else 0)


def _print_replay(result: "RunReplay") -> None:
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
