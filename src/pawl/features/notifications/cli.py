"""The commands for webhooks and mail."""

from typing import Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace

app = typer.Typer()
mail = typer.Typer(name="mail", help="Test personal notices by email.", no_args_is_help=True)


@mail.command("test")
def try_mail(
    user: Annotated[str, typer.Argument(help="A user, or an email address.")],
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Send a test mail now."""
    from pawl.cli import output
    from pawl.features.notifications.mail import send_test_mail

    with open_workspace(workspace, key, tenant) as (system, caller):
        trial = send_test_mail(system, caller, user)
    if as_json:
        output.emit(trial)
    else:
        output.say(trial.error or "The mail server took it.", "green" if trial.delivered else "red")
    raise typer.Exit(0 if trial.delivered else 1)


@app.command()
def webhooks(
    action: Annotated[Literal["list", "retry", "test"], typer.Argument(metavar="[list|retry|test]")] = "list",
    which: Annotated[str | None, typer.Argument(metavar="[NOTICE|WEBHOOK]")] = None,
    cursor: Cursor = None,
    limit: Limit = 20,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List undelivered notices, retry one or all, or test a webhook."""
    from pawl.cli import output
    from pawl.features.notifications.service import list_undelivered, retry, send_test

    if action == "test" and which is None:
        raise typer.BadParameter("name the webhook to test, as it is in pawl.yaml.")
    if action == "list" and which is not None:
        raise typer.BadParameter("list takes no name. Leave it out.")
    with open_workspace(workspace, key, tenant) as (system, user):
        if action == "retry":
            retried = retry(system.gateway, user, which)
            return output.emit(retried) if as_json else output.say(f"Queued for the server: {retried.notices}.")
        if which is not None:
            trial = send_test(system, user, which)
            if as_json:
                output.emit(trial)
            else:
                output.say(trial.error or "The receiver took it.", "green" if trial.delivered else "red")
            raise typer.Exit(0 if trial.delivered else 1)
        page = list_undelivered(system.gateway, user, cursor=cursor, limit=limit)
    if as_json:
        return output.emit(page)
    rows = [
        (n.id, n.recipient or n.webhook, n.type, n.run_id, n.attempts, n.due_at or "given up", n.error)
        for n in page.items
    ]
    headers = ("notice", "to", "type", "run", "attempts", "next", "error")
    return output.table(headers, rows, empty="Nothing is waiting to be delivered.", cursor=page.next)
