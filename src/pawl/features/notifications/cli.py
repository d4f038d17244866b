"""Commands that test webhooks and mail, and retry the notices that were not delivered."""

from typing import Annotated, Literal

import typer
from typer import Argument

from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit

app = typer.Typer()
mail_app = typer.Typer(name="mail", help="Test personal notices by email.", no_args_is_help=True)


@command(mail_app, "test")
def try_mail(ctx: CommandContext, user: Annotated[str, Argument(help="A user, or an email address.")]) -> None:
    """Send a test mail now. Exits with 1 if the mail server does not accept it."""
    from pawl.features.notifications.mail import send_test_mail

    trial = send_test_mail(ctx.system, ctx.caller, user)
    ctx.print_line(trial, trial.error or "The mail server took it.", "green" if trial.delivered else "red")
    raise typer.Exit(0 if trial.delivered else 1)


@command(app)
def webhooks(
    ctx: CommandContext,
    action: Annotated[
        Literal["list", "retry", "test"], Argument(metavar="[list|retry|test]", help="What to do.")
    ] = "list",
    which: Annotated[
        str | None,
        Argument(
            metavar="[NOTICE|WEBHOOK]",
            help="For retry, a notice's id (by default, all that failed). For test, a webhook's name.",
        ),
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
) -> None:
    """List undelivered notices, retry one or all, or test a webhook."""
    from pawl.features.notifications.service import list_undelivered, retry, send_test

    if action == "test" and which is None:
        raise typer.BadParameter("name the webhook to test, as it is in pawl.yaml.")
    if action == "list" and which is not None:
        raise typer.BadParameter("list takes no name. Leave it out.")
    if action == "retry":
        retried = retry(ctx.gateway, ctx.caller, which)
        return ctx.print_line(retried, f"Queued for the server: {retried.notices}.")
    if which is not None:
        trial = send_test(ctx.system, ctx.caller, which)
        ctx.print_line(trial, trial.error or "The receiver took it.", "green" if trial.delivered else "red")
        raise typer.Exit(0 if trial.delivered else 1)
    page = list_undelivered(ctx.gateway, ctx.caller, cursor=cursor, limit=limit)
    rows = [
        (n.id, n.recipient or n.webhook, n.type, n.run_id, n.attempts, n.due_at or "given up", n.error)
        for n in page.items
    ]
    headers = ("notice", "to", "type", "run", "attempts", "next", "error")
    return ctx.print_table(page, headers, rows, "Nothing is waiting to be delivered.")
