"""Streaming the journal to a SIEM."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:SiemSettings",),
    events=("events",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"auditors": ("siem",)},
    pages=("pages:router",),
    jobs=(Job("jobs:stream_journal", "monitoring"),),
)
