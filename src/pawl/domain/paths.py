"""Dotted paths into a tool's result. A path applies to every item of a list, and includes all nested values."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from pawl.domain.values import Json

Paths: TypeAlias = Sequence[Sequence[str]]

ANY = "*"
ABSENT: Json = object()
"""The sentinel that `value_at` returns if a JSON value has nothing at a path."""


def parse_paths(paths: Iterable[str]) -> Paths:
    """Split dotted paths into keys. `*` is any key, and alone it is the whole result."""
    return [() if path == ANY else path.split(".") for path in paths]


def covered(value: Json, paths: Paths) -> Iterator[Json]:
    """Yield each scalar and each key of a JSON value that lies at or below one of the paths."""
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
    """Tell whether every part of a JSON value lies under one of the paths. A key matched only by `*` does not count."""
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


def select(value: Json, paths: Paths) -> Json:
    """Return a copy of a value with only the fields at the paths, applying each path to every item of a list."""
    if any(not path for path in paths):
        return value
    if isinstance(value, list):
        return [select(item, paths) for item in value]
    if not isinstance(value, dict):
        return None
    below = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: select(value[key], rest) for key, rest in below.items() if rest}


def value_at(value: Json, path: Sequence[str]) -> Json:
    """Return the value at a path, or `ABSENT`. A path passes through lists, and `*` is any key."""
    if not path:
        return value
    if isinstance(value, list):
        items = [value_at(item, path) for item in value]
        is_absent = bool(items) and all(item is ABSENT for item in items)
        return ABSENT if is_absent else [None if item is ABSENT else item for item in items]
    if isinstance(value, dict) and path[0] == ANY:
        below = value_at(list(value.values()), path[1:])
        return ABSENT if below is ABSENT else dict(zip(value, below, strict=True))
    return value_at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else ABSENT
