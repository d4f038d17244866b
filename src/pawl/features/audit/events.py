"""The event of replacing the key that signs the log."""

from pawl.audit.admin_events import AdminEvent


class SigningKeyRotated(AdminEvent):
    """The record that the key which signs the audit log was replaced."""

    type = "signing_key.rotated"
    previous: str
    current: str
    by: str
