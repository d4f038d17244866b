"""Detection of street addresses in European alphabets.

A keyword such as `Street`, `rue`, `Apt` or `lives at` says where to look. A reader function then finds the street with
its house number, and the address is extended over the flat, town and postcode around it, within a few lines.
"""

import re
import string
from typing import NamedTuple

from pawl.domain.name_parts import DWELLINGS, LETTERED_POSTCODES
from pawl.gateway.masking.detection.text_forms import KeywordSearch, LatinText, Reader, Span
from pawl.gateway.masking.detection.vocabulary import GIVEN_NAMES, GRAMMAR, is_ordinary, word_set

_REACH = 70
_MAX_PARTS = 14

_BEGIN = r"(?<![A-Za-z0-9$£€])(?<!\d[.:/-])"
_NUMBER = r"\d{1,6}+[A-Za-z]?(?:[-/]\d{1,4}+[A-Za-z]?){0,2}(?: (?:1/2|bis|ter))?(?![A-Za-z0-9%]|[.:/-]\d|,\d{3}(?!\d))"
_CAPITALISED = r"(?:[A-Z][a-z]{0,2}\.|(?:[dl]')?[A-Z][A-Za-z-]{0,30}+(?:'[A-Za-z-]{1,30}+|(?<=s)'(?= [A-Z][a-z]))?+)"
_ANY_WORD = r"(?:[A-Za-z]{1,3}\.|[A-Za-z][A-Za-z'-]{0,30}+|\d{1,3}(?i:st|nd|rd|th))"
_LINKS = word_set(
    """da de di do du das des dos del della delle dello dei degli den der la le lo las les los el van von e y am an im
    upon sur nad ob"""
)
"""Words that are written in lower case inside the name of a street or a town."""
_LINK = f"(?:{'|'.join(sorted(_LINKS))})"
_GAP = r"[ \xa0]{1,3}+"
_NAME = rf"{_CAPITALISED}(?:{_GAP}(?:{_LINK} ){{0,2}}{_CAPITALISED}){{0,3}}"

# The kinds of street, by where they stand.
_AFTER_NAME = "street|st|road|rd|avenue|ave|av|boulevard|blvd|lane|ln|highway|hwy|parkway|pkwy|crescent|terrace|str"
_AFTER_CAPITALISED_NAME = (
    "drive|dr|way|court|ct|place|pl|close|square|sq|circle|cir|trail|grove|gardens|mews|plaza|parade|quay|wharf|alley"
    "|turnpike|pike|freeway|expressway|esplanade|causeway|cres|tce|walk|row|hill|loop"
)
_BEFORE_NAME = (
    "rue|chemin|impasse|quai|allee|calle|avenida|avda|paseo|carrer|carrera|carretera|rua|travessa|estrada|praca|rodovia"
    "|viale|piazza|piazzale|corso|vicolo|strada|ul|ulica|aleja|jalan"
    "|strase des|strasse des|strase der|strasse der|platz des|platz der"
)
_BEFORE_CAPITALISED_NAME = "via|avenue|av|ave|boulevard|bd|blvd|place|route|plaza|camino|largo|alameda|c"
_BEFORE_NUMBER = (
    "-strasse|-strase|-gasse|-weg|-platz|-allee|-damm|-ufer|-chaussee|-straat|-laan|-gracht|-plein|-kade|-dijk|-steeg"
    "|-vej|-sgade|-rgade|-ngade|-gatan|-vagen|-gata|-veien|-vegen|-vei|-katu|-ntie|-kuja|-polku|-vegur|-braut"
    "|-straeti|-strati|-straede|-str"
    "|utca|ut|utja|rkp|u|ter|korut|ulice|namesti|cesta|sokak|caddesi|gade"
)
_ABBREVIATION = re.compile(r"(?i:st|rd|ave?|blvd|ln|hwy|pkwy|str|dr|ct|pl|sq|cir|cres|tce|u)\.")

