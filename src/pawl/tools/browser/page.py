"""One run's page: a context of its own, behind a proxy of its own."""

import asyncio
import base64
import hmac
import secrets
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple

from pawl.domain.values import JsonObject
from pawl.net.addresses import EgressPolicy
from pawl.net.proxy import Proxy
from pawl.net.transport import NetworkBackend
from pawl.tools.attempt import CannotSend
from pawl.tools.browser.chromium import Chromium
from pawl.tools.browser.config import Browser
from pawl.tools.browser.notices import Notices
from pawl.tools.browser.outline import Outline, number_of
from pawl.tools.browser.traffic import Traffic
from pawl.tools.browser.world import World

if TYPE_CHECKING:
    from playwright.async_api import Dialog
    from playwright.async_api import Page as Window

_LOOKS = 3
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""Masking might take a fingerprint with digits for a secret."""
_RESTLESS = "The page keeps changing, so no action on it can go ahead. If it has a clock, list that in browser.ticking."


class Shown(NamedTuple):
    result: JsonObject
    screenshot: bytes | None


class Page:
    """One call uses it at a time, under `lock`."""

    traffic: Traffic

    def __init__(self, settings: Browser, reach: EgressPolicy, chromium: Chromium, wire: NetworkBackend) -> None:
        self.settings = settings
        self.lock = asyncio.Lock()
        self.notices = Notices()
        self._chromium = chromium
        self._reach = reach
        self._proxy = Proxy(reach, wire, self.notices.refused)
        self._key = secrets.token_bytes(32)
        self._gone = False
        self._parts = AsyncExitStack()
        self._opening = asyncio.create_task(self._open())

    @property
    def gone(self) -> bool:
        return self._gone or self._chromium.dead

    async def ready(self) -> None:
        await asyncio.shield(self._opening)

    def cut_off(self) -> None:
        """Nothing more leaves it."""
        self._gone = True
        self._proxy.shut()

    async def close(self) -> None:
        self.cut_off()
        await asyncio.gather(self._opening, return_exceptions=True)
        await self._parts.aclose()

    async def navigate(self, url: str) -> None:
        """`traffic` says how it went."""
        self.notices.take_refusals()  # they were the last page's
        await self._session.send("Page.navigate", {"url": url})

    async def survey(self) -> tuple[World, Outline]:
        """Raises `CannotSend` and `Unreadable`."""
        try:
            return await self._survey()
        except CannotSend:
            raise
        except Exception:  # most likely, one document was giving way to the next
            await self.traffic.settle()
            return await self._survey()

    def fingerprint(self, outline: Outline) -> str:
        """Keyed, because it covers passwords and is kept in the journal."""
        return hmac.digest(self._key, outline.state.encode(), "sha256").hex()[:20].translate(_AS_LETTERS)

    async def show(self, part: int = 1, element: int | None = None, *, acted_in: str | None = None) -> Shown:
        """A part, or the one with `element`. If that was `acted_in` this same document, nothing is scrolled.

        The page is surveyed again after the screenshot, so that a fingerprint speaks for picture and outline alike.
        """
        for look in range(1, _LOOKS + 1):
            world, outline = await self.survey()
            if outline.address.startswith("chrome-error:"):
                return Shown({"notices": [*self.notices.take(), "The page could not be loaded."]}, None)
            number = await _turn_to(world, outline, part, element, acted_in)
            shown = outline.parts[number - 1]
            try:
                sight = await world.call("sight", shown.start, shown.stop)
                taken = await self._session.send("Page.captureScreenshot", {"format": "jpeg", "quality": 85})
                screenshot = base64.b64decode(await world.call("annotate", taken["data"], sight))
                steady = (await world.call("survey", self.settings.ticking))["state"] == outline.state
            except Exception:
                screenshot, steady = None, False
            if look == _LOOKS or (steady and outline.items and (look > 1 or self.traffic.quiet)):
                break
            await self.traffic.settle()  # a script may still be filling the page in
        if screenshot is None:
            raise CannotSend("The page could not be pictured. Read it again.")
        in_sight = {None, *(seen for seen, _ in sight["boxes"])}
        items = outline.items[shown.start : shown.stop]
        result: JsonObject = {"address": outline.address, "title": outline.title}
        notices = [
            *self.notices.take(),
            *["The page is too large, and the outline leaves some of it out."] * outline.cut,
            *[_RESTLESS] * (not steady),
        ]
        result |= {"notices": notices} if notices else {}
        result |= {"part": number, "parts": len(outline.parts)} if len(outline.parts) > 1 else {}
        result["outline"] = [
            item if isinstance(item, str) or number_of(item) in in_sight else item | {"out_of_sight": True}
            for item in items
        ]
        return Shown(result | {"view": self.fingerprint(outline) if steady else "none"}, screenshot)

    async def _survey(self) -> tuple[World, Outline]:
        world, ticking = await World.enter(self._session, self._frame), self.settings.ticking
        if ticking and (selector := await world.call("malformed", ticking)):
            raise CannotSend(f"'{selector}' is not a CSS selector. Correct it in browser.ticking.")
        return world, Outline(**await world.call("survey", ticking))

    async def _open(self) -> None:
        self._parts.push_async_callback(self._proxy.close)
        context = await self._chromium.new_context(await self._proxy.start())
        self._parts.push_async_callback(self._chromium.close_context, context)
        window = await context.new_page()
        self.traffic = Traffic(window, self._reach)
        context.on("page", self._popped_up)
        context.on("dialog", self._dismiss)
        context.on("request", lambda request: self.notices.asked(request.url))
        window.on("websocket", lambda socket: self.notices.asked(socket.url))
        window.on("download", lambda _: self.notices.add("A download was refused. This browser keeps no files."))
        window.on("filechooser", lambda _: self.notices.add("The page asked for a file. This browser uploads none."))
        window.on("crash", lambda _: self.cut_off())
        window.on("close", lambda _: self.cut_off())
        self._session = await context.new_cdp_session(window)
        self._frame = (await self._session.send("Page.getFrameTree"))["frameTree"]["frame"]["id"]

    async def _popped_up(self, window: "Window") -> None:
        if window.url.startswith("http"):
            self.notices.add(f"A second window was closed. Open its address if you need it: {window.url}")
        with suppress(Exception):
            await window.close()

    async def _dismiss(self, dialog: "Dialog") -> None:
        """Nobody has approved a yes. Leaving a page is the exception, because that is what was approved."""
        leaving = dialog.type == "beforeunload"
        if not leaving:
            self.notices.add(f"A dialog ({dialog.type}) was dismissed. It said: {dialog.message}")
        with suppress(Exception):
            await (dialog.accept() if leaving else dialog.dismiss())


async def _turn_to(world: World, outline: Outline, part: int, element: int | None, acted_in: str | None) -> int:
    """Returns the number of the part."""
    index = outline.index_of(element)
    if acted_in:
        return outline.part_with(await world.call("focal", index)) if acted_in == outline.document else 1
    if element:
        if index is None:
            raise CannotSend(f"The page has no element {element}. Read it without one.")
        await world.call("scroll", index, "center")
        return outline.part_with(index)
    if part > len(outline.parts):
        raise CannotSend(f"The page has no part {part}. Its last is {len(outline.parts)}.")
    await world.call("scroll", outline.parts[part - 1].start, "start")
    return part
