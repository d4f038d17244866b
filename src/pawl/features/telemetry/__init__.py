"""OpenTelemetry spans and Prometheus metrics, derived from the journal."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    probe_routes=("api:router",),
)
