"""Managing masked values: revealing them, rotating the vault's key and installing the model that detects names."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:vault_app", "cli:masking_app"),
    help_groups={"admins": ("vault", "masking")},
)
