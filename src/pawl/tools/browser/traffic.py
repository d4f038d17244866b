"""What a page's requests say of an action: whether the page has come to rest, and whether the site took it."""

import asyncio
import time
from typing import TYPE_CHECKING

import httpx2

from pawl.net.addresses import EgressPolicy, Refused

if TYPE_CHECKING:
    from playwright.async_api import Page, Request, Response

_QUIET_SECONDS = 0.15
_PATIENCE_SECONDS = 3.0
"""For what only fills the page in. A page may poll for ever."""
_POLL_SECONDS = 0.02
_NEVER_SENT = ("net::ERR_SOCKS_", "net::ERR_PROXY_", "net::ERR_CERT_", "net::ERR_UNSAFE_PORT", "csp")
_HARMLESS = ("net::ERR_ABORTED", "net::ERR_UNSAFE_REDIRECT", "net::ERR_TOO_MANY_REDIRECTS")
"""The first is how a download, an answer without content, and a request that the page gave up all end."""


class Traffic:
    """Since `begin`. A request is decisive if it loads the page itself or if an action submits it."""

    def __init__(self, page: "Page", reach: EgressPolicy) -> None:
        self._page = page
        self._reach = reach
        self.begin(acting=False)
        page.on("request", self._started)
        page.on("response", self._answered)
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._failed)

    def begin(self, *, acting: bool) -> None:
        self.status: int | None = None
        """Of the latest answer to a decisive request, redirects included."""
        self.doubt: str | None = None
        """Why a decisive request may or may not have taken effect."""
        self.unsent: str | None = None
        """Chromium's word for why a decisive request never left."""
        self._acting = acting
        self._loading: set[Request] = set()
        self._unanswered: set[Request] = set()
        self._stirred = time.monotonic()

    @property
    def quiet(self) -> bool:
        return not self._loading and time.monotonic() - self._stirred > _QUIET_SECONDS

    async def settle(self) -> None:
        """A decisive request is waited for as long as the call lasts."""
        since = self._stirred = time.monotonic()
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
        """If not, it cannot have left, however its failure is reported."""
        try:
            self._reach.check_url(httpx2.URL(request.url))
        except (Refused, httpx2.InvalidURL):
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
            self._stirred = time.monotonic()


def _submits(request: "Request") -> bool:
    return request.method not in ("GET", "HEAD", "OPTIONS")
