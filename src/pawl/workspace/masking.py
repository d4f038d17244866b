"""The `masking` section of pawl.yaml: what is detected beside the built-in kinds."""

from pawl.domain.findings import BUILT_IN_KINDS
from pawl.workspace.fields import Definition


class Masking(Definition):
    """What is detected beside the built-in kinds."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """Every kind that a detector with these settings can report."""
        return BUILT_IN_KINDS
