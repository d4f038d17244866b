"""Reading, loading and watching editions. An edition is the text of all tool, agent and policy files at one moment."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from pawl.workspace.credential_checks import warn_of_credentials
from pawl.workspace.documents import ConfigError, Source, UnreadableFile
from pawl.workspace.files import FOLDERS, POLICIES, Edition, EditionFiles, Files, folders_named
from pawl.workspace.functions import FunctionError
from pawl.workspace.loader import SETTINGS_FILE, YAML_SUFFIXES, entries_in, is_policy, load_settings, load_workspace
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.references import DefinitionSet
from pawl.workspace.tools import Tool
from pawl.workspace.variables import VARIABLE

MAX_CHARS = 16 * 2**20

Fingerprint: TypeAlias = tuple[tuple[object, ...], ...]


def read_files(root: Path) -> Edition:
    """Read the tools, agents and policy that are on disk. It runs no code. Raises `WorkspaceError`."""
    disk, errors = Files(root), list[ConfigError]()
    paths = [path for folder in ("tools", "agents") for path in disk.under(folder)]
    paths = [path for path in paths if path.suffix.lower() in YAML_SUFFIXES]
    files = _read(disk, [*paths, *filter(is_policy, disk.under(POLICIES))], errors)
    files |= _read(disk, _code_named_in(root, Edition(files=files)), errors)
    if errors:
        raise WorkspaceError(errors)
    return Edition(files=files)


def take_edition(root: Path) -> Edition:
    """Read the tool, agent and policy files, and the role that must accept changes. Raises `WorkspaceError`."""
    files = read_files(root).files
    if sum(map(len, files.values())) > MAX_CHARS:
        problem = f"with this file, tools, agents and policy exceed {MAX_CHARS // 2**20} MiB. Remove what is unused."
        raise WorkspaceError([ConfigError(max(files, key=lambda name: len(files[name])), 1, problem)])
    four_eyes = load_settings(root).four_eyes
    return Edition(files=files, role=four_eyes.role if four_eyes else None)


def load_edition(
    root: Path, edition: Edition, accepted: Edition | None = None, running: Workspace | None = None
) -> Workspace:
    """Load a workspace from a snapshot of its tool, agent and policy files. Raises `WorkspaceError`.

    `accepted` is the snapshot that a second person last accepted. Python files that differ from it are parsed but not
    run, so that no unreviewed code executes.
    """
    workspace = load_workspace(root, EditionFiles(root, edition, accepted or edition), running)
    is_kept_for_good = edition.role or accepted
    if is_kept_for_good and (written_out := list(warn_of_credentials(workspace.tool_sources.values()))):
        raise WorkspaceError(written_out)
    return replace(workspace, files=edition)


def reload_edition(running: Workspace, edition: Edition) -> Workspace:
    """Load a snapshot of the definition files to replace the running workspace. Raises `WorkspaceError`.

    From pawl.yaml, only what agents and tools refer to is reloaded: `models` and `masking`. A model that has been
    removed stays, for the runs that use it.
    """
    loaded, old = load_edition(running.root, edition, running=running), running.settings
    changed = {"models": old.models | loaded.settings.models, "masking": loaded.settings.masking}
    return replace(loaded, settings=old.model_copy(update=changed))


def import_code(root: Path, edition: Edition, names: Collection[str]) -> None:
    """Import Python tools' functions from the named files in a workspace snapshot. Raises `WorkspaceError`."""
    files, errors = EditionFiles(root, edition, edition), []
    for reference, source in _python_tools(root, edition):
        try:
            if files.name(root / reference.rpartition(":")[0]) in names:
                files.function(reference)
        except FunctionError as error:
            errors.append(source.error(str(error), "python"))
    if errors:
        raise WorkspaceError(errors)


def require_folders(running: Workspace) -> None:
    """Raise `WorkspaceError` if a folder such as policies/ has vanished since the workspace was loaded.

    That can happen during a deployment, and a reload must not take the folder for empty.
    """
    in_use = {name.partition("/")[0].lower() for name in (running.files.files if running.files else ())}
    problem = "this folder cannot be read. Put it back, or check its name and permissions."
    if gone := [name for name in FOLDERS if name in in_use and not folders_named(running.root, name)]:
        raise WorkspaceError([ConfigError(name, 1, problem) for name in gone])


def _read(disk: Files, paths: list[Path], errors: list[ConfigError]) -> dict[str, str]:
    texts = {}
    for path in paths:
        try:
            texts[disk.name(path)] = disk.text(path)
        except UnreadableFile as error:
            errors.append(ConfigError(disk.name(path), error.line, str(error)))
    return texts


def _code_named_in(root: Path, edition: Edition) -> list[Path]:
    """Return the Python files that the tools in a workspace snapshot name. Loading reports any that is missing."""
    paths = (root / reference.rpartition(":")[0] for reference, _ in _python_tools(root, edition))
    return [path for path in paths if path.suffix == ".py" and path.is_file()]


def _python_tools(root: Path, edition: Edition) -> Iterator[tuple[str, Source]]:
    """Yield each Python tool's reference to its function, with the place where the tool is defined."""
    likely = Edition(files={name: text for name, text in edition.files.items() if "python" in text})
    for entry in entries_in(EditionFiles(root, likely, likely), "tools", DefinitionSet[Tool]("tool", "name"), []):
        if isinstance(entry.value, dict) and isinstance(reference := entry.value.get("python"), str):
            yield reference, entry


# Noticing changes on disk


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
