"""One run's browser page, with its own context and proxy, and what is observed of its requests."""

import asyncio
import base64
import hmac
import secrets
import time
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import httpx2

from pawl.domain.values import JsonObject
from pawl.net.addresses import EgressDenied, EgressPolicy
from pawl.net.proxy import Proxy
from pawl.net.transport import NetworkBackend
from pawl.tools.attempt import CannotSend
from pawl.tools.browser.chromium import Chromium
from pawl.tools.browser.config import Browser
from pawl.tools.browser.outline import IsolatedWorld, PageOutline, number_of
from pawl.tools.results import excerpt

if TYPE_CHECKING:
    from playwright.async_api import Dialog, Page, Request, Response
    from playwright.async_api import Page as Window

_MAX_NOTICES = 5
_MAX_HOSTS = 200

_QUIET_SECONDS = 0.15
_PATIENCE_SECONDS = 3.0
"""How long to wait for a page's background requests, since a page may poll for ever."""
_POLL_SECONDS = 0.02
_NEVER_SENT = ("net::ERR_SOCKS_", "net::ERR_PROXY_", "net::ERR_CERT_", "net::ERR_UNSAFE_PORT", "csp")
_HARMLESS = ("net::ERR_ABORTED", "net::ERR_UNSAFE_REDIRECT", "net::ERR_TOO_MANY_REDIRECTS")
"""Chromium errors after which an action is not in doubt. Downloads and empty responses also give ERR_ABORTED."""

_MAX_SURVEYS = 3
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""Maps digits to letters in a page's hash, which masking might otherwise mistake for a secret."""
_KEEPS_CHANGING = (
    "The page keeps changing, so no action on it can go ahead. If it has a clock, list that in browser.ticking."
)


class Notices:
    """Collects what a page's text does not show, such as dialogs and blocked requests, for the next tool result."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._asked: list[str] = []
        self._refusals: list[tuple[str, str]] = []

    def add(self, text: str) -> None:
        self._texts = [*dict.fromkeys([*self._texts, excerpt(text)])][-_MAX_NOTICES:]

    def asked(self, url: str) -> None:
        if url.startswith(("http", "ws")) and (host := urlsplit(url).hostname):
            self._asked = [*(each for each in self._asked if each != host), host][-_MAX_HOSTS:]

    def refused(self, host: str, refusal: EgressDenied) -> None:
        self._refusals = [*dict.fromkeys([*self._refusals, (host, str(refusal))])][-_MAX_HOSTS:]

    def take_refusals(self) -> list[str]:
        """Return and clear the messages about the page's blocked requests, leaving out Chromium's own requests."""
        refusals, self._refusals = self._refusals, []
        return [text for host, text in refusals if host in self._asked]

    def take(self) -> list[str]:
        texts, self._texts = self._texts, []
        blocked = [f"A request was blocked. {refusal}" for refusal in self.take_refusals()]
        return [*texts, *blocked][:_MAX_NOTICES]


class Traffic:
    """Tracks a page's requests since `begin`, to tell when it is idle and whether the site received an action.

    Only a request that loads the page itself, or that an action submits, decides the call's outcome.
    """

    def __init__(self, page: "Page", egress: EgressPolicy) -> None:
        self._page = page
        self._egress = egress
        self.begin(acting=False)
        page.on("request", self._started)
        page.on("response", self._answered)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._failed)

    def begin(self, *, acting: bool) -> None:
        self.status: int | None = None
        """The HTTP status of the latest navigation or submission, redirects included."""
        self.doubt: str | None = None
        """The error, such as a lost connection, that left it unknown whether a navigation or submission took effect."""
        self.unsent: str | None = None
        """Chromium's error code for a navigation or submission that never left."""
        self._acting = acting
        self._loading: set[Request] = set()
        self._unanswered: set[Request] = set()
        self._last_activity = time.monotonic()

    @property
    def quiet(self) -> bool:
        return not self._loading and time.monotonic() - self._last_activity > _QUIET_SECONDS

    async def settle(self) -> None:
        """Wait until the page's requests die down. A navigation or submission is awaited without a limit."""
        since = self._last_activity = time.monotonic()
        while not self._page.is_closed():
            await asyncio.sleep(_POLL_SECONDS)
            now = time.monotonic()
            if self._unanswered:
                since = now if any(map(self._navigates, self._unanswered)) else since
            elif self.quiet or now - since > _PATIENCE_SECONDS:
                return

    def _navigates(self, request: "Request") -> bool:
        return request.is_navigation_request() and request.frame is self._page.main_frame

    def _is_listed(self, request: "Request") -> bool:
        """Tell whether a request's host is allowed. If not, it was never sent, whatever error Chromium reports."""
        try:
            self._egress.check_url(httpx2.URL(request.url))
        except (EgressDenied, httpx2.InvalidURL):
            return False
        return True

    def _started(self, request: "Request") -> None:
        if request.resource_type in ("eventsource", "media", "ping"):
            return
        self._loading.add(request)
        if self._navigates(request) or (self._acting and _submits(request) and self._is_listed(request)):
            self._unanswered.add(request)

    def _answered(self, response: "Response") -> None:
        if response.request in self._unanswered:
            self._unanswered.remove(response.request)
            self.status = response.status
            if response.status >= 500 and _submits(response.request):
                self.doubt = f"The site answered {response.status} to what the page sent."

    def _failed(self, request: "Request") -> None:
        failure = request.failure or ""
        no_handshake = failure.startswith("net::ERR_SSL_") and not _submits(request)  # or, rarely, a broken answer
        if request in self._unanswered and (failure.startswith(_NEVER_SENT) or no_handshake):
            self.unsent = failure
        elif request in self._unanswered and failure not in _HARMLESS:
            self.doubt = f"The page got no answer to its request: {failure}."
        self._ended(request)

    def _ended(self, request: "Request") -> None:
        if request in self._loading:
            self._loading.remove(request)
            self._unanswered.discard(request)
            self._last_activity = time.monotonic()


