"""Routes that test webhooks and mail, and retry the notices that were not delivered."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.views import Page
from pawl.features.notifications import service
from pawl.features.notifications.mail import MailTrial, send_test_mail
from pawl.features.notifications.service import Retried, Trial, Undelivered
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(tags=["Webhooks"])


class Addressee(Body):
    user: str
    """Who gets the test mail: a user's name, or an email address."""


@router.get("/notices")
def list_notices(
    gateway: GatewayDep, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE
) -> Page[Undelivered]:
    """List the webhook and email notifications that have not been delivered."""
    return service.list_undelivered(gateway, caller, cursor=cursor, limit=limit)


@router.post("/notices/retry")
def retry_notices(gateway: GatewayDep, caller: Caller) -> Retried:
    """Queue every failed notice for delivery again."""
    return service.retry(gateway, caller)


@router.post("/notices/{notice_id}/retry", responses=documented(404))
def retry_notice(gateway: GatewayDep, caller: Caller, notice_id: str) -> Retried:
    """Queue one notice for delivery again."""
    return service.retry(gateway, caller, notice_id)


@router.post("/webhooks/{name}/test", responses=documented(404))
def test_webhook(system: SystemDep, caller: Caller, name: str) -> Trial:
    """Send a test notice now, and say whether the receiver accepted it."""
    return service.send_test(system, caller, name)


@router.post("/mail/test", responses=documented(409))
def test_mail(system: SystemDep, caller: Caller, body: Addressee) -> MailTrial:
    """Send a test mail to a user now, and say whether the mail server accepted it."""
    return send_test_mail(system, caller, body.user)
