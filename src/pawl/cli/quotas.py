"""The command for quotas."""

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, acting

app = typer.Typer()


@app.command()
def quotas(
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show the quotas that apply, and their use."""
    from pawl.cli import output
    from pawl.operations.quotas import list_quotas

    with acting(workspace, key, tenant) as (system, user):
        page = list_quotas(system, user, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [(quota.per, quota.name, quota.measure, quota.used, quota.limit, quota.window) for quota in page.items]
    return output.table(("per", "name", "measure", "used", "limit", "in"), rows, empty="No quotas.", cursor=page.next)
