"""The route for quotas."""

from fastapi import APIRouter

from pawl.api.dependencies import Caller, Cursor, Limit, Served
from pawl.domain.views import Page
from pawl.operations import quotas
from pawl.operations.inputs import DEFAULT_PAGE
from pawl.operations.quotas import QuotaView

router = APIRouter(tags=["Quotas"])


@router.get("/quotas")
def list_quotas(system: Served, caller: Caller, cursor: Cursor = None, limit: Limit = DEFAULT_PAGE) -> Page[QuotaView]:
    """The limits on the caller, and their use. Operators and auditors get the whole tenant's, `limit` users a page."""
    return quotas.list_quotas(system, caller, cursor, limit, served=True)
