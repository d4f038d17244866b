"""The liveness and readiness probes of a server or a worker."""

from fastapi import APIRouter, Request

from pawl.api import problems
from pawl.api.dependencies import GatewayDep
from pawl.domain.errors import Unavailable
from pawl.runtime.serving import check_ready

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def health() -> dict[str, str]:
    """Report that the process is up."""
    return {"status": "ok"}


@router.get("/readyz", responses=problems.documented(503))
def readiness(gateway: GatewayDep, request: Request) -> dict[str, str]:
    """Report whether the database can be written, and the server is not shutting down."""
    if request.app.state.draining:
        raise Unavailable("The server is shutting down.", code="shutting_down")
    try:
        check_ready(gateway.database)
    except Unavailable:  # this route takes no key, so it does not say where the database is
        message = "The database cannot be used. Run `pawl doctor` on the server."
        raise Unavailable(message, code="database_unavailable") from None
    return {"status": "ok"}
