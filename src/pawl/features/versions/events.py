"""The event of putting an agent back to an earlier version."""

from pawl.audit.admin_events import AdminEvent


class AgentRestored(AdminEvent):
    """An agent's file was put back to an earlier version. It is recorded only in the default tenant."""

    type = "agent.restored"
    typed_fields = ("reason",)
    definition_fields = (("version", "agent"), ("replaced", "agent"))
    agent: str
    version: str
    replaced: str | None = None
    """The agent's version in its file before the restore. Absent if the file had no valid definition of the agent."""
    file: str
    written_out: tuple[str, ...] = ()
    """The references in the agent's file, such as ${NAME}, that the restore replaced with literal values."""
    reason: str = ""
    by: str
