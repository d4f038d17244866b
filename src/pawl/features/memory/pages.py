"""Long-term memory: what is kept about the reader, and the lessons that are shared or wait to be."""

from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Form, Response

from pawl.console.context import Visit
from pawl.console.language import N
from pawl.features.memory import service
from pawl.features.memory.service import Deletion

router = APIRouter(prefix="/memory")

_WORDS = {
    "fact": N("Fact"),
    "preference": N("Preference"),
    "commitment": N("Commitment"),
    "lesson": N("Lesson"),
    "task": N("Earlier task"),
    "proposed": N("Not shared yet"),
    "approved": N("Shared"),
    "rejected": N("Not to be shared"),
}


@router.get("")
def show_memory(visit: Visit, user: str = "", cursor: str | None = None) -> Response:
    whose = user.strip() or visit.user.id
    page = service.list_memories(visit.system, visit.user, whose, cursor=cursor)
    return visit.page("memory.html", page=page, whose=whose, words=_WORDS, lessons=False)


@router.get("/lessons")
def show_lessons(visit: Visit, cursor: str | None = None) -> Response:
    page = service.list_lessons(visit.system, visit.user, cursor=cursor)
    return visit.page("memory.html", page=page, words=_WORDS, lessons=True, decides=service.decides_lessons(visit.user))


@router.post("/lessons/{lesson_id}/decide")
def decide_lesson(visit: Visit, lesson_id: str, decision: Annotated[Literal["approve", "reject"], Form()]) -> Response:
    service.decide_lesson(visit.system, visit.user, lesson_id, decision)
    return visit.done("/memory/lessons", "saved")


@router.post("/items/{item_id}/delete")
def delete_memory(visit: Visit, item_id: str, whose: Annotated[str, Form()] = "") -> Response:
    return _deleted(visit, service.delete_memory(visit.system, visit.user, item_id), whose)


@router.post("/delete")
def delete_all(visit: Visit, whose: Annotated[str, Form()]) -> Response:
    return _deleted(visit, service.delete_all(visit.system, visit.user, whose), whose)


def _deleted(visit: Visit, deletion: Deletion, whose: str) -> Response:
    path = "/memory" if whose in ("", visit.user.id) else f"/memory?{urlencode({'user': whose})}"
    return visit.done(path, "held" if deletion.held else "saved")
