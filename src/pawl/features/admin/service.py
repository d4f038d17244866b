"""Making a workspace, and checking its files and certificates without calling any model or tool."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from pawl.domain.errors import Conflict, InvalidRequest, PawlError
from pawl.domain.pins import Listing, Pin
from pawl.domain.values import utc_now
from pawl.features.admin import connection_checks
from pawl.features.admin.editor_schemas import write_editor_schemas
from pawl.features.admin.key_stores import examine_keys
from pawl.features.evals.golden_sets import load_sets
from pawl.features.masking import name_model as masking
from pawl.gateway.masking.detection.detector import Detector
from pawl.gateway.masking.detection.name_model import files
from pawl.model_runtime.runtime import ModelRuntime
from pawl.model_runtime.weights import CAPABLE, SMALL, hub_serves
from pawl.net.transport import NetworkBackend
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.serving import check_ready, describe_servers
from pawl.runtime.system import System, state_folder
from pawl.tools.attempt import Resources
from pawl.tools.connections import Connections
from pawl.tools.mcp.backend import McpBackend
from pawl.tools.mcp.pinning import unoffered, with_pins
from pawl.tools.toolbox import backend_class
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import POLICIES
from pawl.workspace.loader import SETTINGS_FILE, load_policy, load_workspace, policy_folders, settings_fault
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.settings import Model
from pawl.workspace.starter import starter_folder, write_starter
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.toolsets import servers_of


def init_workspace(
    root: Path,
    *,
    url: str | None = None,
    name: str | None = None,
    small: bool = False,
    example: str = "sales",
    use_name_model: bool = True,
) -> str:
    """Write a starter workspace, and say which model it uses and why. The name model is on if it is installed."""
    if (root / SETTINGS_FILE).exists():
        raise Conflict(
            f"{root} is already a workspace. Edit its files, or choose another folder with --workspace.",
            code="file_exists",
        )
    starter = starter_folder(example)
    model, note = _choose_model(url, name, small)
    write_starter(root, model, note, utc_now().date(), starter)
    if use_name_model and files.is_installed():
        with (root / SETTINGS_FILE).open("a", encoding="utf-8") as settings:
            settings.write(masking.SETTINGS)
        note += " A second, local model finds names in free text."
    publish_schemas(root)
    return note


def _choose_model(url: str | None, name: str | None, small: bool) -> tuple[Model, str]:
    if url or name:
        if not (url and name):
            raise InvalidRequest(
                "Give both --model-url and --model, the name under which that server offers it.",
                code="conflicting_options",
            )
        try:
            return Model(base_url=url, model=name), "The model is the one that you named, on your server."
        except ValidationError:
            raise InvalidRequest(
                "--model-url is not a web address. Write it like http://127.0.0.1:8000/v1.", code="invalid_url"
            ) from None
    if not small and hub_serves(CAPABLE):
        return Model(embedded=CAPABLE), "The model is Qwen3-4B, embedded. Its first use downloads 2.5 GB."
    why = "" if small else "The hub does not serve Qwen3-4B here. "
    note = f"{why}The model is SmolLM2-135M-Instruct, embedded. It is only good for trying Pawl out."
    return Model(embedded=SMALL, calling="json", max_output_tokens=256), note


def publish_schemas(root: Path, folder: Path | None = None) -> Path | None:
    """Write the JSON Schemas for editors, and return their folder. Return None if the workspace is read-only."""
    if folder:
        write_editor_schemas(folder)
        return folder
    with suppress(OSError, PawlError):
        folder = state_folder(root) / "schemas"
        write_editor_schemas(folder)
        return folder
    return None


def check_workspace(root: Path) -> Workspace:
    """Load the workspace as a server would, and check its certificates and Rego. Raises `WorkspaceError`."""
    workspace = with_stored_pins(load_checked(root))
    faults, warnings = connection_checks.check_certificates(workspace)
    if faults:
        raise WorkspaceError(faults)
    workspace = replace(workspace, warnings=(*workspace.warnings, *warnings))
    try:
        if workspace.rego:
            asyncio.run(compile_rego(workspace))
    except WorkspaceError:
        raise
    except PawlError as error:
        unchecked = ConfigError(workspace.rego[0].file, 1, f"the Rego was not checked. {error}")
        return replace(workspace, warnings=(*workspace.warnings, unchecked))
    return workspace


def check_golden_sets(workspace: Workspace) -> list[ConfigError]:
    """Return the errors in the workspace's golden sets. No server reads those files, so their errors stop none."""
    faults: list[ConfigError] = []
    load_sets(workspace, faults)
    return sorted(set(faults))


def with_stored_pins(workspace: Workspace) -> Workspace:
    """Add the pinned tools of MCP servers to a workspace, with the warnings that follow from them."""
    pins = stored_pins(workspace)
    if not pins:
        return workspace
    workspace = with_pins(workspace, pins)
    if policy_folders(workspace.root):
        workspace = load_policy(workspace, workspace.root / POLICIES)
    return replace(workspace, warnings=(*workspace.warnings, *unoffered(workspace, pins)))


def stored_pins(workspace: Workspace) -> dict[str, list[Pin]]:
    """Read the pins of MCP tools if a database exists. Checking files never creates one."""
    if servers_of(workspace) and (workspace.settings.database or (workspace.root / ".pawl" / "pawl.db").exists()):
        with suppress(PawlError), System(workspace.root) as system:
            return system.loaded.pins().by_server
    return {}


async def compile_rego(workspace: Workspace) -> None:
    async with opening_policy(workspace):
        pass


def load_checked(root: Path) -> Workspace:
    workspace = load_workspace(root)
    try:
        Detector(workspace.settings.masking, root)
    except PawlError as error:
        raise WorkspaceError([settings_fault(root, str(error), "masking")]) from None
    return workspace


def describe(workspace: Workspace) -> str:
    counts = {
        "agent": len(workspace.agents),
        "tool": sum(not tool.agent for tool in workspace.tools.values()),
        "rule": len(workspace.rules),
    }
    counts |= {"MCP server": len(servers)} if (servers := servers_of(workspace)) else {}
    counts |= {"Rego file": len(workspace.rego)} if workspace.rego else {}
    return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()) + "."
