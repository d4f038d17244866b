"""Finding a value that is already known, such as a customer's name or number, however it was typed.

The detector guesses which text is personal. This module guesses nothing: it is given a value and finds its spellings.
Every text is passed through `normalize` before it is matched.
"""

import html
import json
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, product
from typing import Literal, TypeAlias
from urllib.parse import unquote

from ahocorasick_rs import BytesAhoCorasick

from pawl.domain.name_parts import DWELLINGS, NAME_SUFFIXES, TITLES, split_address, split_name
from pawl.gateway.masking.detection.vocabulary import GIVEN_NAMES, PARTICLES

Kind: TypeAlias = Literal["name", "email", "number", "text"]
"""The type of a value being searched for, which decides how it is matched. `text` mixes letters and digits."""

Words: TypeAlias = tuple[str, ...]

MIN_DIGITS, MIN_LETTERS = 5, 3
LONGEST_SPELLING = 2000

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U000323af"
"""The Unicode ranges of scripts, such as Chinese, that may join words without spaces. Each character is a word."""
_LETTER = rf"(?:[^\W\d_{_UNSPACED}]|[\u0900-\u0dff])"
"""A pattern for one letter, including the vowel signs of Indian scripts, which \\w leaves out."""
_WORD = re.compile(rf"{_LETTER}+|\d+|[{_UNSPACED}]")
_ESCAPE = re.compile(r"(?<!\\)(?:(?:\\++u[0-9A-Fa-f]{4})+|\\++[nrt\"/])|(?:%[0-9A-Fa-f]{2})+|&#?\w{1,30};")
_UNCOMMON = re.compile("[^\x00-\x7f\u4e00-\u9fffäöüÄÖÜ]")
_REPLACEMENTS = dict(zip("ßẞøØłŁđĐıæÆœŒ。’‘", "ss SS o O l L d D i ae AE oe OE . ' '".split(), strict=True))  # noqa: SIM905
_UMLAUTS = {"ä": "a", "ö": "o", "ü": "u"}
_UNIT = re.compile("[aou]e|.")

_GAP = r"""[\s._,;|"'/()#+*-]{0,12}"""
_DIGIT_GAP = r"[\s()./_-]{0,4}"
_NAME_LABEL = r"""(?:</\w{1,30}>)?[\s",&<|*-]{1,12}(?:[\w-]{0,12} ?name|姓|名)[\s":=>*|]{1,8}"""
"""A pattern for the text between a first and a last name that are in two fields of a form."""
_PARTICLE = "|".join(sorted(PARTICLES))
_NICKNAME = r"""(?:\(\w{1,20}\)|["']\w{1,20}["']| \w{1,20} )"""
"""A pattern for a nickname in brackets or quotes. `normalize` turns typographic quotes into spaces."""
_MIDDLE_NAME = (
    rf" (?:(?-i:[A-Z])\w{{0,20}}+\.? ?)?(?:(?-i:[A-Z])\.? )?(?:{_NICKNAME} )?(?:(?:{_PARTICLE}) ){{0,2}}(?<= )"
)
_PINYIN = re.compile(r"(?:[zcs]h|[bpmfdtnlgkhjqxrzcsyw])?[aeiouü]{1,3}(?:ng?)?")
_CAMEL_CASE = r"(?-i:(?<=[a-z])(?=[A-Z]))"
_AMOUNT = re.compile(r"\d+\.(?:\d[1-9]|[1-9]0?)|0\.\d+")

