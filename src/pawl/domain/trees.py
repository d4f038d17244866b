"""The ids of the runs in a delegation tree, and the W3C trace and span ids that derive from them.

A child's id is its parent's, a dot, and a number. Trace and span ids are functions of the run, so
every process arrives at the same ones and none is stored.
"""

PARTLY_FAILED = "partly_failed"
"""The key in a delegation's metadata that says what failed in a child that answered all the same."""


def child_id(parent: str, number: int) -> str:
    return f"{parent}.{number}"


def parent_of(run_id: str) -> str | None:
    return run_id.rpartition(".")[0] or None


def root_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def is_within(run_id: str, top: str) -> bool:
    return run_id == top or run_id.startswith(f"{top}.")
