"""Taking an edition of the workspace's files, and loading one."""

from dataclasses import replace
from pathlib import Path

from pawl.workspace.credential_checks import warn_of_credentials
from pawl.workspace.documents import Fault, Unreadable
from pawl.workspace.files import POLICIES, Edition, EditionFiles, Files
from pawl.workspace.loader import YAML_SUFFIXES, entries_in, is_policy, load_settings, load_workspace
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.references import Found
from pawl.workspace.tools import Tool

MAX_CHARS = 16 * 2**20


def take_edition(root: Path) -> Edition:
    """Of what is on disk. It runs no code. Raises `WorkspaceError`."""
    disk, faults = Files(root), list[Fault]()
    paths = [path for folder in ("tools", "agents") for path in disk.under(folder)]
    paths = [path for path in paths if path.suffix.lower() in YAML_SUFFIXES]
    files = _read(disk, [*paths, *filter(is_policy, disk.under(POLICIES))], faults)
    files |= _read(disk, _code_named_in(root, Edition(files=files)), faults)
    if sum(map(len, files.values())) > MAX_CHARS:
        problem = f"with this file, tools, agents and policy exceed {MAX_CHARS // 2**20} MiB. Remove what is unused."
        faults.append(Fault(max(files, key=lambda name: len(files[name])), 1, problem))
    if faults:
        raise WorkspaceError(faults)
    four_eyes = load_settings(root, "four_eyes").four_eyes
    return Edition(files=files, role=four_eyes.role if four_eyes else None)


def load_edition(root: Path, edition: Edition, accepted: Edition | None = None) -> Workspace:
    """With `accepted`, it is only for looking at. Raises `WorkspaceError`."""
    workspace = load_workspace(root, EditionFiles(root, edition, accepted or edition))
    if written_out := list(warn_of_credentials(workspace.tool_sources.values())):  # an edition is kept for good
        raise WorkspaceError(written_out)
    return replace(workspace, edition=edition)


def _read(disk: Files, paths: list[Path], faults: list[Fault]) -> dict[str, str]:
    texts = {}
    for path in paths:
        try:
            texts[disk.name(path)] = disk.text(path)
        except Unreadable as error:
            faults.append(Fault(disk.name(path), error.line, str(error)))
    return texts


def _code_named_in(root: Path, edition: Edition) -> list[Path]:
    """Loading the edition reports whatever is wrong with these tools."""
    entries = entries_in(EditionFiles(root, edition, edition), "tools", Found[Tool]("tool", "name"), [])
    references = (str(entry.value.get("python")) for entry in entries if isinstance(entry.value, dict))
    paths = (root / reference.rpartition(":")[0] for reference in references)
    return [path for path in paths if path.suffix == ".py" and path.is_file()]
