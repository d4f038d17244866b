"""Noticing that a workspace's files have changed, without reading them."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from pawl.workspace.files import FOLDERS, POLICIES, Files, folders_named
from pawl.workspace.loader import SETTINGS_FILE, YAML_SUFFIXES, is_policy
from pawl.workspace.model import Workspace
from pawl.workspace.variables import VARIABLE

Fingerprint: TypeAlias = tuple[tuple[object, ...], ...]


def fingerprint_folders(root: Path) -> Fingerprint:
    """Return a value that differs after any change to a workspace's definition files. It reads none of them."""
    try:
        folders = tuple(path for name in FOLDERS for path in folders_named(root, name))
        return folders, *fingerprint_files(_definitions(Files(root)))
    except OSError as error:
        return ((error.errno,),)


def fingerprint_files(paths: Iterable[Path]) -> Fingerprint:
    return tuple(map(_status, paths))


def referenced_files(workspace: Workspace) -> list[Path]:
    """List the other files that loading a workspace reads: pawl.yaml, Python files, and each `${file:PATH}`."""
    texts = workspace.files.files if workspace.files else {}
    supplied = (found["file"] for text in texts.values() for found in VARIABLE.finditer(text))
    code = (name for name in texts if name.endswith(".py"))
    return [workspace.root / name.strip() for name in sorted({SETTINGS_FILE, *code, *filter(None, supplied)})]


def _definitions(disk: Files) -> Iterator[Path]:
    for folder in FOLDERS:
        for path in disk.under(folder):
            if is_policy(path) if folder == POLICIES else path.suffix.lower() in (*YAML_SUFFIXES, ".py"):
                yield path


def _status(path: Path) -> tuple[object, ...]:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        return path, getattr(error, "errno", None)
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
