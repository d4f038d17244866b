"""Putting a version of an agent back into the workspace's files."""

import codecs
import os
import stat
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from pawl.audit.definitions import store_definitions
from pawl.domain.classification import highest
from pawl.domain.errors import Conflict, PawlError
from pawl.domain.text import decode
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen, JsonObject, new_id, to_json
from pawl.features.versions import rendering, yaml_editing
from pawl.features.versions.events import AgentRestored
from pawl.features.versions.service import VersionStore, classification_of, snapshot_of
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.runtime.editions import accepted_edition, last_load
from pawl.runtime.system import System
from pawl.storage import locks
from pawl.storage.database import Database, Transaction
from pawl.storage.files import write_atomically
from pawl.workspace.agents import Agent
from pawl.workspace.documents import Source
from pawl.workspace.editions import load_edition, take_edition
from pawl.workspace.files import Edition
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.variables import escape_variables

_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class Restoration(Frozen):
    """The outcome of putting an agent's file back to an earlier version."""

    agent: str
    version: str
    file: str
    changed: bool
    """Whether the restore rewrote the agent's file. False if the file already had this version."""
    replaced: str | None
    """The agent's version in its file before the restore. Null if the file had no valid definition of the agent."""
    kept_at: str | None
    """The path of a backup copy of the agent's file from before the restore."""
    written_out: list[str]
    """The references in the agent's file, such as ${NAME}, that the restore replaced with literal values."""
    in_force: bool
    """Whether the restored version of the agent is already the one that a server last loaded."""
    four_eyes: bool
    """Whether the restored file must be proposed and accepted before it comes into force."""


@dataclass(frozen=True)
class _FileRewrite:
    file: str
    before: bytes | None
    after: bytes
    written_out: list[str]


def restore(
    system: System, caller: User, agent: str, version: str, *, reason: str = "", write_out: bool = False
) -> Restoration:
    """Rewrite an agent's file to an earlier version, and record that.

    Nothing is changed unless the workspace would then load, with exactly that version and no other difference.
    """
    system.access.require_default_admin(
        caller, f"All tenants share the agents. Restoring one takes an admin of '{DEFAULT_TENANT}'."
    )
    reason = inputs.text("reason", reason)
    with system.database.read() as connection:
        store, loaded = VersionStore.read(system.root, connection), last_load(connection)
        accepted = accepted_edition(connection)
    version, replaced, bodies = store.resolve(agent, version), store.in_file(agent), store.bodies(agent)
    system.access.require_clearance(
        caller, highest(classification_of(bodies[each]) for each in (version, replaced) if each), "This agent"
    )
    outcome = {"agent": agent, "version": version, "replaced": replaced}
    state = {"in_force": bool(loaded and loaded.agents.get(agent) == version), "four_eyes": accepted is not None}
    if version == replaced:
        file = store.agents.sources[agent].document.file
        return Restoration(**outcome, file=file, changed=False, kept_at=None, written_out=[], **state)
    try:
        rewrite = _plan(system.root, store, agent, version, accepted)
        if rewrite.written_out and not write_out:
            raise Conflict(
                f"{rewrite.file} reads {', '.join(rewrite.written_out)} where this version differs, so restoring it "
                "would write out the value that was read then. Allow that (--write-out), or edit the file by hand.",
                code="version_not_restorable",
            )
        event = AgentRestored(
            **outcome, file=rewrite.file, written_out=rewrite.written_out, reason=reason, by=caller.id
        )
        kept_at = _keep_replaced(system.database, system.state, store.agents.valid.get(agent), rewrite)
        _commit(system.gateway, system.root, caller, event, rewrite)
    except OSError as error:
        problem = f"The file of '{agent}' cannot be rewritten: {error.strerror}"
        message = f"{problem}. Nothing was changed. Check the permissions of agents/ and .pawl/."
        raise Conflict(message, code="file_unwritable") from None
    return Restoration(
        **outcome, file=rewrite.file, changed=True, kept_at=kept_at, written_out=rewrite.written_out, **state
    )


def _plan(root: Path, store: VersionStore, agent: str, version: str, accepted: Edition | None) -> _FileRewrite:
    source, body = store.agents.sources.get(agent), store.bodies(agent)[version]
    if not store.agents.complete:  # the agent may be in the file that cannot be read
        raise _unloadable(WorkspaceError(store.faults))
    wanted = _readable(body, version)
    file = source.document.file if source else f"agents/{agent}.yaml"
    before = (root / file).read_bytes() if (root / file).exists() else None
    text = decode(before or b"").replace("\r\n", "\n")
    versions = {name: store.in_file(name) for name in store.agents.valid} | {agent: version}
    refusal = Conflict(
        f"{file} cannot be rewritten so that only '{agent}' changes; YAML anchors may tie others to it. Nothing was "
        f"changed. Edit it by hand, from `pawl agents show {agent} {version[:12]}`.",
        code="version_not_restorable",
    )
    for candidate in _candidates(text, source, store.agents.valid.get(agent), wanted):
        after = _encoded(candidate, like=before or b"")
        try:
            workspace = _load_with(root, file, after, accepted)
        except WorkspaceError as error:
            refusal = _unloadable(error)
            continue
        if {name: snapshot.version for name, snapshot in workspace.agent_snapshots.items()} == versions:
            return _FileRewrite(
                file, before, after, sorted(_references(source) - _references(workspace.agent_sources[agent]))
            )
    raise refusal


