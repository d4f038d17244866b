"""Routes that reveal and erase the values behind placeholders."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.erasure import masked_values
from pawl.features.erasure.masked_values import ValueErasureReport
from pawl.features.masking import reveals
from pawl.features.masking.reveals import Revealed

router = APIRouter(tags=["Masked values"], responses=documented(404))


class Reveal(Body):
    tokens: list[str] | None = None
    """The placeholders to reveal, such as [EMAIL_1]. By default, all that the caller may see."""
    reason: str = ""
    """Why the caller needs to see the real values. It is recorded in the run's journal."""


class ValueErasure(Body):
    values: list[str] = []
    """The real values to erase, such as an email address. Each is found however it was typed."""
    supplier: str | None = None
    """Instead of `values`: erase every masked value that this user typed."""
    reason: str = ""
    """Why the values are erased, for the audit log. Required, except in a dry run."""
    dry_run: bool = False
    """Erase nothing, and only report which runs contain the values."""


@router.post("/runs/{run_id}/reveal", responses=documented(410))
def reveal(system: SystemDep, caller: Caller, run_id: str, body: Reveal | None = None) -> Revealed:
    """Get the values behind a run's placeholders. Each reveal is recorded in the run."""
    body = body or Reveal()
    return reveals.reveal(system, caller, run_id, body.tokens, body.reason)


@router.post("/vault/erasures")
def erase_values(system: SystemDep, caller: Caller, body: ValueErasure) -> ValueErasureReport:
    """Destroy the real values behind placeholders, in every run of the tenant.

    Text that was never masked is not erased: `remaining` lists where the values are still found.
    """
    return masked_values.erase_values(
        system, caller, body.reason, values=body.values, supplier=body.supplier, dry_run=body.dry_run
    )
