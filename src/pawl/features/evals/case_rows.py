"""Reading CSV and JSON Lines as the documents that YAML would give, with a case on each row."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pawl.domain.numbers import exact_number
from pawl.domain.values import Json, JsonObject, NotJson, storable
from pawl.workspace.documents import MAX_BYTES, Document, Unreadable
from pawl.workspace.variables import decode

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_NAMES = ("agent", "offered", "reject", "tools", "forbidden_tools", "user.roles")
_FACTS = ("facts", "forbidden_facts")
_JSON = ("results", "history", "arguments", "user")
_JSON_OR_TEXT = ("context", "replies", *_NAMES, *_FACTS)


def read_text(path: Path) -> str:
    """Raises `Unreadable`, as do the others here."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Unreadable(1, f"the file is larger than {MAX_BYTES // 2**20} MiB. Split it.")
        return decode(path.read_bytes())
    except OSError as error:
        raise Unreadable(1, f"the file cannot be read: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(line, "this is not UTF-8. Save the file as UTF-8: in Excel, as 'CSV UTF-8'.") from None


def read_json_lines(file: str, text: str) -> Document:
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)  # not splitlines(): a JSON string may hold U+2028
    return _document(file, ((number, _json(line, number, "this line")) for number, line in lines if line.strip()))


def read_csv(file: str, text: str) -> Document:
    """The header is the first row with a column `input`, and it tells the delimiter too."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    for start, line in enumerate(lines := list(io.StringIO(text, newline=""))[:_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            keys = [_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            if "input" in keys:
                if twice := next((key for key in keys if key and keys.count(key) > 1), None):
                    raise Unreadable(start + 1, f"there are two columns '{twice}'. Keep one of them.")
                rows = _rows(text[sum(map(len, lines[: start + 1])) :], delimiter, start + 1)
                return _document(file, ((number, _case(keys, cells, number)) for number, cells in rows))
    raise Unreadable(1, "no column is named 'input'. Start with a header such as: name,input,tools,facts")


def _document(file: str, cases: Iterator[tuple[int, Json]]) -> Document:
    document = Document(file, {"cases": []})
    for index, (line, case) in enumerate(cases):
        if not isinstance(case, dict):
            raise Unreadable(line, 'this line is not a case. Write one like {"input": "Hello."} on each.')
        document.value["cases"].append(case)
        document.lines["cases", index] = line
    return document


def _rows(text: str, delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line on which it begins."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise Unreadable(line, f'not valid CSV: {error}. Close each quote, and write "" for one inside.') from None


def _key(heading: str) -> str:
    """`Forbidden tools` is `forbidden_tools`. What follows a dot names a tool or an argument, and keeps its case."""
    first, dot, rest = heading.strip().partition(".")
    return re.sub(r"[\s-]+", "_", first.lower()) + dot + rest


def _case(keys: list[str], cells: list[str], line: int) -> JsonObject:
    case: JsonObject = {}
    for index, cell in enumerate(map(str.strip, cells)):
        if not cell:
            continue
        if not (key := keys[index] if index < len(keys) else ""):
            raise Unreadable(line, f"cell {index + 1} has no heading. Give it one, or quote a cell with a delimiter.")
        *outer, last = key.split(".")
        place = case
        for name in outer:
            place = place.setdefault(name, {}) if isinstance(place, dict) else place
        if not isinstance(place, dict) or last in place:
            raise Unreadable(line, f"the column '{key}' overlaps another. Fill in only one of them.")
        place[last] = _value(key, cell, line)
    return case


def _value(key: str, cell: str, line: int) -> Json:
    if key in _JSON:
        return _json(cell, line, f"the cell '{key}'")
    if key.startswith("arguments.") or (key in _JSON_OR_TEXT and cell.startswith("[")):
        with suppress(Unreadable):
            value = _json(cell, line, key)
            if isinstance(value, list | dict) or json.dumps(value) == cell:  # 1e5 and 1.50 may be codes
                return value
    if key in _NAMES:
        return re.findall(r"[^\s,;|\[\]'\"]+", cell)
    if key in _FACTS:  # a comma may be part of a number
        return [fact.split("|") for fact in re.split(r"[;\n]", cell) if fact.strip()]
    return cell


def _json(text: str, line: int, subject: str) -> Json:
    try:
        return storable(json.loads(text.strip(), object_pairs_hook=_without_twins, parse_float=exact_number))
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at character {error.pos + 1}"
    except (NotJson, ValueError) as error:
        problem = str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    raise Unreadable(line, f"{subject} is not one whole JSON value: {problem}. Correct it.")


def _without_twins(pairs: list[tuple[str, Json]]) -> JsonObject:
    if len(value := dict(pairs)) < len(pairs):
        raise NotJson("a key is given twice")
    return value
