"""The trial on a cluster: a server and three workers are killed and frozen, and their database is restarted."""

import random
import threading
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.trial import Scene, read_log, trial
from pawl.runtime.cluster.worker import STALLED_SECONDS
from tests.support.cluster import Cluster, freeze, thaw
from tests.support.postgres import Postgres
from tests.support.processes import Served

_LONGEST_CALM = 2.0
_RESTART_EVERY = 25


def run_cluster_trial(
    root: Path, blows: int, seed: int, postgres: Postgres, progress: Callable[[Evidence], None]
) -> Evidence:
    with trial(root / "workspace", seed, postgres.new_database()) as scene, Cluster(scene.bench, workers=3) as cluster:
        scene.people.may_be_unavailable, scene.people.url = True, cluster.server.url
        vandal, dice = _Vandal(scene, cluster, postgres), random.Random(seed)
        for number in range(1, blows + 1):
            time.sleep(dice.uniform(0, _LONGEST_CALM))
            if number % _RESTART_EVERY == 0:
                vandal.restart_database(dice)
            else:
                dice.choices([vandal.kill_worker, vandal.freeze_one, vandal.kill_server], [5, 5, 1])[0](dice)
            progress(scene.evidence)
        vandal.wait_for_thaws()
        scene.finish()
        for member in (cluster.server, *cluster.workers):
            vandal.examine(member)
    return scene.evidence


class _Vandal:
    def __init__(self, scene: Scene, cluster: Cluster, postgres: Postgres) -> None:
        self._scene, self._evidence, self._cluster, self._postgres = scene, scene.evidence, cluster, postgres
        self._thaws: dict[Served, threading.Timer] = {}

    def kill_worker(self, dice: random.Random) -> None:
        worker = dice.choice(self._awake(self._cluster.workers))
        self._kill(worker)
        self._cluster.replace(worker)

    def kill_server(self, _dice: random.Random) -> None:
        self._scene.people.url = None
        self._kill(self._cluster.server)
        self._cluster.server = self._cluster.start("server")
        self._scene.people.url = self._cluster.server.url

    def freeze_one(self, dice: random.Random) -> None:
        """At least one worker stays awake. Half of the workers sleep until their runs have moved."""
        workers = self._awake(self._cluster.workers)
        if not (candidates := [*workers[len(workers) == 1 :], *self._awake([self._cluster.server])]):
            return
        member = dice.choice(candidates)
        is_long = member in workers and dice.random() < 0.5
        freeze(member)
        self._thaws[member] = threading.Timer(dice.uniform(0.5, 6) + is_long * (STALLED_SECONDS + 2), thaw, [member])
        self._thaws[member].start()
        self._evidence.freezes += 1
        self._evidence.long_freezes += is_long

    def restart_database(self, dice: random.Random) -> None:
        self._postgres.stop()
        time.sleep(dice.uniform(0, 3))
        self._postgres.start()
        self._evidence.database_restarts += 1

    def wait_for_thaws(self) -> None:
        for timer in self._thaws.values():
            timer.join()

    def examine(self, member: Served) -> None:
        if member.process.poll() is not None:
            self._evidence.surprises.append(f"{member.name} died by itself: {member.log[-1500:]}")
        read_log(member, self._evidence)

    def _kill(self, member: Served) -> None:
        self.examine(member)
        self._evidence.kills_mid_effect += self._scene.service.effects_in_flight > 0
        member.kill()
        self._evidence.kills += 1

    def _awake(self, members: list[Served]) -> list[Served]:
        return [member for member in members if not (member in self._thaws and self._thaws[member].is_alive())]
