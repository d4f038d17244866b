"""How a feature declares its parts, and how the layers below the features find them.

A feature names each part as "module:attribute", relative to its own package. Parts are imported only when a layer asks
for them, so that a command does not pay for importing the routes and pages.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, TypeAlias

PartKind: TypeAlias = Literal[
    "settings",
    "routes",
    "public_routes",
    "probe_routes",
    "error_formats",
    "commands",
    "pages",
    "console",
    "tables",
    "events",
    "lifespans",
    "startup",
    "run_observers",
    "repeat_checks",
]

HelpGroup: TypeAlias = Literal["engineers", "business users", "approvers", "operators", "auditors", "admins"]
"""Who uses a command. `pawl --help` has a section for each, in this order."""

JobGroup: TypeAlias = Literal["cluster", "monitoring", "worker", "process", "local_runner"]
"""Where a background job runs.

- cluster: in one worker at a time, until that worker's runs have drained.
- monitoring: likewise, but only under `pawl serve` and `pawl worker`. These stop before the cluster jobs do.
- worker: in every server that advances runs.
- process: in every `pawl serve` and `pawl worker`, whether or not it advances runs.
- local_runner: in a command such as `pawl run`, while it advances runs because no server does.
"""


@dataclass(frozen=True)
class Job:
    """A background job: an async function that takes the `System`, and runs until it is cancelled or has no work."""

    function: str
    group: JobGroup


@dataclass(frozen=True)
class Feature:
    """Everything that one folder under `pawl.features` adds to Pawl."""

    package: str
    settings: tuple[str, ...] = ()
    """Each is a `SettingsPart`, whose fields become sections of pawl.yaml. Every command imports it."""
    routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves under /v1."""
    public_routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves at its root."""
    probe_routes: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the API serves at its root, and a worker serves too."""
    stop_routes: tuple[str, ...] = ()
    """Each is a regular expression for "METHOD /path" of API routes that stop something. No quota applies to them."""
    error_formats: tuple[str, ...] = ()
    """Each takes a path, an API error's `Problem` and its headers, and returns a response to send instead, or None."""
    commands: tuple[str, ...] = ()
    """Each is a `Typer`, whose commands are added to `pawl`."""
    help_groups: Mapping[HelpGroup, tuple[str, ...]] = field(default_factory=dict)
    """The names of those commands, by the section of `pawl --help` that lists them."""
    events: tuple[str, ...] = ()
    """Each is a module of `Event` classes. The journal can read only the events that are declared here."""
    tables: tuple[str, ...] = ()
    """Each is a module that declares tables. It also says which of their rows go with a run: see `storage.catalog`."""
    pages: tuple[str, ...] = ()
    """Each is an `APIRouter`, which the console serves."""
    console: tuple[str, ...] = ()
    """Each is a `ConsoleParts`: what the feature adds to the menu and to the rest of what every page shares."""
    jobs: tuple[Job, ...] = ()
    lifespans: tuple[str, ...] = ()
    """Each takes the `System` and returns an async context manager, which is open while the process holds the lease."""
    startup: tuple[str, ...] = ()
    """Each takes the `System`, and is called on a thread before the process advances any run. It may stop the start."""
    run_observers: tuple[str, ...] = ()
    """Each takes the `Settings`, and returns a `RunObserver`, or None if the workspace does not need it."""
    repeat_checks: tuple[str, ...] = ()
    """Each takes a transaction, a run and a call, and returns True if the call would repeat another run's effect."""


def features() -> tuple[Feature, ...]:
    """Return the list in `pawl.app`. A lower layer reaches a feature only through a lookup by name."""
    listed: tuple[Feature, ...] = pkgutil.resolve_name("pawl.app:FEATURES")
    return listed


@cache
def parts(kind: PartKind) -> tuple[Any, ...]:
    """Import and return every feature's parts of one kind, in the order of the list."""
    return tuple(iter_parts(kind))


def iter_parts(kind: PartKind) -> Iterator[Any]:
    """Yield the parts of one kind, importing each only when it is reached."""
    for feature in features():
        for name in getattr(feature, kind):
            yield pkgutil.resolve_name(f"{feature.package}.{name}")


def jobs(group: JobGroup) -> list[Any]:
    """Import and return the functions of every feature's jobs in one group."""
    return [
        pkgutil.resolve_name(f"{feature.package}.{job.function}")
        for feature in features()
        for job in feature.jobs
        if job.group == group
    ]


def listed_tool_kinds() -> tuple[Any, ...]:
    """Import and return the `ToolKind` classes that `pawl.app` lists."""
    return tuple(map(pkgutil.resolve_name, pkgutil.resolve_name("pawl.app:TOOL_KINDS")))
