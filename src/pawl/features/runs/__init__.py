"""Starting and reading runs, and intervening in one: replying, resolving unknown outcomes and taking over."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router", "api:one_run_router"),
    commands=("cli:app", "cli:takeover_app"),
    help_groups={
        "business users": ("run", "follow", "runs", "reply", "artifacts"),
        "operators": ("resolve", "takeover"),
    },
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    stop_routes=("POST /v1/runs/[^/]+/(pause|kill)",),
)
