"""The open pages. A waiting run may be killed without a word to this process, so they also expire."""

import asyncio
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, NamedTuple

from pawl.net.addresses import EgressPolicy
from pawl.net.transport import NetworkBackend
from pawl.tools.browser.chromium import Chromium, find_program
from pawl.tools.browser.config import Browser
from pawl.tools.browser.page import Page


class Owner(NamedTuple):
    run_id: str
    toolset: str


class Crowded(Exception):
    """Every page that there may be is in use."""


class Pages:
    def __init__(self, root: Path, wire: NetworkBackend) -> None:
        self._root = root
        self._wire = wire
        self._chromiums: dict[str | None, Chromium] = {}
        self._pages: dict[Owner, Page] = {}
        """The longest idle first."""
        self._expiries: dict[Owner, asyncio.TimerHandle] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def find(self, owner: Owner) -> Page | None:
        if (page := self._pages.get(owner)) and page.gone:
            self.discard(owner, page)
        return self._pages.get(owner)

    def add(self, owner: Owner, settings: Browser, reach: EgressPolicy) -> Page:
        """Raises `CannotSend` and `Crowded`."""
        others = [
            (each, page) for each in list(self._pages) if each.toolset == owner.toolset and (page := self.find(each))
        ]
        idle = [(each, page) for each, page in others if not page.lock.locked()]
        excess = max(0, len(others) + 1 - settings.max_pages)
        if excess > len(idle):
            raise Crowded
        for each, page in idle[:excess]:
            self.discard(each, page)
        page = self._pages[owner] = Page(settings, reach, self._chromium(settings.chromium), self._wire)
        return page

    def used(self, owner: Owner, page: Page) -> None:
        if self._pages.get(owner) is page:
            self._forget(owner)
            self._pages[owner] = page
            self._expiries[owner] = asyncio.get_running_loop().call_later(page.settings.idle, self._expire, owner, page)

    def discard(self, owner: Owner, page: Page) -> None:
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

    def _expire(self, owner: Owner, page: Page) -> None:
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
            self._chromiums[named] = Chromium(find_program(self._root, named), self._wire)
        return self._chromiums[named]

    def _in_background(self, closing: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(closing)
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)
