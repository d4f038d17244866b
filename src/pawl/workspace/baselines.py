"""The `baselines` section of pawl.yaml."""

from pawl.workspace.fields import Definition


class Baselines(Definition):
    """How agents are watched."""
