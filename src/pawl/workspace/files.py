"""Access to the files of tools, agents and policy, either on disk or in a stored copy of their text."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pawl.domain.values import Frozen, digest, to_json
from pawl.workspace.documents import UnreadableFile, read_text
from pawl.workspace.functions import FunctionError, ToolFunction, load_function, outline

POLICIES = "policies"
FOLDERS = ("tools", "agents", POLICIES)


class Edition(Frozen):
    """The text of all tool, agent and policy files at one moment.

    When changes need a second person's acceptance, servers run the last accepted text, whatever is on disk.
    """

    files: dict[str, str]
    """The text of each file, by its path in the workspace."""
    role: str | None = None
    """The role that must accept the next change to the files, or None if changes need no acceptance."""

    @cached_property
    def body(self) -> str:
        return to_json({"files": dict(sorted(self.files.items())), "role": self.role})

    @cached_property
    def version(self) -> str:
        return digest(self.body)

    def changed_from(self, other: "Edition") -> list[str]:
        """Return the paths of the files that were added, removed or changed since another snapshot."""
        return sorted(name for name in self.files | other.files if self.files.get(name) != other.files.get(name))


@dataclass(frozen=True)
class Files:
    """Reads a workspace's definition files from disk."""

    root: Path

    def under(self, folder: str) -> Iterator[Path]:
        """Yield the files in one of the workspace's folders, such as tools/, and in its subfolders."""
        return (path for top in folders_named(self.root, folder) for path in files_in(top))

    def text(self, path: Path) -> str:
        """Return a file's text. Raises `UnreadableFile`."""
        return read_text(path)

    def function(self, reference: str) -> ToolFunction:
        """Import the function of a Python tool. Raises `FunctionError`."""
        return load_function(self.root, reference)

    def name(self, path: Path) -> str:
        """Return a file's path relative to the workspace, as it appears in errors and stored snapshots."""
        return Path(os.path.relpath(path, self.root)).as_posix()


@dataclass(frozen=True)
class EditionFiles(Files):
    """Reads a workspace's definition files from a stored snapshot of their text, instead of from disk.

    What they refer to, such as a certificate or `${file:PATH}`, still comes from the workspace's folder.
    """

    edition: Edition
    accepted: Edition
    """The files that a second person has accepted. A Python file that differs from these is parsed, but not run."""

    def under(self, folder: str) -> Iterator[Path]:
        return iter(sorted(self.root / name for name in self.edition.files if name.partition("/")[0].lower() == folder))

    def text(self, path: Path) -> str:
        if (text := self.edition.files.get(self.name(path))) is None:
            raise UnreadableFile(1, "this file is not in the edition. Propose the files again.")
        return text

    def function(self, reference: str) -> ToolFunction:
        where, _, function = reference.rpartition(":")
        if not where.endswith(".py"):
            return super().function(reference)
        name = self.name(self.root / where)
        if (source := self.edition.files.get(name)) is None:
            raise FunctionError(f"there is no file {where}. Paths start at the workspace.")
        if source != self.accepted.files.get(name):
            return outline(where, source, function)
        return load_function(self.root, reference, source)


def folders_named(root: Path, name: str) -> list[Path]:
    """Return the folders in `root` that have this name, in any letter case."""
    return [path for path in sorted(root.iterdir()) if path.name.lower() == name and path.is_dir()]


def files_in(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder in order, leaving out hidden files, editors' backups and links that loop."""
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "#", "__")) or path.name.endswith("~"):
            continue
        if path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):
            yield from files_in(path)
        elif not path.is_dir():
            yield path