_NUMBER_AND_WORDS = re.compile(rf"{_BEGIN}{_NUMBER},?{_GAP}((?:{_ANY_WORD}{_GAP}){{1,4}})\Z")
_DIGIT = re.compile("[0-9]")
_DIGIT_OR_ONE = re.compile("[0-9O](?:(?<!O)|ne )")
_NUMBER_BEFORE = re.compile(rf"{_BEGIN}{_NUMBER},?{_GAP}\Z")
_NUMBER_AFTER = re.compile(rf"\.?,?[ \xa0]{{0,3}}(?:(?i:n[or]?)[.º°:]{{1,2}} ?|#)?{_NUMBER}")
_NAME_AFTER = re.compile(rf"[./]?{_GAP}((?:{_LINK} ){{0,2}}(?:\d\d?\.? (?:de )?)?{_NAME})")
_WORDS_AFTER = re.compile(rf"\.?{_GAP}((?:{_LINK} ){{0,2}}{_ANY_WORD}(?: {_NAME})?)")
_NAME_BEFORE = re.compile(rf"(?<![A-Za-z0-9]){_NAME}{_GAP}\Z")
_WORD_BEFORE = re.compile(r"(?<![A-Za-z0-9])(?:(?:Alte|Neue|Obere|Untere|Grose|Kleine)r? )?[A-Za-z][A-Za-z-]*+\Z")
_ANY_STREET = re.compile(
    rf"(?=[A-Z0-9dl]){_BEGIN}(?:(?:{_NUMBER}{_GAP})?(?P<first>{_NAME}),?{_GAP}{_NUMBER}(?: [NSEW]\b)?"
    rf"|(?:{_NUMBER},?|One){_GAP}(?P<last>{_NAME}))"
)
_NAMED_STREET = re.compile(rf"{_NAME}{_GAP}(?i:{_AFTER_NAME}|{_AFTER_CAPITALISED_NAME})\b")
_NUMBER_AND_STREET = re.compile(rf",{_GAP}{_NUMBER}{_GAP}{_NAMED_STREET.pattern}")
_GRID_STREET = re.compile(r"\d+ [NSEW]\.? \d+ [NSEW]")
_WITHOUT_NUMBER = re.compile(
    rf"(?<![A-Za-z0-9]){_NAME} (?i:{_AFTER_NAME}|{_AFTER_CAPITALISED_NAME}|cottage|house|farm|lodge|barn|park|estate)"
    rf"(?:(?:, |,?\r?\n){_NAME}){{1,4}},?\s{{1,3}}[A-Z]{{1,2}}\d[A-Z\d]? \d[A-Z]{{2}}\Z"
)
_BOX = re.compile(
    r"(?i:(?:g?p\.? ?o\.? ?box|post office box|postfach|postbus|apartado|boite postale|caixa postal|private bag"
    r"|(?:psc|cmr|unit|rr) \d{1,5},? box) {0,3}#?\d{1,6}(?: \d\d(?!\d)){0,2}"
    r"|(?:uss|usns|usnv|uscgc) [a-z .'-]{2,30}(?=[,\s]{1,9}fpo ))"
)
_CORNER_STREET = rf"(?:\d{{1,5}}(?:st|nd|rd|th)?\.? )?{_NAME}(?: (?:{_AFTER_NAME})\b)?(?: \d{{1,4}}\b\.?(?: St\b)?)?"
_CORNER = re.compile(rf"(?:[Tt]he )?[Cc]orner of {_CORNER_STREET}\.? (?:and|&) {_CORNER_STREET}")
_MEASURES = word_set(
    """kb mb gb tb km mph minute minutes min hour hours day days year years month months mile miles meter meters metre
    metres block blocks inch lane way star pack percent million billion"""
)
_NOT_IN_A_STREET = word_set(
    """hard flash usb ssd disk wheel google digital backup thumb optical external portable supreme district tennis
    airbus android boeing galaxy ipad iphone pixel playstation python rack sprint ubuntu windows xbox"""
)
_NOT_A_GERMAN_STREET = re.compile(
    r"(?i:(?:arbeits|lager|stell|park|sitz|speicher|steck|listen|start|tabellen)platz"
    r"|(?:vertriebs|transport|versand|zahl|zahlungs|liefer|losungs|flucht|rechts|um|aus)weg)"
)
_NOT_IN_A_NAME = GRAMMAR - {"a", "i", "upon", "back"}
_PREPOSITION = re.compile(r"\A(?:Am|An|In|Auf|Bei|Hinter|Unter|Vor|The) (?:de[mnr] )?")
_AFTER_PREPOSITION = re.compile(r"(?<=\b(?:at|to|on|is) )|(?<=from )|(?<=: )")
_COUNTED = re.compile(r" (?:[a-z]{3,20}s|(?i:map|journal|view|trip|food|art|fighter))\b")
_NUMBERED_THING = re.compile(r"(?i:section|step|top|chapter|page|part|rule|item|figure|table|version) \Z")
_NUMBERED_ROAD = re.compile(r" \d{1,4}(?: (?:North|South|East|West|[NSEW])\b)?(?=[,.;\n]|\Z)(?![.,]\d)")
_HIGHWAY = re.compile(
    rf"{_BEGIN}{_NUMBER} (?:[NSEW]\.? )?(?:(?:US|State|County) )?(?:Highway|Hwy|Route|Rte)\.? \d{{1,4}}\b"
)
_YEAR = re.compile(r"(?i:(?<=\bin )|(?<=\bof )|(?<=\bby )|(?<=since )|(?<=\bthe ))(?:19|20)\d\d ")

