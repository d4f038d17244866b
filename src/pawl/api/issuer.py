"""Routes for the keys with which an internal API checks Pawl's tokens."""

from typing import Annotated

import structlog
from fastapi import APIRouter, Query, Response

from pawl.api.dependencies import Caller, Served
from pawl.api.problems import documented
from pawl.domain.errors import PawlError, Unavailable
from pawl.operations import issuer

log = structlog.get_logger()

router = APIRouter(prefix="/issuer", tags=["Internal APIs"])
public = APIRouter(tags=["Internal APIs"])

_REVOKE = Query(description="The key may have been stolen: stop publishing it at once.")


@public.get("/.well-known/jwks.json", responses=documented(503))
def issuer_key_set(system: Served, response: Response) -> issuer.KeySet:
    """The public keys of the tokens that Pawl signs for tools. It takes no key."""
    response.headers["Cache-Control"] = "max-age=300"
    try:
        return issuer.key_set(system)
    except PawlError as error:  # it names files, and anyone may ask
        log.error("the issuer's keys cannot be published", error=str(error))
        raise Unavailable("The keys cannot be read. Run `pawl doctor` on the server.") from None


@router.get("/keys")
def list_issuer_keys(system: Served, caller: Caller) -> issuer.IssuerKeys:
    """Which key signs, and which others are published. For auditors."""
    return issuer.list_keys(system, caller)


@router.post("/rotate-key", responses=documented(409))
def rotate_issuer_key(system: Served, caller: Caller, revoke: Annotated[bool, _REVOKE] = False) -> issuer.IssuerKeys:
    """Replace the key that all tenants share. For admins of the default tenant."""
    return issuer.rotate_key(system, caller, revoke=revoke)
