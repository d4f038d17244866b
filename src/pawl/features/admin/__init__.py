"""Running an installation: making and checking a workspace, serving it, backups, migration and key stores."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    commands=("cli:app",),
    help_groups={
        "engineers": ("demo", "init", "check"),
        "admins": ("doctor", "serve", "worker", "backup", "restore", "migrate", "key-stores"),
    },
)
