"""`pawl memory`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from pawl.cli.options import HERE, AsJson, Cursor, Folder, Key, Limit, Tenant, open_workspace

if TYPE_CHECKING:
    from pawl.features.memory.service import MemoryView

app = typer.Typer(
    name="memory", help="See and delete what agents remember, and share their lessons.", no_args_is_help=True
)

LessonId = Annotated[str, typer.Argument(metavar="LESSON")]


@app.command("list")
def list_memories(
    user: Annotated[str | None, typer.Option(help="For an auditor: another user's, masked.")] = None,
    kind: Annotated[
        Literal["fact", "preference", "commitment", "lesson", "task"] | None, typer.Option(case_sensitive=False)
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show what is kept about you, newest first."""
    from pawl.cli import output
    from pawl.features.memory import service

    with open_workspace(workspace, key, tenant) as (system, caller):
        page = service.list_memories(system, caller, user, kind, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [(item.id, item.kind, f"{item.created_at:%Y-%m-%d}", _marks(item), _text(item)) for item in page.items]
    nothing = f"Nothing is kept about {user or caller.id}."
    return output.table(("id", "kind", "noted", "marks", "text"), rows, empty=nothing, cursor=page.next)


@app.command()
def delete(
    item: Annotated[str | None, typer.Argument(metavar="[ITEM]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that is kept about you.")] = False,
    user: Annotated[str | None, typer.Option(help="With --all, for an admin: about this user instead.")] = None,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Delete one item, or all of a user's. It cannot be undone."""
    from pawl.cli import output
    from pawl.features.memory import service

    if (item is not None) == everything or (user is not None and not everything):
        raise typer.BadParameter("give either an item's id, or --all with or without --user.")
    with open_workspace(workspace, key, tenant) as (system, caller):
        done = (
            service.delete_all(system.gateway, caller, user)
            if item is None
            else service.delete_memory(system.gateway, caller, item)
        )
    if as_json:
        return output.emit(done)
    return output.fields(("deleted", done.deleted), ("out of use, but kept for a legal hold", done.held or None))


@app.command()
def lessons(
    sharing: Annotated[Literal["proposed", "approved", "rejected"] | None, typer.Option(case_sensitive=False)] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
    workspace: Folder = HERE,
    key: Key = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show the shared lessons and your own. Approvers and auditors see all."""
    from pawl.cli import output
    from pawl.features.memory import service

    with open_workspace(workspace, key, tenant) as (system, caller):
        page = service.list_lessons(system, caller, sharing, cursor, limit)
    if as_json:
        return output.emit(page)
    rows = [(item.id, item.user, _marks(item), _text(item)) for item in page.items]
    return output.table(("id", "from", "marks", "text"), rows, empty="There are no lessons.", cursor=page.next)


@app.command()
def approve(
    lesson: LessonId, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Share another user's lesson with everyone in the tenant."""
    from pawl.features.memory import service

    with open_workspace(workspace, key, tenant) as (system, caller):
        _report(service.decide_lesson(system.gateway, system.settings, caller, lesson, "approve"), as_json)


@app.command()
def reject(
    lesson: LessonId, workspace: Folder = HERE, key: Key = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Keep a lesson to its author, even if it was approved before."""
    from pawl.features.memory import service

    with open_workspace(workspace, key, tenant) as (system, caller):
        _report(service.decide_lesson(system.gateway, system.settings, caller, lesson, "reject"), as_json)


def _report(lesson: "MemoryView", as_json: bool) -> None:
    from pawl.cli import output

    return output.emit(lesson) if as_json else output.fields((lesson.sharing or "", _text(lesson)))


def _marks(item: "MemoryView") -> str:
    return ", ".join(filter(None, (item.sharing, "untrusted" * item.untrusted, "held" * item.held)))


def _text(item: "MemoryView") -> str:
    if item.text is None:
        return f"({item.classification}, and you are not cleared for that)"
    return f"{item.key}: {item.text}" if item.key else item.text
