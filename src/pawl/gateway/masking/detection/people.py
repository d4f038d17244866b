"""Detection of names and street addresses, combining field names, keywords and the name model."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection import chinese, names
from pawl.gateway.masking.detection.addresses import STREET_READERS, mentions_street, whole_address
from pawl.gateway.masking.detection.fields import Certainty, LabelledSpan, field_named
from pawl.gateway.masking.detection.structured_text import Tables, record_values
from pawl.gateway.masking.detection.text_forms import KeywordSearch, LatinText, Reader, Span, lower
from pawl.gateway.masking.detection.vocabulary import GRAMMAR, PARTICLES, word_set

_KEYWORDS = KeywordSearch(names.NAME_READERS | STREET_READERS)
_LONGEST_VALUE = 300
_CONTACTS = ("email", "phone", "address")
_NAME_IN_VALUE = re.compile(r"[^(<\[;/\0]*")
_NICKNAME = re.compile(r""" (?:\(\w{2,20}\)|["“']\w{2,20}["”'])(?= [A-Z][\w'-]{1,40}\Z)""")
_NOT_A_PLACE = re.compile(
    r"\S*(?:@|://|0x)\S*|.*<\S+@\S+>|(?:\d{1,3}\.){3}\d.*|[\w\[\]%.-]*:\S*|[\w-]+(?:\.[\w-]+)+|/\S*|(?:\w\w-){5}\w\w"
    r"|\w{24,}"
    r"|(?i:n/a|none|null|unknown|string|text|n?varchar.*|same as .*|(?:aisle|bin|shelf|rack) .{1,20})",
    re.ASCII,
)


def find_people(
    text: str, latin: LatinText, label: str, tables: Tables | None, others: Sequence[Finding], by_model: Sequence[Span]
) -> list[Finding]:
    """Find the names and street addresses in a text.

    `others` holds what was found by other means, because a name often stands before an email address or a number.
    `by_model` holds the names that the name model found, which are joined with those that they overlap.
    """
    people: list[Span] = []
    places: list[Span] = []
    if label and field_named(label).kind:
        _read_values(text, latin, [LabelledSpan(0, len(text), label)], people, places, delimited=True)
        if places:
            return [Finding(*places[0], "address", _normal_address(text.strip()))]
        if people == [(0, len(text))]:
            return [Finding(0, len(text), "name", _normal_name(text))]
    values = record_values(text, label) if ":" in text or "=" in text or "</" in text else []
    if tables:
        values += tables.whole_values
    if values:
        _read_values(text, latin, values, people, places, delimited=True)
    # What its field has shown to be an address need not be read word by word.
    keywords = _KEYWORDS.find(latin, places)
    if keywords or latin.has_chinese or by_model:
        names_by_cue, places_by_cue = _read_running_text(text, latin, keywords)
        names_by_cue += by_model
        people += tables.within_cells(names_by_cue) if tables else names_by_cue
        places += tables.within_cells(places_by_cue) if tables else places_by_cue
    if values:
        _read_values(text, latin, values, people, places, delimited=False)
    found = _findings(text, places, "address", _normal_address) if places else []
    if (others or found) and (spans := _names_before(text, latin, (*others, *found), people)):
        people += tables.within_cells(spans) if tables else spans
    return found + _findings(text, people, "name", _normal_name) if people else found


def _read_running_text(
    text: str, latin: LatinText, keywords: list[tuple[Reader, int, int]]
) -> tuple[list[Span], list[Span]]:
    """Return the spans of the names and of the addresses that keywords or Chinese grammar point to."""
    people: list[Span] = []
    places: list[Span] = []
    for read, start, end in keywords:
        spans = places if read in STREET_READERS else people
        if (not spans or start >= spans[-1][1]) and (span := read(latin.text, start, end)):
            spans.append(whole_address(latin.text, span, read) if spans is places else span)
    if latin.has_chinese:
        people += chinese.find_chinese_names(text)
        places += chinese.find_chinese_addresses(text)
    return people, places


def _read_values(
    text: str,
    latin: LatinText,
    values: Iterable[LabelledSpan],
    people: list[Span],
    places: list[Span],
    *,
    delimited: bool,
) -> None:
    """Add the span of each value whose field names a person or an address to `people` or `places`.

    Only values whose `is_delimited` (their end is known) equals `delimited` are read.
    """
    by_grammar = () if delimited else {start for start, _ in places}
    for start, end, label, is_delimited in values:
        if is_delimited != delimited:
            continue
        _, kind, certainty = field_named(label)
        if kind not in ("name", "address") or end - start > _LONGEST_VALUE:
            continue
        written = text[start:end]
        start, end = end - len(written.lstrip()), start + len(written.rstrip())
        if kind == "name":
            if span := _name_in(text, latin, LabelledSpan(start, end, label, is_delimited), certainty):
                people.append(span)
        elif (is_delimited or start not in by_grammar) and _is_address(text[start:end], certainty, is_delimited):
            places.append((start, end))


def _name_in(text: str, latin: LatinText, value: LabelledSpan, certainty: Certainty) -> Span | None:
    start = value.start
    if (nickname := _NICKNAME.search(text, start, value.end)) and value.is_delimited:
        without = latin.text[start : nickname.start()] + latin.text[nickname.end() : value.end]
        if names.is_name(without, certainty):
            return start, value.end
    before_note = _NAME_IN_VALUE.match(text, start, value.end)
    end = start + len(before_note[0].rstrip()) if before_note else value.end
    if "\u3400" <= text[start : start + 1] <= "\u9fff":
        if chinese.is_chinese_name(text[start:end], certainty) and (value.is_delimited or end - start <= 3):
            return start, end
        is_sure = certainty is Certainty.SURE
        return chinese.chinese_name_at(text, start, is_sure=True) if is_sure and not value.is_delimited else None
    is_short = value.is_delimited or text.count(" ", start, end) < (2 if "," in text[start:end] else 3)
    if is_short and not text.startswith("/", end) and names.is_name(latin.text[start:end], certainty):
        # After `name=` in a program, a word in lower case is a variable.
        words = text[start:end].split()
        is_written_out = text[start].isupper() or (len(words) > 1 and GRAMMAR.isdisjoint(words))
        return names.without_title(latin.text, start, end) if value.is_delimited or is_written_out else None
    span = None if value.is_delimited else names.name_at(latin.text, start)
    return span if span and names.is_name(latin.text[span[0] : span[1]], certainty) else None


def _is_address(value: str, certainty: Certainty, is_delimited: bool) -> bool:
    """Tell whether a field's value is a street address, and not a town, a machine or a mailbox."""
    if not any(map(str.isalnum, value)) or _NOT_A_PLACE.fullmatch(value):
        return False
    if not is_delimited and (value[0].islower() or re.search(r"[(\[{=]|\w\.\w{2}", value, re.ASCII)):  # prose or code
        return False
    if certainty is Certainty.SURE or (not value.isascii() and chinese.mentions_chinese_street(value)):
        return True
    has_words = (" " in value or not value.isascii()) and any(map(str.isalpha, value))
    return has_words and (any(map(str.isdigit, value)) or value.count(",") > 1 or mentions_street(LatinText(value)))


