"""How tools reach their servers."""

from pawl.workspace.fields import Definition


class Network(Definition):
    """How tools reach their servers."""
