"""What happened on a page that its outline does not show, kept for the next result."""

from urllib.parse import urlsplit

from pawl.net.addresses import Refused
from pawl.tools.excerpts import excerpt

_MAX_NOTICES = 5
_MAX_HOSTS = 200


class Notices:
    """A page can cause any number, so only the latest are kept."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._asked: list[str] = []
        self._refusals: list[tuple[str, str]] = []

    def add(self, text: str) -> None:
        self._texts = [*dict.fromkeys([*self._texts, excerpt(text)])][-_MAX_NOTICES:]

    def asked(self, url: str) -> None:
        if url.startswith(("http", "ws")) and (host := urlsplit(url).hostname):
            self._asked = [*(each for each in self._asked if each != host), host][-_MAX_HOSTS:]

    def refused(self, host: str, refusal: Refused) -> None:
        self._refusals = [*dict.fromkeys([*self._refusals, (host, str(refusal))])][-_MAX_HOSTS:]

    def take_refusals(self) -> list[str]:
        """Of the page's requests. Chromium's own are refused too, and nobody should be advised to allow those."""
        refusals, self._refusals = self._refusals, []
        return [text for host, text in refusals if host in self._asked]

    def take(self) -> list[str]:
        texts, self._texts = self._texts, []
        blocked = [f"A request was blocked. {refusal}" for refusal in self.take_refusals()]
        return [*texts, *blocked][:_MAX_NOTICES]
