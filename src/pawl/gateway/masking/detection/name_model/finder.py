"""Finding names in a text of any length, in English, Chinese or both."""

import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path

from anyio import from_thread, to_thread

from pawl.domain.errors import PawlError
from pawl.gateway.masking.detection.fields import Certainty, field_named
from pawl.gateway.masking.detection.name_model import files
from pawl.gateway.masking.detection.structured_text import Tables
from pawl.gateway.masking.detection.text_forms import Span
from pawl.workspace.sections.masking import PresidioSettings

# A full stop after a capitalised word of up to four letters may belong to an initial or a title.
_SENTENCE_END = re.compile(
    r"[\r\n]+|(?<=[。！？])"
    r"|(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!\b[A-Z][a-z]\.)(?<!\b[A-Z][a-z]{2}\.)(?<!\b[A-Z][a-z]{3}\.) +"
)
_TWO_LETTERS = re.compile(r"[^\W\d_]{2}")
_IDENTIFIER = re.compile(r"[a-z_][A-Za-z0-9_.-]*|[A-Za-z_.-]*[0-9_][A-Za-z0-9_.:+-]*")
_FIELD_OF_A_THING = re.compile(
    r"(?:\b(?:city|town|country|state|province|region|district|product|brand|model|company|vendor|supplier|thing"
    r"|category|colou?r|currency|sku)s?|城市|省份?|国家|地区|商品|产品|品牌|型号|公司)(?: ?name|名称?)?\Z"
)
_ZEROS = str.maketrans("123456789", "0" * 9)
"""Turns each digit into 0, so that sentences that differ only in numbers share one cached model result."""
_LONGEST_VALUE = 60
_REMEMBERED_SENTENCES = 50_000


class NameFinder:
    """Finds people's names with neural networks, which load once per process. Threads may share one."""

    def __init__(self, settings: PresidioSettings, root: Path) -> None:
        """Locate the model's files. Raises `PawlError` if the model is not installed."""
        self.folder = files.locate(settings, root)
        self._threads = settings.threads or min(4, max(1, (os.cpu_count() or 1) // 2))

    def load(self) -> "_Models":
        """Load the networks, unless they are loaded. Raises `PawlError` if a file is damaged."""
        with _LOADING:
            return _load(self.folder, self._threads)

    def find(self, text: str, label: str = "", tables: Tables | None = None) -> list[Span]:
        """Find the names in a text. `label` names the text's field, and `tables` are its tables."""
        if (len(text) < 100 and _IDENTIFIER.fullmatch(text)) or not _TWO_LETTERS.search(text):
            return []
        if _is_settled(label, len(text)):
            return []
        if tables:
            text = _without_settled_cells(text, tables)
        with _outside_the_request_pool():
            models = self.load()
            return [(at + start, at + end) for at, each in _sentences(text) for start, end in models.find(each)]


class _Models:
    """The English and Chinese name-finding models, with a cache of recent sentences, which chats and tables repeat."""

    def __init__(self, folder: Path, threads: int) -> None:
        from pawl.gateway.masking.detection.name_model.networks import ChineseNames, EnglishNames

        self._languages = EnglishNames(folder, threads), ChineseNames(folder)
        self._recent: OrderedDict[bytes, tuple[Span, ...]] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, sentence: str) -> tuple[Span, ...]:
        sentence = sentence.translate(_ZEROS)
        key = blake2b(sentence.encode(errors="surrogatepass"), digest_size=16).digest()
        if (spans := self._recent.get(key)) is None:
            spans = tuple(span for language in self._languages for span in language.find(sentence))
            with self._lock:
                self._recent[key] = spans
                if len(self._recent) > _REMEMBERED_SENTENCES:
                    self._recent.popitem(last=False)
        return spans


_LOADING = threading.Lock()


@lru_cache(maxsize=1)
def _load(folder: Path, threads: int) -> _Models:
    try:
        return _Models(folder, threads)
    except Exception as error:  # ONNX Runtime's have no base class of their own
        message = f"The name model in {folder} cannot be loaded ({type(error).__name__}). Run `{files.DOWNLOAD}` again."
        raise PawlError(message, code="name_model_missing") from error


def _is_settled(label: str, length: int) -> bool:
    """Tell whether a short value needs no search for people's names, because its field, such as "city", is clear."""
    field = field_named(label)
    is_known = (field.kind and field.certainty is Certainty.SURE) or _FIELD_OF_A_THING.search(field.words)
    return length <= _LONGEST_VALUE and bool(is_known)


def _without_settled_cells(text: str, tables: Tables) -> str:
    def blank(word: re.Match[str]) -> str:
        cell = tables.cell_at(word.start())
        return "\0" * len(word[0]) if cell and _is_settled(cell.label, cell.end - cell.start) else word[0]

    return re.sub(r"\w+", blank, text)


def _sentences(text: str) -> Iterator[tuple[int, str]]:
    start = 0
    for end in _SENTENCE_END.finditer(text):
        yield start, text[start : end.start()]
        start = end.end()
    yield start, text[start:]


@contextmanager
def _outside_the_request_pool() -> Iterator[None]:
    """Enlarge the server's thread pool while this thread waits for the name model, so kill requests never queue."""

    def resize(by: int) -> None:
        to_thread.current_default_thread_limiter().total_tokens += by

    with ExitStack() as stack:
        with suppress(RuntimeError):  # this is not one of the server's threads
            from_thread.run_sync(resize, 1)
            stack.callback(from_thread.run_sync, resize, -1)
        yield
