"""Routes for webhooks and mail."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, Limit, Served
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.operations.inputs import DEFAULT_PAGE
from pawl.operations.notices import webhooks
from pawl.operations.notices.mailing import MailTrial, send_test_mail
from pawl.operations.notices.webhooks import Retried, Trial, Undelivered

router = APIRouter(tags=["Webhooks"], responses=documented(403))


class Addressee(Body):
    user: str


@router.get("/notices")
def list_notices(
    system: Served, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Undelivered]:
    """Those that have not reached their webhook."""
    return webhooks.list_undelivered(system, caller, cursor=cursor, limit=limit)


@router.post("/notices/retry")
def retry_notices(system: Served, caller: Caller) -> Retried:
    """Queue afresh every notice that has failed."""
    return webhooks.retry(system, caller)


@router.post("/notices/{notice_id}/retry", responses=documented(404))
def retry_notice(system: Served, caller: Caller, notice_id: str) -> Retried:
    """Queue one notice afresh."""
    return webhooks.retry(system, caller, notice_id)


@router.post("/webhooks/{name}/test", responses=documented(404))
def test_webhook(system: Served, caller: Caller, name: str) -> Trial:
    """Send a test notice now, and say whether the receiver took it."""
    return webhooks.send_test(system, caller, name)


@router.post("/mail/test", responses=documented(409))
def test_mail(system: Served, caller: Caller, body: Addressee) -> MailTrial:
    """Send a test mail to a user now, and say whether the mail server took it."""
    return send_test_mail(system, caller, body.user)
