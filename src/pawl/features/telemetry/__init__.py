"""OpenTelemetry spans and Prometheus metrics, derived from the journal."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    probe_routes=("api:router",),
    jobs=(Job("jobs:count_metrics", "process"), Job("jobs:export_spans", "monitoring")),
)
