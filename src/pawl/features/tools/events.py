"""The event of replacing the key that signs the tokens sent to tools."""

from pawl.audit.admin_events import AdminEvent


class IssuerKeyRotated(AdminEvent):
    """An admin replaced the key that signs the tokens which Pawl sends to internal APIs."""

    type = "issuer_key.rotated"
    current: str
    revoked: bool
    """Whether the earlier public keys were withdrawn at once, so that tokens signed with them stop verifying."""
    by: str
