"""Finding and loading golden sets: files of test cases in YAML, CSV or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pawl.domain.text import decode
from pawl.domain.values import Json, JsonObject, NotJson, digest, exact_number, storable, to_json
from pawl.features.evals.cases import EvalCase, SetFile
from pawl.workspace.documents import MAX_BYTES, ConfigError, Source, UnreadableFile, YamlDocument, read_documents
from pawl.workspace.files import files_in
from pawl.workspace.model import Workspace

EVALS = "evals"
REFERENCE_SUFFIX = ".reference.json"
MAX_CASES = 2_000

_YAML = (".yaml", ".yml")
_CSV = (".csv", ".tsv")
_JSON_LINES = (".jsonl", ".ndjson")
_FORMATS = (*_YAML, *_CSV, *_JSON_LINES)

_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20
_NAMES = ("agent", "offered", "reject", "tools", "forbidden_tools", "user.roles")
_FACTS = ("facts", "forbidden_facts")
_JSON = ("results", "history", "arguments", "user")
_JSON_OR_TEXT = ("context", "replies", *_NAMES, *_FACTS)


class LocatedCase(NamedTuple):
    """A test case, with its set's defaults applied, and the place where it is written."""

    case: EvalCase
    file: str
    line: int


@dataclass(frozen=True)
class GoldenSet:
    """A named set of test cases for agents, and the scores that count as a regression."""

    name: str
    stem: Path
    """The path of the set's files, without their suffixes."""
    cases: tuple[LocatedCase, ...]
    tolerance: float = 0
    min_score: float = 0

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(name for located in self.cases for name in located.case.agent))

    @property
    def reference_file(self) -> Path:
        return self.stem.with_name(self.stem.name + REFERENCE_SUFFIX)

    def cases_of(self, agent: str) -> list[LocatedCase]:
        return [located for located in self.cases if agent in located.case.agent]

    @cached_property
    def digest(self) -> str:
        """A hash of the cases' content, which ignores their file format and order."""
        cases = (
            located.case.model_dump(mode="json", exclude={"notes"}, exclude_defaults=True) for located in self.cases
        )
        return digest(to_json(sorted(json.dumps(case, sort_keys=True) for case in cases)))


def find_sets(root: Path, errors: list[ConfigError]) -> dict[str, Path]:
    """Map the name of each golden set in evals/ to the path of its files, without a suffix."""
    stems = {}
    for folder in (path for path in sorted(root.iterdir()) if path.name.lower() == EVALS and path.is_dir()):
        for path in files_in(folder):
            if path.suffix.lower() in _FORMATS:
                stems[path.relative_to(folder).with_suffix("").as_posix()] = path.with_suffix("")
            elif not (path.name.lower().endswith((REFERENCE_SUFFIX, ".md")) or path.name.startswith("~$")):
                message = "this file is not read as a golden set. Save it as .yaml, .jsonl or .csv, or move it out."
                errors.append(ConfigError(path.relative_to(root).as_posix(), 1, message))
    return stems


def files_of(stem: Path) -> list[Path]:
    """List the YAML, CSV and JSON Lines files of test cases whose path without its suffix is `stem`."""
    beside = sorted(stem.parent.iterdir()) if stem.parent.is_dir() else []
    return [path for path in beside if path.stem == stem.name and path.suffix.lower() in _FORMATS]


def load_sets(workspace: Workspace, errors: list[ConfigError]) -> list[GoldenSet]:
    return [load_set(workspace, name, stem, errors) for name, stem in find_sets(workspace.root, errors).items()]


