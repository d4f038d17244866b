"""The workspace's models. Each request is one attempt: retries, fallback and corrections belong to the kernel."""

import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from pawl.domain.errors import suggest
from pawl.domain.models import ModelError, Peek, Prompt, Turn
from pawl.model_runtime.client import Client
from pawl.model_runtime.embedded import EmbeddedServer
from pawl.model_runtime.endpoint import Endpoint
from pawl.model_runtime.probing import NO_CACHE_SALT, Probe, advise
from pawl.model_runtime.waiting import Line
from pawl.net.tls import Tls
from pawl.workspace.settings import Embedded, Model

__all__ = ["ModelRuntime", "Probe"]


class ModelRuntime:
    """Implements `Models`. It connects to a model, or starts it, on first use, and serves one event loop."""

    def __init__(self, models: Mapping[str, Model], root: Path) -> None:
        self._models = dict(models)
        self._root = root
        self._clients: dict[str, Client] = {}
        # Entries that differ only in sampling share one copy of the weights.
        self._servers: dict[Embedded, EmbeddedServer] = {
            model.embedded: EmbeddedServer(model.embedded, root) for model in models.values() if model.embedded
        }
        self._endpoints = {name: Endpoint(name, model) for name, model in models.items()}
        self._lines = {name: Line(model.concurrent) for name, model in models.items()}

    async def start(self) -> None:
        """Start every embedded model, however long its download takes, or raise `ModelError`."""
        for server in self._servers.values():
            await server.client()

    async def complete(self, name: str, prompt: Prompt, offer: Callable[[Peek], None] | None = None) -> Turn:
        """Ask once, or raise `ModelError`. Cancelling the task closes the request."""
        endpoint, line = self._endpoint(name), self._lines[name]
        # Each tenant has its own salt.
        async with line.place(prompt.cache_salt or ""), _deadline(name, endpoint.model, line):
            return await endpoint.complete(await self._client(name), prompt, offer)

    async def probe(self, name: str) -> Probe:
        """Find out afresh what the model's server can do, or raise `ModelError`."""
        endpoint = self._endpoint(name)
        client = await self._client(name)
        started = time.monotonic()
        async with _deadline(name, endpoint.model, self._lines[name]):
            finding = await endpoint.probe(client)
        seconds, is_salted = time.monotonic() - started, "cache_salt" not in endpoint.dialect.refused
        advice = advise(endpoint.model, endpoint.family, finding, endpoint.context) + (NO_CACHE_SALT,) * (not is_salted)
        return Probe(client.address, finding.served_by, finding.style, endpoint.context, seconds, advice, is_salted)

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()
        while self._clients:
            await self._clients.popitem()[1].close()

    def _endpoint(self, name: str) -> Endpoint:
        if name not in self._models:
            raise ModelError("refused", f"pawl.yaml has no model '{name}'. {suggest(name, self._models)}")
        return self._endpoints[name]

    async def _client(self, name: str) -> Client:
        model = self._models[name]
        if model.embedded:
            return await self._servers[model.embedded].client()
        if name not in self._clients:
            key = model.api_key.get_secret_value() if model.api_key else ""
            tls = Tls(self._root, model.ca_file, model.network.ca_file)
            self._clients[name] = Client(model.base_url or "", key, tls, model.network)
        return self._clients[name]


@asynccontextmanager
async def _deadline(name: str, model: Model, line: Line) -> AsyncIterator[None]:
    try:
        async with line.deadline(model.timeout):
            yield
    except TimeoutError:
        problem = f"The model '{name}' did not finish within {model.timeout:g} s."
        raise ModelError("unavailable", f"{problem} Raise its 'timeout', or check the server's load.") from None
