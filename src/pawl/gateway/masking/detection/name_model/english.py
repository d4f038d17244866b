"""Names in Latin letters, found by BERT."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models

from pawl.gateway.masking.detection.name_model import files
from pawl.gateway.masking.detection.name_model.runtime import Network
from pawl.gateway.masking.detection.name_model.spans import Span, in_windows, likely_runs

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
"""What it takes to call a word in lower case a name."""
_CODE = frozenset('"=(:/')
"""A word in lower case that is directly followed by one of these is a key, a function or part of a path."""
_WINDOW, _MARGIN = 80, 8
_MAX_PIECES = 6
"""Of one word. With it, a window stays under BERT's 512 positions."""


class _Word(NamedTuple):
    start: int
    end: int
    typed: str
    shown: str
    """As the model reads it."""

    @property
    def is_alphabetic(self) -> bool:
        return bool(_ALPHABETIC.fullmatch(self.typed))

    @property
    def is_capitalised(self) -> bool:
        return self.shown[0].isupper() and self.is_alphabetic


class English:
    def __init__(self, folder: Path, threads: int) -> None:
        pieces = (folder / files.ENGLISH_VOCABULARY).read_text(encoding="utf-8").split("\n")
        self._vocabulary = {piece: number for number, piece in enumerate(pieces) if piece}
        self._tokenizer = Tokenizer(models.WordPiece(self._vocabulary, unk_token="[UNK]")).compile()
        self._network = Network(folder / files.ENGLISH_NETWORK, threads)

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
        """Rule out single words that are more likely to be a letter, a typing mistake, a rare word or an acronym."""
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
        """Say whether a capital letter is unexplained. Most sentences and fields have none, and need no model."""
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
        """Say whether a word is more common in lower case. The vocabulary is in order of frequency."""
        rank = self._vocabulary.get(word.lower())
        is_commoner = rank is not None and rank < self._vocabulary.get(word, len(self._vocabulary))
        return is_commoner and word.lower() not in _NAMES_THAT_ARE_WORDS


def _names_in(words: Sequence[_Word]) -> Iterator[list[_Word]]:
    """Split a run of words at whatever cannot be part of a name, such as a comma, a number or a title."""
    name: list[_Word] = []
    for word in words:
        if word.is_alphabetic and word.typed.lower() not in _NEVER_NAMES:
            name.append(word)
        elif name and word.typed not in _JOINERS:
            yield name
            name = []
    if name:
        yield name
