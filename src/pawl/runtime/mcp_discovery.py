"""Discovering the tools of MCP servers, at start and at intervals."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import structlog

from pawl.domain.errors import Unavailable
from pawl.runtime.background_jobs import in_background
from pawl.runtime.dispatching import mcp_backend
from pawl.runtime.loaded_workspace import LoadedWorkspace
from pawl.runtime.system import System
from pawl.tools.mcp.pinning import unoffered
from pawl.workspace.tools import Tool
from pawl.workspace.toolsets import servers_of

if TYPE_CHECKING:
    from pawl.tools.mcp.backend import McpBackend

log = structlog.get_logger()

START_SECONDS = 10.0
"""How long `pawl serve` waits at start for new MCP servers to list their tools."""
FIRST_RETRY_SECONDS = 2.0
REFRESH_SECONDS = 60.0
_RELOAD_POLL_SECONDS = 0.25


@asynccontextmanager
async def discovering_tools(system: System) -> AsyncIterator["McpBackend"]:
    """List each MCP server's tools at intervals, so that changes are noticed without a call."""
    asked: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
    unseen = servers_of(system.workspace).keys() - system.loaded.pins().by_server.keys()
    mcp = mcp_backend(system)
    try:
        async with in_background(_follow_workspace(system, mcp, asked)):
            with suppress(TimeoutError):
                async with asyncio.timeout(START_SECONDS):
                    for name in unseen:
                        await asked[name].wait()
            yield mcp
    finally:
        await mcp.close()


async def _follow_workspace(system: System, mcp: "McpBackend", asked: Mapping[str, asyncio.Event]) -> None:
    """Poll each MCP server of the workspace for its tools, and restart the polling whenever the workspace reloads."""
    while True:
        toolsets = system.workspace.toolsets
        servers = servers_of(system.workspace)
        mcp.keep_only(servers.values())
        async with in_background(*(_poll_server(system.loaded, mcp, servers[name], asked[name]) for name in servers)):
            while system.workspace.toolsets is toolsets:  # noqa: ASYNC110 (another thread replaces the workspace)
                await asyncio.sleep(_RELOAD_POLL_SECONDS)


async def _poll_server(loaded: LoadedWorkspace, mcp: "McpBackend", toolset: Tool, asked: asyncio.Event) -> None:
    logged: list[str] = []
    delay = FIRST_RETRY_SECONDS
    while True:
        problem = await mcp.survey(toolset)
        asked.set()
        with suppress(Unavailable):
            problems = [problem] if problem else await asyncio.to_thread(_problems, loaded, toolset.name)
            for each in problems:
                if each not in logged:
                    log.warning("MCP server needs attention", server=toolset.name, problem=each)
            logged = problems
        await asyncio.sleep(delay if problem else REFRESH_SECONDS)
        delay = min(delay * 2, REFRESH_SECONDS) if problem else FIRST_RETRY_SECONDS


def _problems(loaded: LoadedWorkspace, server: str) -> list[str]:
    workspace, pins = loaded.workspace, loaded.pins().by_server[server]
    held = [f"'{pin.name}' is held. {workspace.held[pin.name]}" for pin in pins if pin.name in workspace.held]
    return [*held, *map(str, unoffered(workspace, {server: pins}))]


def discover_tools(system: System, names: Collection[str]) -> dict[str, str]:
    """List and record these MCP servers' tools. Return the error of each server that failed."""

    async def ask_all() -> list[str | None]:
        mcp = mcp_backend(system)
        try:
            return await asyncio.gather(*(mcp.survey(system.workspace.toolsets[name]) for name in names))
        finally:
            await mcp.close()

    problems = asyncio.run(ask_all()) if names else []
    return {name: system.gateway.scanner.redact(why) for name, why in zip(names, problems, strict=True) if why}


def pin_new_servers(system: System, agent: str) -> list[str]:
    """Record as trusted the tools of the MCP servers that an agent needs and Pawl has never seen. Return errors."""
    workspace = system.workspace
    listed = [name for each in workspace.tree_of(agent) for name in each.tools] if agent in workspace.agents else ()
    wanted = servers_of(workspace).keys() & {name.partition("__")[0] for name in listed}
    return list(discover_tools(system, sorted(wanted - system.loaded.pins().by_server.keys())).values())
