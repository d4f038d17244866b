"""Finding the values that a conversation has already masked, even where no detector would know them."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import accumulate
from typing import Self

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from pawl.domain.name_parts import CHINESE_TITLES, TITLES, name_words, split_address, split_name
from pawl.domain.placeholders import NAME_AND_ADDRESS, Finding, Values, parse_placeholder
from pawl.gateway.masking.detection.text_forms import PlainText, lower
from pawl.gateway.masking.detection.vocabulary import GRAMMAR, ORGANISATIONS, is_ordinary
from pawl.gateway.masking.vault import MAX_VALUES, Identity

_MAX_SPELLINGS = 4 * MAX_VALUES
_SHORTEST = 4
"""The fewest bytes that a masked value needs for later texts to be searched for it. Shorter ones match by chance."""
_SHORTEST_NUMBER = 7
_LONGEST_NAME_WORDS = 6
"""The most words that a masked name may have for each word, such as the surname, to be masked on its own too."""
_EXACT_KINDS = ("email", "secret")
"""The kinds not searched for with other case or punctuation: such an email is detected anyway, a secret is useless."""

_CHINESE = "\u3400-\u9fff"
_WITHIN_ASCII_WORD = re.compile(r"[A-Za-z0-9]{2}")
_WITHIN_WORD = re.compile(r"[^\W_\u3040-\u30ff\u3400-\u9fff]{2}|\w['’]t\b")
_GAP = re.compile(r"[\s,，-]+")
_SPACE_IN_CHINESE = re.compile(rf"(?<=[{_CHINESE}]) | (?=[{_CHINESE}])")
_IS_CHINESE = re.compile(f"[{_CHINESE}]")
_CAPITALISED_WORD = re.compile(r" [A-Z][a-z]+\b")
_BETWEEN_WORDS = re.compile(r",?\s?|[._+]")

values_of_this_run: ContextVar[Values | None] = ContextVar("values_of_this_run", default=None)
"""The masked values of the run whose tool is at work, so that the tool's logs can be redacted."""


class _LazySearch:
    """A growing set of strings to search for. Its search automaton is rebuilt only when a search needs it."""

    def __init__(self) -> None:
        self.known: dict[str, Identity] = {}
        self._automaton: AhoCorasick | None = None

    def add(self, text: str, identity: Identity) -> None:
        if text not in self.known:
            self.known[text], self._automaton = identity, None

    def find(self, text: str) -> list[Finding]:
        if not self.known:
            return []
        if self._automaton is None:
            # The default automaton takes quadratic time to build from a long value that repeats itself.
            self._automaton = AhoCorasick(
                self.known, MatchKind.LeftmostLongest, implementation=Implementation.ContiguousNFA
            )
        matches = self._automaton.find_matches_as_indexes(text)
        return [Finding(start, end, *self.known[text[start:end]]) for _, start, end in matches]


