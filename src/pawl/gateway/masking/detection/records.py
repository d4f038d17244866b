"""Records that are written out inside a text, as JSON, XML, YAML, a query string or the lines of a form."""

import re
from collections.abc import Iterator
from functools import lru_cache

from pawl.gateway.masking.detection.fields import Cell, field_named, labels_of
from pawl.gateway.masking.detection.latin import Span

_FLAT_OBJECT = re.compile(r"\{\s*+\"[^{}\[\]]{0,2000}+\}")
_QUOTED_KEY = re.compile(r'"([^"]{1,48}+)" ?:')
_STRUCTURE = re.compile(r"[:=>{}\[\]\n](?:(?<=[:=>])(?<![0-9]{2}.)(?![/=])|(?<=[{}\[\]])|(?<=\n)[ \t\r]*\n)")
_AFTER_KEY = {
    ":": re.compile(r":(?<![0-9]{2}:)(?![/=])"),
    "=": re.compile("=(?!=)"),
    "</": re.compile(r">(?=[^<>]{1,200}+</)"),
}
_KEY_BACKWARDS = re.compile(r"""[ *]{0,8}+(?:(["'])([^"'\n]{1,48})\1|(\w[\w'-]{0,31}+(?: [\w'-]{1,20}+){0,2}))""")
_TAG_BACKWARDS = re.compile(r"([\w.-]{1,48}+)(?::\w+)?<")
# After a key: a bracket, or else the first key or tag of a record that it holds.
_OPENING = re.compile(
    r"""[ \t*]{0,40}+(?:(?P<bracket>["']?[{\[])|\s{0,40}+<\w|\r?\n[ \t-]{0,40}+(?P<key>[\w ]{1,32}+:))"""
)
_VALUE = re.compile(
    r"""[ \t*]{0,40}+(?:(?P<opens>["']?[{\[])|(?P<quote>["'])(?P<quoted>(?s:.){0,300}?)(?P=quote)(?!\w| \w+["'])"""
    r"|(?:\r?\n[ \t]{0,16})?(?P<bare>[^\n<|;&。；]{0,200}))"
)
_NEXT_KEY = re.compile(
    r"[,， \t\r\xa0.!?](?:(?<![.!?])\s*+(?:- )?(?:[A-Z][a-z]++ (?=[a-z]))?[^\W\d][\w-]{0,24}+[:=]"
    r"|(?<=\t)|(?<= ) {2}|(?<=[.!?]) (?<!\b\w\w. )(?<!\b\w. ))"
)
_LISTED = re.compile(r"""\s*+(["'])([^"'\n]{1,200})\1\s*+,?""")
_MAX_DEPTH = 64


class _Record:
    def __init__(self, parent: str) -> None:
        self.parent = parent
        self.members: dict[str, list[Cell]] = {}

    def close(self) -> list[Cell]:
        """Return the record's values, labelled now that all its keys are known, and empty it."""
        members, self.members = self.members, {}
        if not any(members.values()):
            return []
        return [
            # On a form, `Name:` is a person's unless the other lines say otherwise.
            Cell(start, end, "personal name" if label == "Name" and not is_delimited else label, is_delimited)
            for label, values in zip(labels_of(self.parent, tuple(members)), members.values(), strict=True)
            for start, end, _, is_delimited in values
        ]


def record_values(text: str, label: str) -> list[Cell]:
    """The values that may be names or addresses, in no order. The text may be cut short."""
    cells: list[Cell] = []
    for needed, after_key in _AFTER_KEY.items():
        if needed not in text:
            continue
        position = 0
        while sign := after_key.search(text, position):
            position = sign.end()
            if _may_hold_a_person(_key_before(text, sign.start())):
                start, position = _paragraph_around(text, position)
                cells += _read_paragraph(text, start, position, label)
    return cells


def _paragraph_around(text: str, position: int) -> Span:
    """No record goes on over an empty line, so the paragraphs without a key of interest need not be read."""
    start = text.rfind("\n\n", 0, position)
    end = text.find("\n\n", position)
    return max(0, start), end if end >= 0 else len(text)


def _read_paragraph(text: str, position: int, end: int, label: str) -> list[Cell]:
    cells: list[Cell] = []
    stack, opened_by = [_Record(label)], ""
    while sign := _STRUCTURE.search(text, position, end):
        record, (at, position), character = stack[-1], sign.span(), sign[0][0]
        if character in "{[":
            parent, opened_by = labels_of(record.parent, (opened_by,))[0] if opened_by else record.parent, ""
            if (flat := _FLAT_OBJECT.match(text, at)) and _is_impersonal(parent, flat[0]):
                position = flat.end()
            elif len(stack) < _MAX_DEPTH:
                stack.append(_Record(parent))
        elif character in "}]":
            cells += (stack.pop() if len(stack) > 1 else record).close()
        elif character == "\n":
            cells += record.close()
            record.parent = label if len(stack) == 1 else record.parent
        elif key := _key_before(text, at):
            if key in record.members:
                cells += record.close()
            opening = _OPENING.match(text, position)
            if opening and opening["bracket"]:
                opened_by = key
            elif opening and (character == ">" or opening["key"]):
                cells += record.close()
                record.parent = key
                continue
            record.members[key] = [*_values(text, position, is_tag=character == ">")] if _may_hold_a_person(key) else []
    return cells + [cell for record in stack for cell in record.close()]


def _key_before(text: str, sign: int) -> str:
    backwards = (_TAG_BACKWARDS if text[sign] == ">" else _KEY_BACKWARDS).match(text[max(0, sign - 56) : sign][::-1])
    return backwards[backwards.lastindex or 0][::-1] if backwards else ""


def _is_impersonal(parent: str, flat_object: str) -> bool:
    """Whether a JSON object can be passed over, because no key stands for a person and no value is a record."""
    keys = tuple(_QUOTED_KEY.findall(flat_object))
    return flat_object.count(":") == len(keys) and _are_impersonal(parent, keys)


@lru_cache(maxsize=256)
def _are_impersonal(parent: str, keys: tuple[str, ...]) -> bool:
    return not any(field_named(label).kind for label in labels_of(parent, keys))


@lru_cache(maxsize=4096)
def _may_hold_a_person(key: str) -> bool:
    """Under some parent, or beside some other field."""
    labels = (key, *(labels_of(parent, (key, "street"))[0] for parent in ("address", "name")))
    return any(field_named(label).kind in ("name", "address") for label in labels)


def _values(text: str, position: int, *, is_tag: bool) -> Iterator[Cell]:
    if not (value := _VALUE.match(text, position)):
        return
    if value["opens"] == "[":
        position = value.end()
        while listed := _LISTED.match(text, position):
            position = listed.end()
            yield Cell(*listed.span(2), "")
    elif value["quoted"]:
        yield Cell(*value.span("quoted"), "")
    elif bare := value["bare"]:
        following = _NEXT_KEY.search(bare, 1)
        length = len(bare[: following.start() if following else None].rstrip(" \r,，.}])"))
        yield Cell(value.start("bare"), value.start("bare") + length, "", is_delimited=is_tag)
