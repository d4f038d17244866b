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
"""The kind of user that a command is for. `pawl --help` has a section for each, in this order."""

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
    """The feature's `SettingsPart` classes, whose fields become sections of pawl.yaml. Every command imports them."""
    routes: tuple[str, ...] = ()
    """The `APIRouter`s that the API serves under /v1."""
    public_routes: tuple[str, ...] = ()
    """The `APIRouter`s that the API serves at its root."""
    probe_routes: tuple[str, ...] = ()
    """The `APIRouter`s for health checks and the like, which both the API and workers serve at their root."""
    stop_routes: tuple[str, ...] = ()
    """Regular expressions for "METHOD /path" of the API routes that stop things, such as runs. No quota limits them."""
    error_formats: tuple[str, ...] = ()
    """Functions that can answer an API error in another format than Pawl's own.

    Each takes the request's path, the error's `Problem` and its headers, and returns a response, or None to pass.
    """
    commands: tuple[str, ...] = ()
    """The `Typer` apps whose commands are added to `pawl`."""
    help_groups: Mapping[HelpGroup, tuple[str, ...]] = field(default_factory=dict)
    """The names of the feature's commands, by the section of `pawl --help` that lists them."""
    events: tuple[str, ...] = ()
    """The modules of `Event` classes. The journal can read only the events that are declared here."""
    tables: tuple[str, ...] = ()
    """The feature's modules that declare database tables and say which rows belong to a run: see `storage.catalog`."""
    pages: tuple[str, ...] = ()
    """The `APIRouter`s of the feature's pages in the web console."""
    console: tuple[str, ...] = ()
    """`ConsoleParts` objects: what the feature adds to the console's menu and other shared parts of its pages."""
    jobs: tuple[Job, ...] = ()
    lifespans: tuple[str, ...] = ()
    """Functions from the `System` to an async context manager, which is open while the process may advance runs."""
    startup: tuple[str, ...] = ()
    """Functions called with the `System`, on a thread, before the process advances any run. Raising stops the start."""
    run_observers: tuple[str, ...] = ()
    """Functions that take the `Settings` and return a `RunObserver`, or None if the workspace does not need one."""
    repeat_checks: tuple[str, ...] = ()
    """Functions that tell whether a tool call duplicates one by another run, in which case the call is denied.

    Each takes a transaction, the run and the call.
    """


def features() -> tuple[Feature, ...]:
    """Return the features listed in `pawl.app`, imported by name so that lower layers do not depend on them."""
    listed: tuple[Feature, ...] = pkgutil.resolve_name("pawl.app:FEATURES")
    return listed


@cache
def parts(kind: PartKind) -> tuple[Any, ...]:
    """Import and return what all the features declare in one field of `Feature`, such as `routes`, in their order."""
    return tuple(iter_parts(kind))


def iter_parts(kind: PartKind) -> Iterator[Any]:
    """Yield what the features declare in one field of `Feature`, such as `routes`, importing each item when reached."""
    for feature in features():
        for name in getattr(feature, kind):
            yield pkgutil.resolve_name(f"{feature.package}.{name}")


def jobs(group: JobGroup) -> list[Any]:
    """Import and return the functions of all the features' background jobs in one group, such as `worker`."""
    return [
        pkgutil.resolve_name(f"{feature.package}.{job.function}")
        for feature in features()
        for job in feature.jobs
        if job.group == group
    ]


def listed_tool_kinds() -> tuple[Any, ...]:
    """Import and return the `ToolKind` classes that `pawl.app` lists."""
    return tuple(map(pkgutil.resolve_name, pkgutil.resolve_name("pawl.app:TOOL_KINDS")))
