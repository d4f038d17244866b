"""The one list of Pawl's features. `pawl.registry` explains how their parts are found."""

from pawl.features import (
    access,
    admin,
    approvals,
    audit,
    baselines,
    chat,
    erasure,
    evals,
    knowledge,
    masking,
    memory,
    notifications,
    overview,
    policy,
    proposals,
    review,
    runs,
    siem,
    switches,
    telemetry,
    tools,
    totals,
    versions,
)
from pawl.registry import Feature

CORE = Feature(
    "pawl",
    events=(
        "domain.events",
        "domain.strategy_events",
        "audit.events",
        "gateway.events",
        "runtime.events",
    ),
    tables=("storage.tables", "audit.tables", "gateway.tables", "runtime.tables"),
)
"""The parts of the packages below the features."""

FEATURES = (
    CORE,
    runs.FEATURE,
    approvals.FEATURE,
    switches.FEATURE,
    overview.FEATURE,
    access.FEATURE,
    policy.FEATURE,
    proposals.FEATURE,
    totals.FEATURE,
    tools.FEATURE,
    audit.FEATURE,
    erasure.FEATURE,
    masking.FEATURE,
    chat.FEATURE,
    knowledge.FEATURE,
    memory.FEATURE,
    baselines.FEATURE,
    review.FEATURE,
    evals.FEATURE,
    versions.FEATURE,
    notifications.FEATURE,
    telemetry.FEATURE,
    siem.FEATURE,
    admin.FEATURE,
)
