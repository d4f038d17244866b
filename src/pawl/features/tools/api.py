"""Routes for tools and their trusted MCP definitions, and for the keys that sign tokens for internal APIs."""

from typing import Annotated

import structlog
from fastapi import APIRouter, Query, Response

from pawl.api.dependencies import Body, Caller, GatewayDep, SystemDep
from pawl.api.problems import documented
from pawl.domain.errors import PawlError, Unavailable
from pawl.features.tools import issuer, service
from pawl.features.tools.service import Tools, ToolView

router = APIRouter(prefix="/tools", tags=["Tools"])
issuer_router = APIRouter(prefix="/issuer", tags=["Internal APIs"])
public_router = APIRouter(tags=["Internal APIs"])

log = structlog.get_logger()
_REVOKE = Query(description="The key may have been stolen: stop publishing it at once.")


class Acceptance(Body):
    tool: str
    revision: str
    """The `revision` listed with the tool's diff, so that only the change that was reviewed is accepted."""


class MarkedTool(Body):
    tool: str


@router.get("")
def list_tools(system: SystemDep, caller: Caller) -> Tools:
    """List every tool, with the diff of each that its MCP server has changed. No server is contacted."""
    return service.list_tools(system, caller)


@router.post("/accept", responses=documented(404, 409))
def accept_change(system: SystemDep, caller: Caller, body: Acceptance) -> ToolView:
    """Accept an MCP server's changed or new definition of a tool, so that agents can call it.

    If it has changed again since the diff that `revision` names, the answer is 409.
    """
    return service.accept(system, caller, body.tool, body.revision)


@router.post("/unmark", status_code=204, responses=documented(404))
def unmark_refusals(gateway: GatewayDep, caller: Caller, body: MarkedTool) -> None:
    """Stop assuming that an MCP tool's errors mean it did nothing. This undoes `errors_are_refusals`.

    An error from the tool then leaves its call's outcome unknown again.
    """
    service.unmark_refusals(gateway, caller, body.tool)


@public_router.get("/.well-known/jwks.json", responses=documented(503))
def issuer_key_set(system: SystemDep, response: Response) -> issuer.KeySet:
    """Get the public keys of the tokens that Pawl signs for tools. This route needs no credential."""
    response.headers["Cache-Control"] = "max-age=300"
    try:
        return issuer.key_set(system.issuer)
    except PawlError as error:  # it names files, and anyone may ask
        log.error("the issuer's keys cannot be published", error=str(error))
        raise Unavailable("The keys cannot be read. Run `pawl doctor` on the server.") from None


@issuer_router.get("/keys")
def list_issuer_keys(system: SystemDep, caller: Caller) -> issuer.IssuerKeys:
    """Show which key signs the tokens for tools, and which others are published. Only an auditor may."""
    return issuer.list_keys(system, caller)


@issuer_router.post("/rotate-key", responses=documented(409))
def rotate_issuer_key(system: SystemDep, caller: Caller, revoke: Annotated[bool, _REVOKE] = False) -> issuer.IssuerKeys:
    """Replace the key that signs every tenant's tokens for tools. Only an admin of the default tenant may."""
    return issuer.rotate_key(system, caller, revoke=revoke)
