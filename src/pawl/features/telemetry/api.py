"""The route that Prometheus scrapes."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from pawl.api.dependencies import Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.telemetry.service import scrape

router = APIRouter(tags=["Health"])


@router.get("/metrics", response_class=PlainTextResponse, responses=documented(401, 403, 429, 503))
def metrics(system: SystemDep, caller: Caller) -> PlainTextResponse:
    """Get the metrics of the key's tenant, for Prometheus. It requires the role monitor, operator or auditor."""
    return PlainTextResponse(scrape(system, caller), media_type=CONTENT_TYPE_PLAIN_0_0_4)
