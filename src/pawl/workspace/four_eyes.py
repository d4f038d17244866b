"""Whether a change to the workspace needs a second person."""

from pawl.workspace.fields import Definition


class FourEyes(Definition):
    """Whether a change to the workspace needs a second person."""
