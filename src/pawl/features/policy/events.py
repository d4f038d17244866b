"""The events of reloading the workspace's files."""

from pawl.audit.admin_events import AdminEvent


class PolicyRefused(AdminEvent):
    """A server found errors in the workspace's files, and kept the last good version.

    It is recorded only in the default tenant.
    """

    type = "policy.refused"
    policy: str
    """The version of the policy that stays in force."""
    faults: tuple[str, ...]


class PolicyMended(AdminEvent):
    """The errors in the workspace's files are gone, and the files are in force."""

    type = "policy.mended"
    policy: str


class ReloadRequested(AdminEvent):
    """An admin asked the running server to read the workspace's files again."""

    type = "reload.requested"
    by: str


class ReloadAnswered(AdminEvent):
    """A server has reread the workspace's files at an admin's request. The preceding events give the outcome."""

    type = "reload.answered"
    request: int
    """The `seq` of the newest reload request that this answers."""