def _submits(request: "Request") -> bool:
    return request.method not in ("GET", "HEAD", "OPTIONS")


class PageView(NamedTuple):
    """The tool result that describes a web page to the model, and the page's screenshot."""

    result: JsonObject
    screenshot: bytes | None


class BrowserPage:
    """A run's open browser tab. One call uses it at a time, under `lock`."""

    traffic: Traffic

    def __init__(
        self, settings: Browser, egress: EgressPolicy, chromium: Chromium, network_backend: NetworkBackend
    ) -> None:
        self.settings = settings
        self.lock = asyncio.Lock()
        self.notices = Notices()
        self._chromium = chromium
        self._egress = egress
        self._proxy = Proxy(egress, network_backend, self.notices.refused)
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
        """Close the page's connections and allow no new ones."""
        self._gone = True
        self._proxy.shut()

    async def close(self) -> None:
        self.cut_off()
        await asyncio.gather(self._opening, return_exceptions=True)
        await self._parts.aclose()

    async def navigate(self, url: str) -> None:
        """Start loading a URL. The result is recorded in `traffic`."""
        self.notices.take_refusals()  # they were the last page's
        await self._session.send("Page.navigate", {"url": url})

    async def survey(self) -> tuple[IsolatedWorld, PageOutline]:
        """Read the page's outline, trying twice. Raises `CannotSend` and `UnreadablePage`."""
        try:
            return await self._survey()
        except CannotSend:
            raise
        except Exception:  # most likely, one document was giving way to the next
            await self.traffic.settle()
            return await self._survey()

    def fingerprint(self, outline: PageOutline) -> str:
        """Return a hash of the page, to detect a change before an action. It is keyed, as it covers passwords."""
        return hmac.digest(self._key, outline.state.encode(), "sha256").hex()[:20].translate(_AS_LETTERS)

    async def show(self, part: int = 1, element: int | None = None, *, acted_in: str | None = None) -> PageView:
        """Return one part of the page's outline, or the part with `element`, and a screenshot.

        Nothing is scrolled if `acted_in` names this same document. The page is read again after the
        screenshot, so that the fingerprint covers picture and outline alike.
        """
        for look in range(1, _MAX_SURVEYS + 1):
            world, outline = await self.survey()
            if outline.address.startswith("chrome-error:"):
                return PageView({"notices": [*self.notices.take(), "The page could not be loaded."]}, None)
            number = await _scroll_to(world, outline, part, element, acted_in)
            shown = outline.parts[number - 1]
            try:
                sight = await world.call("sight", shown.start, shown.stop)
                taken = await self._session.send("Page.captureScreenshot", {"format": "jpeg", "quality": 85})
                screenshot = base64.b64decode(await world.call("annotate", taken["data"], sight))
                steady = (await world.call("survey", self.settings.ticking))["state"] == outline.state
            except Exception:
                screenshot, steady = None, False
            if look == _MAX_SURVEYS or (steady and outline.items and (look > 1 or self.traffic.quiet)):
                break
            await self.traffic.settle()  # a script may still be filling the page in
        if screenshot is None:
            raise CannotSend("The page could not be pictured. Read it again.")
        in_sight = {None, *(seen for seen, _ in sight["boxes"])}
        items = outline.items[shown.start : shown.stop]
        result: JsonObject = {"address": outline.address, "title": outline.title}
        notices = self.notices.take()
        if outline.cut:
            notices.append("The page is too large, and the outline leaves some of it out.")
        if not steady:
            notices.append(_KEEPS_CHANGING)
        result |= {"notices": notices} if notices else {}
        result |= {"part": number, "parts": len(outline.parts)} if len(outline.parts) > 1 else {}
        result["outline"] = [
            item if isinstance(item, str) or number_of(item) in in_sight else item | {"out_of_sight": True}
            for item in items
        ]
        return PageView(result | {"view": self.fingerprint(outline) if steady else "none"}, screenshot)

    async def _survey(self) -> tuple[IsolatedWorld, PageOutline]:
        world = await IsolatedWorld.enter(self._session, self._frame)
        ticking = self.settings.ticking
        if ticking and (selector := await world.call("malformed", ticking)):
            raise CannotSend(f"'{selector}' is not a CSS selector. Correct it in browser.ticking.")
        return world, PageOutline(**await world.call("survey", ticking))

    async def _open(self) -> None:
        self._parts.push_async_callback(self._proxy.close)
        context = await self._chromium.new_context(await self._proxy.start())
        self._parts.push_async_callback(self._chromium.close_context, context)
        window = await context.new_page()
        self.traffic = Traffic(window, self._egress)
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
        """Cancel a JavaScript dialog, since nobody approved confirming it. Only "leave this page?" is accepted."""
        leaving = dialog.type == "beforeunload"
        if not leaving:
            self.notices.add(f"A dialog ({dialog.type}) was dismissed. It said: {dialog.message}")
        with suppress(Exception):
            await (dialog.accept() if leaving else dialog.dismiss())


async def _scroll_to(
    world: IsolatedWorld, outline: PageOutline, part: int, element: int | None, acted_in: str | None
) -> int:
    """Scroll to an element or a part of the outline, and return the number of the part to show."""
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
