"""Pages for the inbox, for deciding and editing one approval, and for naming a deputy."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, Request, Response

from pawl.console.context import FormText, PageContext, PageDep
from pawl.console.language import N_
from pawl.console.parts import ConsoleParts, MenuEntry
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest
from pawl.features.approvals import argument_form, cover, inbox, service
from pawl.features.approvals.service import ApprovalDetails
from pawl.features.runs.timeline import read_timeline

router = APIRouter()

CONSOLE = ConsoleParts(
    menu=(
        MenuEntry(
            "inbox",
            N_("Inbox"),
            position=10,
            icon="M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
            key="i",
            count=inbox.count,
        ),
    ),
    labels={
        "approval": {
            "pending": (N_("Pending"), "warn"),
            "approved": (N_("Approved"), "good"),
            "rejected": (N_("Rejected"), "bad"),
            "expired": (N_("Expired"), "plain"),
            "lapsed": (N_("Lapsed"), "plain"),
        },
        "vote": {"approve": (N_("Approved"), "good"), "reject": (N_("Rejected"), "bad")},
        "cover": {
            "planned": (N_("Not begun"), "info"),
            "active": (N_("Active"), "good"),
            "ended": (N_("Over"), "plain"),
            "withdrawn": (N_("Withdrawn"), "plain"),
        },
    },
    notices={
        "approved": N_("Approved. The call will now be checked once more, and sent."),
        "voted": N_("Your approval is recorded. The call waits for the others."),
        "rejected": N_("Rejected. The call will not be sent."),
    },
    shortcuts={
        "a Enter": N_("Approve"),
        "r": N_("Reject, with a comment"),
        "e": N_("Edit the arguments"),
        "i": N_("Inbox"),
    },
)

_OVERTAKEN = N_("Someone else has decided or changed this call, or it has expired. Your decision was not recorded.")


@router.get("/inbox")
def show_inbox(ctx: PageDep) -> Response:
    system = ctx.system
    waiting, has_cover = inbox.read(system, ctx.user), system.settings.cover is not None
    return ctx.render("inbox.html", inbox=waiting, now=system.journal.clock(), has_cover=has_cover)


async def _form_values(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


@router.get("/approvals/{approval_id}")
def show_approval(ctx: PageDep, approval_id: str, seen: int | None = None) -> Response:
    """Show an approval's page.

    If the approval has changed since revision `seen`, the page's automatic refresh shows a notice and does not swap the
    call that the approver is reading.
    """
    case = service.explain(ctx.system, ctx.user, approval_id)
    timeline = None if case.approval.withheld else read_timeline(ctx.system, ctx.user, case.approval.run_id)
    seen = seen if ctx.is_script and seen else case.approval.revision
    return ctx.render("approval.html", case=case, approval=case.approval, timeline=timeline, seen=seen)


@router.post("/approvals/{approval_id}/decision")
def decide(
    ctx: PageDep,
    approval_id: str,
    decision: Annotated[Literal["approve", "reject"], Form()],
    revision: Annotated[int, Form()],
    comment: FormText = "",
    arguments: FormText = "",
) -> Response:
    edit = argument_form.parse_json("arguments", arguments) if arguments else None
    if not isinstance(edit, dict | None):
        raise InvalidRequest("The arguments are not a JSON object. Go back to the form.", code="invalid_value")
    try:
        view = service.decide(
            ctx.system, ctx.user, approval_id, decision, revision=revision, arguments=edit, comment=comment
        )
    except Conflict:
        raise Conflict(_OVERTAKEN, code="approval_changed") from None
    if all(vote.by != ctx.user.id for vote in view.votes):  # they agree with a decision that came first
        raise Conflict(_OVERTAKEN, code="approval_changed")
    return ctx.redirect("/inbox", view.status if view.status in ("approved", "rejected") else "voted")


@router.get("/approvals/{approval_id}/edit")
def edit(ctx: PageDep, approval_id: str) -> Response:
    return _edit_page(ctx, _editable(ctx, approval_id), {})


@router.post("/approvals/{approval_id}/edit")
def compare(ctx: PageDep, approval_id: str, typed: Annotated[dict[str, str], Depends(_form_values)]) -> Response:
    """Show how an approver's edit would change the call's arguments, without deciding anything."""
    case = _editable(ctx, approval_id)
    if typed.get("revision") != str(case.approval.revision):
        raise Conflict(_OVERTAKEN, code="approval_changed")
    if "again" in typed:
        return _edit_page(ctx, case, typed)
    try:
        arguments = argument_form.edited(case, typed)
    except InvalidRequest as error:
        return _edit_page(ctx, case, typed, str(error))
    if not (changes := argument_form.changes(case.approval.arguments, arguments)):
        return _edit_page(ctx, case, typed, N_("Nothing has been changed."))
    kept = {field.key: typed.get(field.key, field.shown) for field in argument_form.fields_of(case)}
    values = {"changes": changes, "arguments": arguments, "encoded": json.dumps(arguments), "typed": kept}
    return ctx.render("approval_diff.html", approval=case.approval, **values)


def _editable(ctx: PageContext, approval_id: str) -> ApprovalDetails:
    case = service.explain(ctx.system, ctx.user, approval_id)
    if case.approval.status != "pending":
        raise Conflict(_OVERTAKEN, code="approval_changed")
    if case.approval.withheld or not (case.may_decide and case.may_edit):
        raise Forbidden(N_("You cannot edit this call."), code="edit_not_allowed")
    return case


def _edit_page(ctx: PageContext, case: ApprovalDetails, typed: dict[str, str], problem: str | None = None) -> Response:
    values = {"approval": case.approval, "fields": argument_form.fields_of(case), "typed": typed, "problem": problem}
    return ctx.render("approval_edit.html", 422 if problem else 200, **values)


@router.get("/cover")
def list_covers(ctx: PageDep, cursor: str | None = None) -> Response:
    covers = cover.list_covers(ctx.gateway, ctx.user, cursor=cursor)
    return ctx.render("cover.html", covers=covers, is_on=ctx.settings.cover is not None)


@router.post("/cover")
def name_cover(
    ctx: PageDep, deputy: FormText, until: FormText, since: FormText = "", absent: FormText = ""
) -> Response:
    cover.name_cover(
        ctx.gateway,
        ctx.settings,
        ctx.user,
        deputy,
        until,
        since=since or None,
        absent=absent.strip() or None,
    )
    return ctx.redirect("/cover", "saved")


@router.post("/cover/{cover_id}/withdraw")
def withdraw_cover(ctx: PageDep, cover_id: str) -> Response:
    cover.withdraw_cover(ctx.gateway, ctx.user, cover_id)
    return ctx.redirect("/cover", "saved")
