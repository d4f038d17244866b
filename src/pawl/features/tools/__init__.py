"""Managing tools: trusted MCP definitions, imports from OpenAPI, and the keys that sign tokens for internal APIs."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router", "api:issuer_router"),
    commands=("cli:app", "cli:issuer_app"),
    help_groups={"engineers": ("tools",), "admins": ("issuer",)},
    pages=("pages:router",),
    console=("pages:CONSOLE",),
    public_routes=("api:public_router",),
)
