"""Which web pages may call the API."""

from pawl.workspace.fields import Definition


class Cors(Definition):
    """Which web pages may call the API."""
