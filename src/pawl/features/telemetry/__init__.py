"""OpenTelemetry spans and Prometheus metrics, derived from the journal."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:TelemetrySettings",),
    probe_routes=("api:router",),
    jobs=(Job("jobs:count_metrics", "process"), Job("jobs:export_spans", "monitoring")),
)
