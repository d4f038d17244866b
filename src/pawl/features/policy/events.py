"""The events of reloading the workspace's files."""

from pawl.audit.admin_events import AdminEvent


class PolicyRefused(AdminEvent):
    """A server found faults in the files, and kept the last good version in force. Only in the default tenant."""

    type = "policy.refused"
    policy: str
    """The version that stays in force."""
    faults: tuple[str, ...]


class PolicyMended(AdminEvent):
    """The faults are gone: what the files hold is in force."""

    type = "policy.mended"
    policy: str


class ReloadRequested(AdminEvent):
    type = "reload.requested"
    by: str


class ReloadAnswered(AdminEvent):
    """The server has read the files, and recorded what came of it before this."""

    type = "reload.answered"
    request: int
    """The `seq` of the newest request that it answers."""
