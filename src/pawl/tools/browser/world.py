"""Calling `outline.js` in an isolated world of a page's document. Playwright's own `evaluate` runs in the page's."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pawl.domain.values import Json

if TYPE_CHECKING:
    from playwright.async_api import CDPSession

_SCRIPT = (Path(__file__).parent / "outline.js").read_text(encoding="utf-8")
_CALL = "async function (name, values) { return JSON.stringify(await this[name](...values) ?? null) }"
_MAX_CHARS = 8 * 1024 * 1024
_BOUNDED_CALL = f"async function (...given) {{ return (await ({_CALL}).apply(this, given)).slice(0, {_MAX_CHARS}) }}"


class Unreadable(Exception):
    """The document was replaced, or the script could not cope with it."""


class World:
    """Of one document. Once that is replaced, every call fails."""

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
            raise Unreadable("it is still loading")
        return cls(session, _result(answer)["objectId"])

    async def call(self, name: str, *values: Json, gesture: bool = False) -> Any:
        """With `gesture`, the page may do what it may after a person's click."""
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
            raise Unreadable("it is too large") from None


def _result(answer: dict[str, Any]) -> Any:
    if "exceptionDetails" in answer:
        raise Unreadable(answer["result"].get("description", "").partition("\n")[0])
    return answer["result"]
