"""Erasing a person: finding every copy of their data, destroying it, and reporting what remains."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    events=("events",),
    routes=("api:router",),
    commands=("cli:app",),
    help_groups={"admins": ("erase",)},
    pages=("pages:router",),
)
