"""The `pawl memory` commands, which show and delete what agents remember, and decide which lessons are shared."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pawl.cli.commands import CommandContext, command
from pawl.cli.options import Cursor, Limit

if TYPE_CHECKING:
    from pawl.features.memory.service import MemoryView

app = typer.Typer(
    name="memory", help="See and delete what agents remember, and share their lessons.", no_args_is_help=True
)


LessonId = Annotated[str, Argument(metavar="LESSON", help="The lesson's id, from `pawl memory lessons`.")]


@command(app, "list")
def list_memories(
    ctx: CommandContext,
    user: Annotated[str | None, Option(help="For an auditor: show this user's items instead, masked.")] = None,
    kind: Annotated[
        Literal["fact", "preference", "commitment", "lesson", "task"] | None,
        Option(case_sensitive=False, help="Only items of this kind."),
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> None:
    """Show what agents remember about you, newest first."""
    from pawl.features.memory import service

    page = service.list_memories(ctx.system, ctx.caller, user, kind, cursor, limit)
    rows = [(item.id, item.kind, f"{item.created_at:%Y-%m-%d}", _marks(item), _text(item)) for item in page.items]
    nothing = f"Nothing is kept about {user or ctx.caller.id}."
    ctx.print_table(page, ("id", "kind", "noted", "marks", "text"), rows, nothing)


@command(app)
def delete(
    ctx: CommandContext,
    item: Annotated[str | None, Argument(metavar="[ITEM]", help="The item's id, from `pawl memory list`.")] = None,
    everything: Annotated[bool, Option("--all", help="Delete everything that is remembered about you.")] = False,
    user: Annotated[str | None, Option(help="With --all, for an admin: about this user instead.")] = None,
) -> None:
    """Delete one remembered item, or all of a user's. It cannot be undone."""
    from pawl.features.memory import service

    if (item is not None) == everything or (user is not None and not everything):
        raise typer.BadParameter("give either an item's id, or --all with or without --user.")
    done = (
        service.delete_all(ctx.gateway, ctx.caller, user)
        if item is None
        else service.delete_memory(ctx.gateway, ctx.caller, item)
    )
    ctx.print_fields(done, ("deleted", done.deleted), ("out of use, but kept for a legal hold", done.held or None))


@command(app)
def lessons(
    ctx: CommandContext,
    sharing: Annotated[
        Literal["proposed", "approved", "rejected"] | None,
        Option(case_sensitive=False, help="Only lessons in this state."),
    ] = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> None:
    """Show the lessons (advice saved by agents) that are shared or yours. Approvers and auditors see all."""
    from pawl.features.memory import service

    page = service.list_lessons(ctx.system, ctx.caller, sharing, cursor, limit)
    rows = [(item.id, item.user, _marks(item), _text(item)) for item in page.items]
    ctx.print_table(page, ("id", "from", "marks", "text"), rows, "There are no lessons.")


@command(app)
def approve(ctx: CommandContext, lesson: LessonId) -> None:
    """Share a lesson (advice saved by an agent) from another user's memory with everyone in the tenant."""
    from pawl.features.memory import service

    _print_lesson(ctx, service.decide_lesson(ctx.gateway, ctx.system.settings, ctx.caller, lesson, "approve"))


@command(app)
def reject(ctx: CommandContext, lesson: LessonId) -> None:
    """Stop sharing a lesson (advice saved by an agent), even if it was approved. Its author keeps it."""
    from pawl.features.memory import service

    _print_lesson(ctx, service.decide_lesson(ctx.gateway, ctx.system.settings, ctx.caller, lesson, "reject"))


def _print_lesson(ctx: CommandContext, lesson: "MemoryView") -> None:
    ctx.print_fields(lesson, (lesson.sharing or "", _text(lesson)))


def _marks(item: "MemoryView") -> str:
    return ", ".join(
        filter(None, (item.sharing, "untrusted" if item.untrusted else None, "held" if item.held else None))
    )


def _text(item: "MemoryView") -> str:
    if item.text is None:
        return f"({item.classification}, and you are not cleared for that)"
    return f"{item.key}: {item.text}" if item.key else item.text
