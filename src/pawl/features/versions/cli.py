"""The `pawl agents` commands, which show, compare and restore the versions of an agent."""

from typing import Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command

app = typer.Typer(name="agents", help="See each agent's versions, compare them, and restore one.", no_args_is_help=True)

Agent = Annotated[str, Argument(metavar="AGENT", help="The agent's name.")]
Version = Annotated[str, Argument(metavar="VERSION", help="A version, or any unique prefix of 4 or more digits.")]

_SHORT = 12


@command(app, "list")
def list_agents(ctx: CommandContext) -> None:
    """List the agents, with the version in force and the one in the file."""
    from pawl.features.versions import service

    page = service.list_agents(ctx.gateway, ctx.system.root, ctx.caller)
    rows = [(s.agent, s.versions, (s.in_force or "")[:_SHORT], (s.in_file or "")[:_SHORT]) for s in page.items]
    ctx.print_table(page, ("agent", "versions", "in force", "in the file"), rows, "No agents.")


@command(app)
def history(ctx: CommandContext, agent: Agent) -> None:
    """List an agent's versions, newest first: when each was in force, its runs and its scores."""
    from pawl.features.versions.service import get_history

    found = get_history(ctx.gateway, ctx.system.root, ctx.caller, agent)
    if ctx.as_json:
        return output.emit(found)
    for each in found.items:
        states = ["in force"] if each.in_force else []
        if each.in_file:
            states.append(f"in {found.file}")
        output.say(output.one_line("  ".join([each.version[:_SHORT], ", ".join(states)]).strip()), "bold")
        terms = [
            f"{t.since:%Y-%m-%d %H:%M:%S}Z until " + (f"{t.until:%Y-%m-%d %H:%M:%S}Z" if t.until else "now")
            for t in each.terms
        ]
        scores = [
            f"{s.score:.0%} ({s.low:.0%} to {s.high:.0%}) on {s.set_name}, with {s.model}, in {s.id}"
            for s in each.scores
        ]
        output.fields(
            ("  changed", ", ".join(each.changed)),
            *(("  in force", term) for term in terms or ["never"]),
            ("  runs", each.runs and f"{each.runs:,}, of which {each.succeeded:,} succeeded"),
            *(("  score", score) for score in scores),
        )
    return None


@command(app)
def show(ctx: CommandContext, agent: Agent, version: Version) -> None:
    """Print a version of an agent as YAML, without the defaults."""
    from pawl.features.versions.service import get_text

    text = get_text(ctx.gateway, ctx.system.root, ctx.caller, agent, version)
    ctx.print_line(text, text.yaml.removesuffix("\n"))


@command(app)
def diff(
    ctx: CommandContext,
    agent: Agent,
    before: Version,
    after: Annotated[
        str | None,
        Argument(metavar="[OTHER]", help="The version to compare with. By default, the one in the agent's file."),
    ] = None,
) -> None:
    """Show what changed from one version of an agent to another."""
    from pawl.features.versions.service import compare

    found = compare(ctx.gateway, ctx.system.root, ctx.caller, agent, before, after)
    if ctx.as_json:
        return output.emit(found)
    output.say(f"{agent}: from {found.before[:_SHORT]} to {found.after[:_SHORT]}", "bold")
    output.diff(found.lines)
    return None if found.lines else output.say("They say the same.")


@command(app, without=["tenant"])
def restore(
    ctx: CommandContext,
    agent: Agent,
    version: Version,
    reason: Annotated[str, Option(help="Why, for the audit log.")] = "",
    write_out: Annotated[
        bool, Option("--write-out", help="Go ahead where the version's values would replace a ${NAME}.")
    ] = False,
) -> None:
    """Put a version back into the agent's file. A running server loads it by itself.

    Only an admin of the default tenant may. The file as it was is kept in .pawl/replaced/.
    """
    from pawl.features.versions import restore as restoring

    done = restoring.restore(ctx.system, ctx.caller, agent, version, reason=reason, write_out=write_out)
    if ctx.as_json:
        return output.emit(done)
    output.say(f"{done.file} {'now' if done.changed else 'already'} has {done.version[:_SHORT]} of {agent}.", "green")
    if done.written_out:
        output.say(f"Written out, where it was read from outside: {', '.join(done.written_out)}.", "yellow")
    if done.changed and done.replaced:
        output.say(f"To undo this: pawl agents restore {agent} {done.replaced[:_SHORT]}")
    if done.kept_at:
        output.say(f"The file as it was: {done.kept_at}")
    if done.in_force:
        return output.say("It is the version that a server last loaded.")
    if done.four_eyes:
        return output.say("Under four-eyes, it has to be accepted first. Run `pawl proposals new`.", "yellow")
    return output.say("A running server loads it within seconds. `pawl policy reload` waits for that.")
