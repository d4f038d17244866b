"""Names and addresses, from Presidio and a spaCy model that is already installed."""

import threading
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from pawl.domain.errors import PawlError
from pawl.domain.findings import Finding
from pawl.workspace.sections.masking import PresidioSettings

_ENTITIES = {"name": "PERSON", "address": "LOCATION"}
_LABELS = {"PERSON": "PERSON", "PER": "PERSON", "GPE": "LOCATION", "LOC": "LOCATION", "FAC": "LOCATION"}
# spaCy's memory grows with the length of a text, and it refuses a million characters.
_WINDOW = 20_000
_OVERLAP = 200


class Presidio:
    """Uses one recogniser and no `AnalyzerEngine`, whose defaults download models and the public suffix list."""

    def __init__(self, settings: PresidioSettings, root: Path) -> None:
        try:
            spacy = import_module("spacy")
            from presidio_analyzer.nlp_engine import NerModelConfiguration, SpacyNlpEngine
            from presidio_analyzer.predefined_recognizers import SpacyRecognizer
        except ImportError as error:
            raise PawlError(
                f"masking.presidio is set, but Presidio cannot be imported: {error}. "
                "Install it with: pip install 'pawl-os[presidio]'"
            ) from None
        folder = root / (settings.model or "")
        try:
            model = spacy.load(folder if folder.is_dir() else settings.model)
        except (OSError, ValueError, ImportError, AttributeError, TypeError):
            raise PawlError(
                f"The spaCy model '{settings.model}' is not installed or cannot be loaded, and Pawl downloads none. "
                "Install its package, or give its folder as masking.presidio.model."
            ) from None
        if "ner" not in model.pipe_names:
            raise PawlError(f"The spaCy model '{settings.model}' finds no names. Use one with an 'ner' component.")
        self._language = model.lang
        self._kinds = {_ENTITIES[kind]: kind for kind in settings.kinds}
        ignored = [label for label in model.get_pipe("ner").labels if label not in _LABELS]
        self._engine = SpacyNlpEngine(
            models=[{"lang_code": model.lang, "model_name": settings.model}],
            ner_model_configuration=NerModelConfiguration(
                model_to_presidio_entity_mapping=_LABELS, labels_to_ignore=ignored
            ),
        )
        self._engine.nlp = {model.lang: model}  # in place of load(), which downloads what it cannot find
        self._recogniser = SpacyRecognizer(supported_language=model.lang, supported_entities=list(self._kinds))
        self._lock = threading.Lock()

    def find(self, text: str) -> Iterator[Finding]:
        for offset in range(0, len(text), _WINDOW - _OVERLAP):
            window = text[offset : offset + _WINDOW].replace("\0", " ")
            if not any(map(str.isalpha, window)):
                continue
            with self._lock:
                artifacts = self._engine.process_text(window, self._language)
                results = self._recogniser.analyze(window, list(self._kinds), artifacts)
            for result in results:
                written = window[result.start : result.end]
                if normal := " ".join(written.split()):
                    end = offset + result.start + len(written.rstrip())
                    yield Finding(end - len(written.strip()), end, self._kinds[result.entity_type], normal)