_OTHER_UNITS = "unit|floor|fl|room|rm|building|bldg|block|blk|tower|level|piso|etage|apto|appt|wohnung"
_UNIT_WORDS = frozenset(f"{DWELLINGS}|{_OTHER_UNITS}".split("|"))
_UNIT = (
    rf"(?=[A-Za-z]{{2}})(?i:(?P<dwelling>{DWELLINGS})|{_OTHER_UNITS})"
    r"(?:\.? {0,2}#?(?=\d)|\.? (?=[A-Z]\d{0,4}\b))[A-Za-z]?\d{0,5}(?:-?[A-Za-z]\b|-\d{1,4})?(?![A-Za-z0-9])"
    r"|# ?\d{1,4}(?:[A-Za-z]|-\d{1,4})?\b|(?i:(?:\d\d?(?:st|nd|rd|th)|ground|first|second|top) floor)|\d\d?/F\b"
)
_UNIT_BEFORE = re.compile(rf"(?<![A-Za-z])(?:{_UNIT})(?:, {_NAME},)?[,\s]{{1,6}}\Z")
_WORDS_FOR_NUMBER = ("No. ", "No.", "Unit ", "Blk ", "Block ", "Flat ", "Apt ", "Apt. ")
_FLAT_NUMBER_BEFORE = re.compile(r"(?<![^\s>:])(?<!\d )\d{1,5} \Z")
_FLAT_MAY_PRECEDE = re.compile(r"(?<=[\d,\n].)|(?<=[\d,\n]..)|(?<=[,\n])|(?<=  )|(?<=\b[A-Z] )|(?<=loor )", re.DOTALL)
_POSTCODE = (
    rf"(?P<lettered>(?i:{LETTERED_POSTCODES})|\d{{4}} ?[A-Z]{{2}}(?= [A-Z]))"
    r"|(?:[A-Z]{1,2}-)?(?:\d{4,6}(?:-\d{3,4})?|(?:\d\d-\d{3}|\d{3} \d\d)(?= [A-Z]))"
)
_PART = re.compile(
    r"(?=[\s,])(?P<gap>[ \t\xa0]{0,3}+,?+[ \xa0]{0,3}+(?:\r?\n[ \t>,#*|?]{0,12}){0,2})"
    r"(?:(?=[A-Za-z]*+[-.# ]*+(?:[A-Z]?[0-9]|[A-Z]\b|[Ff][Ll]))"  # most words are plainly neither flat nor postcode
    rf"(?:(?P<unit>{_UNIT})|(?P<postcode>{_POSTCODE})(?![A-Za-z0-9%]|[.,:/-]\d| \d{{3}}))"
    r"|(?P<word>(?:St|Mt|Ft)\.|(?:[A-Z]\.){2,3}|[A-Za-z][A-Za-z'-]{0,30}+|\([A-Z][A-Za-z ]{1,30}\))(?![0-9_@:=]|\.\w))"
)
_STATE = re.compile(r"[A-Z]{2},? {1,2}(?:\d{5}|[A-Z]\d[A-Z])\b")
_TOWN_AFTER = re.compile(r" (?:[A-Z]{2} )?[A-Z][a-z]")
_JOINED = re.compile(r"[.,:/]\d")
_LINE_END = re.compile(r"[ \t]*(?:[.,?!]|\r?\n|\Z)")
_AFTER_CUE = re.compile(r"(?:[\s:=\"'*?,]|(?i:is|was|to|at|on|now|it's|it is)\b){0,12}+")


class _Tail(NamedTuple):
    """The part of an address that follows its street."""

    end: int
    has_town: bool = False
    proves_address: bool = False
    """Whether the text after the street holds a flat number, or a town with a postcode."""


def whole_address(text: str, street: Span, read: Reader) -> Span:
    """Return a street's span, widened to include the flat, town and postcode. `read` is the function that found it."""
    end = street[1] if read in _READ_TO_THE_END else _tail(text, *street).end
    return _head(text, street[0]), end - (text[end - 1] == "'")  # that closes a quotation


