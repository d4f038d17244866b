"""Making a workspace, and finding out whether it and the things that it names are in order."""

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

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer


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
    """Where the editors' schemas now are. A workspace that is mounted read-only simply gets none."""
    if folder:
        write_editor_schemas(folder)
        return folder
    with suppress(OSError, PawlError):
        folder = state_folder(root) / "schemas"
        write_editor_schemas(folder)
        return folder
    return None


def check_workspace(root: Path) -> Workspace:
    """All that a server does with the files when it starts, and a look at certificates. Raises `WorkspaceError`."""
    workspace = _as_pinned(_check_files(root))
    faults, warnings = connection_checks.check_certificates(workspace)
    if faults:
        raise WorkspaceError(faults)
    workspace = replace(workspace, warnings=(*workspace.warnings, *warnings))
    try:
        if workspace.rego:
            asyncio.run(_compile_rego(workspace))
    except WorkspaceError:
        raise
    except PawlError as error:
        unchecked = ConfigError(workspace.rego[0].file, 1, f"the Rego was not checked. {error}")
        return replace(workspace, warnings=(*workspace.warnings, unchecked))
    return workspace


def check_golden_sets(workspace: Workspace) -> list[ConfigError]:
    """No server reads them, so their faults stop none."""
    faults: list[ConfigError] = []
    load_sets(workspace, faults)
    return sorted(set(faults))


def _as_pinned(workspace: Workspace) -> Workspace:
    """With its servers' tools, and the warnings that follow from them, if there are pins to be read."""
    pins = _pins(workspace)
    if not pins:
        return workspace
    workspace = with_pins(workspace, pins)
    if policy_folders(workspace.root):
        workspace = load_policy(workspace, workspace.root / POLICIES)
    return replace(workspace, warnings=(*workspace.warnings, *unoffered(workspace, pins)))


def _pins(workspace: Workspace) -> dict[str, list[Pin]]:
    """Checking files makes no database, and needs none."""
    if servers_of(workspace) and (workspace.settings.database or (workspace.root / ".pawl" / "pawl.db").exists()):
        with suppress(PawlError), System(workspace.root) as system:
            return system.loaded.pins().by_server
    return {}


async def _compile_rego(workspace: Workspace) -> None:
    async with opening_policy(workspace):
        pass


def _check_files(root: Path) -> Workspace:
    workspace = load_workspace(root)
    try:
        Detector(workspace.settings.masking, root)
    except PawlError as error:
        raise WorkspaceError([settings_fault(root, str(error), "masking")]) from None
    return workspace


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    advice: tuple[str, ...] = ()


async def diagnose(root: Path) -> AsyncIterator[Finding]:
    """Each part is probed for real, and one that fails does not hide the next."""
    workspace = None
    try:
        workspace = _as_pinned(_check_files(root))
        yield Finding("workspace", True, describe(workspace), tuple(map(str, workspace.warnings)))
    except WorkspaceError as error:
        yield Finding("workspace", False, "It has faults.", tuple(map(str, error.faults)))
    try:
        with System(root) as system:
            began = time.monotonic()
            check_ready(system.database)
            took = f"{system.database.label} took a write in {(time.monotonic() - began) * 1000:.0f} ms."
            advice = system.database.check_durability()
            yield Finding("database", True, took, tuple(advice))
            for report in examine_keys(system.gateway):
                yield Finding(report.key, report.ok, report.detail)
            yield Finding("server", *describe_servers(system.database, system.state))
    except PawlError as error:
        yield Finding("database", False, str(error))
    if workspace:
        yield Finding("masking", True, masking.describe_masking(workspace))
        yield Finding("name model", *await asyncio.to_thread(masking.examine_name_model, workspace))
    if workspace and workspace.rego:
        yield await _probe_opa(workspace)
    if workspace:
        faults, warnings = connection_checks.check_certificates(workspace)
        if faults or warnings:
            detail = "Some cannot be used." if faults else "They can be used."
            yield Finding("certificates and keys", not faults, detail, tuple(map(str, (*faults, *warnings))))
        if workspace.settings.issuer.url:
            yield _probe_issuer(workspace)
        for finding in await _probe_tools(workspace):
            yield finding
        for finding in await _probe_servers(workspace):
            yield finding
        async for finding in _probe_models(workspace):
            yield finding


