"""What features add to the console besides their pages.

A feature declares a `ConsoleParts`. Its files need no declaration: the console reads the `templates`, `static` and
`locales` folders of every feature. Names in these folders are global, so one feature can use another's macros.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any, Literal, TypeAlias

from pawl import registry
from pawl.domain.users import User
from pawl.gateway.identity.access import Permission
from pawl.runtime.system import System

Tone: TypeAlias = Literal["plain", "info", "good", "warn", "bad"]
Labels: TypeAlias = Mapping[str, Mapping[str, tuple[str, Tone]]]
"""For each enumeration, the label and the badge colour of each of its values."""


@dataclass(frozen=True)
class MenuEntry:
    """A link in the sidebar, to /console/`name`."""

    name: str
    label: str
    position: int
    """The entry's place in the menu. The lowest number comes first, and is the console's home page."""
    icon: str
    """SVG path data, in a box of 24 by 24."""
    permission: Permission | None = None
    """The permission that a user needs to see this menu entry. The page must still check it."""
    condition: Callable[[System, User], bool] | None = None
    """A function that says whether to show this menu entry to a user."""
    count: Callable[[System, User], int] | None = None
    """A function that returns the number shown beside this menu entry. It runs for every page and every poll."""
    key: str | None = None
    """The keyboard shortcut that opens this menu entry's page."""

    def is_shown(self, system: System, user: User) -> bool:
        if self.permission and not system.access.permits(user, self.permission):
            return False
        return self.condition is None or self.condition(system, user)


@dataclass(frozen=True)
class ConsoleParts:
    """A feature's menu entries, labels and other additions to the console. Mark texts with `N_` to translate."""

    menu: tuple[MenuEntry, ...] = ()
    labels: Labels = field(default_factory=dict)
    """The display text and colour of enum values, such as run statuses, for the template filters `word` and `badge`."""
    notices: Mapping[str, str] = field(default_factory=dict)
    """Messages to show after a redirect, by name. The URL holds only the name, so a link cannot forge a message."""
    shortcuts: Mapping[str, str] = field(default_factory=dict)
    """Rows of the list of keyboard shortcuts: the keys, separated by spaces, and what they do."""
    sidebar: str | None = None
    """A template to include above the menu."""
    banner: str | None = None
    """A template to include at the top of every page."""
    page_values: Callable[[System, User], Mapping[str, Any]] | None = None
    """A function that returns the variables for the `sidebar` and `banner` templates, on every page and poll."""
    stop_paths: tuple[str, ...] = ()
    """Regular expressions for the ends of paths that stop something, such as a run. No quota applies to them."""
    paths_to_stops: tuple[str, ...] = ()
    """Path patterns for pages with a stop button. Opening one uses no request quota, though its polling does."""


def declared() -> tuple[ConsoleParts, ...]:
    """Return what each feature adds to the console, such as menu entries and labels."""
    return registry.parts("console")


@cache
def menu() -> list[MenuEntry]:
    """Return all menu entries, in order."""
    return sorted((entry for parts in declared() for entry in parts.menu), key=lambda entry: entry.position)


@cache
def packages_with(folder: str) -> list[str]:
    """Return the names of the console's package and of each feature's, if it has this folder."""
    packages = ["pawl.console", *(feature.package for feature in registry.features())]
    return [package for package in packages if (resources.files(package) / folder).is_dir()]