def mentions_street(latin: LatinText) -> bool:
    return bool(_KINDS_OF_STREET.find(latin))


def _read_after_name(text: str, start: int, end: int) -> Span | None:
    """Find a street whose type follows its name, as in "12 Main Street" or "12 main street"."""
    digit = _DIGIT.search(text, start - _REACH, start)
    match = digit and _NUMBER_AND_WORDS.search(text, digit.start(), start)
    if not match or _YEAR.match(text, match.start()):
        return None
    words = match[1].lower().split()
    if _is_something_else(words) or (match[1] != "The " and not _NOT_IN_A_NAME.isdisjoint(words)):
        return None
    if words == ["a"] or _NUMBERED_THING.search(text, match.start() - 8, match.start()):
        return None
    if _COUNTED.match(text, end) and not _AFTER_PREPOSITION.match(text, match.start()):  # 200 Abbey Road albums
        return None
    return match.start(), number.end() if (number := _NUMBERED_ROAD.match(text, end)) else end


def _read_after_capitalised_name(text: str, start: int, end: int) -> Span | None:
    """Find a street whose type is a common word, as in "12 Oak Drive". In lower case it needs a postcode or flat."""
    if not (street := _read_after_name(text, start, end)):
        return None
    words = text[street[0] : end].split()[1:]
    capitalised = not any(word[0].islower() or (is_ordinary(word) and word not in ("The", "New")) for word in words)
    if _TOWN_AFTER.match(text, end) and not _AFTER_PREPOSITION.match(text, street[0]):  # 4 Oak Square Tables
        capitalised = False
    return street if capitalised or _tail(text, *street).proves_address else None


def _read_before_name(text: str, start: int, end: int) -> Span | None:
    """Find a street whose type precedes its name, as in "12 rue de la Paix" or "Calle Mayor 5"."""
    name = _NAME_AFTER.match(text, end) or _WORDS_AFTER.match(text, end)
    if not name or name[1].lower() in GRAMMAR or text[start - 1 : start] in ("<", "/"):
        return None
    before, after = _NUMBER_BEFORE.search(text, start - 16, start), _NUMBER_AFTER.match(text, name.end())
    if before and after and after[0].startswith(","):  # that is the postcode
        after = None
    return (before.start() if before else start, (after or name).end()) if before or after else None


def _read_before_capitalised_name(text: str, start: int, end: int) -> Span | None:
    """Find a street such as "Via Roma 5", but not "via DHL 2 days ago"."""
    name = _NAME_AFTER.match(text, end)
    kind = text[start:end]
    if not name or is_ordinary(name[1].split()[0]) or (kind in "Cc" and text[end] != "/"):
        return None
    street = _read_before_name(text, start, end)
    doubtful = kind == "via" or (kind.lower() in ("place", "route") and not name[1].startswith("d"))
    return None if street and doubtful and not _tail(text, *street).proves_address else street


def _read_before_number(text: str, start: int, end: int) -> Span | None:
    """Find a street whose house number follows it, as in "Hauptstraße 5"."""
    if not (number := _NUMBER_AFTER.match(text, end)) or "," in number[0]:
        return None
    if text[start - 1 : start].isalpha() or text[start - 1 : start] == "-":
        word = _WORD_BEFORE.search(
            text, max(0, text.rfind(" ", max(0, start - _REACH), start) - 8, start - _REACH), start
        )
        if not word or (text[start:end] == "str" and (text[end] != "." or len(word[0]) < 4)):
            return None
        return None if _NOT_A_GERMAN_STREET.fullmatch(text, word.start(), end) else (word.start(), number.end())
    name = _NAME_BEFORE.search(text, start - _REACH, start)
    if not name or (text[start:end] in "uU" and text[end] != "."):
        return None
    begin = name.start()
    for word in re.finditer(r"\S+\s+", name[0]):
        if is_ordinary(word[0].strip()):
            begin = name.start() + word.end()
    return (begin, number.end()) if begin < start else None


def _read_highway(text: str, start: int, end: int) -> Span | None:
    match = _HIGHWAY.search(text, start - 20, end + 8)
    return match.span() if match and match.start() < start < match.end() else None


def _read_box(text: str, start: int, _end: int) -> Span | None:
    return match.span() if (match := _BOX.match(text, start)) else None


def _read_corner(text: str, start: int, _end: int) -> Span | None:
    match = _CORNER.match(text, start - 4 if text[start - 4 : start].lower() == "the " else start)
    return match.span() if match else None


