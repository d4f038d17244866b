"""What an MCP server says of a tool, and what an admin has accepted that it says."""

import difflib
import json
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from pawl.domain.tools import member_name
from pawl.domain.values import JsonObject, digest

State: TypeAlias = Literal["pinned", "changed", "new", "withdrawn"]
Listing: TypeAlias = dict[str, "Described"]
"""A server's tools, under its own names for them."""

UNUSABLE = "unusable"
"""The one key of a definition that could not be kept. It holds the reason."""


def qualified(server: str, tool: str) -> str:
    """The name that whitelists, rules and the model use."""
    return member_name(server, tool.replace("/", "_"))


@dataclass(frozen=True)
class Described:
    definition: JsonObject
    version: str
    """The SHA-256 of the definition. The order of its keys does not count."""

    @classmethod
    def of(cls, definition: JsonObject) -> Self:
        return cls(definition, digest(json.dumps(definition, sort_keys=True, separators=(",", ":"))))


@dataclass(frozen=True)
class Pin:
    server: str
    tool: str
    pinned: Described | None
    offered: Described | None
    """What the server said when it was last asked."""

    @property
    def name(self) -> str:
        return qualified(self.server, self.tool)

    @property
    def state(self) -> State:
        if self.offered is None:
            return "withdrawn"
        return "new" if self.pinned is None else "pinned" if self.pinned.version == self.offered.version else "changed"

    @property
    def revision(self) -> str | None:
        """Stands for the diff, if there is one to accept."""
        if self.state not in ("new", "changed"):
            return None
        return digest(json.dumps([self.server, self.tool, *(each and each.version for each in self._sides)]))[:24]

    @property
    def diff(self) -> list[str]:
        """Every line of the definition, each behind '+', '-' or a space."""
        before, after = (
            json.dumps(each.definition, indent=2, sort_keys=True, ensure_ascii=False).split("\n") if each else []
            for each in self._sides
        )
        return list(difflib.unified_diff(before, after, n=len(before) + len(after), lineterm=""))[3:]

    @property
    def _sides(self) -> tuple[Described | None, Described | None]:
        return self.pinned, self.offered
