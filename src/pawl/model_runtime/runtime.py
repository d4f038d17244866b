"""Serves requests to the workspace's models, with queues and deadlines.

Each request is one attempt: retries, fallback and corrections belong to the kernel.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from pawl.domain.errors import suggest
from pawl.domain.models import ModelError, Peek, Prompt, Turn
from pawl.model_runtime.capabilities import NO_CACHE_SALT, ModelProbe, advise
from pawl.model_runtime.client import ModelClient
from pawl.model_runtime.embedded import EmbeddedServer
from pawl.model_runtime.endpoint import Endpoint
from pawl.net.tls import Tls
from pawl.workspace.settings import Embedded, Model


class RequestQueue:
    """Limits concurrent requests to one model, and times them so that queueing is not mistaken for a timeout."""

    def __init__(self, concurrent: int | None) -> None:
        self._concurrent = concurrent
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}
        self._since: dict[object, float] = {}
        """For each request in flight, in the order sent, the time from which its timeout is counted."""

    @asynccontextmanager
    async def place(self, tenant: str) -> AsyncIterator[None]:
        """Wait for a free request slot and hold it. The tenant with the fewest slots in use goes first."""
        if self._concurrent is None:
            yield
            return
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(tenant, deque()).append(granted)
        self._grant()
        try:
            await granted
            yield
        finally:
            if not granted.cancelled():
                self._held[tenant] -= 1
                self._grant()

    @asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Time out a model request after `seconds`. The clock restarts when a request queued ahead of it finishes."""
        loop, request = asyncio.get_running_loop(), object()
        async with asyncio.timeout(None) as timeout:
            timer: asyncio.TimerHandle

            def check() -> None:
                nonlocal timer
                if (due := self._since[request] + seconds) > loop.time():
                    timer = loop.call_at(due, check)
                else:
                    timeout.reschedule(due)

            self._since[request], timer = loop.time(), loop.call_later(seconds, check)
            try:
                yield
                sent = list(self._since)
                self._since.update(dict.fromkeys(sent[sent.index(request) :], loop.time()))
            finally:
                timer.cancel()
                del self._since[request]

    def _grant(self) -> None:
        while self._waiting and self._held.total() < (self._concurrent or 0):
            tenant = min(self._waiting, key=self._held.__getitem__)
            queue = self._waiting.pop(tenant)
            granted = queue.popleft()
            if queue:
                self._waiting[tenant] = queue  # at the back, so that equals take turns
            if not granted.cancelled():
                self._held[tenant] += 1
                granted.set_result(None)


class ModelRuntime:
    """A fixed set of models, each connected to or started on first use. It serves one event loop."""

    def __init__(self, models: Mapping[str, Model], root: Path) -> None:
        self._models = dict(models)
        self._root = root
        self._clients: dict[str, ModelClient] = {}
        # Entries that differ only in sampling share one copy of the weights.
        self._servers: dict[Embedded, EmbeddedServer] = {
            model.embedded: EmbeddedServer(model.embedded, root) for model in models.values() if model.embedded
        }
        self._endpoints = {name: Endpoint(name, model) for name, model in models.items()}
        self._queues = {name: RequestQueue(model.concurrent) for name, model in models.items()}

    async def start(self) -> None:
        """Start every embedded model, however long its download takes, or raise `ModelError`."""
        for server in self._servers.values():
            await server.client()

    async def complete(self, name: str, prompt: Prompt, offer: Callable[[Peek], None] | None = None) -> Turn:
        """Send a prompt to the named model once, or raise `ModelError`. Cancelling closes the request."""
        endpoint, queue = self._endpoint(name), self._queues[name]
        # Each tenant has its own salt.
        async with queue.place(prompt.cache_salt or ""), _deadline(name, endpoint.model, queue):
            return await endpoint.complete(await self._client(name), prompt, offer)

    async def probe(self, name: str) -> ModelProbe:
        """Find out afresh what the model's server can do, or raise `ModelError`."""
        endpoint = self._endpoint(name)
        client = await self._client(name)
        started = time.monotonic()
        async with _deadline(name, endpoint.model, self._queues[name]):
            finding = await endpoint.probe(client)
        seconds = time.monotonic() - started
        advice = advise(endpoint.model, endpoint.family, finding, endpoint.context)
        is_salted = "cache_salt" not in endpoint.dialect.refused
        if not is_salted:
            advice += (NO_CACHE_SALT,)
        return ModelProbe(
            client.address, finding.served_by, finding.style, endpoint.context, seconds, advice, is_salted
        )

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()
        while self._clients:
            await self._clients.popitem()[1].close()

    def _endpoint(self, name: str) -> Endpoint:
        if name not in self._models:
            raise ModelError("refused", f"pawl.yaml has no model '{name}'. {suggest(name, self._models)}")
        return self._endpoints[name]

    async def _client(self, name: str) -> ModelClient:
        model = self._models[name]
        if model.embedded:
            return await self._servers[model.embedded].client()
        if name not in self._clients:
            key = model.api_key.get_secret_value() if model.api_key else ""
            tls = Tls(self._root, model.ca_file, model.network.ca_file)
            self._clients[name] = ModelClient(model.base_url or "", key, tls, model.network)
        return self._clients[name]


@asynccontextmanager
async def _deadline(name: str, model: Model, queue: RequestQueue) -> AsyncIterator[None]:
    try:
        async with queue.deadline(model.timeout):
            yield
    except TimeoutError:
        problem = f"The model '{name}' did not finish within {model.timeout:g} s."
        raise ModelError("unavailable", f"{problem} Raise its 'timeout', or check the server's load.") from None


class ReloadingModels:
    """Sends prompts to the workspace's models, and picks up changes to their settings without a restart.

    A changed model gets a new `ModelRuntime`, and its old one closes after its last request.
    """

    def __init__(self, settings: Callable[[], Mapping[str, Model]], root: Path) -> None:
        self._settings = settings
        self._root = root
        self._models = settings()
        self._first = ModelRuntime(self._models, root)
        self._runtimes = dict.fromkeys(self._models, self._first)
        self._requests = Counter({self._first: 0})
        """The number of requests in flight in each `ModelRuntime`, so that a replaced one is closed only when idle."""

    async def start(self) -> None:
        await self._first.start()

    async def complete(self, name: str, prompt: Prompt, offer: Callable[[Peek], None] | None = None) -> Turn:
        if (models := self._settings()) is not self._models:
            self._adopt(models)
        runtime = self._runtimes.get(name) or ModelRuntime({}, self._root)  # which says that there is no such model
        self._requests[runtime] += 1
        try:
            return await runtime.complete(name, prompt, offer)
        finally:
            self._requests[runtime] -= 1
            await self._close_unused()

    async def close(self) -> None:
        while self._requests:
            await self._requests.popitem()[0].close()

    def _adopt(self, models: Mapping[str, Model]) -> None:
        if changed := {name: model for name, model in models.items() if model != self._models.get(name)}:
            runtime = ModelRuntime(changed, self._root)
            self._runtimes |= dict.fromkeys(changed, runtime)
            self._requests[runtime] = 0
        self._models = models

    async def _close_unused(self) -> None:
        for runtime in [each for each, count in self._requests.items() if not count]:
            if runtime not in self._runtimes.values() and self._requests.pop(runtime, None) is not None:
                await runtime.close()
