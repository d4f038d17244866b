"""Carries out browser tool calls, and manages the pages that runs have open."""

import asyncio
from collections.abc import Coroutine
from typing import Any, Literal, NamedTuple

import httpx2

from pawl.domain.tools import Artifact, Outcome, ToolContext
from pawl.domain.values import JsonObject
from pawl.net.addresses import EgressDenied, EgressPolicy
from pawl.tools.attempt import Backend, CannotSend, Resources, doubtful, failed
from pawl.tools.browser.chromium import Chromium, NoContext, find_program, reason_for
from pawl.tools.browser.config import Browser
from pawl.tools.browser.page import BrowserPage, PageView
from pawl.tools.results import succeeded
from pawl.workspace.tools import Tool

_CHANGED = "The page has changed since you saw it, so nothing was done. Read it again."
_GONE = (
    "No page is open, so nothing was done. "
    "One closes when it hangs or lies idle, when its tool changes, and when Pawl restarts. Open it again."
)


class Owner(NamedTuple):
    """The run and the browser tool to which a page belongs."""

    run_id: str
    toolset: str


class PageLimitReached(Exception):
    """The tool has `max_pages` pages open, and all of them are in use."""


class BrowserBackend(Backend):
    """Runs browser tools, with one open page per run. Idle pages close, as another process may have killed the run."""

    def __init__(self, resources: Resources) -> None:
        self._root = resources.root
        self._network_backend = resources.connections.network_backend
        self._chromiums: dict[str | None, Chromium] = {}
        self._pages: dict[Owner, BrowserPage] = {}
        """The open pages, starting with the one that has been idle longest."""
        self._expiries: dict[Owner, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def prepare(self, tool: Tool, arguments: JsonObject, context: ToolContext) -> "BrowserAttempt":
        owner = Owner(context.run_id, tool.name.partition("__")[0])
        return BrowserAttempt(tool, tool.config_as(Browser), arguments, self, owner)

    def find(self, owner: Owner) -> BrowserPage | None:
        if (page := self._pages.get(owner)) and page.gone:
            self.discard(owner, page)
        return self._pages.get(owner)

    def add(self, owner: Owner, settings: Browser, egress: EgressPolicy) -> BrowserPage:
        """Open a page, closing idle ones to make room. Raises `CannotSend` and `PageLimitReached`."""
        others = [
            (each, page) for each in list(self._pages) if each.toolset == owner.toolset and (page := self.find(each))
        ]
        idle = [(each, page) for each, page in others if not page.lock.locked()]
        excess = max(0, len(others) + 1 - settings.max_pages)
        if excess > len(idle):
            raise PageLimitReached
        for each, page in idle[:excess]:
            self.discard(each, page)
        page = self._pages[owner] = BrowserPage(
            settings, egress, self._chromium(settings.chromium), self._network_backend
        )
        return page

    def used(self, owner: Owner, page: BrowserPage) -> None:
        """Restart a page's idle timer."""
        if self._pages.get(owner) is page:
            self._forget(owner)
            self._pages[owner] = page
            self._expiries[owner] = asyncio.get_running_loop().call_later(page.settings.idle, self._expire, owner, page)

    def discard(self, owner: Owner, page: BrowserPage) -> None:
        if self._pages.get(owner) is page:
            self._forget(owner)
            page.cut_off()
            self._in_background(page.close())

    def release(self, run_id: str) -> None:
        for owner, page in list(self._pages.items()):
            if owner.run_id == run_id:
                self.discard(owner, page)

    async def close(self) -> None:
        for owner, page in list(self._pages.items()):
            self.discard(owner, page)
        while self._chromiums:
            self._in_background(self._chromiums.popitem()[1].close())
        await asyncio.gather(*self._closing)

    def _expire(self, owner: Owner, page: BrowserPage) -> None:
        if not page.lock.locked():  # or the call that holds it starts the clock again
            self.discard(owner, page)

    def _forget(self, owner: Owner) -> None:
        del self._pages[owner]
        if expiry := self._expiries.pop(owner, None):
            expiry.cancel()

    def _chromium(self, named: str | None) -> Chromium:
        if named in self._chromiums and self._chromiums[named].dead:
            self._in_background(self._chromiums.pop(named).close())
        if named not in self._chromiums:
            self._chromiums[named] = Chromium(find_program(self._root, named), self._network_backend)
        return self._chromiums[named]

    def _in_background(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)


class BrowserAttempt:
    """One try at a browser action. It tracks whether the action was sent, and so may have taken effect."""

    def __init__(
        self, tool: Tool, settings: Browser, arguments: JsonObject, pages: BrowserBackend, owner: Owner
    ) -> None:
        self._tool = tool
        self._settings = settings
        self._arguments = arguments
        self._pages = pages
        self._owner = owner
        self._page: BrowserPage | None = None
        self._stage: Literal["unsent", "sent", "done"] = "unsent"

    def start(self) -> asyncio.Future[Outcome]:
        self._task = asyncio.create_task(self._attempt())
        return self._task

    def interrupt(self) -> None:
        """Cancel the action and close the page, which may be hung and must not carry the action out later."""
        self._task.cancel()
        self._discard()

    def cut_short(self, why: str) -> Outcome:
        return self._failure_outcome(f"{why} The page was closed.")

    async def _attempt(self) -> Outcome:
        try:
            try:
                return await self._on_its_page()
            except NoContext:  # this is how a Chromium that died while idle may be found out, and it is now replaced
                self._discard()
                return await self._on_its_page()
        except CannotSend as error:
            return self._failure_outcome(str(error), retryable=False)
        except PageLimitReached:
            return failed("All of the browser's pages are in use. Try later, or raise max_pages.", retryable=True)
        except Exception as error:
            self._discard()
            return self._failure_outcome(f"The browser failed, and the page was closed: {reason_for(error)}")
        finally:
            if self._page:
                self._pages.used(self._owner, self._page)

    async def _on_its_page(self) -> Outcome:
        page = self._page = self._find_page()
        async with page.lock:
            await page.ready()
            return await self._use(page)

    def _find_page(self) -> BrowserPage:
        egress = _egress_for(self._settings, self._arguments["url"]) if self._tool.member == "open" else None
        if page := self._pages.find(self._owner):
            if page.settings == self._settings:
                return page
            self._pages.discard(self._owner, page)  # it could still reach the hosts that it was opened with
        if egress is None:
            raise CannotSend(_GONE)
        return self._pages.add(self._owner, self._settings, egress)

    async def _use(self, page: BrowserPage) -> Outcome:
        if self._tool.member == "read":
            return self._outcome_of(await page.show(self._arguments.get("part", 1), self._arguments.get("element")))
        acted_in = await (self._open(page) if self._tool.member == "open" else self._act(page))
        traffic = page.traffic
        await traffic.settle()
        if page.gone:
            return self._failure_outcome("The page crashed or closed itself.")
        if traffic.doubt:
            return self._failure_outcome(traffic.doubt)
        if traffic.unsent and self._tool.member == "open" and traffic.status is None:
            return _unopened(" ".join(page.notices.take_refusals()), traffic.unsent)
        self._stage = "done"
        if traffic.unsent:
            page.notices.add(f"One of the page's requests could not be sent: {traffic.unsent}.")
        if traffic.status and traffic.status >= 400:
            page.notices.add(f"The site answered {traffic.status}.")
        return self._outcome_of(await page.show(element=self._arguments.get("element"), acted_in=acted_in))

    async def _open(self, page: BrowserPage) -> str:
        self._send(page)
        await page.navigate(self._arguments["url"])
        return ""

    async def _act(self, page: BrowserPage) -> str:
        """Click, type or select, unless the page has changed. Return the id of the document that was acted on."""
        world, outline = await page.survey()
        if page.fingerprint(outline) != self._arguments.get("view"):
            raise CannotSend(_CHANGED)
        number = self._arguments["element"]
        value = self._arguments.get("text", self._arguments.get("option"))
        self._send(page)
        action = self._settings.ticking, outline.state, self._tool.member, number, value
        answer = await world.call("act", *action, gesture=True)
        if (objection := answer.get("objection")) or answer.get("changed"):
            self._stage = "unsent"
            raise CannotSend(f"Element {number} {objection}. Nothing was done." if objection else _CHANGED)
        for field, complaint in answer["invalid"]:
            page.notices.add(f"The form does not accept {f'element {field}' if field else 'a field'}: {complaint}")
        return outline.document

    def _send(self, page: BrowserPage) -> None:
        if page.gone:  # even if a cancellation was lost on the way, "not sent" must stay true
            raise CannotSend(_GONE)
        page.traffic.begin(acting=self._tool.member != "open")
        self._stage = "sent"

    def _outcome_of(self, shown: PageView) -> Outcome:
        pictures = [Artifact.of("page.jpg", "image/jpeg", shown.screenshot, unmasked=True)] if shown.screenshot else []
        return succeeded(self._tool, shown.result).model_copy(update={"artifacts": tuple(pictures)})

    def _failure_outcome(self, error: str, *, retryable: bool = True) -> Outcome:
        if self._stage == "done":
            return succeeded(self._tool, {"notices": [f"It was done, but the page cannot be shown. {error}"]})
        if self._stage == "sent":  # closing a page does not stop a site from finishing what it was asked
            return doubtful(self._tool, error, retryable=retryable, stopped=self._tool.effect == "read")
        return failed(error, retryable=retryable)

    def _discard(self) -> None:
        if self._page:
            self._pages.discard(self._owner, self._page)


def _egress_for(settings: Browser, address: str) -> EgressPolicy:
    """Check an address against the tool's hosts, and return the tool's egress policy.

    The proxy enforces the policy. This early check avoids starting a browser for a refused address,
    and refuses schemes that never meet a proxy.
    """
    try:
        egress = EgressPolicy.listing("browser", settings.hosts, settings.networks)
    except httpx2.InvalidURL:
        raise CannotSend("One of the browser's hosts is malformed. Correct browser.hosts.") from None
    try:
        url = httpx2.URL(address)
        egress.check_url(url)
    except (httpx2.InvalidURL, UnicodeError):
        raise CannotSend("This is not a web address. Write it like https://example.com/path.") from None
    except EgressDenied as refusal:
        raise CannotSend(f"The address was not opened. {refusal}") from None
    if url.userinfo or "\\" in address:  # a person, or a rule, could take it for another host's
        raise CannotSend("The address was not opened. Write it without a user's name or a backslash.")
    return egress


def _unopened(refusal: str, failure: str) -> Outcome:
    if failure.startswith("net::ERR_CERT_"):
        return failed(f"The site's certificate is not trusted: {failure}.")
    if refusal or not failure.startswith("net::ERR_SOCKS_"):
        return failed(f"The address was not opened. {refusal or f'Chromium says {failure}.'}")
    # The model chose the address, so this need not be an outage.
    return Outcome(status="failed", error="The site could not be reached.", retryable=True, cause="unclear")
