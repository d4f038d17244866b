"""The `console` section of pawl.yaml."""

from pawl.workspace.fields import Definition


class Console(Definition):
    """How people reach the console."""
