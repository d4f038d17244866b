"""One approval: reading it, deciding it, and editing its arguments."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, Request, Response

from pawl.console import editing
from pawl.console.language import N
from pawl.console.timeline import read_timeline
from pawl.console.visits import Member, Visit
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest
from pawl.operations.approving import approvals
from pawl.operations.approving.approvals import Explanation

router = APIRouter(prefix="/approvals/{approval_id}")

_OVERTAKEN = N("Someone else has decided or changed this call, or it has expired. Your decision was not recorded.")


async def _typed(request: Request) -> dict[str, str]:
    return {name: value for name, value in (await request.form()).items() if isinstance(value, str)}


@router.get("")
def show_approval(visit: Visit, approval_id: str, seen: int | None = None) -> Response:
    """The call is never replaced under the approver's eyes. A poll gives the revision `seen`, to hear of changes."""
    case = approvals.explain(visit.system, visit.user, approval_id)
    timeline = None if case.approval.withheld else read_timeline(visit, case.approval.run_id)
    seen = seen if visit.is_script and seen else case.approval.revision
    return visit.page("approval.html", case=case, approval=case.approval, timeline=timeline, seen=seen)


@router.post("/decision")
def decide(
    visit: Visit,
    approval_id: str,
    decision: Annotated[Literal["approve", "reject"], Form()],
    revision: Annotated[int, Form()],
    comment: Annotated[str, Form()] = "",
    arguments: Annotated[str, Form()] = "",
) -> Response:
    edit = editing.parse_json("arguments", arguments) if arguments else None
    if not isinstance(edit, dict | None):
        raise InvalidRequest("The arguments are not a JSON object. Go back to the form.")
    try:
        view = approvals.decide(
            visit.system, visit.user, approval_id, decision, revision=revision, arguments=edit, comment=comment
        )
    except Conflict:
        raise Conflict(_OVERTAKEN) from None
    if all(vote.by != visit.user.id for vote in view.votes):  # they agree with a decision that came first
        raise Conflict(_OVERTAKEN)
    return visit.done("/inbox", view.status if view.status in ("approved", "rejected") else "voted")


@router.get("/edit")
def edit(visit: Visit, approval_id: str) -> Response:
    return _form(visit, _editable(visit, approval_id), {})


@router.post("/edit")
def compare(visit: Visit, approval_id: str, typed: Annotated[dict[str, str], Depends(_typed)]) -> Response:
    """Nothing is decided here: it shows what would change."""
    case = _editable(visit, approval_id)
    if typed.get("revision") != str(case.approval.revision):
        raise Conflict(_OVERTAKEN)
    if "again" in typed:
        return _form(visit, case, typed)
    try:
        arguments = editing.edited(case, typed)
    except InvalidRequest as error:
        return _form(visit, case, typed, str(error))
    if not (changes := editing.changes(case.approval.arguments, arguments)):
        return _form(visit, case, typed, N("Nothing has been changed."))
    kept = {field.key: typed.get(field.key, field.shown) for field in editing.fields_of(case)}
    values = {"changes": changes, "arguments": arguments, "encoded": json.dumps(arguments), "typed": kept}
    return visit.page("approval_diff.html", approval=case.approval, **values)


def _editable(visit: Member, approval_id: str) -> Explanation:
    case = approvals.explain(visit.system, visit.user, approval_id)
    if case.approval.status != "pending":
        raise Conflict(_OVERTAKEN)
    if case.approval.withheld or not (case.may_decide and case.may_edit):
        raise Forbidden(N("You cannot edit this call."))
    return case


def _form(visit: Member, case: Explanation, typed: dict[str, str], problem: str | None = None) -> Response:
    values = {"approval": case.approval, "fields": editing.fields_of(case), "typed": typed, "problem": problem}
    return visit.page("approval_edit.html", 422 if problem else 200, **values)
