"""Routes for agents' versions. Any unique prefix of a version will do."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.versions import restore, service
from pawl.features.versions.restore import Restoration
from pawl.features.versions.service import Difference, History, Text

router = APIRouter(prefix="/agents/{agent}/versions", tags=["Agent versions"], responses=documented(403, 404))


class Restore(Body):
    reason: str = ""
    write_out: bool = False
    """Go ahead even where the version's values take the place of a `${NAME}` in the file."""


@router.get("")
def list_versions(system: SystemDep, caller: Caller, agent: str) -> History:
    """When each was in force, with the tenant's runs and scores."""
    return service.get_history(system.gateway, system.root, caller, agent)


@router.get("/{version}")
def get_version(system: SystemDep, caller: Caller, agent: str, version: str) -> Text:
    """Show one version of an agent as YAML, without the defaults."""
    return service.get_text(system.gateway, system.root, caller, agent, version)


@router.get("/{version}/diff", responses=documented(409))
def compare_versions(system: SystemDep, caller: Caller, agent: str, version: str, to: str | None = None) -> Difference:
    """Compare this version with another, by default the one in the agent's file."""
    return service.compare(system.gateway, system.root, caller, agent, version, to)


@router.post("/{version}/restore", responses=documented(409))
def restore_version(system: SystemDep, caller: Caller, agent: str, version: str, body: Restore) -> Restoration:
    """Rewrite the agent in the workspace's file. A server loads it within seconds, unless four-eyes is on."""
    return restore.restore(system, caller, agent, version, reason=body.reason, write_out=body.write_out)