def _names_before(text: str, latin: LatinText, found: Sequence[Finding], known: list[Span]) -> list[Span]:
    """Return the spans of people's names, except `known` ones, just before emails, phones and addresses."""
    spans, known_ends = [], {end for _, end in known} if known else ()
    for contact in found:
        if contact.start > 1 and contact.kind in _CONTACTS and contact.start - 1 not in known_ends:
            span = names.name_before(latin.text, contact)
            if not span and latin.has_chinese:
                span = chinese.chinese_name_before_contact(text, contact.start)
            if span:
                spans.append(span)
    return spans


def _findings(text: str, spans: list[Span], kind: str, normal: Callable[[str], str]) -> list[Finding]:
    """Turn spans of a text into `Finding`s of one kind, such as name, merging spans that overlap."""
    found = []
    spans.sort()
    start, end = spans[0]
    for next_start, next_end in spans:
        if next_start >= end:
            found.append(Finding(start, end, kind, normal(text[start:end])))
            start, end = next_start, next_end
        elif next_end > end:
            end = next_end
    found.append(Finding(start, end, kind, normal(text[start:end])))
    return found


# Normal forms, which do not depend on letter case or spacing

_CHINESE = re.compile(r"[^\0-\u2e7f]")
_BESIDE_CHINESE = re.compile(r" (?=[^\0-\u2e7f])(?![가-힣])|(?<=[^\0-\u2e7f])(?<![가-힣]) ")
_LINE_BREAK_OR_COMMA = re.compile(r"[,，\n][\s,，>]*")
_LATIN_IN_CHINESE = re.compile(r"[A-Za-z]++(?= ?[^\0-\u2e7f])")
# What `str.title` gets wrong: particles, abbreviations, McKay, and letters that are part of a code or name a state.
_RECASED = {
    word.title(): word for word in (*PARTICLES, *word_set("PO APO FPO DPO PSC NE NW SE SW US USA UK II III IV"))
}
_IRISH_OR_POSSESSIVE = re.compile(r"(?<=\bMc)[a-z]|'S\b")
_CODE_OR_STATE = re.compile(
    r"[A-Z](?:(?<=[0-9].)[a-z]++|[a-z]++(?:(?=[0-9])|(?:(?<= ..)|(?<= Nsw| Qld| Vic))(?= (?:\d{4,5}|[A-Z]\d[A-Z])\b)))"
)
_ORDINALS = ("St", "Nd", "Rd", "Th")


def _normal_name(written: str) -> str:
    """Write a name in its usual case and spacing: `ANNA  VAN DER BERG` gives `Anna van der Berg`."""
    return _capitalised(written.replace(".", ". ").replace(",", ", "))


def _normal_address(written: str) -> str:
    """Write an address on one line in its usual case: `221B Baker Street, London NW1 6XE`."""
    line = _capitalised(_LINE_BREAK_OR_COMMA.sub(", ", written)).replace(" ,", ",")
    return _CODE_OR_STATE.sub(_in_capitals, line)


def _in_capitals(letters: re.Match[str]) -> str:
    is_ordinal = letters[0] in _ORDINALS and letters.string[letters.start() - 1].isdigit()
    return letters[0].lower() if is_ordinal else letters[0].upper()


def _capitalised(written: str) -> str:
    if not written.isascii():
        written = lower(unicodedata.normalize("NFC", written)).replace("\u2019", "'")
    words = written.title().split()
    if not _RECASED.keys().isdisjoint(words):
        for index, word in enumerate(words):
            if word in _RECASED and (0 < index < len(words) - 1 or _RECASED[word].isupper()):
                words[index] = _RECASED[word]
    line = " ".join(words)
    if "'S" in line or "Mc" in line:
        line = _IRISH_OR_POSSESSIVE.sub(lambda match: match[0].swapcase(), line)
    if line.isascii() or not _CHINESE.search(line):
        return line
    return _BESIDE_CHINESE.sub("", _LATIN_IN_CHINESE.sub(lambda match: match[0].upper(), line))
