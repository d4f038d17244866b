import threading

import httpx2
import pytest
import uvicorn

from pawl import Client
from pawl.api.app import create_app
from pawl.console.app import SecurityHeadersMiddleware
from tests.support.bench import until

_IDLE_APPS = []


def _app_for(system):
    """One that an earlier test has finished with, if there is one: preparing its routes takes a second."""
    app = _IDLE_APPS.pop() if _IDLE_APPS else create_app(system)
    console = next(
        route.app.app for route in app.routes if isinstance(getattr(route, "app", None), SecurityHeadersMiddleware)
    )
    app.state.system = console.state.system = system
    app.state.draining = app.state.closing = False
    return app


class Api:
    """The API of a bench, on a loopback socket. It starts on first use, so that a test can first change the files."""

    def __init__(self, bench):
        self.bench = bench
        self._server = None
        self._http = httpx2.Client(trust_env=False, timeout=60)

    @property
    def url(self):
        if self._server is None:
            app = self._app = _app_for(self.bench.serve().system)
            self._server = uvicorn.Server(uvicorn.Config(app, port=0, log_config=None, timeout_graceful_shutdown=1))
            self._thread = threading.Thread(target=self._server.run, daemon=True)
            self._thread.start()
            until(lambda: self._server.started)
        return f"http://127.0.0.1:{self._server.servers[0].sockets[0].getsockname()[1]}"

    def headers(self, user, *roles, **options):
        return {"Authorization": f"Bearer {self.bench.key(user, *roles, **options).key}"}

    def send(self, method, path, *, by=None, headers=None, **options):
        """As the requester, unless `by` gives other credentials."""
        credentials = self.headers("ann") if by is None else by
        return self._http.request(method, self.url + path, headers=credentials | (headers or {}), **options)

    def client(self, user, *roles):
        return Client(self.url, self.bench.key(user, *roles).key)

    def close(self):
        self._http.close()
        if self._server:
            self._server.should_exit = True
            self._thread.join()
            _IDLE_APPS.append(self._app)


@pytest.fixture
def api_on_each_store(bench):
    api = Api(bench)
    yield api
    api.close()


@pytest.fixture
def api(sqlite_bench):
    api = Api(sqlite_bench)
    yield api
    api.close()
