"""Adding and removing searchable company documents to match files and folders on the host, for the CLI."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pawl.domain.errors import InvalidRequest, NotFound
from pawl.domain.knowledge import DocumentLabels
from pawl.domain.users import User
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.formats.blocks import Unreadable
from pawl.features.knowledge.formats.reader import SUFFIXES
from pawl.features.knowledge.ingestion import (
    UPLOAD,
    IngestionReport,
    LabelChanges,
    LostDocuments,
    Progress,
    Submission,
    ingest,
)
from pawl.features.knowledge.queries import Document
from pawl.features.knowledge.service import DocumentView, find_documents, remove_all, sync_vector_store
from pawl.features.knowledge.tool import shared_knowledge
from pawl.runtime.system import System

_MAX_PATH_BYTES = 2000
"""The longest path of a document. PostgreSQL cannot index much longer values."""
_KEPT = "Its file is gone, but may be one that failed. It stays until those are added, or `pawl knowledge remove`."


class _AmbiguousLabels(InvalidRequest):
    """A new file's collection, roles and classification cannot be inferred."""

    code = "labels_required"


class _File(NamedTuple):
    path: Path
    name: str


def add_files(
    system: System,
    caller: User,
    paths: Sequence[Path],
    asked: LabelChanges = LabelChanges(),  # noqa: B008 (a tuple)
    *,
    prune: bool = False,
    progress: Progress = lambda *_: None,
) -> Iterator[IngestionReport]:
    """Add or update the documents for some files and folders, and yield a report on each file.

    With `prune`, documents from these folders whose files are gone are removed.
    """
    system.access.require(caller, "manage knowledge")
    asked.over(DocumentLabels())
    for path in paths:
        if not os.path.exists(path):  # noqa: PTH110 (Path's raises on a name that is too long)
            message = f"There is no {path}. Check the path. `pawl knowledge remove` drops what came from it."
            raise NotFound(message, code="file_not_found")
    paths = [path.resolve() for path in paths]
    root = system.root.resolve()
    known = _by_path(find_documents(system.gateway, caller.tenant), root)
    inference, lost = _LabelInference(known), LostDocuments(system.gateway, caller.tenant)
    found = [each for path in paths for each in _walk(root, path)]
    yield from (each for each in found if isinstance(each, IngestionReport))
    files = list({each.path: each for each in found if isinstance(each, _File)}.values())
    gone = [document for path, document in known.items() if prune and _is_within(path, paths) and _is_gone(path)]
    yield from _prune(system, caller, (each for each in gone if not each.is_restricted))
    undecided = False
    if files:
        shared_knowledge(system).embedder.download()
    for done, (path, name) in enumerate(files):
        progress(done, len(files), name)
        try:
            origin, before = _origin(root, path), known.get(path)
            content = _read(path, shared_knowledge(system).settings.of(KnowledgeSettings).knowledge.max_file_mib)
            if before:
                labels = asked.over(before)
            else:
                labels = lost.labels(content, asked) or inference.labels(path, content, asked)
            yield ingest(system, caller, Submission(origin, name, content, labels), before)
        except InvalidRequest as error:
            undecided |= isinstance(error, _AmbiguousLabels)
            kept = " Its earlier version stays." if path in known else ""
            yield IngestionReport(name=_printable(name), status="failed", note=f"{error}{kept}")
    # Last, because a file that has moved and is not yet in gets its labels from these on the next try.
    restricted = [each for each in gone if each.is_restricted]
    if undecided:
        yield from (_skipped(each.name, _KEPT) for each in restricted)
    else:
        yield from _prune(system, caller, restricted)
    sync_vector_store(system, caller.tenant)


def _prune(system: System, caller: User, gone: Iterable[Document]) -> list[IngestionReport]:
    return [
        IngestionReport(name=each.name, status="removed", document=each) for each in remove_all(system, caller, gone)
    ]


def remove_named(system: System, caller: User, names: Sequence[str]) -> list[DocumentView]:
    """Remove documents, each given by id, by name, or by the file or folder that it came from."""
    system.access.require(caller, "manage knowledge")
    everything = find_documents(system.gateway, caller.tenant)
    by_path, unwanted = _by_path(everything, system.root.resolve()), []
    for name in names:
        place = [Path(os.path.realpath(name))] if name else []
        matches = [document for path, document in by_path.items() if _is_within(path, place)]
        if not matches and len(matches := [each for each in everything if name in (each.id, each.name)]) > 1:
            message = f"{len(matches)} documents are called {name}. Give an id or a path."
            raise InvalidRequest(message, code="ambiguous_name")
        if not matches:
            message = f"There is no document {name[:200]!r}, and none from there. `pawl knowledge list` shows them."
            raise NotFound(message, code="document_not_found")
        unwanted += matches
    return remove_all(system, caller, unwanted)


