"""The workspace's models. Each request is one attempt: retries, fallback and corrections belong to the kernel."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from pawl.domain.errors import suggest
from pawl.domain.models import ModelError, Peek, Prompt, Turn
from pawl.egress.tls import Tls
from pawl.model_runtime.client import Client
from pawl.model_runtime.completion import Completion
from pawl.model_runtime.drafts import answer_so_far, began_in_thought
from pawl.model_runtime.embedded import EmbeddedServer
from pawl.model_runtime.parsing import parse
from pawl.model_runtime.probing import Probe, advise, context_length, find_style
from pawl.model_runtime.rendering import Style, render
from pawl.model_runtime.waiting import Line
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
        self._styles: dict[str, Style] = {name: m.calling for name, m in models.items() if m.calling != "auto"}
        self._contexts: dict[str, int] = {}
        self._opens_thinking = {name for name, model in models.items() if model.thinking}
        self._finding_style = {name: asyncio.Lock() for name in models}
        self._lines = {name: Line(model.concurrent) for name, model in models.items()}

    async def start(self) -> None:
        """Start every embedded model, however long its download takes, or raise `ModelError`."""
        for server in self._servers.values():
            await server.client()

    async def complete(self, name: str, prompt: Prompt, offer: Callable[[Peek], None] | None = None) -> Turn:
        """Ask once, or raise `ModelError`. Cancelling the task closes the request."""
        model, completion = self._model(name), Completion()
        line = self._lines[name]
        async with line.place(prompt.cache_salt or ""), _deadline(name, model, line):  # each tenant has its own salt
            client = await self._client(name)
            request = render(prompt, model, await self._style(name, client))
            context = await self._context(name, client) if prompt.asks_context else None
            if offer:
                offer(partial(answer_so_far, completion, request, opens_thinking=name in self._opens_thinking))
            await client.chat(request, completion)
        if began_in_thought(completion):
            self._opens_thinking.add(name)
        return parse(completion, prompt, request).model_copy(update={"context": context})

    async def probe(self, name: str) -> Probe:
        """Find out afresh what the model's server can do, or raise `ModelError`."""
        model = self._model(name)
        client = await self._client(name)
        started = time.monotonic()
        async with _deadline(name, model, self._lines[name]):
            finding = await find_style(client, model)
            context = context_length(model, await client.listing())
        seconds = time.monotonic() - started
        return Probe(
            client.address, finding.served_by, finding.style, context, seconds, advise(model, finding, context)
        )

    async def close(self) -> None:
        for server in self._servers.values():
            await server.close()
        while self._clients:
            await self._clients.popitem()[1].close()

    def _model(self, name: str) -> Model:
        if name not in self._models:
            raise ModelError("refused", f"pawl.yaml has no model '{name}'. {suggest(name, self._models)}")
        return self._models[name]

    async def _client(self, name: str) -> Client:
        model = self._models[name]
        if model.embedded:
            return await self._servers[model.embedded].client()
        if name not in self._clients:
            key = model.api_key.get_secret_value() if model.api_key else ""
            tls = Tls(self._root, model.ca_file, model.network.ca_file)
            self._clients[name] = Client(model.base_url or "", key, tls, model.network)
        return self._clients[name]

    async def _context(self, name: str, client: Client) -> int | None:
        if name not in self._contexts and (length := context_length(self._models[name], await client.listing())):
            self._contexts[name] = length
        return self._contexts.get(name)

    async def _style(self, name: str, client: Client) -> Style:
        async with self._finding_style[name]:
            if name not in self._styles:
                self._styles[name] = (await find_style(client, self._models[name])).style
        return self._styles[name]


@asynccontextmanager
async def _deadline(name: str, model: Model, line: Line) -> AsyncIterator[None]:
    try:
        async with line.deadline(model.timeout):
            yield
    except TimeoutError:
        problem = f"The model '{name}' did not finish within {model.timeout:g} s."
        raise ModelError("unavailable", f"{problem} Raise its 'timeout', or check the server's load.") from None
