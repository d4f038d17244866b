"""Routes for long-term memory."""

from typing import Literal

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.memory import Kind, Sharing
from pawl.domain.views import Page
from pawl.features.memory import service
from pawl.features.memory.service import Deletion, MemoryView
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/memory", tags=["Memory"], responses=documented(403, 404))


class Clearing(Body):
    user: str
    """Whose memory. Anyone's but one's own takes an admin."""


class LessonDecision(Body):
    decision: Literal["approve", "reject"]


@router.get("/items")
def list_memories(
    system: SystemDep,
    caller: Caller,
    user: str | None = None,
    kind: Kind | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[MemoryView]:
    """What is kept about the caller, newest first. An auditor may name another `user`. It is recorded."""
    return service.list_memories(system, caller, user, kind, cursor, limit)


@router.delete("/items/{item_id}")
def delete_memory(gateway: GatewayDep, caller: Caller, item_id: str) -> Deletion:
    """One's own or, for an admin, anyone's."""
    return service.delete_memory(gateway, caller, item_id)


@router.post("/erasures")
def delete_all_memories(gateway: GatewayDep, caller: Caller, body: Clearing) -> Deletion:
    """Delete all that is kept about a user."""
    return service.delete_all(gateway, caller, body.user)


@router.get("/lessons")
def list_lessons(
    system: SystemDep,
    caller: Caller,
    sharing: Sharing | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[MemoryView]:
    """The approved lessons and the caller's own. Approvers and auditors see all."""
    return service.list_lessons(system, caller, sharing, cursor, limit)


@router.post("/lessons/{lesson_id}/decision")
def decide_lesson(system: SystemDep, caller: Caller, lesson_id: str, body: LessonDecision) -> MemoryView:
    """Share a lesson with the tenant's users, or keep it from them. An id never stands for another text."""
    return service.decide_lesson(system.gateway, system.settings, caller, lesson_id, body.decision)
