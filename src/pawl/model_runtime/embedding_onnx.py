"""An embedding model in this process, on ONNX Runtime."""

import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pawl.domain.errors import Conflict, PawlError
from pawl.domain.knowledge import Stopped, Vector
from pawl.model_runtime.config import Onnx
from pawl.model_runtime.embedding import unit_vectors
from pawl.model_runtime.weights import REPOSITORY, downloading, open_hub, summarize

_TOKENIZER = "tokenizer.json"
_FATAL_ONLY = 4


class OnnxModel:
    """An embedding model that runs in this process.

    It takes one text at a time: on a CPU a batch gains little, and would make a vector depend on
    its neighbours.
    """

    def __init__(self, settings: Onnx, root: Path) -> None:
        self.name = settings.source
        self._settings = settings
        self._folder = root / os.path.expanduser(settings.source)  # noqa: PTH111 (Path's raises on an unknown user)
        self._loading = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    def download(self) -> None:
        remedy = "Check the network, or set embeddings.embedded.source to another model or to a folder."
        for name in (_TOKENIZER, self._settings.file):
            if not self._find(name):
                with downloading(f"{name} of {self.name}", remedy) as hub:
                    hub.hf_hub_download(self.name, name)

    def embed(self, texts: Sequence[str], stop: threading.Event) -> list[Vector]:
        with self._loading:
            tokenizer, session = self._loaded = self._loaded or self._load()
        vectors = []
        for text in texts:
            if stop.is_set():
                raise Stopped
            try:
                vectors += unit_vectors([self._run(session, tokenizer.encode(text))])
            except Exception as error:  # ONNX Runtime's have no base class of their own
                remedy = "Check that it is a text embedding model, and that it takes 'max_tokens' tokens."
                raise PawlError(f"The embedding model {self.name} failed ({summarize(error)}). {remedy}") from None
        return vectors

    def _run(self, session: Any, tokens: Any) -> Any:
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        inputs = {each.name: np.array([given[each.name]], dtype=np.int64) for each in session.get_inputs()}
        names = [each.name for each in session.get_outputs()]
        [[output]] = session.run(["sentence_embedding" if "sentence_embedding" in names else names[0]], inputs)
        if output.ndim == 1:  # the model has pooled it
            return output
        return output[0] if self._settings.pooling == "cls" else output.mean(axis=0)

    def _find(self, name: str) -> str | None:
        """Return the local path of a model's file, or None if it has yet to be downloaded."""
        if (self._folder / name).is_file():
            return str(self._folder / name)
        if self._folder.is_dir() or not REPOSITORY.fullmatch(self.name):
            remedy = "Set 'source' to a hub's owner/name, or to a folder with tokenizer.json and the model's 'file'."
            raise PawlError(f"There is no embedding model's file at {self._folder / name}. {remedy}")
        cached = open_hub().try_to_load_from_cache(self.name, name)
        return cached if isinstance(cached, str) else None

    def _load(self) -> tuple[Any, Any]:
        words, weights = self._find(_TOKENIZER), self._find(self._settings.file)
        if not (words and weights):
            message = f"{self.name} is not on this machine. `pawl knowledge rebuild` downloads it."
            raise Conflict(message, code="rebuild_required")
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at import
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self._settings.threads or 0
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the server needs those cores too
        try:
            tokenizer = Tokenizer.from_file(words)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(max_length=self._settings.max_tokens)
            providers = ["CPUExecutionProvider"]
            return tokenizer.compile(), onnxruntime.InferenceSession(weights, options, providers=providers)
        except Exception as error:
            raise PawlError(f"{self.name} cannot be loaded ({summarize(error)}). Fetch its files again.") from None
