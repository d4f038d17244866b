"""Audit review: the state of the log, searching it, and taking evidence away."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import StreamingResponse

from pawl.console.context import PageContext, PageDep
from pawl.console.downloads import JsonLines
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import InvalidRequest
from pawl.domain.events import event_types
from pawl.domain.values import JsonObject, to_json
from pawl.features.audit import evidence, sealing, search, verification
from pawl.features.audit.search import ExportFormat, Search

router = APIRouter(prefix="/audit")

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "audit",
            N_("Audit"),
            position=80,
            icon="M12 3l8 3v6c0 4.5-3.5 8-8 9-4.5-1-8-4.5-8-9V6zM8.5 12l2.5 2.5 4.5-5",
            permission="read the audit log",
        ),
    ),
)

PATIENCE = {"brief": 0.08, "long": 5.0}
"""Seconds. The first answer comes at once, and whoever asks to go on is willing to wait."""

_TELLING = (
    "input",
    "question",
    "text",
    "comment",
    "answer",
    "thought",
    "output",
    "detail",
    "reason",
    "error",
    "query",
    "summary",
    "set_name",
    "note",
    "verdict",
)
_MEDIA_TYPES = {"csv": "text/csv; charset=utf-8", "jsonl": "application/jsonl"}


def _terms(request: Request) -> dict[str, str] | None:
    """None unless a search is asked for. An empty form asks for every event."""
    given = {name: value.strip() for name, value in request.query_params.items() if name in Search.model_fields}
    return {name: value for name, value in given.items() if value} if given else None


Terms = Annotated[dict[str, str] | None, Depends(_terms)]


@router.get("")
def review(
    ctx: PageDep, terms: Terms, cursor: str | None = None, patience: Literal["brief", "long"] = "brief"
) -> Response:
    """A search is recorded each time, so its page polls only the frame."""
    if terms is None:
        return _state(ctx)
    values = {"terms": terms, "types": _types(), "results": None, "problem": None, "continued": bool(cursor)}
    try:
        results = search.search_events(
            ctx.system.gateway,
            ctx.system.settings,
            ctx.user,
            Search(**terms),
            cursor=cursor,
            patience=PATIENCE[patience],
        )
    except InvalidRequest as error:
        return ctx.render("audit_results.html", 422, **values | {"problem": str(error)})
    return ctx.render("audit_results.html", **values | {"results": results, "gist_of": _gist})


@router.post("/verify")
def verify(ctx: PageDep) -> Response:
    verification.start_verification(ctx.system, ctx.user)
    return ctx.redirect("/audit")


@router.get("/results")
def download_results(ctx: PageDep, terms: Terms, format: ExportFormat) -> Response:
    chunks = search.export_events(ctx.system.gateway, ctx.system.settings, ctx.user, Search(**terms or {}), format)
    return StreamingResponse(chunks, headers=_named(f"events.{format}"), media_type=_MEDIA_TYPES[format])


@router.get("/export")
def download_log(ctx: PageDep) -> Response:
    return JsonLines(evidence.export_journal(ctx.system, ctx.user), headers=_named(f"{ctx.user.tenant}-log.jsonl"))


@router.get("/public-key")
def download_public_key(ctx: PageDep) -> Response:
    pem = sealing.public_keys(ctx.gateway, ctx.user).first
    return Response(pem, headers=_named("pawl.pem"), media_type="application/x-pem-file")


@router.get("/checkpoint")
def download_checkpoint(ctx: PageDep) -> Response:
    checkpoint = sealing.take_checkpoint(ctx.system, ctx.user)
    headers = _named(f"{ctx.user.tenant}-checkpoint-{checkpoint.size}.json")
    return Response(checkpoint.model_dump_json(), headers=headers, media_type="application/json")


@router.get("/evidence")
@router.get("/evidence/{run_id}")
def download_evidence(ctx: PageDep, run_id: str) -> Response:
    run_id = run_id.strip()
    bundle = evidence.gather_evidence(ctx.system, ctx.user, run_id)
    return Response(bundle.model_dump_json(), headers=_named(f"{run_id}.json"), media_type="application/json")


def _state(ctx: PageContext) -> Response:
    seal, last = verification.get_seal(ctx.system, ctx.user), verification.last_verification(ctx.system, ctx.user)
    return ctx.render("audit.html", seal=seal, verification=last, terms={}, types=_types())


def _types() -> dict[str, list[str]]:
    families: dict[str, list[str]] = {}
    for kind in sorted(event_types()):
        families.setdefault(kind.partition(".")[0], []).append(kind)
    return families


def _gist(payload: JsonObject) -> str:
    """The words that say most about an event, for its one line."""
    fields = payload | payload.get("turn", {})
    said = (value for name in _TELLING if (value := fields.get(name)))
    return next((value if isinstance(value, str) else to_json(value) for value in said), "")


def _named(file: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{file}"'}
