"""What another edition of the workspace would change: in its files, in recorded decisions, and in exposure."""

import difflib
from contextlib import suppress
from dataclasses import dataclass

from pawl.domain.classification import Classification, highest
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.policy.exposure import Exposure, analyse
from pawl.features.policy.replay import Replay, replay_edition
from pawl.runtime.system import System
from pawl.tools.mcp.pinning import with_pins
from pawl.workspace.editions import load_edition
from pawl.workspace.files import Edition
from pawl.workspace.loader import SETTINGS_FILE
from pawl.workspace.model import Workspace, WorkspaceError

_CONTEXT = 6


class FileDiff(Frozen):
    file: str
    lines: list[str]
    """Behind '+', '-' or a space, and '…' where some that are alike are left out."""


@dataclass(frozen=True)
class Impact:
    classification: Classification
    replay: Replay
    opened: Exposure
    closed: Exposure


def changed_files(before: Edition, after: Edition) -> list[str]:
    return after.changed_from(before) + [SETTINGS_FILE] * (before.role != after.role)


def diff(before: Edition, after: Edition) -> list[FileDiff]:
    old, new = _lines(before), _lines(after)
    return [
        FileDiff(file=name, lines=_diff(old.get(name, []), new.get(name, []))) for name in changed_files(before, after)
    ]


def assess(system: System, caller: User, accepted: Edition, proposed: Edition) -> Impact:
    """Raises `WorkspaceError` if the proposed edition has faults. None of its new code is run."""
    pins = system.loaded.pins().by_server
    after = with_pins(load_edition(system.root, proposed, accepted), pins)
    loaded, was, now = [after], Exposure(effects=[], leaks=[]), analyse(after)
    with suppress(WorkspaceError):  # it may no longer load, and this proposal may be the cure
        loaded.append(before := with_pins(load_edition(system.root, accepted), pins))
        was = analyse(before)
    changed = set(proposed.changed_from(accepted))
    return Impact(
        classification=highest(level for workspace in loaded for level in _classes_in(workspace, changed)),
        replay=replay_edition(system, caller, after),
        opened=now.beyond(was),
        closed=was.beyond(now),
    )


def _classes_in(workspace: Workspace, files: set[str]) -> list[Classification]:
    sources = workspace.agent_sources
    return [agent.classification for name, agent in workspace.agents.items() if sources[name].document.file in files]


def _lines(edition: Edition) -> dict[str, list[str]]:
    setting = {SETTINGS_FILE: f"four_eyes: {{role: {edition.role}}}"} if edition.role else {}
    return {name: text.removesuffix("\n").split("\n") for name, text in (edition.files | setting).items()}


def _diff(old: list[str], new: list[str]) -> list[str]:
    lines = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[3:]
    return ["…" if line.startswith("@@") else line for line in lines]
