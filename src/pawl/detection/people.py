"""Names and street addresses: what fields, cues and grammar say, brought together as findings."""

import re
from collections.abc import Callable, Iterable, Sequence

from pawl.detection import chinese, names
from pawl.detection.addresses import STREET_READERS, mentions_street, whole_address
from pawl.detection.fields import Cell, Certainty, field_named
from pawl.detection.latin import Keywords, Latin, Span
from pawl.detection.normal import normal_address, normal_name
from pawl.detection.records import record_values
from pawl.detection.tables import Tables
from pawl.detection.vocabulary import GRAMMAR
from pawl.domain.findings import Finding

_KEYWORDS = Keywords(names.NAME_READERS | STREET_READERS)
_LONGEST_VALUE = 300
_CONTACTS = ("email", "phone", "address")
_NAME_IN_VALUE = re.compile(r"[^(<\[;/\0]*")
_NOT_A_PLACE = re.compile(
    r"\S*(?:@|://|0x)\S*|.*<\S+@\S+>|(?:\d{1,3}\.){3}\d.*|[\w\[\]%.-]*:\S*|[\w-]+(?:\.[\w-]+)+|/\S*|(?:\w\w-){5}\w\w"
    r"|\w{24,}"
    r"|(?i:n/a|none|null|unknown|string|same as .*)",
    re.ASCII,
)


def find_people(
    text: str, latin: Latin, label: str, tables: Tables | None, others: Sequence[Finding], by_model: Sequence[Span]
) -> list[Finding]:
    """`others` is what was found by other means, because a name often stands before an email address or a number.

    `by_model` holds the names that the name model found, which are joined with those that they overlap.
    """
    people: list[Span] = []
    places: list[Span] = []
    for read, start, end in _KEYWORDS.find(latin):
        spans = places if read in STREET_READERS else people
        if (not spans or start >= spans[-1][1]) and (span := read(latin.text, start, end)):
            spans.append(whole_address(latin.text, span) if spans is places else span)
    people += by_model
    if latin.has_chinese:
        people += chinese.find_chinese_names(text)
        places += chinese.find_chinese_addresses(text)
    values = [Cell(0, len(text), label)] if label and field_named(label).kind else []
    if tables:
        people, places = tables.within_cells(people), tables.within_cells(places)
        values += tables.whole_values
    if ":" in text or "=" in text or "</" in text:
        values += record_values(text, label)
    if values:
        _read_values(text, latin, values, people, places)
    if not (people or places or others):
        return []
    found = _findings(text, places, "address", normal_address) if places else []
    for contact in (*others, *found):
        if contact.start > 1 and contact.kind in _CONTACTS and (span := _name_before(text, latin, contact)):
            people += tables.within_cells([span]) if tables else [span]
    return found + _findings(text, people, "name", normal_name) if people else found


def _read_values(text: str, latin: Latin, values: Iterable[Cell], people: list[Span], places: list[Span]) -> None:
    """Add the values that their fields declare to be names or addresses."""
    by_grammar = {start for start, _ in places}
    for start, end, label, is_delimited in values:
        _, kind, certainty = field_named(label)
        if kind not in ("name", "address") or end - start > _LONGEST_VALUE:
            continue
        written = text[start:end]
        start, end = end - len(written.lstrip()), start + len(written.rstrip())
        if kind == "name":
            if span := _name_in(text, latin, Cell(start, end, label, is_delimited), certainty):
                people.append(span)
        elif (is_delimited or start not in by_grammar) and _is_address(text[start:end], certainty, is_delimited):
            places.append((start, end))


def _name_in(text: str, latin: Latin, value: Cell, certainty: Certainty) -> Span | None:
    start = value.start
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
        return (start, end) if value.is_delimited or is_written_out else None
    span = None if value.is_delimited else names.name_at(latin.text, start)
    return span if span and names.is_name(latin.text[span[0] : span[1]], certainty) else None


def _is_address(value: str, certainty: Certainty, is_delimited: bool) -> bool:
    """A town or a region alone is none, and nor is the address of a machine or a mailbox."""
    if not any(map(str.isalnum, value)) or _NOT_A_PLACE.fullmatch(value):
        return False
    if not is_delimited and (value[0].islower() or re.search(r"[(\[{=]|\w\.\w{2}", value, re.ASCII)):  # prose or code
        return False
    if certainty is Certainty.SURE or chinese.mentions_chinese_street(value):
        return True
    has_words = (" " in value or not value.isascii()) and any(map(str.isalpha, value))
    return has_words and (any(map(str.isdigit, value)) or value.count(",") > 1 or mentions_street(Latin(value)))


def _name_before(text: str, latin: Latin, contact: Finding) -> Span | None:
    return names.name_before(latin.text, contact) or (
        chinese.chinese_name_before_contact(text, contact.start) if latin.has_chinese else None
    )


def _findings(text: str, spans: list[Span], kind: str, normal: Callable[[str], str]) -> list[Finding]:
    """Spans that overlap are one value."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start < joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return [Finding(start, end, kind, normal(text[start:end])) for start, end in joined]
