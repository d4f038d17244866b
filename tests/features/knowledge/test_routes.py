"""Knowledge over HTTP: the API, and the console's page."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from pawl.features.knowledge.service import MAX_AT_ONCE
from tests.console.conftest import Site
from tests.features.knowledge.library import EMBEDDINGS, LEAVE, SALARY, embedder
from tests.support.bench import until
from tests.support.refusals import refusal
from tests.support.tool_server import hold, reply

DOCUMENTS = "/v1/knowledge/documents"


@pytest.fixture
def site(library):
    site = Site(library.bench)
    yield site
    site.close()


def test_an_admin_uploads_and_removes_and_readers_search(site):
    admin, hr = site.headers("root", "admin"), site.headers("hana", "hr")

    def upload(query, content=SALARY, by=admin):
        return site.send("PUT", f"{DOCUMENTS}?{query}", content=content, by=by)

    def found(by=None):
        answer = site.send("POST", "/v1/knowledge/search", json={"query": "salary"}, by=by)
        return [(each["source"], each["heading"]) for each in answer.json()["items"]]

    document = upload("name=pay.md&role=hr").json()["document"]
    assert upload("name=pay.md").json()["status"] == "unchanged"
    assert (found(), found(hr)) == ([], [("pay.md", "Salary")])
    assert site.send("GET", DOCUMENTS, by=hr).json()["items"] == [document]
    assert refusal(upload("name=a.md", by=hr)) == (403, "permission_denied")
    assert refusal(upload("name=a.exe")) == (422, "document_unreadable")
    assert refusal(upload("name=a.md", bytes(5 * 2**20))) == (413, "too_large")

    removals = [site.send("DELETE", f"{DOCUMENTS}/{document['id']}", by=by).status_code for by in (hr, admin, admin)]
    assert (removals, found(hr)) == ([403, 200, 404], [])


def test_searches_that_wait_for_the_model_cannot_take_every_thread(site, library):
    library.add("leave.md", LEAVE)
    service, release = library.bench.service, threading.Event()

    def search(_=None):
        return site.send("POST", "/v1/knowledge/search", json={"query": "leave"}).status_code

    assert search() == 200
    service.requests.clear()
    service.on(EMBEDDINGS, hold(release, embedder()))
    with ThreadPoolExecutor(MAX_AT_ONCE) as pool:
        waiting = pool.map(search, range(MAX_AT_ONCE))
        until(lambda: len(service.requests) == MAX_AT_ONCE)
        one_more = search()
        release.set()

    assert (one_more, set(waiting)) == (503, {200})


def test_the_page_shows_a_reader_their_documents_as_text_even_when_a_search_fails(site, library):
    library.add("<img src=x>.txt", f"{LEAVE} <script>alert(1)</script>")
    library.add("hr/pay.md", SALARY, roles=["hr"])
    ann = site.member("ann")

    page = site.get("/knowledge", params={"query": 'vacation "><b>'}, by=ann).text
    library.bench.service.on(EMBEDDINGS, reply({}, 503))
    failed = site.get("/knowledge?query=leave", by=ann).text

    assert "25 days of leave. &lt;script&gt;" in page
    assert not [text for text in ("<img src=x>", "<script>alert", '"><b>', "pay.md") if text in page]
    assert "answered 503" in failed
    assert "&lt;img src=x&gt;.txt" in failed
