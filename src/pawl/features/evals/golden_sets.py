"""Finding a workspace's golden sets, and every fault in them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from pawl.domain.values import digest, to_json
from pawl.features.evals.case_rows import read_csv, read_json_lines, read_text
from pawl.features.evals.cases import Case, SetFile
from pawl.workspace.documents import ConfigError, Document, Unreadable, read_documents
from pawl.workspace.files import files_in
from pawl.workspace.model import Workspace
from pawl.workspace.validation import Source

EVALS = "evals"
REFERENCE_SUFFIX = ".reference.json"
MAX_CASES = 2_000

_YAML = (".yaml", ".yml")
_ROWS = {".csv": read_csv, ".tsv": read_csv, ".jsonl": read_json_lines, ".ndjson": read_json_lines}
_FORMATS = (*_YAML, *_ROWS)


class Placed(NamedTuple):
    case: Case
    """With its set's defaults, and with its agents."""
    file: str
    line: int


@dataclass(frozen=True)
class GoldenSet:
    name: str
    stem: Path
    """The path of its files, without their suffixes."""
    cases: tuple[Placed, ...]
    tolerance: float = 0
    min_score: float = 0

    @property
    def agents(self) -> list[str]:
        return list(dict.fromkeys(name for placed in self.cases for name in placed.case.agent))

    @property
    def reference_file(self) -> Path:
        return self.stem.with_name(self.stem.name + REFERENCE_SUFFIX)

    def cases_of(self, agent: str) -> list[Placed]:
        return [placed for placed in self.cases if agent in placed.case.agent]

    @cached_property
    def digest(self) -> str:
        """Of what the cases say, whatever their format and their order."""
        cases = (placed.case.model_dump(mode="json", exclude={"notes"}, exclude_defaults=True) for placed in self.cases)
        return digest(to_json(sorted(json.dumps(case, sort_keys=True) for case in cases)))


def find_sets(root: Path, faults: list[ConfigError]) -> dict[str, Path]:
    """The stem of each, by name."""
    stems = {}
    for folder in (path for path in sorted(root.iterdir()) if path.name.lower() == EVALS and path.is_dir()):
        for path in files_in(folder):
            if path.suffix.lower() in _FORMATS:
                stems[path.relative_to(folder).with_suffix("").as_posix()] = path.with_suffix("")
            elif not (path.name.lower().endswith((REFERENCE_SUFFIX, ".md")) or path.name.startswith("~$")):
                message = "this file is not read as a golden set. Save it as .yaml, .jsonl or .csv, or move it out."
                faults.append(ConfigError(path.relative_to(root).as_posix(), 1, message))
    return stems


def files_of(stem: Path) -> list[Path]:
    beside = sorted(stem.parent.iterdir()) if stem.parent.is_dir() else []
    return [path for path in beside if path.stem == stem.name and path.suffix.lower() in _FORMATS]


def load_sets(workspace: Workspace, faults: list[ConfigError]) -> list[GoldenSet]:
    return [load_set(workspace, name, stem, faults) for name, stem in find_sets(workspace.root, faults).items()]


def load_set(
    workspace: Workspace, name: str, stem: Path, faults: list[ConfigError], agent: str | None = None
) -> GoldenSet:
    """With its sound cases. `agent` is for those that name none."""
    known = len(faults)
    files = [Source(document, ()) for path in files_of(stem) for document in _read(workspace.root, path, faults)]
    head = _head(workspace, files, faults)
    sources = [source for file in files for source in _case_sources(file)]
    if len(sources) > MAX_CASES:
        faults.append(sources[MAX_CASES].fault(f"a set can have {MAX_CASES:,} cases. Split it."))
        sources = []
    only = min(workspace.agents) if len(workspace.agents) == 1 else None
    usual = stem.name if stem.name in workspace.agents else agent or only
    cases: dict[str, Placed] = {}
    for source in sources:
        if (own := _parse(source, workspace, faults)) is None:
            continue
        case, place = own.under(head.defaults), source.fault("")
        if twin := cases.get(case.title):
            faults.append(source.fault(f"the case at {twin.file}:{twin.line} has the same name. Rename one.", "name"))
        elif not (case.agent or usual):
            faults.append(
                source.fault("it is not said whom this case is for. Name one here, or in 'defaults'.", "agent")
            )
        elif both := set(case.forbidden_tools).intersection((*case.tools, *case.arguments)):
            faults.append(source.fault(f"'{min(both)}' is both expected and forbidden. Choose.", "forbidden_tools"))
        else:
            case = case.model_copy(update={"agent": case.agent or (usual,)})
            cases[case.title] = Placed(case, place.file, place.line)
    if not cases and len(faults) == known:
        label = _label(workspace.root, next(iter(files_of(stem)), stem))
        faults.append(ConfigError(label, 1, "this set has no cases. Write some, or remove it."))
    return GoldenSet(name, stem, tuple(cases.values()), head.tolerance, head.min_score)


def _read(root: Path, path: Path, faults: list[ConfigError]) -> list[Document]:
    """As it is written: a `${NAME}` in a case is text."""
    file = _label(root, path)
    try:
        if reader := _ROWS.get(path.suffix.lower()):
            return [reader(file, read_text(path))]
        documents = read_documents(path.parent, path)
    except Unreadable as error:
        faults.append(ConfigError(file, error.line, str(error)))
        return []
    return [replace(each, file=file, value=each.written, unset={}, supplied=[]) for each in documents]


def _label(root: Path, path: Path) -> str:
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()


def _head(workspace: Workspace, files: Sequence[Source], faults: list[ConfigError]) -> SetFile:
    """All but the cases. Only one document may give it."""
    heads: list[SetFile] = []
    for file in (file for file in files if not isinstance(file.value, list)):
        listed = isinstance(file.value, dict) and isinstance(file.value.get("cases"), list)
        head = file.parse(SetFile, faults, {**file.value, "cases": []} if listed else None)
        if head and head.model_fields_set - {"cases"}:
            faults += [file.fault(text, "defaults", *path) for text, path in head.defaults.misfits(workspace)]
            faults += [file.fault("the set already has settings. Keep them in one place.")] if heads else []
            heads.append(head)
    return heads[0] if heads else SetFile()


def _case_sources(file: Source) -> Iterator[Source]:
    listing = file.at("cases") if isinstance(file.value, dict) and "cases" in file.value else file
    if isinstance(listing.value, list):
        yield from (listing.at(index) for index, case in enumerate(listing.value) if case is not None)


def _parse(source: Source, workspace: Workspace, faults: list[ConfigError]) -> Case | None:
    """Programs that write JSON Lines put null, or "", where a case says nothing."""
    value = source.value
    given = {key: item for key, item in value.items() if item not in (None, "")} if isinstance(value, dict) else value
    if (case := source.parse(Case, faults, given)) is None:
        return None
    faults += (misfits := [source.fault(message, *path) for message, path in case.misfits(workspace)])
    return None if misfits else case
