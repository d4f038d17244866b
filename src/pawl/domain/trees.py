"""A run and the runs that it has delegated to. A child's id is its parent's, a dot, and a number."""


def child_id(parent: str, number: int) -> str:
    return f"{parent}.{number}"


def parent_of(run_id: str) -> str | None:
    return run_id.rpartition(".")[0] or None


def root_of(run_id: str) -> str:
    return run_id.partition(".")[0]


def is_within(run_id: str, top: str) -> bool:
    return run_id == top or run_id.startswith(f"{top}.")
