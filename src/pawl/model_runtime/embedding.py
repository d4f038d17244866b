"""The interface of embedding models, and a client for a remote one. Calls block, so run them in a thread."""

import asyncio
import json
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import httpx2
import numpy as np

from pawl.domain.knowledge import Stopped, Vector
from pawl.domain.models import ModelError
from pawl.model_runtime.client import ModelClient, classify, explanation, read_text
from pawl.model_runtime.config import Embeddings
from pawl.net.tls import Tls

_BATCH = 32
_MAX_BODY_BYTES = 32 * 2**20
_POLL_SECONDS = 0.02
_REMEDIES = {
    "overflow": "Lower 'passage_size' under 'knowledge', or serve a model with a longer context.",
    "unavailable": "Check the server's load and its log.",
    "refused": "Check 'base_url', 'model' and 'api_key' under 'embeddings'.",
}


class EmbeddingModel(Protocol):
    name: str

    def download(self) -> None:
        """Download any of the model's files that are not on this machine yet."""

    def embed(self, texts: Sequence[str], stop: threading.Event) -> list[Vector]:
        """Return a unit vector for each text. Raises `PawlError`, or `Stopped` once `stop` is set."""


def unit_vectors(rows: object) -> list[Vector]:
    """Scale each row to length 1 and pack it as float32 bytes. Raises `ValueError`."""
    with np.errstate(all="ignore"):
        matrix = np.asarray(rows, dtype=np.float32)
        matrix = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
    if matrix.ndim != 2 or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError("these are not vectors with a direction")
    return [row.tobytes() for row in matrix]


class ServedModel:
    """An embedding model behind an OpenAI-compatible server."""

    def __init__(self, settings: Embeddings, root: Path) -> None:
        self.name = settings.model or ""
        self._settings = settings
        self._tls = Tls(root, settings.ca_file, settings.network.ca_file)

    def download(self) -> None:
        pass

    def embed(self, texts: Sequence[str], stop: threading.Event) -> list[Vector]:
        return asyncio.run(self._until_stopped(texts, stop))

    async def _until_stopped(self, texts: Sequence[str], stop: threading.Event) -> list[Vector]:
        work = asyncio.create_task(self._ask(texts))
        while not stop.is_set():
            if (await asyncio.wait([work], timeout=_POLL_SECONDS))[0]:
                return work.result()
        raise Stopped  # the end of the loop cancels the work, which closes its connection

    async def _ask(self, texts: Sequence[str]) -> list[Vector]:
        settings, vectors = self._settings, []
        key = settings.api_key.get_secret_value() if settings.api_key else ""
        client = _EmbeddingClient(settings.base_url or "", key, self._tls, settings.network)
        try:
            for start in range(0, len(texts), _BATCH):
                async with asyncio.timeout(settings.timeout):
                    vectors += await client.embed(self.name, texts[start : start + _BATCH])
        except TimeoutError:
            problem = f"The embedding model did not answer within {settings.timeout:g} s."
            raise ModelError("unavailable", f"{problem} Raise its 'timeout', or check the server's load.") from None
        finally:
            await client.close()
        return vectors


class _EmbeddingClient(ModelClient):
    async def embed(self, model: str, texts: Sequence[str]) -> list[Vector]:
        request = {"model": model, "input": list(texts), "encoding_format": "float"}
        try:
            async with self._http.stream("POST", self._at("embeddings"), json=request) as response:
                text = await read_text(response, _MAX_BODY_BYTES)
        except httpx2.HTTPError as error:
            raise self._connection_error(error) from None
        status = response.status_code
        if not response.is_success:
            failure = classify(status, text)[0]
            raise self._error(failure, f"answered {status}: {self._quote(explanation(text))}", _REMEDIES[failure])
        try:
            rows = {entry["index"]: entry["embedding"] for entry in json.loads(text)["data"]}
            return unit_vectors([rows[index] for index in range(len(texts))])
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise self._error("refused", "did not send a vector for each text", _REMEDIES["refused"]) from None
