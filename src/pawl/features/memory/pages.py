"""Pages for what agents remember about the reader, and for the saved advice that is shared or awaits approval."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Response

from pawl.console.context import FormText, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.features.memory import service
from pawl.features.memory.service import Deletion

router = APIRouter(prefix="/memory")

CONSOLE = ConsoleParts(
    menu=(MenuEntry("memory", N_("Memory"), position=150, icon="M6 3h12v18l-6-4.5L6 21z"),),
    notices={"held": N_("No agent is given it any more. A legal hold keeps it stored until the hold is released.")},
)

_WORDS = {
    "fact": N_("Fact"),
    "preference": N_("Preference"),
    "commitment": N_("Commitment"),
    "lesson": N_("Lesson"),
    "task": N_("Earlier task"),
    "proposed": N_("Not shared yet"),
    "approved": N_("Shared"),
    "rejected": N_("Not to be shared"),
}


@router.get("")
def show_memory(ctx: PageDep, user: str = "", cursor: str | None = None) -> Response:
    whose = user.strip() or ctx.user.id
    page = service.list_memories(ctx.system, ctx.user, whose, cursor=cursor)
    return ctx.render("memory.html", page=page, whose=whose, words=_WORDS, lessons=False)


@router.get("/lessons")
def show_lessons(ctx: PageDep, cursor: str | None = None) -> Response:
    page = service.list_lessons(ctx.system, ctx.user, cursor=cursor)
    return ctx.render("memory.html", page=page, words=_WORDS, lessons=True, decides=service.decides_lessons(ctx.user))


@router.post("/lessons/{lesson_id}/decide")
def decide_lesson(ctx: PageDep, lesson_id: str, decision: Annotated[Literal["approve", "reject"], Form()]) -> Response:
    service.decide_lesson(ctx.gateway, ctx.settings, ctx.user, lesson_id, decision)
    return ctx.redirect("/memory/lessons", "saved")


@router.post("/items/{item_id}/delete")
def delete_memory(ctx: PageDep, item_id: str, whose: FormText = "") -> Response:
    return _deleted(ctx, service.delete_memory(ctx.gateway, ctx.user, item_id), whose)


@router.post("/delete")
def delete_all(ctx: PageDep, whose: FormText) -> Response:
    return _deleted(ctx, service.delete_all(ctx.gateway, ctx.user, whose), whose)


def _deleted(ctx: PageDep, deletion: Deletion, whose: str) -> Response:
    path = "/memory" if whose in ("", ctx.user.id) else f"/memory?{urlencode({'user': whose})}"
    return ctx.redirect(path, "held" if deletion.held else "saved")
