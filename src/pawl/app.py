"""The lists of Pawl's features and kinds of tool. `pawl.registry` explains how their parts are found."""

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
"""The events, tables and other parts of the packages below `pawl.features`, declared like a feature's."""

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

TOOL_KINDS = (
    "pawl.tools.http.config:Http",
    "pawl.tools.sql.config:Sql",
    "pawl.tools.python.config:Python",
    "pawl.tools.query.config:Query",
    "pawl.tools.sandbox.config:Sandbox",
    "pawl.features.knowledge.config:KnowledgeSearch",
    "pawl.tools.mcp.config:Mcp",
    "pawl.tools.browser.config:Browser",
    "pawl.features.memory.config:Memory",
)
