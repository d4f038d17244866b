"""Reads a web page as an outline of text and numbered elements, by running `outline.js` in it."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from pawl.domain.values import Json, JsonObject, to_text

if TYPE_CHECKING:
    from playwright.async_api import CDPSession

PART_CHARS = 5000
"""The most characters of a page's outline in one result. The result then fits a tool's default size limit."""

Item: TypeAlias = str | JsonObject
"""One entry of a web page's outline: a string of text or an element's object, so text cannot imitate an element."""

_SCRIPT = (Path(__file__).parent / "outline.js").read_text(encoding="utf-8")
_CALL = "async function (name, values) { return JSON.stringify(await this[name](...values) ?? null) }"
_MAX_CHARS = 8 * 1024 * 1024
_BOUNDED_CALL = f"async function (...given) {{ return (await ({_CALL}).apply(this, given)).slice(0, {_MAX_CHARS}) }}"


@dataclass(frozen=True)
class PageOutline:
    """A web page's text and interactive elements, as `outline.js` reports them."""

    document: str
    """The id of the loaded document. It changes with each navigation, and element numbers then restart."""
    address: str
    title: str
    items: list[Item]
    cut: bool
    """Whether the page was too large for the outline to hold all of it."""
    state: str
    """The page content that must be unchanged for an action to go ahead. It holds passwords: never show it."""

    @cached_property
    def parts(self) -> list[range]:
        """The ranges of `items` that each fit in one tool result, like pages. There is always at least one."""
        starts, used = [0], 0
        for index, item in enumerate(self.items):
            size = len(to_text([item]))
            if used and used + size > PART_CHARS:
                starts.append(index)
                used = 0
            used += size
        return list(map(range, starts, [*starts[1:], len(self.items)]))

    def index_of(self, element: int | None) -> int | None:
        return next((at for at, item in enumerate(self.items) if element and number_of(item) == element), None)

    def part_with(self, index: int) -> int:
        return next((number for number, part in enumerate(self.parts, 1) if index in part), 1)


def number_of(item: Item) -> int | None:
    return None if isinstance(item, str) else item.get("element")


class UnreadablePage(Exception):
    """The page's document was replaced, or `outline.js` failed on it."""


class IsolatedWorld:
    """A page's isolated JavaScript context, in which `outline.js` runs out of reach of the page's own scripts.

    Playwright's `evaluate` would run among those scripts. Once the document is replaced, every call fails.
    """

    def __init__(self, session: "CDPSession", script: str) -> None:
        self._session = session
        self._script = script

    @classmethod
    async def enter(cls, session: "CDPSession", frame: str) -> Self:
        wanted = {"frameId": frame, "worldName": "pawl"}
        world = await session.send("Page.createIsolatedWorld", wanted)
        answer = await session.send(
            "Runtime.evaluate", {"expression": _SCRIPT, "contextId": world["executionContextId"]}
        )
        # After a navigation to another process, the same id may stand for the page's own world.
        if await session.send("Page.createIsolatedWorld", wanted) != world:
            raise UnreadablePage("it is still loading")
        return cls(session, _result(answer)["objectId"])

    async def call(self, name: str, *values: Json, gesture: bool = False) -> Any:
        """Call a function of `outline.js`. With `gesture`, the page treats it as a person's click."""
        call = {
            "objectId": self._script,
            "functionDeclaration": _BOUNDED_CALL,
            "arguments": [{"value": name}, {"value": values}],
            "awaitPromise": True,
            "userGesture": gesture,
        }
        text = _result(await self._session.send("Runtime.callFunctionOn", call))["value"]
        try:
            return json.loads(text)
        except ValueError:
            raise UnreadablePage("it is too large") from None


def _result(answer: dict[str, Any]) -> Any:
    if "exceptionDetails" in answer:
        raise UnreadablePage(answer["result"].get("description", "").partition("\n")[0])
    return answer["result"]
