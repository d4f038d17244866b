"""Where the journal is streamed to."""

from pawl.workspace.fields import Definition


class Siem(Definition):
    """Where the journal is streamed to."""
