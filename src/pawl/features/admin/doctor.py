"""`pawl doctor`: probing the database, keys, tools and models that a workspace names."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from pawl.domain.errors import PawlError
from pawl.domain.pins import Listing, Pin
from pawl.domain.values import utc_now
from pawl.features.admin import service
from pawl.features.admin.key_stores import examine_keys
from pawl.features.admin.service import compile_rego, describe, load_checked, stored_pins, with_stored_pins
from pawl.features.masking import name_model as masking
from pawl.model_runtime.runtime import ModelRuntime
from pawl.net.transport import NetworkBackend
from pawl.runtime.serving import check_ready, describe_servers
from pawl.runtime.system import System, state_folder
from pawl.tools.attempt import Resources
from pawl.tools.connections import Connections
from pawl.tools.mcp.backend import McpBackend
from pawl.tools.mcp.pinning import unoffered, with_pins
from pawl.tools.toolbox import backend_class
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.tool_kind import tool_kinds
from pawl.workspace.toolsets import servers_of

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer


@dataclass(frozen=True)
class Diagnosis:
    """The result of one of `pawl doctor`'s probes."""

    subject: str
    ok: bool
    detail: str
    advice: tuple[str, ...] = ()


async def diagnose(root: Path) -> AsyncIterator[Diagnosis]:
    """Probe the workspace's files, database, keys, tools and models. One that fails does not stop the others."""
    workspace = None
    try:
        workspace = with_stored_pins(load_checked(root))
        yield Diagnosis("workspace", True, describe(workspace), tuple(map(str, workspace.warnings)))
    except WorkspaceError as error:
        yield Diagnosis("workspace", False, "It has faults.", tuple(map(str, error.errors)))
    try:
        with System(root) as system:
            began = time.monotonic()
            check_ready(system.database)
            took = f"{system.database.label} took a write in {(time.monotonic() - began) * 1000:.0f} ms."
            advice = system.database.check_durability()
            yield Diagnosis("database", True, took, tuple(advice))
            for report in examine_keys(system.gateway):
                yield Diagnosis(report.key, report.ok, report.detail)
            yield Diagnosis("server", *describe_servers(system.database, system.state))
    except PawlError as error:
        yield Diagnosis("database", False, str(error))
    if workspace:
        yield Diagnosis("masking", True, masking.describe_masking(workspace))
        yield Diagnosis("name model", *await asyncio.to_thread(masking.examine_name_model, workspace))
    if workspace and workspace.rego:
        yield await _probe_opa(workspace)
    if workspace:
        faults, warnings = service.check_certificates(workspace)
        if faults or warnings:
            detail = "Some cannot be used." if faults else "They can be used."
            yield Diagnosis("certificates and keys", not faults, detail, tuple(map(str, (*faults, *warnings))))
        if workspace.settings.issuer.url:
            yield _probe_issuer(workspace)
        for finding in await _probe_tools(workspace):
            yield finding
        for finding in await _probe_servers(workspace):
            yield finding
        async for finding in _probe_models(workspace):
            yield finding


async def _probe_opa(workspace: Workspace) -> Diagnosis:
    try:
        await compile_rego(workspace)
    except WorkspaceError as error:
        return Diagnosis("opa", False, "The Rego has faults.", tuple(map(str, error.errors)))
    except PawlError as error:
        return Diagnosis("opa", False, str(error))
    url = workspace.settings.opa.url
    return Diagnosis("opa", True, f"{f'The server at {url}' if url else 'The `opa` on the PATH'} loads the Rego.")


def _issuer(workspace: Workspace) -> "Issuer":
    from pawl.net.issuer import Issuer

    return Issuer(lambda: workspace.settings.issuer, workspace.root, state_folder(workspace.root), utc_now)


def _connections(workspace: Workspace) -> Connections:
    wire = NetworkBackend(network=workspace.settings.network)
    return Connections(workspace.root, wire, lambda audience, claims: _issuer(workspace).sign(audience, claims))


def _probe_issuer(workspace: Workspace) -> Diagnosis:
    try:
        signing = _issuer(workspace).published()[0]
    except PawlError as error:
        return Diagnosis("issuer", False, str(error))
    return Diagnosis("issuer", True, f"It signs as {workspace.settings.issuer.url}, with the key {signing.id}.")


async def _probe_tools(workspace: Workspace) -> list[Diagnosis]:
    """Probe the workspace's tools, each through the backend for its kind, and return the results."""
    resources, probes = Resources(workspace.root, _connections(workspace)), []
    try:
        for kind in tool_kinds():
            if tools := [tool for tool in workspace.tools.values() if tool.kind == kind]:
                probes += await backend_class(kind).probe(resources, tools)
    finally:
        await resources.connections.close()
    return [Diagnosis(f"tool {probe.name}", probe.ok, probe.detail) for probe in probes]


async def _probe_servers(workspace: Workspace) -> list[Diagnosis]:
    """Compare each MCP server's tools with the definitions recorded as trusted, without recording anything."""
    listings: dict[str, Listing] = {}
    servers, pins = servers_of(workspace), stored_pins(workspace)
    mcp = McpBackend(Resources(workspace.root, _connections(workspace)), listings.__setitem__)
    try:
        problems = await asyncio.gather(*map(mcp.survey, servers.values()))
    finally:
        await mcp.close()
    return [
        Diagnosis(f"mcp {name}", False, problem)
        if problem
        else _compare(workspace, name, listings[name], pins.get(name))
        for name, problem in zip(servers, problems, strict=True)
    ]


def _compare(workspace: Workspace, server: str, listing: Listing, pins: list[Pin] | None) -> Diagnosis:
    pinned = listing if pins is None else {pin.tool: pin.pinned for pin in pins}
    now = {server: [Pin(server, tool, pinned.get(tool), offered) for tool, offered in listing.items()]}
    held = with_pins(workspace, now).held
    advice = [f"'{pin.name}' is held. {held[pin.name]}" for pin in now[server] if pin.name in held]
    advice += [str(fault) for fault in unoffered(workspace, now) if fault not in workspace.warnings]
    waiting = sum(bool(pin.revision) for pin in now[server])
    state = "Nothing is pinned yet." if pins is None else "See `pawl tools diff`." if waiting else "None has changed."
    detail = f"It offers {len(listing)} tool{'s' * (len(listing) != 1)}. {state}"
    return Diagnosis(f"mcp {server}", not waiting, detail, tuple(advice))


async def _probe_models(workspace: Workspace) -> AsyncIterator[Diagnosis]:
    models = ModelRuntime(workspace.settings.models, workspace.root)
    try:
        for name in workspace.settings.models:
            try:
                probe = await models.probe(name)
            except PawlError as error:
                yield Diagnosis(f"model {name}", False, str(error))
                continue
            context = f", a context of {probe.context:,} tokens" if probe.context else ""
            detail = f"{probe.served_by} at {probe.address}: {probe.calling} calling{context}, {probe.seconds:.1f} s."
            yield Diagnosis(f"model {name}", probe.ok, detail, probe.advice)
    finally:
        await models.close()
