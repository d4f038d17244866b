"""Erasing a person: a form, a preview and a receipt.

A search can take a minute. Its progress is streamed as part of the answering page, so the values that were typed are
stored nowhere, and any server of a cluster can answer.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated

import structlog
from fastapi import APIRouter, Form, Response
from fastapi.responses import StreamingResponse
from markupsafe import Markup
from pydantic import BaseModel

from pawl.console.context import PageContext, PageDep
from pawl.console.language import N_, translate
from pawl.domain.errors import InvalidRequest, NotFound, PawlError
from pawl.features.erasure import service
from pawl.features.erasure.given_values import values_on_lines
from pawl.features.erasure.search import ProgressCallback, SearchStage

router = APIRouter(prefix="/audit/erasure")

log = structlog.get_logger()

_PROGRESS_MARK = "<!-- progress -->"
_PROGRESS_LINE = Markup('<label><span>{}</span><progress value="{}" max="{}"></progress></label>')
_SECONDS_BETWEEN_LINES = 0.5
_STAGES: dict[SearchStage, str] = {
    "events": N_("Searching events"),
    "values": N_("Searching masked values"),
    "files": N_("Searching files"),
    "runs": N_("Reading runs"),
    "erasing": N_("Erasing"),
}


class ErasureForm(BaseModel):
    values: str = ""
    """The names, addresses and numbers to erase, one on each line."""
    user: str = ""
    reason: str = ""
    confirmed: str = ""
    """A hash of the previewed list of things to erase, sent back when the admin confirms. Empty until then."""

    @property
    def lines(self) -> list[str]:
        return values_on_lines(self.values.splitlines())


@router.get("")
def show_form(ctx: PageDep) -> Response:
    ctx.system.access.require(ctx.user, "manage the audit log")
    return _page(ctx, ErasureForm())


@router.post("")
def search_or_erase(ctx: PageDep, typed: Annotated[ErasureForm, Form()]) -> Response:
    try:
        service.prepare_search(ctx.system, ctx.user, typed.lines, typed.user.strip() or None)
    except (InvalidRequest, NotFound) as error:
        return _page(ctx, typed, 422, problem=str(error))
    return StreamingResponse(_stream_page(ctx, typed), media_type="text/html", headers={"X-Accel-Buffering": "no"})


def _stream_page(ctx: PageContext, typed: ErasureForm) -> Iterator[str]:
    """Yield the top of the page, a line of progress now and then, and the rest once the work is done.

    The work goes on to its end if the browser leaves.
    """
    latest: list[tuple[SearchStage, int, int]] = [("events", 0, 1)]

    def note(stage: SearchStage, done: int, size: int) -> None:
        latest[0] = stage, done, size

    pool = ThreadPoolExecutor(1, "pawl-erasure")
    job = pool.submit(_search_and_erase, ctx, typed, note)
    pool.shutdown(wait=False)
    yield _split_at_progress(_page(ctx, typed))[0]
    while not wait([job], _SECONDS_BETWEEN_LINES).done:
        stage, done, size = latest[0]
        yield _PROGRESS_LINE.format(translate(ctx.language, _STAGES[stage]), done, size)
    try:
        page = job.result()
    except PawlError as error:
        page = _page(ctx, typed, problem=str(error))
    except Exception:
        log.exception("an erasure broke off")
        page = _page(ctx, typed, problem=N_("Pawl met an error of its own. The server's log has it. Try again."))
    yield _split_at_progress(page)[1]


def _search_and_erase(ctx: PageContext, typed: ErasureForm, progress: ProgressCallback) -> Response:
    """Erase the person if the search finds exactly what the admin confirmed, or else show a new preview."""
    plan = service.plan_erasure(ctx.system, ctx.user, typed.lines, typed.user.strip() or None, progress)
    if typed.confirmed == plan.digest:
        return _page(ctx, typed, receipt=service.carry_out(ctx.system, ctx.user, plan, typed.reason, progress))
    problem = (
        N_("What would be destroyed has changed, so nothing was erased. Check it again.") if typed.confirmed else None
    )
    return _page(ctx, typed, receipt=plan.preview, digest=plan.digest, problem=problem)


def _page(ctx: PageContext, typed: ErasureForm, status: int = 200, **values: object) -> Response:
    return ctx.render("erasure.html", status, **{"typed": typed, "receipt": None, "problem": None} | values)


def _split_at_progress(page: Response) -> list[str]:
    return bytes(page.body).decode().split(_PROGRESS_MARK)
