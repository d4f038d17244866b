"""The two neural networks that find people's names, on ONNX Runtime. This module is slow to import."""

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from tokenizers import Tokenizer, models

from pawl.gateway.masking.detection.name_model import files
from pawl.gateway.masking.detection.text_forms import Span

_FATAL_ONLY = 4
T = TypeVar("T")


class OnnxNetwork:
    """An ONNX network that runs one input at a time from a queue, so short texts get turns during a long one."""

    def __init__(self, path: Path, threads: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at import
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the server needs those cores too
        self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._queue = ThreadPoolExecutor(1, "pawl-name-model")

    def run(self, **inputs: Any) -> Any:
        [output] = self._queue.submit(self._session.run, None, inputs).result()
        return output


def in_windows(items: Sequence[T], score: Callable[[Sequence[T]], list[float]], size: int, margin: int) -> list[float]:
    """Return a score for each item, calling `score` on overlapping windows so each has `margin` items of context."""
    scores: list[float] = []
    while len(scores) < len(items):
        start = max(0, len(scores) - margin)
        window = score(items[start : start + size])
        scores += window[len(scores) - start : None if start + size >= len(items) else -margin]
    return scores


def likely_runs(scores: Sequence[float], *, peak: float, floor: float) -> Iterator[Span]:
    """Find each stretch of consecutive scores above `floor` in which at least one score reaches `peak`."""
    start = 0
    for _, group in groupby(scores, lambda score: score > floor):
        run = list(group)
        if max(run) >= peak:
            yield start, start + len(run)
        start += len(run)


_LETTER = "A-Za-zÀ-ÖØ-öø-ɏḀ-ỿ"
_WORD = re.compile(
    rf"https?://[!-~]+|[{_LETTER}0-9_.+-]{{1,64}}@[A-Za-z0-9-]+\.[A-Za-z0-9.-]+|[{_LETTER}0-9_\u0300-\u036f]+"
    rf"|[^\W{_LETTER}0-9_]+|([^\s\0])\1*"
)
_ALPHABETIC = re.compile(rf"[{_LETTER}\u0300-\u036f]{{1,30}}")
_NAMES_THAT_ARE_WORDS = frozenset(
    {"art", "bill", "chase", "dawn", "drew", "faith", "hope", "hunter", "joy", "mark", "may", "rich", "rose", "will"}
)
_NEVER_NAMES = frozenset({"mr", "mrs", "ms", "miss", "dr", "prof", "sir", "pawl"})
_JOINERS = frozenset(".-'’")
_PERSON_LABELS = [3, 4]
_PEAK, _FLOOR = 0.4, 0.15
_SURE = 0.9
"""The probability needed to call a word in lower case a name."""
_CODE = frozenset('"=(:/')
"""Characters that mark the lower-case word before them as code (a key, function or path), not a person's name."""
_WINDOW, _MARGIN = 80, 8
_MAX_PIECES = 6
"""The most subword tokens kept of one word, so that the model's input stays within BERT's 512 tokens."""


class _Word(NamedTuple):
    start: int
    end: int
    typed: str
    shown: str
    """The word as given to the model, which may have been capitalised to look like a name."""

    @property
    def is_alphabetic(self) -> bool:
        return bool(_ALPHABETIC.fullmatch(self.typed))

    @property
    def is_capitalised(self) -> bool:
        return self.shown[0].isupper() and self.is_alphabetic


class EnglishNames:
    """Finds names in Latin letters with BERT."""

    def __init__(self, folder: Path, threads: int) -> None:
        pieces = (folder / files.ENGLISH_VOCABULARY).read_text(encoding="utf-8").split("\n")
        self._vocabulary = {piece: number for number, piece in enumerate(pieces) if piece}
        self._tokenizer = Tokenizer(models.WordPiece(self._vocabulary, unk_token="[UNK]")).compile()
        self._network = OnnxNetwork(folder / files.ENGLISH_NETWORK, threads)

    def find(self, sentence: str) -> Iterator[Span]:
        is_uncased = not any(word.istitle() and len(word) > 1 for word in _ALPHABETIC.findall(sentence)[1:])
        words = [
            _Word(*match.span(), match[0], match[1] or self._recased(match[0], is_uncased))
            for match in _WORD.finditer(sentence)
        ]
        scores = in_windows(words, self._score, _WINDOW, _MARGIN)
        for place, word in enumerate(words[1:-1], 1):
            if word.typed in _JOINERS and words[place - 1].end + 1 == words[place + 1].start:  # as in Brien-Smith
                scores[place] = min(scores[place - 1], scores[place + 1])
        for start, end in likely_runs(scores, peak=_PEAK, floor=_FLOOR):
            for name in _names_in(words[start:end]):
                if self._is_credible(name, max(scores[start:end]), sentence[name[-1].end : name[-1].end + 1]):
                    yield name[0].start, name[-1].end

    def _recased(self, word: str, is_uncased: bool) -> str:
        """Capitalise what may be a name typed all in one case. The model learnt from newspapers, and relies on case."""
        if not _ALPHABETIC.fullmatch(word) or len(word) < 3 or word in self._vocabulary:
            return word
        if word.isupper():
            return word.title()
        return word.title() if word.islower() and (is_uncased or word.title() in self._vocabulary) else word

    def _is_credible(self, name: Sequence[_Word], score: float, following: str) -> bool:
        if all(word.typed.islower() for word in name) and (score < _SURE or following in _CODE):
            return False
        return len(name) > 1 or self._can_stand_alone(name[0].typed)

    def _can_stand_alone(self, word: str) -> bool:
        """Tell whether a single word can be a person's name, and is not more likely a typo, rare word or acronym."""
        if word.islower() or word.isupper():
            return len(word) > 2 and word.title() in self._vocabulary and word.lower() not in self._vocabulary
        return word[0].isupper()

    def _score(self, words: Sequence[_Word]) -> list[float]:
        """Give each word's probability of being part of a name."""
        if not self._may_hold_name(words):
            return [0.0] * len(words)
        tokens, firsts = [self._vocabulary["[CLS]"]], []
        for word in words:
            firsts.append(len(tokens))
            pieces = self._tokenizer.encode(word.shown[:30]).ids
            tokens += pieces[: _MAX_PIECES if word.is_alphabetic else 1]
        tokens.append(self._vocabulary["[SEP]"])
        [labels] = self._network.run(
            tokens=np.array([tokens], np.int64), positions=np.arange(len(tokens), dtype=np.int64)
        )
        scores: list[float] = labels[firsts][:, _PERSON_LABELS].sum(axis=1).tolist()
        return scores

    def _may_hold_name(self, words: Sequence[_Word]) -> bool:
        """Tell whether any capitalised word could be a person's name. If none can, the slow model is skipped."""
        for place, word in enumerate(words):
            if not word.is_capitalised:
                continue
            neighbours = (*words[max(0, place - 1) : place], *words[place + 1 : place + 2])
            if not (self._can_stand_alone(word.typed) or any(each.is_capitalised for each in neighbours)):
                continue
            if not self._is_ordinary(word.shown) or (place and words[place - 1].shown.islower()):
                return True
        return False

    def _is_ordinary(self, word: str) -> bool:
        """Tell whether a word is usually written in lower case, going by its rank in BERT's vocabulary."""
        rank = self._vocabulary.get(word.lower())
        is_commoner = rank is not None and rank < self._vocabulary.get(word, len(self._vocabulary))
        return is_commoner and word.lower() not in _NAMES_THAT_ARE_WORDS


def _names_in(words: Sequence[_Word]) -> Iterator[list[_Word]]:
    """Split a sequence of words into names, at anything that cannot be in one: a comma, a number or a title."""
    name: list[_Word] = []
    for word in words:
        if word.is_alphabetic and word.typed.lower() not in _NEVER_NAMES:
            name.append(word)
        elif name and word.typed not in _JOINERS:
            yield name
            name = []
    if name:
        yield name


_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_DOTS = "·‧•・"
_NAME = re.compile(rf"[{_HAN}]{{2,}}(?:[{_DOTS}][{_HAN}]+)*|[{_HAN}](?:[{_DOTS}][{_HAN}]+)+")
_PUNCTUATION = dict.fromkeys(_DOTS, "·") | dict.fromkeys("\0\t", "，")
_CHINESE_PEAK, _CHINESE_FLOOR = 0.2, 0.1
_CHINESE_SURE = 0.9
"""The model's probability needed to treat a Chinese word as a name if it is also, say, a city."""
_CHINESE_WINDOW, _CHINESE_MARGIN = 400, 20


class ChineseNames:
    """Finds names in Chinese characters with LAC, a recurrent network under a conditional random field."""

    def __init__(self, folder: Path) -> None:
        tables = json.loads((folder / files.CHINESE_TABLES).read_text(encoding="utf-8"))
        self._characters: dict[str, int] = tables["characters"]
        self._spellings = str.maketrans(tables["simplified"] | _PUNCTUATION)
        self._name_tags: list[int] = tables["name_tags"]
        self._other_words = frozenset(tables["other_words"])
        weights = np.exp(np.array(tables["transitions"]))
        self._opening, self._closing, self._transitions = weights[0], weights[1], weights[2:]
        self._network = OnnxNetwork(folder / files.CHINESE_NETWORK, threads=1)

    def find(self, sentence: str) -> Iterator[Span]:
        if not _NAME.search(sentence):
            return
        sentence = sentence.translate(self._spellings)  # the model learnt from simplified characters
        scores = in_windows(sentence, self._score, _CHINESE_WINDOW, _CHINESE_MARGIN)
        for start, end in likely_runs(scores, peak=_CHINESE_PEAK, floor=_CHINESE_FLOOR):
            for name in _NAME.finditer(sentence, start, end):
                needed = _CHINESE_SURE if name[0] in self._other_words else _CHINESE_PEAK
                if max(scores[name.start() : name.end()]) >= needed:
                    yield name.span()

    def _score(self, characters: Sequence[str]) -> list[float]:
        """Give each character's probability of being part of a name, by the forward-backward algorithm."""
        unknown = self._characters["OOV"]
        numbers = np.array([[self._characters.get(character, unknown)] for character in characters], np.int64)
        scores = self._network.run(characters=numbers)[:, 0].astype(np.float64)
        emissions = np.exp(scores - scores.max(axis=1, keepdims=True))
        forward, backward = np.empty_like(emissions), np.empty_like(emissions)
        before, after = self._opening, self._closing
        for place in range(len(emissions)):
            forward[place], backward[-1 - place] = before * emissions[place], after
            before, after = forward[place] @ self._transitions, self._transitions @ (after * emissions[-1 - place])
            before, after = before / before.sum(), after / after.sum()
        tags = forward * backward
        probabilities: list[float] = (tags[:, self._name_tags].sum(axis=1) / tags.sum(axis=1)).tolist()
        return probabilities
