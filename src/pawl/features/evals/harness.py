"""Simulating a run with the real kernel, policy and models, but with scripted tools and people.

Each simulation has a temporary journal of its own. So none sees another's cumulative limits or cached results, and the
workspace's kill switches, quotas, memory and webhooks are untouched.
"""

import asyncio
import re
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, closing
from datetime import datetime
from functools import cache
from pathlib import Path

from pawl.audit.journal import Journal, read_entries
from pawl.domain import events as e
from pawl.domain.models import Models
from pawl.domain.placeholders import restore
from pawl.domain.strategy_events import ResultJudged, TextSummarised
from pawl.domain.values import utc_now
from pawl.features.evals.recording import read_tree
from pawl.features.evals.scenario import Scenario, SimulationResult, calls_in_tree
from pawl.features.evals.simulation import ScriptedTools, SimulatedDirectory, SimulatedUsers
from pawl.features.totals.recount import start_empty_totals
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.authentication import Identities
from pawl.gateway.masking.vault_keys import KeyFile, VaultKeys
from pawl.gateway.quotas import Quotas
from pawl.kernel.loop import Kernel
from pawl.model_runtime.runtime import ModelRuntime
from pawl.policies.policy import Policy
from pawl.runtime.background_jobs import in_background
from pawl.runtime.driver import Driver
from pawl.runtime.driver_pool import Dispatcher
from pawl.runtime.executor import Executor
from pawl.runtime.loaded_workspace import opening_policy
from pawl.runtime.recorder import Recorder
from pawl.storage.schema import open_database
from pawl.workspace.model import Workspace

_OPA_IS_DOWN = re.compile(
    r"Open Policy Agent (?:cannot be reached|did not answer|has lost|has not loaded|answered with HTTP"
    r"|refuses Pawl's token|sent a malformed reply|has a certificate)[^\n]*"
)
"""Matches the reasons for a policy denial that mean the OPA server is unavailable, rather than that a rule denied."""


@asynccontextmanager
async def open_harness(gateway: Gateway, workspace: Workspace) -> AsyncIterator["Harness"]:
    """Start a workspace's models and policy for simulations, which use the gateway's roles and masking."""
    gateway.scanner.detector()
    models = ModelRuntime(workspace.settings.models, workspace.root)
    try:
        await models.start()
        async with opening_policy(workspace) as policy:
            yield Harness(gateway, workspace, policy, models, await asyncio.to_thread(_empty_database))
    finally:
        await models.close()


class Harness:
    """Simulates runs of one workspace's agents, each in a temporary database."""

    def __init__(self, gateway: Gateway, workspace: Workspace, policy: Policy, models: Models, empty: bytes) -> None:
        self.workspace, self.models = workspace, models
        self._gateway, self._kernel, self._empty = gateway, Kernel(workspace, policy), empty
        self._kernel.outage_wait = None  # a simulation that meets an outage is reported as one at once

    async def simulate(self, scenario: Scenario) -> SimulationResult:
        """Run a scenario to its end. Raises the errors that starting a real run would."""
        with tempfile.TemporaryDirectory(prefix="pawl-stage-") as folder:
            path = Path(folder, "pawl.db")
            await asyncio.to_thread(path.write_bytes, self._empty)
            with closing(open_database(None, path)) as database:
                return await self._simulate(
                    scenario, self._recorder(Journal(database, _clock_from(scenario.now)), path.parent)
                )

    def _recorder(self, journal: Journal, folder: Path) -> Recorder:
        access = self._gateway.access
        identities, quotas = Identities(journal, access, None, self.workspace.root), Quotas((), journal.clock)
        scanner, directory = (
            self._gateway.scanner,
            SimulatedDirectory(self.workspace.root, self.workspace.settings),
        )
        return Recorder(Gateway(journal, identities, access, quotas, scanner, _InMemoryKeys(folder), directory))

    async def _simulate(self, scenario: Scenario, recorder: Recorder) -> SimulationResult:
        began, users = time.monotonic(), SimulatedUsers(scenario, self._kernel, recorder)
        keys = recorder.gateway.vault_keys()
        await recorder.gateway.database.write_async(lambda tx: start_empty_totals(tx, keys, self.workspace))
        executor = Executor(self.models, ScriptedTools(scenario, recorder, users.halt), recorder, keys)
        dispatcher = Dispatcher(
            recorder.gateway.journal,
            lambda run_id: Driver(run_id, self._kernel, recorder, executor),
            self.workspace.settings.max_active_runs,
        )
        async with in_background(dispatcher.serve()):
            top = await users.run_to_end()
        with recorder.gateway.database.read() as connection:
            runs, values = read_tree(connection, recorder.gateway.key_file, top)
            streams = [[entry.event() for entry in read_entries(connection, run_id)] for run_id in runs]
        ending = runs[top].ending
        return SimulationResult(
            runs=list(runs.values()),
            calls=list(calls_in_tree(runs, values, top)),
            output=restore(ending and ending.output, values[top]),
            unscripted=users.unscripted,
            outage=find_outage(streams),
            seconds=time.monotonic() - began,
            values=values,
        )


class _InMemoryKeys(KeyFile):
    """A simulation's vault keys, kept only in memory, so that a database left by a crash cannot be decrypted."""

    _keys: VaultKeys | None = None

    def find(self) -> VaultKeys | None:
        return self._keys

    def save(self, keys: VaultKeys, *, replace: bool = True) -> VaultKeys:
        self._keys = keys
        return keys


def _clock_from(start: datetime | None) -> Callable[[], datetime]:
    if start is None:
        return utc_now
    shift = start - utc_now()
    return lambda: utc_now() + shift


@cache
def _empty_database() -> bytes:
    with tempfile.TemporaryDirectory(prefix="pawl-stage-") as folder:
        open_database(None, path := Path(folder, "pawl.db")).close()
        return path.read_bytes()


def find_outage(streams: Sequence[Sequence[e.Event]]) -> str | None:
    """Describe any outage that invalidates a simulation, given each run's events, the root run's first.

    Events are needed because a run's state does not keep a failure that the run worked around.
    """
    return next((why for events in streams for why in _failures(events)), None) or _silence(streams[0])


def _failures(events: Sequence[e.Event]) -> Iterator[str]:
    """Describe each outage of a model or other service in a simulated run, except those that a retry overcame.

    A prompt that was too long is not an outage.
    """
    model, error = "", None
    for event in events:
        match event:
            case e.StepObserved():
                model = event.model
            case e.StepFailed(failure="unavailable" | "refused"):
                error = event.error
            case e.StepThought() | e.StepFailed(failure="overflow"):
                error = None
            case e.ModelReplaced() if error is not None:
                yield f"The model '{model}' failed, and its fallback '{event.model}' was asked in its place. {error}"
            case ResultJudged() | TextSummarised() | e.RunEnded() if error is not None:
                yield f"The model '{model}' gave no reply. {error}"
            case e.RunEnded(reason="model_error" | "internal_error"):
                yield event.detail
            case e.CallDecided(decision="deny") if down := _OPA_IS_DOWN.search(event.reason):
                yield down[0]


def _silence(events: Sequence[e.Event]) -> str | None:
    """Return an error message if the model never replied before the run's time limit, which raises no error itself."""
    asked = [event.model for event in events if isinstance(event, e.StepObserved)]
    is_late = any(isinstance(event, e.RunEnded) and event.reason == "time_limit" for event in events)
    if asked and is_late and not any(isinstance(event, e.StepThought) for event in events):
        return f"The model '{asked[0]}' gave no reply within the run's time limit."
    return None