def describe(workspace: Workspace) -> str:
    counts = {
        "agent": len(workspace.agents),
        "tool": sum(not tool.agent for tool in workspace.tools.values()),
        "rule": len(workspace.rules),
    }
    counts |= {"MCP server": len(servers)} if (servers := servers_of(workspace)) else {}
    counts |= {"Rego file": len(workspace.rego)} if workspace.rego else {}
    return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()) + "."


async def _probe_opa(workspace: Workspace) -> Finding:
    try:
        await _compile_rego(workspace)
    except WorkspaceError as error:
        return Finding("opa", False, "The Rego has faults.", tuple(map(str, error.faults)))
    except PawlError as error:
        return Finding("opa", False, str(error))
    url = workspace.settings.opa.url
    return Finding("opa", True, f"{f'The server at {url}' if url else 'The `opa` on the PATH'} loads the Rego.")


def _issuer(workspace: Workspace) -> "Issuer":
    from pawl.net.issuer import Issuer

    return Issuer(lambda: workspace.settings.issuer, workspace.root, state_folder(workspace.root), utc_now)


def _connections(workspace: Workspace) -> Connections:
    wire = NetworkBackend(network=workspace.settings.network)
    return Connections(workspace.root, wire, lambda audience, claims: _issuer(workspace).sign(audience, claims))


def _probe_issuer(workspace: Workspace) -> Finding:
    try:
        signing = _issuer(workspace).published()[0]
    except PawlError as error:
        return Finding("issuer", False, str(error))
    return Finding("issuer", True, f"It signs as {workspace.settings.issuer.url}, with the key {signing.id}.")


async def _probe_tools(workspace: Workspace) -> list[Finding]:
    """Let each kind of tool probe its own."""
    resources, probes = Resources(workspace.root, _connections(workspace)), []
    try:
        for kind in tool_kinds():
            if tools := [tool for tool in workspace.tools.values() if tool.kind == kind]:
                probes += await backend_class(kind).probe(resources, tools)
    finally:
        await resources.connections.close()
    return [Finding(f"tool {probe.name}", probe.ok, probe.detail) for probe in probes]


async def _probe_servers(workspace: Workspace) -> list[Finding]:
    """Each lists its tools. Nothing is pinned or recorded."""
    listings: dict[str, Listing] = {}
    servers, pins = servers_of(workspace), _pins(workspace)
    mcp = McpBackend(workspace.root, listings.__setitem__, _connections(workspace))
    try:
        problems = await asyncio.gather(*map(mcp.survey, servers.values()))
    finally:
        await mcp.close()
    return [
        Finding(f"mcp {name}", False, problem) if problem else _compare(workspace, name, listings[name], pins.get(name))
        for name, problem in zip(servers, problems, strict=True)
    ]


def _compare(workspace: Workspace, server: str, listing: Listing, pins: list[Pin] | None) -> Finding:
    pinned = listing if pins is None else {pin.tool: pin.pinned for pin in pins}
    now = {server: [Pin(server, tool, pinned.get(tool), offered) for tool, offered in listing.items()]}
    held = with_pins(workspace, now).held
    advice = [f"'{pin.name}' is held. {held[pin.name]}" for pin in now[server] if pin.name in held]
    advice += [str(fault) for fault in unoffered(workspace, now) if fault not in workspace.warnings]
    waiting = sum(bool(pin.revision) for pin in now[server])
    state = "Nothing is pinned yet." if pins is None else "See `pawl tools diff`." if waiting else "None has changed."
    detail = f"It offers {len(listing)} tool{'s' * (len(listing) != 1)}. {state}"
    return Finding(f"mcp {server}", not waiting, detail, tuple(advice))


async def _probe_models(workspace: Workspace) -> AsyncIterator[Finding]:
    models = ModelRuntime(workspace.settings.models, workspace.root)
    try:
        for name in workspace.settings.models:
            try:
                probe = await models.probe(name)
            except PawlError as error:
                yield Finding(f"model {name}", False, str(error))
                continue
            context = f", a context of {probe.context:,} tokens" if probe.context else ""
            detail = f"{probe.served_by} at {probe.address}: {probe.calling} calling{context}, {probe.seconds:.1f} s."
            yield Finding(f"model {name}", probe.ok, detail, probe.advice)
    finally:
        await models.close()
