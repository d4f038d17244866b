"""The event of replacing the key that signs the tokens sent to tools."""

from pawl.audit.admin_events import AdminEvent


class IssuerKeyRotated(AdminEvent):
    type = "issuer_key.rotated"
    current: str
    revoked: bool
    """The earlier keys stopped being published at once."""
    by: str
