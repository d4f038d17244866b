"""The `cover` section of pawl.yaml."""

from pawl.workspace.fields import Definition, Duration, Names


class Cover(Definition):
    """Letting people name who votes for them while they are away."""

    longest: Duration = 30 * 86400.0
    """How long one cover may last."""
    roles: Names = ()
    """A deputy has to hold one of these. By default, any role will do."""