_TITLES = {*TITLES.split("|"), "miss"}
_TITLE_OR_INITIAL = re.compile(rf"^(?:(?:{'|'.join(sorted(_TITLES))})[. ]+)+(?=\S+ )|(?<=\w )[a-z]\.? ")
_SUFFIX = re.compile(rf",? (?:{NAME_SUFFIXES})\.?$")
_CHINESE_TITLE = re.compile("(?<=..)(?:先生|女士|小姐)$")
_STREET_TYPES = (
    "street st|road rd|avenue ave av|boulevard blvd|lane ln|drive dr|court ct|place pl|square sq|highway hwy"
)
_ABBREVIATIONS = f"{_STREET_TYPES}|strasse str|apartment apt|suite ste|floor fl|north n|south s|east e|west w"
_SYNONYMS = {word: tuple(group.split()) for group in _ABBREVIATIONS.split("|") for word in group.split()}
_GERMAN_STREET = re.compile(r"(?<=[a-zäöü])(?=str(?:asse)?\b)")
_STREET_LINE = re.compile(
    rf"\b\d+[a-z]?(?:-\d+)?,? (?:(?:[a-z][\w.'-]*|\d+(?:st|nd|rd|th)) ){{1,4}}?"
    rf"(?:{_STREET_TYPES.replace(' ', '|')}|way|close|terrace|crescent)\b"
    r"|[^\d,;\n]*(?:strasse|str\b|weg|allee|platz|gasse|straat|\b(?:via|calle|avenida|rua)\b)[^\d,;\n]* \d+[a-z]?\b"
    r"|\b\d+,? (?:rue|avenue|boulevard|place|chemin) [^\d,;\n]+(?=[\d,;\n])"
    r"|(?<=[市区县])[^市区县]{2,}[路街道巷弄]\d+号.*"
)
_UNIT_WORD = f"{DWELLINGS}|unit"
_UNIT_NUMBER = re.compile(rf"\b(?:{_UNIT_WORD})\b\.? ?#?(\w+)")
_STREET_NAME = re.compile(rf"\b(?!(?:{_UNIT_WORD}|floor|room|building|postfach)\b)[a-zäöü]{{4}}")

_MAX_GIVEN_NAMES = 3
_SHORT_NAME = 4
_KEYWORD_CHARS = 12
_LOWER_CASE = bytes(range(256)).lower()
_PUNCTUATION = bytes(byte for byte in range(128) if not chr(byte).isalnum())


def normalize(text: str) -> str:
    """Prepare a text for matching: decode JSON, URL and HTML escapes, and remove differences of width and accent.

    Letter case and punctuation are kept. What looks like an escape may be literal, as in a Windows path, so the
    undecoded text follows the decoded, after a NUL.
    """
    if ("\\" in text or "%" in text or "&" in text) and (decoded := _ESCAPE.sub(_decode, text)) != text:
        text = f"{decoded}\0{text}"
    return _without_accents(text)


class KnownValue:
    """One name, address or number, with a pattern that matches its spellings."""

    def __init__(self, typed: str) -> None:
        text = _without_accents(typed).lower().strip()
        self.kind = _kind_of(text)
        words = _name_words(text) if self.kind == "name" else _words(text)
        self.is_distinctive = _is_distinctive(self.kind, "".join(words))
        """False for a value so short that it would be found by chance. It then matches only as a whole text."""
        source, self._forms = _spellings(self.kind, text, words) if self.is_distinctive else _whole_text(text, words)
        self._pattern = re.compile(source, re.IGNORECASE)
        self._words = self._canonical(words) if self.kind in ("name", "text") else set()
        self._form_words = [self._canonical(form) for form in self._forms]
        self._first, self._last = self._canonical(words[:1]), self._canonical(words[-1:])
        self.parts = _name_parts(words) if self.kind == "name" and len(words) > 1 else []
        """The words of a full name that may refer to the person on their own, such as "anna" and "schmidt"."""
        self.only_word = words[0] if self.kind == "name" and len(words) == 1 else ""
        """The value itself if it is a one-word name, such as "price", or else ""."""
        self._part = _part_pattern(self.parts) if self.parts else None

    @property
    def keywords(self) -> list[Words]:
        """List the words that a text must contain to match this value, for quickly ruling texts out.

        There is one tuple for each form of the value, such as a full address and its street line alone.
        """
        return [_keywords(form, abbreviations=self.kind == "text") for form in self._forms]

    def occurs_in(self, text: str, start: int = 0, end: int | None = None) -> bool:
        """Say whether a spelling of the value begins between two positions of a text, by default anywhere."""
        return any(self.spellings_in(text, start, end))

    def spellings_in(self, text: str, start: int = 0, end: int | None = None) -> Iterator[re.Match[str]]:
        """Find the spellings of the value that begin between two positions of a text, by default anywhere."""
        end = len(text) if end is None else end
        for match in self._pattern.finditer(text, start, end + LONGEST_SPELLING):
            if match.start() <= end and not (self.kind == "number" and _AMOUNT.fullmatch(match[0])):
                yield match

    def is_part(self, text: str) -> bool:
        """Say whether a text consists of some of this value's words, as "Ms Schmidt" does for Anna Schmidt."""
        return bool(self._own_words(text))

    def is_split_over(self, fields: Iterable[str]) -> bool:
        """Tell whether the value is spread over several fields of one record, as a first and a last name can be."""
        if len(self._words) < 2:
            return False
        found = {word for field in fields for word in self._own_words(field)}
        return any(found >= form for form in self._form_words)

    def parts_in(self, text: str) -> Iterator[re.Match[str]]:
        """Find single words of this name in a text. A match may be an ordinary word, or someone else's name."""
        return self._part.finditer(text) if self._part else iter(())

    def is_first_name(self, word: str) -> bool:
        return self._canonical((word.lower(),)) == self._first

    def without(self, text: str, replacement: str) -> str:
        """Replace the value, and the words of a name, in a normalized text."""
        text = self._pattern.sub(replacement, text)
        return self._part.sub(replacement, text) if self._part else text

    def _own_words(self, text: str) -> set[str]:
        if not self._words or len(text) > 100:
            return set()
        written = _words(_CHINESE_TITLE.sub("", text.lower()))
        words = self._canonical(written)
        if words.isdisjoint(self._words):
            return set()
        others = words - self._words
        if self.kind == "name" and others:
            initials = {word[0] for word in self._words if word.isascii()}
            others -= _TITLES | initials
            if self._has_more_given_names(text, written):
                others = set()
        return set() if others else words & self._words

    def _has_more_given_names(self, text: str, words: Words) -> bool:
        """Tell whether a field has the person's full or first name plus extra given names ("Anna Maria Schmidt")."""
        if len(words) > _MAX_GIVEN_NAMES + 1 or " ".join(words) != text.lower() or not self.is_first_name(words[0]):
            return False
        is_whole = self._canonical(words[-1:]) == self._last and (text.istitle() or text.isupper())
        return is_whole or GIVEN_NAMES.issuperset(words[1:])

    def _canonical(self, words: Words) -> set[str]:
        """Return each word in one standard spelling, however its umlauts or address abbreviations are written."""
        spelt_out = (_SYNONYMS[word][0] if self.kind == "text" and word in _SYNONYMS else word for word in words)
        return set(map(_one_spelling, spelt_out))


