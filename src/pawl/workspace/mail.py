"""Personal notices by email."""

from pawl.workspace.fields import Definition


class Mail(Definition):
    """Personal notices by email."""
