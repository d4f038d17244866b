"""`pawl agents`: their versions."""

from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, open_workspace

app = typer.Typer(name="agents", help="See each agent's versions, compare them, and restore one.", no_args_is_help=True)

Agent = Annotated[str, typer.Argument(metavar="AGENT")]
Version = Annotated[str, typer.Argument(metavar="VERSION", help="Any unique prefix of 4 or more digits.")]

_SHORT = 12


@app.command("list")
def list_agents(workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the agents, with the version in force and the one in the file."""
    from pawl.cli import output
    from pawl.features.versions import service

    with open_workspace(workspace, key, tenant) as (system, user):
        page = service.list_agents(system.gateway, system.root, user)
    if as_json:
        return output.emit(page)
    rows = [(s.agent, s.versions, (s.in_force or "")[:_SHORT], (s.in_file or "")[:_SHORT]) for s in page.items]
    return output.table(("agent", "versions", "in force", "in the file"), rows, empty="No agents.")


@app.command()
def history(
    agent: Agent, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """List an agent's versions, newest first: when each was in force, its runs and its scores."""
    from pawl.cli import output
    from pawl.features.versions.service import get_history

    with open_workspace(workspace, key, tenant) as (system, user):
        found = get_history(system.gateway, system.root, user, agent)
    if as_json:
        return output.emit(found)
    for each in found.items:
        states = ["in force"] * each.in_force + [f"in {found.file}"] * each.in_file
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


@app.command()
def show(
    agent: Agent,
    version: Version,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Print a version as YAML, without the defaults."""
    from pawl.cli import output
    from pawl.features.versions.service import get_text

    with open_workspace(workspace, key, tenant) as (system, user):
        text = get_text(system.gateway, system.root, user, agent, version)
    return output.emit(text) if as_json else output.say(text.yaml.removesuffix("\n"))


@app.command()
def diff(
    agent: Agent,
    before: Version,
    after: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="By default, the one in the file.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show what changed from one version to another."""
    from pawl.cli import output
    from pawl.features.versions.service import compare

    with open_workspace(workspace, key, tenant) as (system, user):
        found = compare(system.gateway, system.root, user, agent, before, after)
    if as_json:
        return output.emit(found)
    output.say(f"{agent}: from {found.before[:_SHORT]} to {found.after[:_SHORT]}", "bold")
    output.diff(found.lines)
    return None if found.lines else output.say("They say the same.")


@app.command()
def restore(
    agent: Agent,
    version: Version,
    reason: Annotated[str, typer.Option(help="It goes in the audit log.")] = "",
    write_out: Annotated[
        bool, typer.Option("--write-out", help="Go ahead where the version's values would replace a ${NAME}.")
    ] = False,
    workspace: Folder = HERE,
    key: Key = None,
    as_json: AsJson = False,
) -> None:
    """Put a version back into the agent's file. A running server loads it by itself."""
    from pawl.cli import output
    from pawl.features.versions import restore as restoring

    with open_workspace(workspace, key, None) as (system, user):
        done = restoring.restore(system, user, agent, version, reason=reason, write_out=write_out)
    if as_json:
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
