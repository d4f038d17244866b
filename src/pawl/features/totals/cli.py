"""The `pawl totals` commands, which show how much of each cumulative limit is used, and enter unknown amounts."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pawl.cli import output
from pawl.cli.commands import CommandContext, command

if TYPE_CHECKING:
    from pawl.features.totals.service import TotalView

app = typer.Typer(
    name="totals", help="See what the rules' totals hold, and reopen a closed limit.", no_args_is_help=True
)


@command(app, "list")
def list_totals(ctx: CommandContext) -> None:
    """Show how much of each rule's cumulative limit is used.

    Exits with 1 if a limit is closed (treated as exceeded) because some amounts are unknown.
    """
    from pawl.features.totals import service

    page = service.list_totals(ctx.system, ctx.caller)
    if ctx.as_json:
        output.emit(page)
    else:
        show_totals(page.items)
    raise typer.Exit(1 if any(total.closed for total in page.items) else 0)


@command(app)
def enter(
    ctx: CommandContext,
    rule: Annotated[str, Argument(help="The id of a rule whose limit is closed.")],
    amount: Annotated[str, Argument(help="The amount that the uncounted calls added.")],
    reason: Annotated[str, Option(help="Where the figure comes from.")],
    party: Annotated[
        list[str] | None,
        Option(
            "--for",
            metavar="VALUE",
            help="The party that the amount is for. Give it once for each item of the rule's `per`.",
        ),
    ] = None,
) -> None:
    """Enter the amount missing from a rule's total. Without --for it counts for everyone, and the limit reopens.

    A limit closes (is treated as exceeded) when Pawl cannot count some of its calls, as after a restore. To correct a
    figure, enter it again.
    """
    from pawl.features.totals.service import enter_figure

    total = enter_figure(ctx.system, ctx.caller, rule, amount, reason, party or ())
    ctx.print_with(total, lambda _: show_totals([total]))


def show_totals(totals: list["TotalView"]) -> None:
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
