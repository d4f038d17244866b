"""The route that erases a person."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.erasure import service
from pawl.features.erasure.receipts import Receipt

router = APIRouter(tags=["Retention"], responses=documented(404))


class PersonErasure(Body):
    values: list[str] = []
    """What is known of the person: names, addresses and numbers."""
    user: str | None = None
    """The person's account, if they have one. All its runs and memory are erased."""
    reason: str = ""
    """The reason for the erasure, which is recorded in the audit log. Required, except in a dry run."""
    dry_run: bool = False
    """Only report what would be erased."""


@router.post("/erasures")
def erase_person(system: SystemDep, caller: Caller, body: PersonErasure) -> Receipt:
    """Destroy every copy of a person's data, and search again. It cannot be undone. Check `complete` in the answer."""
    return service.erase_person(system, caller, body.values, body.user, body.reason, dry_run=body.dry_run)
