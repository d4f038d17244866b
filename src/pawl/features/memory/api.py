"""Routes that show and delete what agents remember, and decide which lessons (advice agents saved) are shared."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.memory import service
from pawl.features.memory.config import Kind, Sharing
from pawl.features.memory.service import Deletion, MemoryView
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/memory", tags=["Memory"], responses=documented(404))


class Clearing(Body):
    user: str
    """The user whose memory to delete. Only an admin may name someone else."""


class LessonDecision(Body):
    decision: Literal["approve", "reject"]


@router.get("/items")
def list_memories(
    system: SystemDep,
    caller: Caller,
    user: Annotated[
        str | None, Query(description="For an auditor: list this user's items instead. That is recorded.")
    ] = None,
    kind: Annotated[Kind | None, Query(description="Only items of this kind.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[MemoryView]:
    """List what agents remember about the caller, newest first."""
    return service.list_memories(system, caller, user, kind, cursor, limit)


@router.delete("/items/{item_id}")
def delete_memory(gateway: GatewayDep, caller: Caller, item_id: str) -> Deletion:
    """Delete a remembered item: one of the caller's own or, for an admin, anyone's."""
    return service.delete_memory(gateway, caller, item_id)


@router.post("/erasures")
def delete_all_memories(gateway: GatewayDep, caller: Caller, body: Clearing) -> Deletion:
    """Delete everything that agents remember about a user."""
    return service.delete_all(gateway, caller, body.user)


@router.get("/lessons")
def list_lessons(
    system: SystemDep,
    caller: Caller,
    sharing: Annotated[Sharing | None, Query(description="Only lessons in this state.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[MemoryView]:
    """List the lessons (advice saved by agents) that are shared or the caller's own. Approvers and auditors see all."""
    return service.list_lessons(system, caller, sharing, cursor, limit)


@router.post("/lessons/{lesson_id}/decision")
def decide_lesson(system: SystemDep, caller: Caller, lesson_id: str, body: LessonDecision) -> MemoryView:
    """Approve or reject sharing an agent's saved advice with all users. The text under a lesson's id never changes."""
    return service.decide_lesson(system.gateway, system.settings, caller, lesson_id, body.decision)