def _read_before_flat(text: str, start: int, _end: int) -> Span | None:
    """Find a street with no word like "Road", as in "12 Kingsmead, Flat 3", by the flat or postcode after it."""
    if not (digit := _DIGIT_OR_ONE.search(text, start - _REACH, start)):
        return None
    for match in reversed([*_ANY_STREET.finditer(text, digit.start() - 40, start)]):
        if street := _plausible(match):
            tail = _tail(text, *street)
            return (street[0], tail.end) if tail.proves_address and tail.end > start else None
    return None


def _read_before_postcode(text: str, start: int, end: int) -> Span | None:
    if text[end - 1].isalpha():
        return _read_before_flat(text, start, end) or _read_without_number(text, end)
    is_short = end - start == 4  # mostly a year or an amount
    is_beside_town = _TOWN_AFTER.match(text, end) or not (is_short or _JOINED.match(text, end))
    return _read_before_flat(text, start, end) if is_beside_town else None


def _read_without_number(text: str, end: int) -> Span | None:
    """Find a British address with no house number, such as "Rose Cottage, Fakenham NR21 0HZ".

    A British postcode covers only a few houses.
    """
    house = _WITHOUT_NUMBER.search(text, max(0, end - 2 * _REACH), end) if text[end - 3 : end].isupper() else None
    return (house.start(), _tail(text, *house.span()).end) if house else None


def _read_after_cue(text: str, _start: int, end: int) -> Span | None:
    """Find a street after words that announce an address, such as "lives at"."""
    link = _AFTER_CUE.match(text, end)
    position = link.end() if link else end
    if match := _ANY_STREET.match(text, position):
        return _plausible(match)
    return match.span() if (match := _NAMED_STREET.match(text, position)) else None


def _read_after_destination(text: str, start: int, end: int) -> Span | None:
    """Find a street after words such as "send to", provided that a town follows it."""
    street = _read_after_cue(text, start, end)
    return (street[0], tail.end) if street and (tail := _tail(text, *street)).has_town else None


def _plausible(match: re.Match[str]) -> Span | None:
    name = match["first"] or match["last"]
    if len(name) < 3 and _GRID_STREET.fullmatch(match[0]):
        return match.span()
    if name.partition(" ")[0].lower() in GIVEN_NAMES and _NUMBER_AND_STREET.match(match.string, match.end("first")):
        return None  # the addressee, in 'Tom Baker, 17 Elm Grove'
    words = name.lower().split()
    is_ordinary_phrase = any(map(is_ordinary, words)) and any(map(is_ordinary, _PREPOSITION.sub("", name).split()))
    if len(name) < 3 or is_ordinary_phrase or _is_something_else(words):
        return None
    return match.span()


def _is_something_else(words: list[str]) -> bool:
    """Tell whether words only look like a street, as in "10 minute drive" or "2 Hard Drive"."""
    return words[0] in _MEASURES or not _NOT_IN_A_STREET.isdisjoint(words)


def _head(text: str, start: int) -> int:
    """Return where an address begins, including a flat's number that stands before the street."""
    if text.endswith(_WORDS_FOR_NUMBER, 0, start):
        start -= len(next(word for word in _WORDS_FOR_NUMBER if text.endswith(word, 0, start)))
    if not _FLAT_MAY_PRECEDE.match(text, start):
        return start
    number = _FLAT_NUMBER_BEFORE.search(text, start - 6, start)
    unit = _unit_before(text, start)
    if number and not unit:
        words = text[max(0, number.start() - 20) : number.start()].lower().split()
        if not words or words[-1] in GRAMMAR or not is_ordinary(words[-1]):
            start = number.start()
            unit = _unit_before(text, start)
    for _ in range(4):
        if not unit:
            break
        start = unit.start()
        unit = _unit_before(text, start)
    return start


def _unit_before(text: str, position: int) -> re.Match[str] | None:
    words = text[max(0, position - 40) : position].lower().replace(".", " ").replace(",", " ").split()
    return None if _UNIT_WORDS.isdisjoint(words) else _UNIT_BEFORE.search(text, position - _REACH, position)


