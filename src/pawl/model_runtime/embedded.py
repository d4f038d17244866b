"""Runs the embedded model in a child process, so that a crash in native code ends only that process."""

import asyncio
import json
import os
import secrets
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from contextvars import Context
from pathlib import Path

from pawl.domain.models import ModelError
from pawl.model_runtime.client import ModelClient
from pawl.workspace.settings import Embedded


class EmbeddedServer:
    def __init__(self, embedded: Embedded, root: Path) -> None:
        self._embedded = embedded
        self._root = root
        self._launch: asyncio.Task[ModelClient | ModelError] | None = None
        self._process: Process | None = None
        self._client: ModelClient | None = None

    async def client(self) -> ModelClient:
        """Return a client for the model's server, starting the server if it is not running."""
        if self._launch is None or (self._launch.done() and not self._is_running()):
            self._launch = asyncio.create_task(self._restart(), context=Context())  # outside any run's context
        # Other runs wait for the same launch, so one that gives up must not cancel it.
        outcome = await asyncio.shield(self._launch)
        if isinstance(outcome, ModelError):
            raise outcome
        return outcome

    async def close(self) -> None:
        launch, self._launch = self._launch, None
        if launch:
            launch.cancel()
            await asyncio.wait([launch])
        await self._stop()

    def _is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def _restart(self) -> ModelClient | ModelError:
        """Restart the embedded model's server, and return a client, or the error, since nobody may await the task."""
        await self._stop()
        key = secrets.token_urlsafe(32)
        try:
            report = await self._spawn(key)
        except OSError as error:
            report = {"crash": str(error)}
        if "address" in report:
            self._client = ModelClient(f"{report['address']}/v1", key)
            return self._client
        await self._stop()
        if "error" in report:
            return ModelError("refused", report["error"])
        problem = f"The embedded model {self._embedded.source} ended while starting ({report['crash']})."
        return ModelError("unavailable", f"{problem} Check the free memory, or lower 'context'.")

    async def _spawn(self, key: str) -> dict[str, str]:
        # -P keeps the working directory off the module path. A session of its own keeps Ctrl-C away from the child,
        # so that runs can wind down before their model does.
        command = (sys.executable, "-P", "-m", "pawl.model_runtime.llama_server")
        process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, start_new_session=True)
        self._process = process
        assert process.stdin is not None
        assert process.stdout is not None
        order = {"embedded": self._embedded.model_dump(), "root": str(self._root), "key": key, "parent": os.getpid()}
        process.stdin.write(json.dumps(order).encode())  # any user can read a command line
        process.stdin.close()
        if line := await process.stdout.readline():
            return dict(json.loads(line))
        return {"crash": f"exit status {await process.wait()}"}

    async def _stop(self) -> None:
        process, client, self._process, self._client = self._process, self._client, None, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()  # it holds nothing worth saving
            await process.wait()
        if client:
            await client.close()
