"""The command that plays a recorded run again."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.evaluations import giving_a_verdict
from pawl.cli.options import HERE, AsJson, Folder, Key, RunId, Tenant, acting

if TYPE_CHECKING:
    from pawl.evals.replay import RunReplay

app = typer.Typer()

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
    from pawl.evals.replay import replay_run

    with giving_a_verdict(as_json), acting(workspace, key, tenant, as_written=True) as (system, user):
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
