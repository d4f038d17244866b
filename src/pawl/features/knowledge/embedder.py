"""Calling the embedding model with redacted text, and never with data classified above its configured limit."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from pawl.domain.classification import Classification, exceeds
from pawl.domain.errors import InvalidRequest
from pawl.domain.knowledge import Embedding, Signature
from pawl.gateway.masking.scanner import Scanned
from pawl.model_runtime.config import Embeddings, Onnx
from pawl.model_runtime.embedding import EmbeddingModel, ServedModel
from pawl.model_runtime.embedding_onnx import OnnxModel

_PROBE = "The pawl holds the wheel. 棘爪卡住棘轮。"
"""A fixed sentence added to every embedding request: a different vector for it means a different model.

It must never change.
"""


class GatedEmbedder:
    """An `Embedder` that redacts each text, and refuses data classified too highly."""

    def __init__(self, settings: Embeddings, root: Path, redact: Callable[[str], str]) -> None:
        self._settings = settings
        self._redact = redact
        self._model: EmbeddingModel = (
            ServedModel(settings, root) if settings.base_url else OnnxModel(settings.embedded or Onnx(), root)
        )

    def download(self) -> None:
        self._model.download()

    def accepts(self, classification: Classification) -> bool:
        return not exceeds(classification, self._settings.highest_class)

    def embed_passages(
        self, texts: Sequence[str], classification: Classification, stop: threading.Event | None = None
    ) -> Embedding:
        return self._embed(self._settings.passage_prefix, texts, classification, stop or threading.Event())

    def embed_query(self, text: str, classification: Classification, stop: threading.Event) -> Embedding:
        return self._embed(self._settings.query_prefix, [text], classification, stop)

    def _embed(
        self, prefix: str, texts: Sequence[str], classification: Classification, stop: threading.Event
    ) -> Embedding:
        if not self.accepts(classification):
            raise InvalidRequest(
                f"It is {classification}, and the embedding model may see {self._settings.highest_class} data at most. "
                "Raise 'ceiling' under 'embeddings', or use an embedded model.",
                code="above_ceiling",
            )
        sent = [
            self._settings.passage_prefix + _PROBE,
            *(prefix + self._redact(_without_marked_values(text)) for text in texts),
        ]
        probe, *vectors = self._model.embed(sent, stop)
        return Embedding(vectors, Signature(self._model.name, probe))


def _without_marked_values(text: str) -> str:
    """Replace each value that a run had masked with the name of its kind, as detecting it again could fail."""
    for start, end, kind, _ in reversed(text.findings) if isinstance(text, Scanned) else ():
        text = f"{text[:start]}[{kind.upper()}]{text[end:]}"
    return text
