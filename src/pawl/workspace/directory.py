"""Who reports to whom, and where they work."""

from pawl.workspace.fields import Definition


class Directory(Definition):
    """Who reports to whom, and where they work."""
