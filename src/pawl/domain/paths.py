"""Dotted paths into a tool's result. A path passes through lists, and covers all that lies below it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from pawl.domain.values import Json

Paths: TypeAlias = Sequence[Sequence[str]]

ANY = "*"


def parse_paths(paths: Iterable[str]) -> Paths:
    """Split dotted paths into keys. `*` is any key, and alone it is the whole result."""
    return [() if path == ANY else path.split(".") for path in paths]


def covered(value: Json, paths: Paths) -> Iterator[Json]:
    """Yield each scalar, and each key, that lies at or below the paths."""
    is_covered = any(not path for path in paths)
    if isinstance(value, list):
        for item in value:
            yield from covered(item, paths)
    elif isinstance(value, dict):
        for key, item in value.items():
            if is_covered:
                yield key
            if rest := [()] if is_covered else _below(paths, key):
                yield from covered(item, rest)
    elif is_covered:
        yield value


def cover_all(value: Json, paths: Paths) -> bool:
    """Tell whether the paths cover all of a value. A key that only `*` matches is not covered."""
    if value is None or any(not path for path in paths):
        return True
    if isinstance(value, list):
        return all(cover_all(item, paths) for item in value)
    if not isinstance(value, dict):
        return False
    named = {path[0] for path in paths}
    return all(key in named and cover_all(item, _below(paths, key)) for key, item in value.items())


def _below(paths: Paths, key: str) -> Paths:
    return [path[1:] for path in paths if path[0] in (key, ANY)]
