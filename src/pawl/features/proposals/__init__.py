"""Four-eyes review of the workspace: one person proposes a change to the files, and another accepts it."""

from pawl.registry import Feature

FEATURE = Feature(
    __name__,
    routes=("api:router",),
    commands=("cli:app",),
    pages=("pages:router",),
)
