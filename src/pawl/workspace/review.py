"""The `review` section of pawl.yaml."""

from pawl.workspace.fields import Definition


class Review(Definition):
    """The sample for auditors."""
