"""Notifications by webhook and mail."""

from pawl.registry import Feature, Job

FEATURE = Feature(
    __name__,
    settings=("config:NotificationSettings",),
    tables=("tables",),
    routes=("api:router",),
    commands=("cli:app", "cli:mail_app"),
    help_groups={"admins": ("webhooks", "mail")},
    jobs=(Job("jobs:deliver_notices", "cluster"),),
    run_observers=("enqueue:run_observer",),
)