class KeywordFilter:
    """A quick test that rules out texts lacking the keywords of a person's values, before the slow patterns are run.

    Each keyword, such as a surname, has a bit in an integer mask. The masks of several texts can be combined with `|`,
    for a value that is spread over them.
    """

    def __init__(self, values: Sequence[KnownValue]) -> None:
        forms = [(index, form) for index, value in enumerate(values) for form in value.keywords]
        parts = {part[:_KEYWORD_CHARS] for value in values for part in value.parts}
        bits = {word: 1 << at for at, word in enumerate(sorted(parts.union(*(form for _, form in forms))))}
        self._forms = [(index, sum(bits[word] for word in set(form))) for index, form in forms]
        spellings = [(spelling, bit) for word, bit in bits.items() for spelling in _keyword_spellings(word)]
        self._bits = [bit for _, bit in spellings]
        self._automaton = BytesAhoCorasick([spelling for spelling, _ in spellings])

    def keywords_in(self, text: str) -> int:
        """Return a bit mask with one bit set for each searched-for keyword, such as a surname, that the text contains.

        The text need not be normalized.
        """
        found = 0
        for index, _, _ in self._automaton.find_matches_as_indexes(_squeezed(normalize(text)), overlapping=True):
            found |= self._bits[index]
        return found

    def keywords_in_each(self, texts: Iterable[str]) -> dict[int, int]:
        """Map the index of each text that contains searched-for keywords to a bit mask with one bit per keyword found.

        The texts are searched in one call, because each call releases the GIL and a busy server is slow to return it.
        """
        squeezed = [_squeezed(normalize(text)) + b" " for text in texts]
        ends = list(accumulate(map(len, squeezed)))
        found: defaultdict[int, int] = defaultdict(int)
        for index, start, _ in self._automaton.find_matches_as_indexes(b"".join(squeezed), overlapping=True):
            found[bisect_right(ends, start)] |= self._bits[index]
        return found

    def passes(self, keywords: int) -> bool:
        """Tell whether a text could contain a searched-for value, given its bit mask from `keywords_in`."""
        return any(keywords & form == form for _, form in self._forms)

    def candidates(self, text: str) -> set[int]:
        """Return the indexes of the searched-for values that a text may contain, as it has all their keywords."""
        keywords = self.keywords_in(text)
        return {index for index, form in self._forms if keywords & form == form}


