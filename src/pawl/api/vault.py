"""Routes for masked values."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, Served
from pawl.api.problems import documented
from pawl.operations import reveals, vault
from pawl.operations.reveals import Revealed
from pawl.operations.vault import ValueErasureReport

router = APIRouter(tags=["Masked values"], responses=documented(403, 404))


class Reveal(Body):
    tokens: list[str] | None = None
    """Such as [EMAIL_1]. By default, all that the caller may see."""
    reason: str = ""


class ValueErasure(Body):
    values: list[str] = []
    """Typed in any way that Pawl would detect."""
    supplier: str | None = None
    """Instead: the user whose own words they came from."""
    reason: str = ""
    """Required, except in a dry run. It is kept for ever."""
    dry_run: bool = False


@router.post("/runs/{run_id}/reveal", responses=documented(410))
def reveal(system: Served, caller: Caller, run_id: str, body: Reveal | None = None) -> Revealed:
    """The values behind a run's tokens. It is recorded in the run."""
    body = body or Reveal()
    return reveals.reveal(system, caller, run_id, body.tokens, body.reason)


@router.post("/vault/erasures")
def erase_values(system: Served, caller: Caller, body: ValueErasure) -> ValueErasureReport:
    """Destroy a person's values in every run of the tenant. It cannot be undone, and the log still verifies."""
    return vault.erase_values(
        system, caller, body.reason, values=body.values, supplier=body.supplier, dry_run=body.dry_run
    )