def _by_path(documents: Iterable[Document], root: Path) -> dict[Path, Document]:
    return {root / each.origin: each for each in documents if not (each.lost or each.origin.startswith(UPLOAD))}


class _LabelInference:
    """Infers who may read a new file from its copies, its neighbours or the folders above it.

    Thus neither moving a restricted file nor adding one beside it makes a document readable by everyone. A missing
    restricted file may have been both edited and moved, so a file of the same name counts as a copy, and any new folder
    as a possible destination.
    """

    def __init__(self, known: dict[Path, Document]) -> None:
        self._labels: defaultdict[Path | str, set[DocumentLabels]] = defaultdict(set)
        self._missing: defaultdict[str, set[DocumentLabels]] = defaultdict(set)
        for path, document in known.items():
            self._labels[path.parent].add(document.labels)
            self._labels[document.digest].add(document.labels)
            if document.is_restricted and _is_gone(path):
                self._missing[path.name].add(document.labels)

    def labels(self, path: Path, content: bytes, asked: LabelChanges) -> DocumentLabels:
        copies = self._labels.get(hashlib.sha256(content).hexdigest()) or self._missing.get(path.name, set())
        beside = self._labels.get(path.parent, set())
        above = next((self._labels[folder] for folder in path.parents if folder in self._labels), {DocumentLabels()})
        candidates = (copies | beside) or above.union(*self._missing.values())
        choices = {asked.over(labels) for labels in candidates}
        if len(choices) > 1:
            raise _AmbiguousLabels(
                "The documents beside it, and those that it may be a copy of, differ in their labels. "
                "Add it by itself, with --collection, --classification, and --role or --everyone."
            )
        return choices.pop()


def _walk(root: Path, top: Path) -> Iterator[_File | IngestionReport]:
    base = root if top.is_relative_to(root) else top.parent
    if not top.is_dir():
        yield _File(top, top.relative_to(base).as_posix())
        return
    errors: list[OSError] = []
    for folder, folders, names in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for path in (Path(folder, name) for name in sorted(names + links) if not name.startswith((".", "~$"))):
            name = path.relative_to(base).as_posix()
            if path.is_symlink():
                yield _skipped(name, "It is a link. Add its target by name.")
            elif path.suffix.lower() not in SUFFIXES:
                yield _skipped(name, "It is not Markdown, text, HTML, PDF or DOCX.")
            else:
                yield _File(path, name)
    for error in errors:
        yield IngestionReport(
            name=_printable(error.filename), status="failed", note=f"It cannot be read: {error.strerror}."
        )


def _skipped(name: str, why: str) -> IngestionReport:
    return IngestionReport(name=_printable(name), status="skipped", note=why)


def _origin(root: Path, path: Path) -> str:
    """Return a file's path for storing: relative if it is in the workspace, so that it can move."""
    origin = f"./{path.relative_to(root)}" if path.is_relative_to(root) else str(path)
    if origin != _printable(origin) or len(origin.encode()) > _MAX_PATH_BYTES:
        raise Unreadable(f"Its path is not UTF-8, or is longer than {_MAX_PATH_BYTES:,} bytes. Rename it.")
    return origin


def _read(path: Path, max_mib: int) -> bytes:
    try:
        if not path.is_file():  # opening a pipe would block
            raise Unreadable("It is not an ordinary file. Save its content in one.")
        if path.stat().st_size > max_mib * 2**20:
            raise Unreadable(f"It is larger than {max_mib} MiB. Split it, or raise 'max_file_mib' under 'knowledge'.")
        return path.read_bytes()
    except OSError as error:
        raise Unreadable(f"It cannot be read: {error.strerror}. Check its permissions.") from None


def _is_gone(path: Path) -> bool:
    """Tell whether a file no longer exists, as opposed to being inaccessible."""
    try:
        path.stat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _is_within(path: Path, places: Iterable[Path]) -> bool:
    return any(path.is_relative_to(place) for place in places)


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()