class KnownValueIndex:
    """Finds already masked values in text, also in another case, width or spacing, and names by a single word."""

    def __init__(self) -> None:
        self._spellings: dict[str, Identity] = {}
        """Maps each spelling of a masked value to its kind, such as phone, and its normalised form."""
        self._normals: dict[tuple[str, str], str] = {}
        """The normal form of each name and address, by kind and case-folded spelling."""
        self._regions: set[str] = set()
        """The cities, postcodes and similar parts of the addresses that have been masked."""
        self._exact, self._respelt, self._words = _LazySearch(), _LazySearch(), _LazySearch()

    @classmethod
    def of(cls, *known: Values) -> Self:
        index = cls()
        for values in known:
            for placeholder, value in list(values.items()):  # another thread may add one
                index.add_value(parse_placeholder(placeholder).kind, str(value.typed), value.normal)
        return index

    def add_value(self, kind: str, spelling: str, normal: str) -> None:
        """Add a masked value to search later texts for, both as it was spelt and in its normalised form."""
        if len(self._spellings) >= _MAX_SPELLINGS:
            return
        for text in (spelling, normal):
            if text not in self._spellings:
                self._spellings[text] = (kind, normal)
                self._learn(kind, text, normal)

    def identify(self, text: str) -> Identity | None:
        """Return the kind and normalised form of `text` if it was masked before, or is a word of a masked name."""
        is_word = not text.islower() and lower(text) in self._words.known
        return self._spellings.get(text) or (("name", self.normal_of("name", text, text)) if is_word else None)

    def normal_of(self, kind: str, spelling: str, otherwise: str) -> str:
        """Return the normalised form of a masked name or address that matches but for case or spacing.

        If there is none, return `otherwise`.
        """
        return self._normals.get((kind, _folded(spelling)), otherwise) if kind in NAME_AND_ADDRESS else otherwise

    def find(self, text: str) -> list[Finding]:
        """Find the previously masked values in a text, in no order. The findings may overlap."""
        found = [each for each in self._exact.find(text) if _stands_alone(_WITHIN_ASCII_WORD, text, each)]
        if not (self._respelt.known or self._words.known):
            return found
        plain, taken = PlainText(text), {each[:2] for each in found}
        lowered = lower(plain.text)
        for start, end, kind, _ in (*self._respellings(lowered), *self._mentions(plain.text, lowered)):
            if (span := plain.typed_span(start, end)) not in taken:
                spelling = plain.text[start:end]
                known = self._spellings.get(spelling, ("", ""))
                normal = known[1] if known[0] == kind else self.normal_of(kind, spelling, spelling)
                found.append(Finding(*span, kind, normal))
        return found

    def replace(self, text: str, replacement: Callable[[Finding], str]) -> str:
        """Replace each previously masked value in a text. Of two that overlap, the earlier, then longer, wins."""
        pieces, done = [], 0
        for found in sorted(self.find(text), key=lambda found: (found.start, -found.end)):
            if found.start >= done:
                pieces += [text[done : found.start], replacement(found)]
                done = found.end
        return "".join(pieces) + text[done:]

    def redact(self, text: str) -> str:
        """Replace each previously masked value with its kind, such as [EMAIL], where placeholders cannot be used."""
        return self.replace(text, lambda found: f"[{found.kind.upper()}]")

    def _learn(self, kind: str, text: str, normal: str) -> None:
        identity = kind, normal
        if kind in NAME_AND_ADDRESS:
            self._normals.setdefault((kind, _folded(text)), normal)
        if kind == "address":
            if text in self._regions:  # it was taken from an address, and on its own it tells of nobody
                return
            parts = split_address(text)
            self._regions.update(each for part, each in parts.items() if part != "street")
            if _is_long_enough(street := _GAP.sub("", lower(parts.get("street", "")))):
                self._respelt.add(street, identity)
        if kind == "name" and len(words := name_words(plain := PlainText(text).text)) <= _LONGEST_NAME_WORDS:
            for word in words:
                if word[0].isalpha() and (len(word) > 1 or _IS_CHINESE.match(word)):
                    self._normals.setdefault((kind, _folded(word)), word)
                    for form in _forms(word):
                        self._words.add(form, identity)
            if words == [plain] and plain.isalpha():  # "Mark" alone is as doubtful as in "Mark Jones"
                return
        if _is_long_enough(text):
            self._exact.add(text, identity)
            for form in () if kind in _EXACT_KINDS else _forms(PlainText(text).text):
                if _is_long_enough(joined := _GAP.sub("", form)):
                    self._respelt.add(joined, identity)

    def _respellings(self, lowered: str) -> Iterator[Finding]:
        """Find previously masked values that reappear with different spaces, commas or hyphens."""
        pieces = _GAP.split(lowered) if self._respelt.known else []
        if not (matches := self._respelt.find("".join(pieces))):
            return
        joined_starts = [0, *accumulate(map(len, pieces))]
        starts = [0, *(gap.end() for gap in _GAP.finditer(lowered))]

        def position(joined: int) -> int:
            piece = bisect_right(joined_starts, joined) - 1
            return starts[piece] + joined - joined_starts[piece]

        for match in matches:
            found = match._replace(start=position(match.start), end=position(match.end - 1) + 1)
            spelling = lowered[found.start : found.end]
            is_a_list = found.kind != "address" and ("," in spelling or "，" in spelling)
            if not is_a_list and _stands_alone(_WITHIN_WORD, lowered, found):
                yield found

    def _mentions(self, text: str, lowered: str) -> Iterator[Finding]:
        words = [each for each in self._words.find(lowered) if _stands_alone(_WITHIN_WORD, lowered, each)]
        for at, word in enumerate(words):
            neighbours = zip(words[max(0, at - 1) : at + 1], words[max(1, at) : at + 2], strict=False)
            is_beside = any(_BETWEEN_WORDS.fullmatch(text, left.end, right.start) for left, right in neighbours)
            surname = _CAPITALISED_WORD.match(text, word.end)
            is_full_name_nearby = surname and at + 1 < len(words) and words[at + 1].start <= surname.end() + 1
            if surname and not (is_beside or is_full_name_nearby) and self._is_a_first_name_only(text, word):
                continue  # someone else who has the same first name
            if refers_to_person(text, word.start, word.end, beside_a_name=is_beside):
                yield word

    def _is_a_first_name_only(self, text: str, word: Finding) -> bool:
        typed, parts = text[word.start : word.end], split_name(word.normal)
        return typed not in self._spellings and parts is not None and lower(typed) == lower(parts.first)


def _folded(spelling: str) -> str:
    spaced = " ".join(unicodedata.normalize("NFKC", PlainText(spelling).text).casefold().split())
    return spaced if spaced.isascii() else _SPACE_IN_CHINESE.sub("", spaced)


def _forms(text: str) -> set[str]:
    """List how a text can look in lower case: an accent may be a character of its own, and ß may have been SS."""
    if text.isascii():
        return {text.lower()}
    cases = lower(text), lower(text.upper())
    return {form for each in cases for form in (unicodedata.normalize("NFC", each), unicodedata.normalize("NFD", each))}


def _is_long_enough(text: str) -> bool:
    return len(text.encode()) >= (_SHORTEST_NUMBER if text.isdigit() else _SHORTEST)