# Normalizing


def _decode(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[0] == "\\":
        decoded: str = json.loads('"' + re.sub(r"\\+", r"\\", escape) + '"')
        return decoded
    return unquote(escape) if escape[0] == "%" else html.unescape(escape)


def _without_accents(text: str) -> str:
    """Remove accents from a text. Umlauts are kept, because they are also written with an e."""
    if text.isascii():
        return text
    return _UNCOMMON.sub(lambda match: _plain_character(match[0]), unicodedata.normalize("NFKC", text))


@lru_cache(maxsize=8192)
def _plain_character(character: str) -> str:
    category = unicodedata.category(character)
    if character in _REPLACEMENTS:
        return _REPLACEMENTS[character]
    if category == "Nd":
        return str(int(character))
    if category == "Pd":
        return "-"
    if category == "Cf" or (category == "Mn" and not "\u0900" <= character <= "\u0eff"):  # invisible, or an accent
        return ""
    if category[0] not in "LM":
        return " "
    decomposed = unicodedata.normalize("NFD", character)
    return decomposed[0] if all("\u0300" <= mark <= "\u036f" for mark in decomposed[1:]) else character


def _squeezed(text: str) -> bytes:
    """Return the letters and digits of a normalized text, in lower case and without umlauts."""
    if not text.isascii():
        text = text.lower().replace("ä", "a").replace("ö", "o").replace("ü", "u").replace("ς", "σ")
    return text.encode(errors="replace").translate(_LOWER_CASE, _PUNCTUATION)


@lru_cache(maxsize=8192)
def _one_spelling(word: str) -> str:
    return re.sub("(?<=[aou])e", "", _squeezed(word).decode())


@lru_cache(maxsize=1024)
def _words(text: str) -> Words:
    return tuple(_WORD.findall(_GERMAN_STREET.sub(" ", text)))


def _name_words(text: str) -> Words:
    """Return a name's words without titles, suffixes and middle initials. "Schmidt, Anna" is turned around."""
    text = _SUFFIX.sub("", _CHINESE_TITLE.sub("", text))
    if text.count(",") == 1 and re.match(_LETTER, text):
        text = " ".join(side.strip() for side in reversed(text.split(",")))
    return _words(_TITLE_OR_INITIAL.sub("", text))


def _name_parts(words: Words) -> list[str]:
    if not re.match(_LETTER, words[0]) and (parts := split_name("".join(words))):  # in Chinese, the given name
        return [parts.first] if len(parts.first) > 1 else []
    return [word for word in words if len(word) >= MIN_LETTERS and word not in _SYNONYMS]


def _kind_of(text: str) -> Kind:
    if re.fullmatch(r"[^@\s]+@[^@\s]+", text):
        return "email"
    if not any(map(str.isalpha, text)):
        return "number"
    return "text" if any(map(str.isdigit, text)) else "name"


def _is_distinctive(kind: Kind, characters: str) -> bool:
    """Tell whether a value is long enough not to match by chance.

    Two Chinese characters suffice, as they can be a name.
    """
    if kind == "number":
        return len(characters) >= MIN_DIGITS
    return len(characters) > 1 and len(characters.encode()) >= MIN_LETTERS


# Patterns. Some come with the value's forms: each is a sequence of words that identifies the value by itself.


def _spellings(kind: Kind, text: str, words: Words) -> tuple[str, list[Words]]:
    """Return a regex for every spelling of a value, and the word sequences that identify it by themselves.

    For an address, those are the whole address and its street line alone.
    """
    if kind == "number":
        return _number_pattern(text)
    if kind == "email":
        return _email_pattern(text), [_words(text.partition("@")[0]) or words]  # many people share a domain
    as_typed = _bounded(words, re.escape(text))  # it may have signs that are no gap, such as &
    if kind == "name":
        forms = [words, (words[0], words[-1])] if _has_middle_name(words) else [words]
        return "|".join([*map(_name_pattern, forms), as_typed]), forms
    forms = [words, street] if (street := _street_line(text)) and street != words else [words]
    whole, *lines = (_bounded(form, _GAP.join(_word_patterns(form, abbreviations=True))) for form in forms)
    return "|".join([whole, *(line + _no_other_address(text) for line in lines), as_typed]), forms


def _has_middle_name(words: Words) -> bool:
    """Tell whether a name has middle names that can be left out. In Chinese, Wang Ming is not Wang Xiao Ming."""
    is_chinese = all(map(_PINYIN.fullmatch, words))
    return 2 < len(words) <= _MAX_GIVEN_NAMES + 1 and not (is_chinese or GIVEN_NAMES.isdisjoint(words[:-1]))


def _street_line(address: str) -> Words:
    """Return the words of an address's street and house number, or none if it has no such part."""
    if street := _STREET_LINE.search(address):
        return _words(street[0])
    lines = split_address(address).get("street", "").split(",")
    return next((_words(line) for line in lines if _STREET_NAME.search(line) and re.search(r"\d", line)), ())


def _no_other_address(address: str) -> str:
    """Return a regex lookahead that rejects this address's street line if a different apartment or town follows it."""
    pattern = ""
    if unit := _UNIT_NUMBER.search(address):
        pattern += rf"(?!\.?,? (?:{_UNIT_WORD})\b\.? ?#?(?!{re.escape(unit[1])}\b)\d)"
    parts = split_address(address.upper())
    if (postcode := parts.get("postcode", "")[:5]).isdigit() and (town := _words(parts.get("city", "").lower())):
        # Both must differ, because people mistype a postcode and give a district for a town.
        other_code = rf"(?!{postcode})\d{{{len(postcode)}}}"
        other_town = rf"(?!{next(_word_patterns(town[:1]))})(?-i:[A-ZÄÖÜ])"
        pattern += rf"(?!\.?,?\s(?:{other_code} {other_town}|{other_town}[\w .]{{2,30}}, [A-Z]{{2}} {other_code}))"
    return pattern


def _whole_text(text: str, words: Words) -> tuple[str, list[Words]]:
    return rf"\A\W*{_GAP.join(map(re.escape, words)) or re.escape(text)}\W*\Z", [words]


def _word_patterns(words: Words, *, abbreviations: bool = False) -> Iterator[str]:
    """Yield a regex for each word of a value, which matches its umlaut variants and, optionally, its abbreviations.

    Only a long value may have spaces within words, or "I an" would match "Ian".
    """
    within = r"[\s'.-]{0,2}" if sum(map(len, words)) >= 8 else ""
    for word in words:
        if abbreviations and word in _SYNONYMS:
            yield f"(?:{'|'.join(_SYNONYMS[word])})"
        else:
            yield within.join(map(_unit_pattern, _UNIT.findall(word)))


def _unit_pattern(unit: str) -> str:
    """Return a pattern for one letter, or for a vowel followed by an e, with and without an umlaut."""
    for umlaut, vowel in _UMLAUTS.items():
        if unit == umlaut:
            return f"(?:{umlaut}|{vowel}e?)"
        if unit[0] == vowel:
            return f"[{vowel}{umlaut}]" if unit == vowel else rf"(?:{vowel}\s?e|{umlaut})"
    return re.escape(unit)


def _bounded(words: Words, pattern: str) -> str:
    """Add boundaries to a regex so that it does not match inside a longer word or number. Chinese text gets none."""
    before = after = ""
    if words[0].isdigit():
        before = r"(?<!\d)"
    elif re.match(_LETTER, words[0]):
        before = rf"(?:(?<!{_LETTER})|{_CAMEL_CASE})"
    if words[-1].isdigit():
        after = rf"(?!\d|{_LETTER}\b)"  # house 5 is neither 55 nor 5a
    elif re.match(_LETTER, words[-1]):
        after = rf"(?:(?!{_LETTER})|{_CAMEL_CASE})"
    return f"{before}(?:{pattern}){after}"


def _name_pattern(words: Words) -> str:
    patterns = list(_word_patterns(words))
    if len(words) == 1 or not re.match(_LETTER, words[0]):
        return _bounded(words, f"(?:{_GAP}|{_NAME_LABEL})".join(patterns))
    forward = _bounded(words, f"(?:{_GAP}|{_NAME_LABEL}|{_MIDDLE_NAME})".join(patterns))
    comma = rf"""(?:[ \t_,;|"/.-]{{0,4}}|{_NAME_LABEL})"""
    splits = range(1, min(len(words), _MAX_GIVEN_NAMES + 1))
    backward = _bounded(words, "|".join(_GAP.join(patterns[n:]) + comma + _GAP.join(patterns[:n]) for n in splits))
    # In "Bob Schmidt, Anna Meier" the two words belong to two other people.
    return rf"{forward}|(?<!{_LETTER} ){backward}|{backward}(?! (?-i:[A-Z]))"


def _part_pattern(words: Sequence[str]) -> re.Pattern[str]:
    """Match any one word of a name. A short one needs a capital, or "Will" and "May" would be found everywhere."""
    alternatives = [
        ("" if len(word) > _SHORT_NAME else "(?-i:(?![a-zäöü]))") + "".join(map(_unit_pattern, _UNIT.findall(word)))
        for word in words
    ]
    return re.compile(rf"(?<!{_LETTER})(?:{'|'.join(alternatives)})(?!{_LETTER})", re.IGNORECASE)


def _email_pattern(address: str) -> str:
    def spelt(text: str) -> str:
        return r"(?:\s?\.\s?|\W{1,2}dot\W{1,2})".join(map(re.escape, text.split(".")))

    local, domain = address.split("@")
    at_sign = r"(?:\+[\w.-]{1,40})?(?:\s{0,2}@\s{0,2}|\W{1,2}at\W{1,2})"
    return rf"(?<![a-z0-9])(?<![a-z0-9][._-]){spelt(local)}{at_sign}{spelt(domain)}(?![a-z0-9])"


def _number_pattern(text: str) -> tuple[str, list[Words]]:
    """Match a number in any grouping and, if it could be a phone number, with or without its country code."""
    digits = re.sub(r"\D", "", text)
    gap = _DIGIT_GAP if len(digits) >= 7 or text != digits else ""
    prefixes, national = _dialling_prefixes(text, digits)
    prefix = "|".join(gap.join(each) for each in prefixes)
    if prefixes and not text.lstrip("( ").startswith(("+", "00")):
        prefix += rf"|(?:(?<=\+)|00)[1-9]\d{{0,2}}{gap}0?"  # its country is unknown
    forms = gap.join(digits) + (rf"|(?:(?:{prefix}){gap})?{gap.join(national)}" if prefixes else "")
    return rf"(?<!\d)(?<!\d\.(?=\d+(?![\d.])))(?:{forms})(?!\d|\.0*[1-9]\d?(?!\d))", [(national[-7:],)]


def _dialling_prefixes(text: str, digits: str) -> tuple[list[str], str]:
    """Return the country and trunk prefixes that may precede a phone number, and its digits without them.

    A number that cannot be a phone number has no prefixes.
    """
    import phonenumbers

    def parsed(international: str) -> phonenumbers.PhoneNumber | None:
        try:
            return phonenumbers.parse(f"+{international}")
        except phonenumbers.NumberParseException:
            return None

    def is_valid(international: str) -> bool:
        return (number := parsed(international)) is not None and phonenumbers.is_valid_number(number)

    national = digits.lstrip("0")
    if not 7 <= len(national) <= 15:
        return [], digits
    is_international = text.lstrip("( ").startswith(("+", "00")) or (len(digits) > 10 and is_valid(digits))
    if is_international and (number := parsed(national)):
        national = phonenumbers.national_significant_number(number)
        region = phonenumbers.region_code_for_country_code(number.country_code or 0)
        trunk = phonenumbers.ndd_prefix_for_region(region, True) or "0"
        codes = [str(number.country_code)]
    else:
        trunk = "0"
        every_code = map(str, phonenumbers.COUNTRY_CODE_TO_REGION_CODE)
        codes = [code for code in every_code if len(national) >= 9 and is_valid(code + national)]
    return [trunk, *map("".join, product(("", "00", "011"), codes, ("", "0")))], national


# Keywords


def _keywords(words: Words, *, abbreviations: bool) -> Words:
    """Choose a value's two longest words, by which `KeywordFilter` rules out texts.

    Words with abbreviations are skipped.
    """
    fixed = [word for word in words if not (abbreviations and word in _SYNONYMS)] or [word[0] for word in words]
    return tuple(word[:_KEYWORD_CHARS] for word in sorted(fixed, key=lambda word: -len(word.encode()))[:2])


def _keyword_spellings(word: str) -> set[bytes]:
    def choices(unit: str) -> tuple[str, ...]:
        vowel = _UMLAUTS.get(unit) or (unit[0] if len(unit) == 2 else "")
        return (vowel, f"{vowel}e") if vowel else (unit,)

    return {_squeezed("".join(units)) for units in product(*map(choices, _UNIT.findall(word)))}
