"""Routes that show, compare and restore the versions of an agent. Any unique prefix names a version."""

from typing import Annotated

from fastapi import APIRouter, Query

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.versions import restore, service
from pawl.features.versions.restore import Restoration
from pawl.features.versions.service import Difference, History, Text

router = APIRouter(prefix="/agents/{agent}/versions", tags=["Agent versions"], responses=documented(404))


class Restore(Body):
    reason: str = ""
    """Why the agent is being put back to this version, for the audit log."""
    write_out: bool = False
    """Restore the agent even if that replaces a `${NAME}` in its file with the literal value that this version had."""


@router.get("")
def list_versions(system: SystemDep, caller: Caller, agent: str) -> History:
    """List an agent's versions, with when each was in force, and the tenant's runs and evaluation scores for each."""
    return service.get_history(system.gateway, system.root, caller, agent)


@router.get("/{version}")
def get_version(system: SystemDep, caller: Caller, agent: str, version: str) -> Text:
    """Show one version of an agent as YAML, without the defaults."""
    return service.get_text(system.gateway, system.root, caller, agent, version)


@router.get("/{version}/diff", responses=documented(409))
def compare_versions(
    system: SystemDep,
    caller: Caller,
    agent: str,
    version: str,
    to: Annotated[
        str | None, Query(description="The version to compare with. By default, the one in the agent's file.")
    ] = None,
) -> Difference:
    """Show what changed from one version of an agent to another."""
    return service.compare(system.gateway, system.root, caller, agent, version, to)


@router.post("/{version}/restore", responses=documented(409))
def restore_version(system: SystemDep, caller: Caller, agent: str, version: str, body: Restore) -> Restoration:
    """Put a version back into the agent's file. A server loads it within seconds, unless two-person review is on."""
    return restore.restore(system, caller, agent, version, reason=body.reason, write_out=body.write_out)
