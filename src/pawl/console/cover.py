"""Cover for absence: who votes for whom, and naming a deputy."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from pawl.console.visits import Visit
from pawl.operations.approving import cover

router = APIRouter(prefix="/cover")


@router.get("")
def list_covers(visit: Visit, cursor: str | None = None) -> Response:
    covers = cover.list_covers(visit.system, visit.user, cursor=cursor)
    return visit.page("cover.html", covers=covers, is_on=visit.system.settings.cover is not None)


@router.post("")
def name_cover(
    visit: Visit,
    deputy: Annotated[str, Form()],
    until: Annotated[str, Form()],
    since: Annotated[str, Form()] = "",
    absent: Annotated[str, Form()] = "",
) -> Response:
    cover.name_cover(visit.system, visit.user, deputy, until, since=since or None, absent=absent.strip() or None)
    return visit.done("/cover", "saved")


@router.post("/{cover_id}/withdraw")
def withdraw_cover(visit: Visit, cover_id: str) -> Response:
    cover.withdraw_cover(visit.system, visit.user, cover_id)
    return visit.done("/cover", "saved")
