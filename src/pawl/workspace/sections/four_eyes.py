"""Whether a change to tools, agents or policy needs a second person."""

from pawl.workspace.fields import Definition, Name


class FourEyes(Definition):
    """A change to tools, agents or policy takes effect only once a second person has accepted it."""

    role: Name = "admin"
    """What that person must hold."""
