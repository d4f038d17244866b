"""Names in Chinese characters, found by LAC: a recurrent network under a conditional random field."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from pawl.gateway.masking.detection.name_model import files
from pawl.gateway.masking.detection.name_model.runtime import Network
from pawl.gateway.masking.detection.name_model.spans import Span, in_windows, likely_runs

_HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_DOTS = "·‧•・"
_NAME = re.compile(rf"[{_HAN}]{{2,}}(?:[{_DOTS}][{_HAN}]+)*|[{_HAN}](?:[{_DOTS}][{_HAN}]+)+")
_PUNCTUATION = dict.fromkeys(_DOTS, "·") | dict.fromkeys("\0\t", "，")
_PEAK, _FLOOR = 0.2, 0.1
_SURE = 0.9
"""What it takes to call a word a name, if the dictionary has it as something else, such as a city."""
_WINDOW, _MARGIN = 400, 20


class Chinese:
    def __init__(self, folder: Path) -> None:
        tables = json.loads((folder / files.CHINESE_TABLES).read_text(encoding="utf-8"))
        self._characters: dict[str, int] = tables["characters"]
        self._spellings = str.maketrans(tables["simplified"] | _PUNCTUATION)
        self._name_tags: list[int] = tables["name_tags"]
        self._other_words = frozenset(tables["other_words"])
        weights = np.exp(np.array(tables["transitions"]))
        self._opening, self._closing, self._transitions = weights[0], weights[1], weights[2:]
        self._network = Network(folder / files.CHINESE_NETWORK, threads=1)

    def find(self, sentence: str) -> Iterator[Span]:
        if not _NAME.search(sentence):
            return
        sentence = sentence.translate(self._spellings)  # the model learnt from simplified characters
        scores = in_windows(sentence, self._score, _WINDOW, _MARGIN)
        for start, end in likely_runs(scores, peak=_PEAK, floor=_FLOOR):
            for name in _NAME.finditer(sentence, start, end):
                needed = _SURE if name[0] in self._other_words else _PEAK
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
