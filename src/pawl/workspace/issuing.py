"""The tokens that Pawl signs for internal APIs."""

from pawl.workspace.fields import Definition


class Issuing(Definition):
    """The tokens that Pawl signs for internal APIs."""
