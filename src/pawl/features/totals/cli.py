"""Commands for the totals that rules limit."""

from typing import TYPE_CHECKING, Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, open_workspace

if TYPE_CHECKING:
    from pawl.features.totals.service import TotalView

app = typer.Typer(
    name="totals", help="See what the rules' totals hold, and reopen a closed limit.", no_args_is_help=True
)


@app.command("list")
def list_all(workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False) -> None:
    """Show each total of the policy in force. Exits with 1 if a limit is closed."""
    from pawl.cli import output
    from pawl.features.totals.service import list_totals

    with open_workspace(workspace, key, tenant) as (system, user):
        page = list_totals(system, user)
    if as_json:
        output.emit(page)
    else:
        show_totals(page.items)
    raise typer.Exit(1 if any(total.closed for total in page.items) else 0)


@app.command()
def enter(
    rule: Annotated[str, typer.Argument(help="The id of a rule whose limit is closed.")],
    amount: Annotated[str, typer.Argument(help="What the calls that Pawl cannot count have added.")],
    reason: Annotated[str, typer.Option(help="Where the figure comes from.")],
    party: Annotated[
        list[str] | None, typer.Option("--for", metavar="VALUE", help="Whose it is: once for each item of `per`.")
    ] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Enter what is missing from a closed total. Without --for it counts for everyone, and the limit reopens."""
    from pawl.cli import output
    from pawl.features.totals.service import enter_figure

    with open_workspace(workspace, key, tenant) as (system, user):
        total = enter_figure(system, user, rule, amount, reason, party or ())
    return output.emit(total) if as_json else show_totals([total])


def show_totals(totals: list["TotalView"]) -> None:
    from pawl.cli import output

    rows = [
        (
            total.rule,
            "masked" if total.spent is None else f"{total.spent:,f}",
            f"{total.limit:,f}",
            f"{total.within / 3600:g}h" if total.within else "",
            ", ".join(total.per),
            f"{total.parties_at_limit:,} of {total.parties:,}" if total.per else "",
            "closed" if total.closed else "",
        )
        for total in totals
    ]
    headers = ("rule", "most spent", "limit", "within", "per", "at the limit", "")
    output.table(headers, rows, empty="No rule in force has a total.")
    for total in (total for total in totals if total.closed):
        causes = ["a restore lost the calls made after its backup"] if total.restored else []
        if total.unknown_calls:
            causes.append(f"{total.unknown_calls:,} of its calls are erased, or lack what the rule reads")
        until = f" Otherwise it reopens at {total.closed_until:%Y-%m-%d %H:%M}Z." if total.closed_until else ""
        output.say(f"'{total.rule}' is closed: {' and '.join(causes)}.", "yellow")
        output.say(f"  Enter what they added with `pawl totals enter {total.rule} AMOUNT --reason …`.{until}")