def load_set(
    workspace: Workspace, name: str, stem: Path, errors: list[ConfigError], agent: str | None = None
) -> GoldenSet:
    """Load a set's valid test cases, and append its problems to `errors`.

    `agent` is the default for cases that name none.
    """
    known = len(errors)
    files = [
        Source(document, ()) for path in files_of(stem) for document in _read_documents(workspace.root, path, errors)
    ]
    head = _set_settings(workspace, files, errors)
    sources = [source for file in files for source in _case_sources(file)]
    if len(sources) > MAX_CASES:
        errors.append(sources[MAX_CASES].error(f"a set can have {MAX_CASES:,} cases. Split it."))
        sources = []
    only = min(workspace.agents) if len(workspace.agents) == 1 else None
    usual = stem.name if stem.name in workspace.agents else agent or only
    cases: dict[str, LocatedCase] = {}
    for source in sources:
        if (own := _parse_case(source, workspace, errors)) is None:
            continue
        case, place = own.under(head.defaults), source.error("")
        if duplicate := cases.get(case.title):
            errors.append(
                source.error(f"the case at {duplicate.file}:{duplicate.line} has the same name. Rename one.", "name")
            )
        elif not (case.agent or usual):
            errors.append(
                source.error("it is not said whom this case is for. Name one here, or in 'defaults'.", "agent")
            )
        elif both := set(case.forbidden_tools).intersection((*case.tools, *case.arguments)):
            errors.append(source.error(f"'{min(both)}' is both expected and forbidden. Choose.", "forbidden_tools"))
        else:
            case = case.model_copy(update={"agent": case.agent or (usual,)})
            cases[case.title] = LocatedCase(case, place.file, place.line)
    if not cases and len(errors) == known:
        label = _label(workspace.root, next(iter(files_of(stem)), stem))
        errors.append(ConfigError(label, 1, "this set has no cases. Write some, or remove it."))
    return GoldenSet(name, stem, tuple(cases.values()), head.tolerance, head.min_score)


def _read_documents(root: Path, path: Path, errors: list[ConfigError]) -> list[YamlDocument]:
    """Read a case file as it is written: a `${NAME}` in a case is text, not a variable."""
    file = _label(root, path)
    try:
        if path.suffix.lower() in _CSV:
            return [read_csv(file, read_text(path))]
        if path.suffix.lower() in _JSON_LINES:
            return [read_json_lines(file, read_text(path))]
        documents = read_documents(path.parent, path)
    except UnreadableFile as error:
        errors.append(ConfigError(file, error.line, str(error)))
        return []
    return [replace(each, file=file, value=each.written, unset={}, supplied=[]) for each in documents]


