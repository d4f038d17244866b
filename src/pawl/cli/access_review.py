"""The command for the access review."""

from pathlib import Path
from typing import Annotated

import typer

from pawl.cli.options import HERE, AsJson, Folder, Key, Tenant, acting, write_out

app = typer.Typer()

_FINDINGS = {
    "idle": "has a credential that has not been used for {days} days",
    "never_expires": "has a key that never expires",
    "admin_and_approver": "can both make keys and approve",
    "acts_for_others": "may act for other users",
}


@app.command("access-review")
def access_review(
    idle_days: Annotated[int, typer.Option(help="Flag credentials that were not used for this long.")] = 30,
    file: Annotated[Path | None, typer.Option("--output", "-o", dir_okay=False, help="Write CSV to this file.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """List who holds which role and key, and when each was last used. The review is itself recorded."""
    from pawl.cli import output
    from pawl.operations.access.access_review import as_csv, review_access

    with acting(workspace, key, tenant) as (system, caller):
        review = review_access(system, caller, idle_days)
    if file:
        write_out([as_csv(review)], file)
        output.say(f"Wrote {file}.", stderr=True)
    if as_json:
        output.emit(review)
    if file or as_json:
        return
    holders = review.holders
    credentials = [
        (holder.user, each.key or each.kind, ", ".join(each.roles), each.expires_at, each.last_used_at or "never")
        for holder in holders
        for each in holder.credentials
    ]
    roles = [
        (holder.user, held.role + " (inherited)" * held.inherited, held.last_used_at or "never", held.last_exercised_at)
        for holder in holders
        for held in holder.roles
    ]
    output.table(("user", "credential", "roles", "expires", "last used"), credentials, empty="Nobody has access.")
    output.say()
    output.table(("user", "role", "last used", "last exercised"), roles, empty="")
    if findings := [
        f"{holder.user} {_FINDINGS[each].format(days=idle_days)}." for holder in holders for each in holder.findings
    ]:
        output.say("\n" + "\n".join(findings), "yellow")
