"""Runs Open Policy Agent and asks it about tool calls. Any failure denies the call."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import structlog
from pydantic import ValidationError

from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.values import Json, JsonObject, storable
from pawl.policies.opa.module import ANSWER, PRESENCE, Module
from pawl.workspace.model import Workspace, WorkspaceError
from pawl.workspace.rules import Rule
from pawl.workspace.sections.opa import OPA_RULE

try:
    from pawl.policies.opa.client import FAILURES, OpaClient, OpaHttpError
except ModuleNotFoundError:
    message = "policies/ holds Rego, which needs the extra 'opa'. Install Pawl with [opa] after its name."
    raise PawlError(message, code="policy_server_unavailable") from None

log = structlog.get_logger()

_LOAD_SECONDS = 10.0
_CHECK_SECONDS = 1.0
_MAX_REASON = 1000

# Standard input is a pipe that only Pawl can write to. It ends when Pawl does, however that happens, and the
# subshell then kills its own process group, which holds nothing else but OPA.
_TETHER = 'exec 3<&0; (read -r _ <&3; rm -f "$0/socket"; rmdir "$0"; kill -s KILL 0) & exec "$@" 3<&- </dev/null'


@asynccontextmanager
async def open_opa_policy(workspace: Workspace, *, may_be_down: bool = False) -> AsyncIterator["OpaPolicy"]:
    """Load the workspace's Rego into OPA, and keep it loaded until the block ends.

    Raises `WorkspaceError` for errors in the Rego, `PawlError` if OPA is not installed, and
    `Unavailable`. With `may_be_down`, an unreachable server at a URL is no error: calls are denied
    until it answers.
    """
    consultant = OpaPolicy(workspace)
    try:
        try:
            await consultant.load()
        except Unavailable as error:
            if not (may_be_down and workspace.settings.opa.url):
                raise
            consultant.report(error)
        reloader = asyncio.create_task(consultant.keep_loaded())
        try:
            yield consultant
        finally:
            reloader.cancel()
            await asyncio.wait([reloader])
    finally:
        await consultant.close()


class OpaPolicy:
    """One version of the workspace's Rego, as an external policy that OPA evaluates."""

    def __init__(self, workspace: Workspace) -> None:
        self._settings, self._root = workspace.settings.opa, workspace.root
        self._module = Module(workspace.rego)
        self._program = None if self._settings.url else find_opa()
        self._process: OpaProcess | None = None
        self._client = None if self._program else OpaClient(self._settings, self._root)
        self._is_vetted = False
        """Whether the Rego has been checked for built-ins that reach the network. No call is evaluated until then."""
        self._failure: PawlError | None = None

    async def ask(self, document: JsonObject) -> Rule:
        if not (self._client and self._is_vetted):
            is_faulty = isinstance(self._failure, WorkspaceError)
            return _denial("refuses the policy" if is_faulty else "has not loaded the policy yet")
        if (lost := document.get("lost")) and (field := self._module.lost_field(lost)):
            return _denial(f"cannot judge this call: a value in '{field}' was blocked or erased")
        try:
            async with asyncio.timeout(self._settings.timeout):
                strict = {"strict-builtin-errors": "true"}
                reply = await self._client.query_rule(document, self._module.entry_package, ANSWER, strict)
        except Exception as error:
            return _denial(self._cause(error, self._settings.timeout))
        match reply:
            case {"result": [answer]}:
                return _rule(answer)
            case {"result": []}:
                return _denial("has no decision for this call: 'decision' is undefined")
            case dict() if "result" not in reply:
                return _denial("has lost the policy, which is being loaded again")
        return _denial("sent a malformed reply")

    async def load(self) -> None:
        """Start OPA, upload the Rego and check it, skipping the steps that are already done."""
        try:
            async with asyncio.timeout(_LOAD_SECONDS):
                client = await self._running()
                reply = await client.query_rule({}, self._module.entry_package, PRESENCE)
                if not (self._is_vetted and isinstance(reply, dict) and reply.get("result") is True):
                    await self._upload(client)
        except (OpaHttpError, *FAILURES) as error:
            where = f" at {self._settings.url}" if self._settings.url else ""
            advice = "Check it, and `opa` in pawl.yaml." if where else "Check that `opa run --server` works here."
            message = f"Open Policy Agent{where} {self._cause(error, _LOAD_SECONDS)}. {advice}"
            raise Unavailable(message, code="policy_server_unavailable") from None

    async def keep_loaded(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                await self.load()
            except PawlError as error:
                self.report(error)
            else:
                self.report(None)

    def report(self, failure: PawlError | None) -> None:
        """Record why OPA is unusable, or None if it works, and log any change."""
        if failure and str(failure) != str(self._failure):
            log.error("opa unusable; every call is denied", error=str(failure))
        elif self._failure and not failure:
            log.info("opa usable again")
        self._failure = failure

    async def close(self) -> None:
        client, self._client = self._client, None
        if self._process:
            self._process.stop()
            self._process = None
        if client:
            try:
                if not self._program:
                    await self._remove(client)
            finally:
                await client.close_connection()

    async def _running(self) -> OpaClient:
        if self._program and not (self._process and self._process.is_alive):
            if self._process:
                log.warning("opa died; starting it again")
            await self.close()
            process = self._process = OpaProcess(self._program)
            self._client = OpaClient(self._settings, self._root, process.socket)
            while process.is_alive:
                if await self._client.check_health(diagnostic_url="http://opa/health"):
                    break
                await asyncio.sleep(0.01)
        if self._client is None:
            raise ConnectionError
        return self._client

    async def _upload(self, client: OpaClient) -> None:
        module = self._module
        try:
            await client.update_policy_from_string(module.text, module.package, rego_compat=False)
        except OpaHttpError as refusal:
            if refusal.status == 400 and refusal.errors:
                raise WorkspaceError([module.fault(error) for error in refusal.errors]) from None
            raise
        match await client.get_policy(module.package):
            case {"result": {"ast": {"rules": list(rules)}}}:
                if faults := list(module.refusals(rules, has_data=not self._program)):
                    await self._remove(client)
                    raise WorkspaceError(faults)
                await client.update_policy_from_string(module.entry_text, module.entry_package, rego_compat=False)
                self._is_vetted = True
            case _:
                raise ValueError("no syntax tree")

    async def _remove(self, client: OpaClient) -> None:
        with suppress(OpaHttpError, *FAILURES):
            async with asyncio.timeout(self._settings.timeout):
                with suppress(OpaHttpError):  # a module that was refused never got one
                    await client.delete_policy(self._module.entry_package)
                await client.delete_policy(self._module.package)

    def _cause(self, error: Exception, seconds: float) -> str:
        """Describe a failure without quoting OPA, whose messages hold the values that it was given."""
        match error:
            case TimeoutError():
                return f"did not answer within {seconds:g} s"
            case OpaHttpError(status=401 | 403):
                return "refuses Pawl's token"
            case OpaHttpError(errors=[first, *_]) if place := self._module.place(first):
                is_conflict = first.get("code") == "eval_conflict_error"
                what = "found two different values for one rule" if is_conflict else "failed on a value"
                return f"{what} at {place[0]}:{place[1]}"
            case OpaHttpError(errors=[{"location": {"file": self._module.entry_package}}, *_]):
                return "failed on a value in a calculation, such as a text or a division by zero"
            case OpaHttpError(status=status):
                return f"answered with HTTP {status}"
            case OSError() if hasattr(error, "certificate_error"):
                return "has a certificate that is not trusted"
            case ValueError():
                return "sent a malformed reply"
        return "sent a malformed reply" if hasattr(error, "status") else "cannot be reached"


def _rule(answer: Json) -> Rule:
    fields = {"decision": answer} if isinstance(answer, str) else answer
    if not isinstance(fields, dict) or fields.get("decision") not in ("allow", "approve", "deny"):
        return _denial("gave a malformed decision: it is not allow, approve or deny")
    if fields.keys() - {"decision", "reason", "approval"}:
        return _denial("gave a malformed decision: it has keys besides decision, reason and approval")
    if isinstance(reason := fields.get("reason"), str):
        fields = fields | {"reason": storable(reason[:_MAX_REASON])}
    try:
        return Rule.model_validate({"id": OPA_RULE, **fields})
    except ValidationError:
        return _denial("gave a malformed decision: its reason or its approval is not valid")


def _denial(cause: str) -> Rule:
    return Rule(id=OPA_RULE, decision="deny", reason=f"Open Policy Agent {cause}.")


def find_opa() -> str:
    if program := shutil.which("opa"):
        return str(Path(program).absolute())
    message = "policies/ holds Rego, but `opa` is not on the PATH. Install it, or set opa: {url: ...} in pawl.yaml."
    raise PawlError(message, code="policy_server_unavailable")


class OpaProcess:
    """An OPA server that Pawl starts, with no secrets or log, on a socket that no other user can reach."""

    def __init__(self, program: str) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="pawl-opa-"))
        self.socket = self._folder / "socket"
        listening = [f"--addr=unix://{self.socket}", "--unix-socket-perm=600"]
        command = [program, "run", "--server", *listening, "--skip-version-check", "--log-level=error"]
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, str(self._folder), *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.pathsep.join([os.environ.get("PATH", ""), os.defpath])},
                cwd=self._folder,
                start_new_session=True,  # Ctrl-C must leave it running while Pawl drains
            )
        except OSError:
            self._folder.rmdir()
            raise

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        shutil.rmtree(self._folder, ignore_errors=True)
