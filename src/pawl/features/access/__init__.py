"""Access control: API keys, identity provider users, sign-in to the console, quotas and the access review."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:keys_router", "api:users_router", "api:quotas_router"),
    commands=("cli:app", "cli:keys_app", "cli:users_app"),
    help_groups={"business users": ("console", "quotas"), "auditors": ("access-review",), "admins": ("keys", "users")},
    pages=("sign_in_pages:router", "pages:router"),
    console=("pages:CONSOLE",),
    stop_routes=("POST /v1/users/block", "DELETE /v1/keys/[^/]+"),
)
