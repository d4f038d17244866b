"""One trial: set people to work, kill the server over and over, let it finish, and gather the evidence."""

import random
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from benchmarks.chaos import world
from benchmarks.chaos.evidence import Evidence, Record
from benchmarks.chaos.people import Dismissed, People
from pawl.audit import tables
from pawl.audit.journal import read_entries
from tests.support.bench import Bench
from tests.support.model_server import ModelServer
from tests.support.processes import PAWL, Served, environment
from tests.support.tool_server import ToolServer

_LONGEST_LIFE = 1.5
_PATIENCE = 120

Habit = Callable[[random.Random], None]


def run_trial(
    root: Path, kills: int, seed: int, database: str | None = None, progress: Callable[[Evidence], None] | None = None
) -> Evidence:
    """The seed fixes every choice. How the choices interleave is up to the machine."""
    with trial(root, seed, database) as scene:
        dice = random.Random(seed)
        for _ in range(kills):
            _live_and_die(root, scene.people, scene.service, scene.evidence, dice.uniform(0, _LONGEST_LIFE))
            if progress:
                progress(scene.evidence)
        with Served(root) as server:
            scene.people.url = server.url
            scene.finish()
            read_log(server, scene.evidence)
    return scene.evidence


@dataclass(frozen=True)
class Scene:
    bench: Bench
    people: People
    service: world.Service
    evidence: Evidence
    finish: Callable[[], None]
    """Make no more trouble, and see every run to its end."""


@contextmanager
def trial(root: Path, seed: int, database: str | None) -> Iterator[Scene]:
    """People are at work during the block, whenever they are given an address. Then the journal is read."""
    evidence = Evidence()
    with ModelServer() as model, ToolServer() as tools:
        model.respond = world.follow_plan
        service = world.Service(tools, evidence.deliveries, seed)
        bench = Bench(root, model, tools, database)
        world.furnish(bench)
        people = People(root, _make_keys(bench), service, evidence)
        makers = (people.start_runs, people.switch_by_api, people.switch_by_cli, people.stop_a_run)
        trouble = _Crew(makers, seed, evidence)
        remedy = _Crew((people.race_decisions, people.settle_doubts), seed, evidence)

        def finish() -> None:
            trouble.retire(people.hurried)
            _wait_for_every_run(people)
            remedy.retire(people.hurried)

        try:
            yield Scene(bench, people, service, evidence, finish)
        finally:
            people.dismissed.set()
            trouble.retire(people.hurried)
            remedy.retire(people.hurried)
            people.close()
        _read_journal(bench, evidence)


class _Crew:
    """A thread for each habit."""

    def __init__(self, habits: tuple[Habit, ...], seed: int, evidence: Evidence) -> None:
        self._retired, self._evidence = threading.Event(), evidence
        self._threads = [threading.Thread(target=self._repeat, args=(habit, seed), daemon=True) for habit in habits]
        for thread in self._threads:
            thread.start()

    def retire(self, hurried: threading.Event) -> None:
        """Let each finish what it has begun."""
        self._retired.set()
        hurried.set()
        for thread in self._threads:
            thread.join()

    def _repeat(self, habit: Habit, seed: int) -> None:
        dice = random.Random(f"{seed} {habit.__name__}")
        while not self._retired.wait(0.1):
            try:
                habit(dice)
            except Dismissed:
                return
            except Exception as error:
                self._evidence.surprises.append(f"{habit.__name__}: {error!r}")


def _make_keys(bench: Bench) -> dict[str, str]:
    groups = {"user": world.REQUESTERS, "approver": world.APPROVERS, "operator": ("olga",)}
    names = {name for group in groups.values() for name in group}
    keys = {name: bench.key(name, *(role for role in groups if name in groups[role])).key for name in names}
    bench.stop()  # a connection kept open here would spare SQLite its recovery
    return keys


def _live_and_die(root: Path, people: People, service: world.Service, evidence: Evidence, seconds: float) -> None:
    with Served(root) as server:
        people.url = server.url
        time.sleep(seconds)
        people.url = None
        if server.process.poll() is not None:
            evidence.surprises.append("The server died by itself.")
        evidence.kills_mid_effect += service.effects_in_flight > 0
        server.kill()
        evidence.kills += 1
        read_log(server, evidence)


def read_log(server: Served, evidence: Evidence) -> None:
    evidence.surprises += [line[-1500:] for line in server.log.splitlines() if "Traceback" in line]


def _wait_for_every_run(people: People) -> None:
    """Giving up is not an error here: the checks will name the runs that are stuck."""
    deadline, quiet = time.monotonic() + _PATIENCE, 0
    while quiet < 3 and time.monotonic() < deadline:  # one look can miss a run that moves between two lists
        quiet = 0 if people.unfinished() else quiet + 1
        time.sleep(0.2)


def _read_journal(bench: Bench, evidence: Evidence) -> None:
    command = [PAWL, "audit", "verify"]
    verified = subprocess.run(command, cwd=bench.root, env=environment(), capture_output=True, text=True)
    evidence.complaint = verified.stdout + verified.stderr if verified.returncode else None
    with bench.system.database.read() as connection:
        for stream in connection.scalars(sa.select(tables.events.c.stream).distinct()).all():
            views = (entry.view() for entry in read_entries(connection, stream))
            evidence.streams[stream] = [Record(view.type, view.time, view.payload) for view in views]
    bench.stop()
