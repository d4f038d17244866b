"""The `telemetry` section of pawl.yaml."""

from pawl.workspace.fields import Definition


class Telemetry(Definition):
    """Spans and metrics."""
