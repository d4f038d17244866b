"""Pinned MCP tool definitions: the version that an admin has accepted, and the one that the server offers."""

import difflib
import json
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from pawl.domain.tools import member_name
from pawl.domain.values import JsonObject, digest

State: TypeAlias = Literal["pinned", "changed", "new", "withdrawn"]
Listing: TypeAlias = dict[str, "Described"]
"""An MCP server's tool definitions, keyed by the server's own names for them."""

UNUSABLE = "unusable"
"""The key of a stand-in for an MCP tool definition that could not be stored. Its value says why not."""


def qualified(server: str, tool: str) -> str:
    """Return the name by which whitelists, rules and the model know an MCP server's tool."""
    return member_name(server, tool.replace("/", "_"))


@dataclass(frozen=True)
class Described:
    """An MCP tool's definition, with its version."""

    definition: JsonObject
    version: str
    """The SHA-256 of the MCP tool's definition, computed so that the order of its keys makes no difference."""

    @classmethod
    def of(cls, definition: JsonObject) -> Self:
        return cls(definition, digest(json.dumps(definition, sort_keys=True, separators=(",", ":"))))


@dataclass(frozen=True)
class Pin:
    """The definition of an MCP tool that Pawl has accepted as trusted, and the one that its server currently lists."""

    server: str
    tool: str
    pinned: Described | None
    offered: Described | None
    """The tool's definition as the MCP server last listed it."""

    @property
    def name(self) -> str:
        return qualified(self.server, self.tool)

    @property
    def state(self) -> State:
        if self.offered is None:
            return "withdrawn"
        if self.pinned is None:
            return "new"
        return "pinned" if self.pinned.version == self.offered.version else "changed"

    @property
    def revision(self) -> str | None:
        """An id for the change to the MCP tool's definition that awaits an admin's acceptance, or None."""
        if self.state not in ("new", "changed"):
            return None
        return digest(json.dumps([self.server, self.tool, *(each and each.version for each in self._sides)]))[:24]

    @property
    def diff(self) -> list[str]:
        """The lines of a diff from the accepted definition to the offered one, each prefixed by '+', '-' or ' '."""
        before, after = (
            json.dumps(each.definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n") if each else []
            for each in self._sides
        )
        return list(difflib.unified_diff(before, after, n=len(before) + len(after), lineterm=""))[3:]

    @property
    def _sides(self) -> tuple[Described | None, Described | None]:
        return self.pinned, self.offered
