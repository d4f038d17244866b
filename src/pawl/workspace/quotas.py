"""The `quotas` section of pawl.yaml."""

from pawl.workspace.fields import Definition


class Quota(Definition):
    """A limit on how much is used."""
