"""A web site on loopback for the browser tool, whose open pages a test can change from within."""

import os
import queue
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from pawl.tools.attempt import CannotSend
from pawl.tools.browser.chromium import find_program

OBEDIENT = "<script>new EventSource('/scripts').onmessage = async (e) => { await eval(e.data); fetch('/ran') }</script>"
"""A page that holds this runs what `Site.run` gives it."""


def need_chromium():
    try:
        return find_program(Path(), None)
    except CannotSend as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.pages = {}
        """By path: HTML, or (status, headers, body), or "hang" or "drop". Any other path says "Thank you."."""
        self.keeps_alive = False
        """As most real sites do."""
        self.connections = 0
        self.visits = []
        """Each request's path and headers."""
        self.posted = []
        """Each POST's path and fields."""
        self.scripts, self.ran, self.closing = queue.Queue(), threading.Semaphore(0), threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def handle_error(self, *_):
        """Browsers hang up."""

    def run(self, script):
        """In the open page, as one of its own scripts. Returns once it has run."""
        self.scripts.put(" ".join(script.split()))
        assert self.ran.acquire(timeout=30), "the page did not run it"


class _Handler(BaseHTTPRequestHandler):
    @property
    def protocol_version(self):
        return "HTTP/1.1" if self.server.keeps_alive else "HTTP/1.0"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.posted.append((self.path, dict(parse_qsl(body))))
        self.do_GET()

    def do_GET(self):
        site, path = self.server, urlsplit(self.path).path
        site.visits.append((path, self.headers))
        page = site.pages.get(path, "<p>Thank you.")
        if path == "/scripts":
            self._stream_scripts()
        elif page == "hang":
            site.closing.wait()
        elif page == "drop":
            self.close_connection = True
        else:
            self._answer(*((200, {}, f"<!doctype html>{page}") if isinstance(page, str) else page))
        if path == "/ran":
            site.ran.release()

    def _answer(self, status, headers, body):
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html; charset=utf-8"} | headers).items():
            self.send_header(name, value)
        if self.server.keeps_alive and body:
            self.send_header("Content-Length", len(body.encode()))
        self.end_headers()
        self.wfile.write(body.encode())

    def _stream_scripts(self):
        self._answer(200, {"Content-Type": "text/event-stream"}, "")
        while not self.server.closing.is_set():
            with suppress(queue.Empty):
                self.wfile.write(f"data: {self.server.scripts.get(timeout=0.05)}\n\n".encode())

    def log_message(self, *_):
        pass
