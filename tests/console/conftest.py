"""Two ways into a bench's console: `site` over plain HTTP, and `visit` in real Chromium.

site.get("/inbox", by=site.member("bo", "approver"))
page = visit("/inbox", "bo", "approver", viewport=PHONE, locale="zh-CN", color_scheme="dark")
"""

import re

import pytest
from playwright.sync_api import expect

from pawl.console import cookies
from pawl.gateway.identity import sessions
from tests.api.conftest import Api
from tests.support.browser import chromium, watched_page

expect.set_options(timeout=30_000)


class Site(Api):
    def __init__(self, bench):
        super().__init__(bench)
        self._sessions = {}

    def session(self, name, *roles, **options):
        key = self.bench.key(name, *roles, **options).key
        if key not in self._sessions:
            self._sessions[key] = sessions.sign_in_with_key(self.bench.system.gateway, self.bench.system.settings, key)
        return self._sessions[key]

    def member(self, name, *roles, **options):
        """The headers of a browser that is signed in."""
        return {"Cookie": f"{cookies.SESSION}={self.session(name, *roles, **options)}"}

    def get(self, path, *, by, **options):
        self._http.cookies.clear()
        return self.send("GET", f"/console{path}", by=by, **options)

    def csrf(self, by):
        return re.search(r'data-csrf="(\w+)"', self.get("/status", by=by).text)[1]

    def post(self, path, *, by, **form):
        form = form if "csrf" in form else {"csrf": self.csrf(by), **form}
        self._http.cookies.clear()
        return self.send("POST", f"/console{path}", by=by, data=form)


@pytest.fixture
def site(sqlite_bench):
    site = Site(sqlite_bench)
    yield site
    site.close()


@pytest.fixture(scope="module")
def browser():
    """For one module at a time: while Playwright is open, its thread cannot run an event loop of a test's own."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(site, browser):
    """Opens a page as someone, or without a name as a stranger."""
    faults, pages = [], []

    def open_page(path, name=None, *roles, **options):
        pages.append(page := watched_page(browser, faults, **options))
        if name:
            cookie = {"name": cookies.SESSION, "value": site.session(name, *roles), "url": f"{site.url}/console/"}
            page.context.add_cookies([cookie])
        page.goto(f"{site.url}/console{path}")
        return page

    yield open_page
    for page in pages:
        page.context.close()
    assert faults == []