def _tail(text: str, start: int, end: int) -> _Tail:
    """Read the flat, town and postcode after a street. Lower-case words are included only if a postcode follows."""
    if text.startswith(".", end) and _continues_after_full_stop(text, start, end):
        end += 1
    in_lower_case = text[start:end].islower()
    position, has_town, is_proof = end, False, False
    in_block = is_separated = is_doubtful = after_town = after_postcode = False
    for _ in range(_MAX_PARTS):
        if not (part := _PART.match(text, position)):
            break
        gap, unit, dwelling, postcode, lettered, word = part.groups()
        position = part.end()
        is_separated = is_separated or gap.strip(" ") != ""
        if word:
            if gap == " " and word in _LINKS and (after_town or not is_separated):
                continue
            if (is_ordinary(word) and not _could_be_town(part)) or (
                after_postcode and ("\n" in gap or word[0].islower())
            ):
                break
            if word[0].islower() and not (in_lower_case or is_separated):
                break
            after_town = True
            is_doubtful = is_doubtful or word[0].islower() or ("\n" in gap and not in_block)
            if not is_doubtful:
                end, has_town = position, is_separated
                is_proof = is_proof or (after_postcode and is_separated)
        elif unit:
            end, is_doubtful = position, False
            in_block = in_block or "\n" in gap
            is_proof = is_proof or bool(dwelling)
        elif not after_postcode and _is_postcode(part, after_town=after_town, is_doubtful=is_doubtful):
            end, has_town, is_doubtful, after_postcode = position, after_town, False, True
            is_proof = is_proof or bool(lettered) or (is_separated and after_town and len(postcode) > 4)
        else:
            break
    return _Tail(end, has_town, is_proof)


def _could_be_town(part: re.Match[str]) -> bool:
    """Tell whether a common word in an address may start a town's name, like "New", or be a US state, like "OR"."""
    return part["word"] in ("New", "new", "NEW", "Bay", "US") or bool(_STATE.match(part.string, part.start("word")))


def _is_postcode(part: re.Match[str], *, after_town: bool, is_doubtful: bool) -> bool:
    text, code = part.string, part["postcode"]
    if _NAMED_STREET.match(text, part.end() + 1):  # the house number of the next address
        return False
    if part["lettered"]:
        return True
    if not after_town and len(code) == 4 and code.startswith(("19", "20")):
        return False
    if after_town:
        return len(code) >= 5 or not is_doubtful or bool(_LINE_END.match(text, part.end()))
    return bool(_TOWN_AFTER.match(text, part.end())) or len(code) >= 5


def _continues_after_full_stop(text: str, start: int, end: int) -> bool:
    """Tell whether an address goes on after the full stop of "St." or of a house number."""
    if not (text[end - 1].isdigit() or _ABBREVIATION.fullmatch(text[start : end + 1].rpartition(" ")[2])):
        return False
    part = _PART.match(text, end + 1)
    return bool(part and (part["unit"] or part["gap"].strip(" ") or _tail(text, end + 1, end + 1).proves_address))


_READERS_BY_KIND_OF_STREET: dict[Reader, str] = {
    _read_after_name: _AFTER_NAME,
    _read_after_capitalised_name: _AFTER_CAPITALISED_NAME,
    _read_before_name: _BEFORE_NAME,
    _read_before_number: _BEFORE_NUMBER,
}
_READ_TO_THE_END = (_read_before_flat, _read_before_postcode, _read_after_destination)
"""The street-finding functions whose result already includes the flat, town or postcode after the street."""
_KINDS_OF_STREET = KeywordSearch(_READERS_BY_KIND_OF_STREET)
_LETTERED_POSTCODE_ENDS = [f"0{first}{last}" for first in string.ascii_lowercase for last in "0abdefghjlnpqrstuwxyz"]
STREET_READERS: dict[Reader, str] = {
    **_READERS_BY_KIND_OF_STREET,
    _read_before_capitalised_name: _BEFORE_CAPITALISED_NAME,
    _read_box: "po box|gpo box|p o box|p o  box|p  o  box|pobox|post office box|postfach|postbus|apartado"
    "|boite postale|caixa postal|private bag|psc|cmr|unit|rr|uss|usns|usnv|uscgc",
    _read_highway: "highway|hwy|route|rte",
    _read_corner: "corner of",
    _read_before_flat: DWELLINGS,
    _read_before_postcode: "|".join(["00000", "0000", *_LETTERED_POSTCODE_ENDS]),
    _read_after_cue: "address|addresses|adresse|anschrift|direccion|indirizzo|endereco|live at|lives at|living at"
    "|lived at|live on|lives on|reside at|resides at|residing at|located at|wohne in|wohnt in",
    _read_after_destination: "ship to|shipped to|deliver to|delivered to|send to|sent to|it to|them to|one to"
    "|moved to|moving to|return to|is at|me at|you at|arrived at|based at",
}
