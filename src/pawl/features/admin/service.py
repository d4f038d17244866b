"""Making a workspace, and checking its files and certificates without calling any model or tool."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from pydantic import ValidationError

from pawl.domain.errors import Conflict, InvalidRequest, PawlError
from pawl.domain.pins import Pin
from pawl.domain.values import utc_now
from pawl.features.admin.editor_schemas import write_editor_schemas
from pawl.features.evals.golden_sets import load_sets
from pawl.features.masking import name_model as masking
from pawl.features.siem.config import SiemSettings
from pawl.gateway.masking.detection.detector import Detector
from pawl.gateway.masking.detection.name_model import files
from pawl.model_runtime.weights import CAPABLE, SMALL, hub_serves
from pawl.net.tls import Tls, TlsFileError, certificates_in, out_of_date
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.system import System, state_folder
from pawl.tools.mcp.pinning import unoffered, with_pins
from pawl.workspace.authentication import Authenticated
from pawl.workspace.documents import ConfigError
from pawl.workspace.files import POLICIES
from pawl.workspace.loader import SETTINGS_FILE, load_policy, load_workspace, policy_folders, settings_error
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.sections.access import is_protected
from pawl.workspace.sections.network import Peer
from pawl.workspace.settings import Model, Settings
from pawl.workspace.starter import starter_folder, write_starter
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
    """Write a starter workspace, and say which model it uses and why. Name detection is enabled if installed."""
    if (root / SETTINGS_FILE).exists():
        message = f"{root} is already a workspace. Edit its files, or choose another folder with --workspace."
        raise Conflict(message, code="file_exists")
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
            message = "Give both --model-url and --model, the name under which that server offers it."
            raise InvalidRequest(message, code="conflicting_options")
        try:
            return Model(base_url=url, model=name), "The model is the one that you named, on your server."
        except ValidationError:
            message = "--model-url is not a web address. Write it like http://127.0.0.1:8000/v1."
            raise InvalidRequest(message, code="invalid_url") from None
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
    faults, warnings = check_certificates(workspace)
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
    """Return the errors in the workspace's evaluation sets. Servers do not read those files, so they still start."""
    faults: list[ConfigError] = []
    load_sets(workspace, faults)
    return sorted(set(faults))


def with_stored_pins(workspace: Workspace) -> Workspace:
    """Add the MCP tools whose definitions are recorded as trusted to a workspace, with any resulting warnings."""
    pins = stored_pins(workspace)
    if not pins:
        return workspace
    workspace = with_pins(workspace, pins)
    if policy_folders(workspace.root):
        workspace = load_policy(workspace, workspace.root / POLICIES)
    return replace(workspace, warnings=(*workspace.warnings, *unoffered(workspace, pins)))


def stored_pins(workspace: Workspace) -> dict[str, list[Pin]]:
    """Read the MCP tool definitions recorded as trusted, if a database exists. No database is created."""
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
        raise WorkspaceError([settings_error(root, str(error), "masking")]) from None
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


NOTICE = timedelta(days=14)
"""How long before a TLS certificate expires `pawl check` starts to warn about it."""


def check_certificates(workspace: Workspace) -> tuple[list[ConfigError], list[ConfigError]]:
    """Return the errors and the warnings about the workspace's certificates and mounted keys.

    Even the errors do not keep a server from starting, because one tool's bad certificate must not stop other tools.
    """
    root, issuing, company_ca = workspace.root, workspace.settings.issuer, workspace.settings.network.ca_file
    found = [
        (is_fault, settings_error(root, message, "network", "ca_file"))
        for is_fault, _, message in (_examine(Tls(root, company_ca)) if company_ca else ())
    ]
    for name, tool in (workspace.toolsets | workspace.tools).items():
        if tool.member or not isinstance(section := tool.config, Authenticated):
            continue
        fault = workspace.tool_sources[name].error
        own = Tls(root, section.ca_file, cert_file=section.cert_file, key_file=section.key_file)
        found += [(is_fault, fault(message, tool.kind, key)) for is_fault, key, message in _examine(own)]
        if client := section.oauth2:
            examined = _examine(Tls(root, client.ca_file))
            found += [(bad, fault(text, tool.kind, "oauth2", key)) for bad, key, text in examined]
            if not is_protected(client.token_url):
                problem = "over http, anyone on the network can read the secret. Use https."
                found.append((False, fault(problem, tool.kind, "oauth2", "token_url")))
    for section_name, peer in _peers(workspace.settings):
        own = Tls(root, peer.ca_file, cert_file=peer.cert_file, key_file=peer.key_file)
        found += [(is_fault, settings_error(root, message, section_name)) for is_fault, _, message in _examine(own)]
    mounted = [("key_file", issuing.key_file), *(("also_publish", name) for name in issuing.also_publish)]
    for key, name in ((key, name) for key, name in mounted if name):
        from pawl.net.issuer import mounted_key

        try:
            mounted_key(root, name, "signing" if key == "key_file" else "listed")
        except PawlError as error:
            found.append((True, settings_error(root, str(error), "issuer", key)))
    return [fault for is_fault, fault in found if is_fault], [fault for is_fault, fault in found if not is_fault]


def _peers(settings: Settings) -> Iterator[tuple[str, Peer]]:
    yield from (("siem", destination.peer) for destination in settings.of(SiemSettings).siem)
    if settings.keys.transit:
        yield "keys", settings.keys.transit


def _examine(tls: Tls) -> Iterator[tuple[bool, str, str]]:
    """Yield each problem with these TLS files, as whether it is an error, its key in the YAML, and a message."""
    if not (tls.ca_file or tls.cert_file):
        return
    try:
        tls.context()
        authorities = certificates_in(tls.root, "ca_file", tls.ca_file) if tls.ca_file else []
        chain = certificates_in(tls.root, "cert_file", tls.cert_file) if tls.cert_file else []
    except TlsFileError as fault:
        yield True, fault.key, str(fault)
        return
    # A chain is as good as its first to expire, and a bundle of CAs as its last.
    files = (("ca_file", tls.ca_file, authorities, max), ("cert_file", tls.cert_file, chain, min))
    for key, name, among, pick in (file for file in files if file[1]):
        certificate, now = pick(among, key=lambda each: each.not_valid_after_utc), utc_now()
        ends = certificate.not_valid_after_utc
        if problem := out_of_date(certificate, now):
            yield True, key, f"A certificate in {name} {problem}"
        elif ends - now < min(NOTICE, (ends - certificate.not_valid_before_utc) / 4):  # some live for only an hour
            yield False, key, f"A certificate in {name} expires on {ends:%Y-%m-%d at %H:%M} UTC. Renew it."
