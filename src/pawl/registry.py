"""How a feature declares its parts, and how the layers below the features find them.

A feature names each part as "module:attribute", relative to its own package. Parts are imported only when a layer asks
for them, so that a command does not pay for importing the routes and pages.
"""

import pkgutil
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

PartKind: TypeAlias = Literal["routes", "public_routes", "probe_routes", "commands", "pages", "tables"]


@dataclass(frozen=True)
class Feature:
    """Everything that one folder under `pawl.features` adds to Pawl."""

    package: str
    routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves under /v1."""
    public_routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves at its root."""
    probe_routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves at its root, and a worker serves too."""
    commands: tuple[str, ...] = ()
    """Each is a `Typer`, whose commands are added to `pawl`."""
    tables: tuple[str, ...] = ()
    """Each is a module that declares tables. Backups, restores and moves copy them all."""
    pages: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the console serves."""


def features() -> tuple[Feature, ...]:
    """Return the list in `pawl.app`. This lookup by name is the only way in which a lower layer reaches a feature."""
    listed: tuple[Feature, ...] = pkgutil.resolve_name("pawl.app:FEATURES")
    return listed


@cache
def parts(kind: PartKind) -> tuple[Any, ...]:
    """Import and return every feature's parts of one kind, in the order of the list."""
    return tuple(
        pkgutil.resolve_name(f"{feature.package}.{name}") for feature in features() for name in getattr(feature, kind)
    )
