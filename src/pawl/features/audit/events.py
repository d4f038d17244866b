"""The event of replacing the key that signs the log."""

from pawl.audit.admin_events import AdminEvent


class SigningKeyRotated(AdminEvent):
    type = "signing_key.rotated"
    previous: str
    current: str
    by: str