def _stands_alone(within_word: re.Pattern[str], text: str, found: Finding) -> bool:
    return not (found.start and within_word.match(text, found.start - 1)) and not within_word.match(text, found.end - 1)


# Whether one word of a known name refers to the person

_ORDINARY = frozenset(
    """
    ace amber angel april archer art ash august autumn baker ball banks bar barber bass beach bean bear bell berry
    bill bird bishop black block blue bob bond book booth box branch brand bridge bridges bright brook brooks brown
    buck bud buddy bull burns bush butler call camp candy carol carpenter carry cash castle chambers chance chapel
    charity chase check cherry child chip christian church city clay clerk cliff close coffee cook cooper cotton
    council cox cross crystal daily daisy dale dawn day dean diamond doctor doe don dot drew driver duke early earl
    east english fair faith farmer fay fern fields first fish fisher flint flood flowers ford forest foster fox frank
    free french frost gale gardener gates gay gene german ginger glass glen gold golden good grace grant graves gray
    green grey grove guy hale hall hammer hand hardy hare harmony hart hazel head heath heather hill holder holly
    honey hood hope house hunt hunter iris ivy jack jade jan jay jordan joy judge june king knight lake lamb lance
    lane large law lee light lily link little lock london long lord love low lucky main major man mark marks marsh
    mason max may mercy merry miles miller mills min money moon moss nick noble north olive page paris park parks pat
    patience pay pearl penny pepper person pierce pike pine pool pope porter post potter power powers press prince
    quick rain ray read reed rice rich ring river rivers rob robin rock rod rose row ruby run rush rusty sage sands
    sandy say second seller sharp shepherd shop short silver singer sky small smart snow son song soon south spring
    star steel sterling stone storm street strong sue summer summers sun sunny swift tailor tan temple ton top tower
    town true turner van victor violet wade walker wall ward waters way weeks wells west white wild will win winter
    winters wise wolf wood woods worth young
    安全 成功 春天 东方 发展 飞跃 高兴 光明 国家 国庆 和平 欢迎 建国 建设 健康 开心 理想 黎明 美丽 明天 平安 胜利 未来
    文化 文明 文静 希望 小时 新年 幸福 阳光 永远 勇敢 志愿 智慧 中华 自然
    """.split()  # noqa: SIM905
)
"""Names that are also ordinary words. The detector treats them as names only where the context says so."""

_MONTHS = ("jan", "march", "april", "may", "june", "july", "august")
_AFTER_A_TITLE = re.compile(rf"\b(?:{TITLES}|mme)\.?\s\Z", re.IGNORECASE)
_AFTER_A_CUE = re.compile(
    r"\b(?:miss|dear|hi|hello|hey|thanks|regards|ask|tell|call|email|thank|contact|remind|cc|with|named?),?\s\Z",
    re.IGNORECASE,
)
_AFTER_A_PREPOSITION = re.compile(r"\b(?:to|from|for|by)\s\Z")
_BEFORE_A_CUE = re.compile(
    r"['’]s\b|\s(?:said|says|wrote|writes|asked|asks|called|told|wants|wanted|replied|sent|paid|ordered|lives|agreed"
    r"|confirmed|complained|phoned|has|had|is|was|will|would)\b"
)
_BEFORE_A_CHINESE_CUE = re.compile(
    rf"{CHINESE_TITLES}|老师|医生|律师|教授|博士|经理|主任|老板|师傅|同学|阿姨|总(?![是共计额数和部])"
)
_AFTER_A_CHINESE_CUE = re.compile(r"[老小]\Z")
_LOOK_BACK = 12


def refers_to_person(text: str, start: int, end: int, *, beside_a_name: bool) -> bool:
    """Tell whether a word from a masked name, such as "Mark", means the person here, or is an ordinary word.

    `beside_a_name` says that another word of a masked name is next to it.
    """
    word, before = text[start:end], text[max(0, start - _LOOK_BACK) : start]
    lowered = word.lower()
    if word.upper() == lowered:  # a script without capitals
        if len(word) == 1:
            return bool(_BEFORE_A_CHINESE_CUE.match(text, end) or _AFTER_A_CHINESE_CUE.search(before))
        return word not in _ORDINARY or bool(_BEFORE_A_CHINESE_CUE.match(text, end))
    if _AFTER_A_TITLE.search(before):
        return True
    is_doubtful = lowered in _ORDINARY or lowered in ORGANISATIONS or is_ordinary(word)
    if not is_doubtful and len(word) >= (3 if word.istitle() else 4):
        return True
    if not word[0].isupper():
        return False
    if lowered in GRAMMAR or lowered in ("he", "do"):
        return beside_a_name
    if beside_a_name or _BEFORE_A_CUE.match(text, end):
        return lowered not in _MONTHS or beside_a_name or not re.search(r"\b(?:in|of|last|this|next)\s\Z", before)
    if text.startswith(" as ", end):
        return False
    return bool(_AFTER_A_CUE.search(before) or (lowered not in _MONTHS and _AFTER_A_PREPOSITION.search(before)))