def _label(root: Path, path: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _set_settings(workspace: Workspace, files: Sequence[Source], errors: list[ConfigError]) -> SetFile:
    """Parse a test set's defaults and score thresholds, which only one of its YAML documents may define."""
    heads: list[SetFile] = []
    for file in (file for file in files if not isinstance(file.value, list)):
        listed = isinstance(file.value, dict) and isinstance(file.value.get("cases"), list)
        head = file.parse(SetFile, errors, {**file.value, "cases": []} if listed else None)
        if head and head.model_fields_set - {"cases"}:
            errors += [file.error(text, "defaults", *path) for text, path in head.defaults.mismatches(workspace)]
            errors += [file.error("the set already has settings. Keep them in one place.")] if heads else []
            heads.append(head)
    return heads[0] if heads else SetFile()


def _case_sources(file: Source) -> Iterator[Source]:
    listing = file.at("cases") if isinstance(file.value, dict) and "cases" in file.value else file
    if isinstance(listing.value, list):
        yield from (listing.at(index) for index, case in enumerate(listing.value) if case is not None)


def _parse_case(source: Source, workspace: Workspace, errors: list[ConfigError]) -> EvalCase | None:
    """Validate one test case. A key that is null or "" counts as absent, since programs write those for no value."""
    value = source.value
    given = {key: item for key, item in value.items() if item not in (None, "")} if isinstance(value, dict) else value
    if (case := source.parse(EvalCase, errors, given)) is None:
        return None
    errors += (mismatches := [source.error(message, *path) for message, path in case.mismatches(workspace)])
    return None if mismatches else case


def read_text(path: Path) -> str:
    """Read a text file within the size limit. Raises `UnreadableFile`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableFile(1, f"the file is larger than {MAX_BYTES // 2**20} MiB. Split it.")
        return decode(path.read_bytes())
    except OSError as error:
        raise UnreadableFile(1, f"the file cannot be read: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(line, "this is not UTF-8. Save the file as UTF-8: in Excel, as 'CSV UTF-8'.") from None


def read_json_lines(file: str, text: str) -> YamlDocument:
    lines = enumerate(re.split(r"\r\n?|\n", text), 1)  # not splitlines(): a JSON string may hold U+2028
    return _document(file, ((number, _parse_json(line, number, "this line")) for number, line in lines if line.strip()))


def read_csv(file: str, text: str) -> YamlDocument:
    """Read a case from each row. The header is the first row with a column `input`."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    for start, line in enumerate(lines := list(io.StringIO(text, newline=""))[:_TITLE_ROWS]):
        for delimiter in _DELIMITERS:
            keys = [
                _column_key(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "input" in keys:
                if twice := next((key for key in keys if key and keys.count(key) > 1), None):
                    raise UnreadableFile(start + 1, f"there are two columns '{twice}'. Keep one of them.")
                rows = _rows(text[sum(map(len, lines[: start + 1])) :], delimiter, start + 1)
                return _document(file, ((number, _case_of_row(keys, cells, number)) for number, cells in rows))
    raise UnreadableFile(1, "no column is named 'input'. Start with a header such as: name,input,tools,facts")


def _document(file: str, cases: Iterator[tuple[int, Json]]) -> YamlDocument:
    document = YamlDocument(file, {"cases": []})
    for index, (line, case) in enumerate(cases):
        if not isinstance(case, dict):
            raise UnreadableFile(line, 'this line is not a case. Write one like {"input": "Hello."} on each.')
        document.value["cases"].append(case)
        document.lines["cases", index] = line
    return document


def _rows(text: str, delimiter: str, above: int) -> Iterator[tuple[int, list[str]]]:
    """Yield each CSV row that is not blank, with the line on which it begins."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = above + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise UnreadableFile(line, f'not valid CSV: {error}. Close each quote, and write "" for one inside.') from None


def _column_key(heading: str) -> str:
    """Turn a CSV heading such as `Forbidden tools` into a test case's key. Text after a dot is left unchanged."""
    first, dot, rest = heading.strip().partition(".")
    return re.sub(r"[\s-]+", "_", first.lower()) + dot + rest


def _case_of_row(keys: list[str], cells: list[str], line: int) -> JsonObject:
    case: JsonObject = {}
    for index, cell in enumerate(map(str.strip, cells)):
        if not cell:
            continue
        if not (key := keys[index] if index < len(keys) else ""):
            raise UnreadableFile(
                line, f"cell {index + 1} has no heading. Give it one, or quote a cell with a delimiter."
            )
        *outer, last = key.split(".")
        place = case
        for name in outer:
            place = place.setdefault(name, {}) if isinstance(place, dict) else place
        if not isinstance(place, dict) or last in place:
            raise UnreadableFile(line, f"the column '{key}' overlaps another. Fill in only one of them.")
        place[last] = _cell_value(key, cell, line)
    return case


def _cell_value(key: str, cell: str, line: int) -> Json:
    if key in _JSON:
        return _parse_json(cell, line, f"the cell '{key}'")
    if key.startswith("arguments.") or (key in _JSON_OR_TEXT and cell.startswith("[")):
        with suppress(UnreadableFile):
            value = _parse_json(cell, line, key)
            if isinstance(value, list | dict) or json.dumps(value) == cell:  # 1e5 and 1.50 may be codes
                return value
    if key in _NAMES:
        return re.findall(r"[^\s,;|\[\]'\"]+", cell)
    if key in _FACTS:  # a comma may be part of a number
        return [fact.split("|") for fact in re.split(r"[;\n]", cell) if fact.strip()]
    return cell


def _parse_json(text: str, line: int, subject: str) -> Json:
    try:
        return storable(json.loads(text.strip(), object_pairs_hook=_without_duplicate_keys, parse_float=exact_number))
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at character {error.pos + 1}"
    except (NotJson, ValueError) as error:
        problem = str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    raise UnreadableFile(line, f"{subject} is not one whole JSON value: {problem}. Correct it.")


def _without_duplicate_keys(pairs: list[tuple[str, Json]]) -> JsonObject:
    if len(value := dict(pairs)) < len(pairs):
        raise NotJson("a key is given twice")
    return value