def _readable(body: str, version: str) -> Agent:
    try:
        if snapshot_of(agent := Agent.model_validate_json(body)).version == version:
            return agent
    except ValidationError:
        pass
    raise Conflict(
        "No file would give this version: another release of Pawl kept it, or it has been tampered with. "
        "Run `pawl audit verify`, and copy what you need from `pawl agents show`.",
        code="version_not_restorable",
    )


def _candidates(text: str, source: Source | None, current: Agent | None, wanted: Agent) -> Iterator[str]:
    target = rendering.without_defaults(snapshot_of(wanted).body)
    if source is None:
        yield (f"{text.rstrip()}\n---\n" if text.strip() else "") + rendering.as_yaml(escape_variables(target))
        return
    # A faulty definition has no meaning to compare, so its values are compared as they stand.
    now: JsonObject = rendering.without_defaults(snapshot_of(current).body) if current else source.value
    written, whole = yaml_editing.preserve_written(source.written, now, target), wanted.model_dump(mode="json")
    changes = {key: written[key] for key in target if to_json(now.get(key)) != to_json(target[key])}
    yield from yaml_editing.candidate_texts(
        text, source, changes, {key: whole.get(key) for key in now if key not in target}
    )


def _encoded(text: str, like: bytes) -> bytes:
    mark = next((mark for mark in _ENCODINGS if like.startswith(mark)), b"")
    return mark + (text.replace("\n", "\r\n") if "\r\n" in decode(like) else text).encode(_ENCODINGS.get(mark, "utf-8"))


def _load_with(root: Path, file: str, content: bytes, accepted: Edition | None) -> Workspace:
    """Load the workspace with other content in one file, from a mirror made of symbolic links.

    The folders above are mirrored too, for a path such as ../secrets/key.
    """
    root = root.resolve()
    with tempfile.TemporaryDirectory() as folder:
        real, mirror = Path(root.anchor), Path(folder, "top")
        for part in (root / file).parts[1:]:
            mirror.mkdir()
            for entry in real.iterdir() if os.access(real, os.R_OK) else ():
                if entry.name != part:
                    (mirror / entry.name).symlink_to(entry)
            real, mirror = real / part, mirror / part
        mirror.write_bytes(content)
        root = Path(folder, "top", *root.parts[1:])
        return load_edition(root, take_edition(root), accepted) if accepted else load_workspace(root)


def _references(source: Source | None) -> Counter[str]:
    return Counter(supplied.reference for _, supplied in source.supplied) if source else Counter()


def _unloadable(error: WorkspaceError) -> Conflict:
    message = f"With this version the workspace would not load, so nothing was changed:\n{error}"
    return Conflict(message, code="invalid_workspace")


def _keep_replaced(database: Database, state: Path, replaced: Agent | None, rewrite: _FileRewrite) -> str | None:
    """Save the agent version that a restore replaces, and back up its file. Return the backup's path, if any.

    Only the file has the comments and `${NAME}` references.
    """
    if replaced:
        database.write(lambda transaction: store_definitions(transaction, [snapshot_of(replaced)]))
    if rewrite.before is None:
        return None
    copy = state / "replaced" / f"{new_id(Path(rewrite.file).stem)}.yaml"
    copy.parent.mkdir(exist_ok=True)
    write_atomically(copy, [rewrite.before])
    return f".pawl/replaced/{copy.name}"


def _commit(gateway: Gateway, root: Path, caller: User, event: AgentRestored, rewrite: _FileRewrite) -> None:
    """Rewrite an agent's file within the transaction that records the restore. Undo the write if the commit fails."""
    path = (root / rewrite.file).resolve()
    mode = 0o644 if rewrite.before is None else stat.S_IMODE(path.stat().st_mode)
    is_written = False

    def commit(transaction: Transaction) -> None:
        nonlocal is_written
        transaction.lock(locks.AGENT_FILES)
        if (path.read_bytes() if path.exists() else None) != rewrite.before:
            message = f"{rewrite.file} has just been changed by someone else. Look at it, and try again."
            raise Conflict(message, code="changed_meanwhile")
        gateway.administer(transaction, caller, event)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, [rewrite.after], mode=mode)
        is_written = True

    try:
        gateway.database.write(commit)
    except PawlError:
        if is_written and rewrite.before is None:
            path.unlink()
        elif is_written and rewrite.before is not None:
            write_atomically(path, [rewrite.before], mode=mode)
        raise
