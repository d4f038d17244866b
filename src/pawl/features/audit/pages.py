"""Pages that show the state of the audit log, search it, and download evidence."""

from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response

from pawl.console.context import PageContext, PageDep
from pawl.console.downloads import JsonLines, attachment, search_export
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
"""How many seconds a search may take: briefly at first, and longer when the user asks to continue it."""

_SUMMARY_FIELDS = (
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


def _terms(request: Request) -> dict[str, str] | None:
    """Return the search terms in the URL, or None if no search is asked for. An empty form finds every event."""
    given = {name: value.strip() for name, value in request.query_params.items() if name in Search.model_fields}
    return {name: value for name, value in given.items() if value} if given else None


Terms = Annotated[dict[str, str] | None, Depends(_terms)]


@router.get("")
def review(
    ctx: PageDep, terms: Terms, cursor: str | None = None, patience: Literal["brief", "long"] = "brief"
) -> Response:
    """Show the state of the log, or a search's results. Each search is recorded, so results are not polled."""
    if terms is None:
        return _status_page(ctx)
    values = {
        "terms": terms,
        "types": _event_types_by_prefix(),
        "results": None,
        "problem": None,
        "continued": bool(cursor),
    }
    try:
        results = search.search_events(
            ctx.gateway,
            ctx.settings,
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
    chunks = search.export_events(ctx.gateway, ctx.settings, ctx.user, Search(**terms or {}), format)
    return search_export(chunks, format)


@router.get("/export")
def download_log(ctx: PageDep) -> Response:
    return JsonLines(evidence.export_journal(ctx.system, ctx.user), headers=attachment(f"{ctx.user.tenant}-log.jsonl"))


@router.get("/public-key")
def download_public_key(ctx: PageDep) -> Response:
    pem = sealing.public_keys(ctx.gateway, ctx.user).first
    return Response(pem, headers=attachment("pawl.pem"), media_type="application/x-pem-file")


@router.get("/checkpoint")
def download_checkpoint(ctx: PageDep) -> Response:
    checkpoint = sealing.take_checkpoint(ctx.system, ctx.user)
    headers = attachment(f"{ctx.user.tenant}-checkpoint-{checkpoint.size}.json")
    return Response(checkpoint.model_dump_json(), headers=headers, media_type="application/json")


@router.get("/evidence")
@router.get("/evidence/{run_id}")
def download_evidence(ctx: PageDep, run_id: str) -> Response:
    run_id = run_id.strip()
    bundle = evidence.gather_evidence(ctx.system, ctx.user, run_id)
    return Response(bundle.model_dump_json(), headers=attachment(f"{run_id}.json"), media_type="application/json")


def _status_page(ctx: PageContext) -> Response:
    seal, last = verification.get_seal(ctx.system, ctx.user), verification.last_verification(ctx.system, ctx.user)
    return ctx.render("audit.html", seal=seal, verification=last, terms={}, types=_event_types_by_prefix())


def _event_types_by_prefix() -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for kind in sorted(event_types()):
        groups.setdefault(kind.partition(".")[0], []).append(kind)
    return groups


def _gist(payload: JsonObject) -> str:
    """Return the most informative text in an event's payload, for its line in the results."""
    fields = payload | payload.get("turn", {})
    said = (value for name in _SUMMARY_FIELDS if (value := fields.get(name)))
    return next((value if isinstance(value, str) else to_json(value) for value in said), "")
