"""The clients. Each repeats a request until it is answered, and notes only what was acknowledged."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from benchmarks.chaos import world
from benchmarks.chaos.evidence import Body, Evidence, Stop, Vote
from pawl.domain.values import utc_now
from tests.support.processes import pawl_json

_BACKLOG = 16
_TARGETS = {"agent": world.AGENTS, "user": world.REQUESTERS, "tool": ("refund", "ship", "note"), "model": ("default",)}


class Dismissed(Exception):
    """The trial is over."""


class People:
    def __init__(self, root: Path, keys: dict[str, str], service: world.Service, evidence: Evidence) -> None:
        self.url: str | None = None
        """None while the server is down."""
        self.may_be_unavailable = False
        """Whether the database is among the victims, so that a 503 is no surprise."""
        self.hurried = threading.Event()
        """Whoever is biding their time acts now."""
        self.dismissed = threading.Event()
        self._root, self._keys, self._service, self._evidence = root, keys, service, evidence
        self._http = httpx2.Client(timeout=60, trust_env=False)
        self._tasks = itertools.count(1)

    def close(self) -> None:
        self._http.close()

    def unfinished(self) -> list[Body]:
        statuses = ("queued", "running", "waiting_approval", "paused", "in_doubt")
        return [run for status in statuses for run in self._list(f"/runs?status={status}")]

    # What each of them does, over and over

    def start_runs(self, dice: random.Random) -> None:
        for _ in range(min(4, _BACKLOG - len(self.unfinished()))):
            task = f"task-{next(self._tasks)}"
            body = {"agent": dice.choice(world.AGENTS), "input": world.plan(task, dice)}
            if run := self._ask(dice.choice(world.REQUESTERS), "POST", "/runs", body, {"Idempotency-Key": task}):
                self._evidence.runs[task] = run["id"]

    def race_decisions(self, dice: random.Random) -> None:
        for approval in self._list("/approvals?status=pending"):
            approve = {"decision": "approve", "revision": approval["revision"]}
            edit = approve | {"arguments": approval["arguments"] | {"amount": dice.choice([90, 700, 7000])}}
            rival = dice.choices([approve, approve | {"decision": "reject"}, edit], [2, 1, 1])[0]
            ballots = dice.sample([approve, approve, rival], 3)
            voters = dice.choices(world.APPROVERS, k=3)  # one person may race against themselves
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(self._vote, [approval["id"]] * 3, voters, ballots))

    def settle_doubts(self, dice: random.Random) -> None:
        for summary in self._list("/runs?status=in_doubt"):
            run = self._ask("olga", "GET", f"/runs/{summary['id']}")
            for doubt in run["doubts"] if run["status"] != "running" else ():  # else a lookup is at work
                key = doubt["idempotency_key"]
                may_retry = doubt["tool"] == "refund" and run["status"] == "in_doubt"
                if may_retry and key not in self._evidence.retries and self._service.discarded(key):
                    self._evidence.retries.add(key)
                    resolution = "retry"
                else:
                    resolution = "happened" if self._service.settle(key) else "not_happened"
                path = f"/runs/{run['id']}/calls/{doubt['call']}/resolution"
                if self._ask(
                    "olga", "POST", path, {"resolution": resolution, "attempt": doubt["attempt"], "force": True}
                ):
                    self._evidence.resolutions.append((key, resolution))

    def switch_by_api(self, dice: random.Random) -> None:
        self.hurried.wait(dice.uniform(0, 8))
        scope, target, mode = _choose_switch(dice)
        switch = self._ask(
            "olga", "POST", "/switches", {"scope": scope, "target": target, "mode": mode, "reason": "API"}
        )
        self._hold(dice, switch["id"], scope, target, mode, lambda: self._lift("API"))

    def switch_by_cli(self, dice: random.Random) -> None:
        self.hurried.wait(dice.uniform(0, 16))
        scope, target, mode = _choose_switch(dice)
        try:
            switch = pawl_json(self._root, mode, f"--{scope}", *filter(None, [target]), "--reason", "CLI")
            self._hold(dice, switch["id"], scope, target, mode, lambda: pawl_json(self._root, "resume", switch["id"]))
        except AssertionError as failure:
            if not (self.may_be_unavailable and "cannot be used" in str(failure)):
                raise
            self._lift("CLI")

    def stop_a_run(self, dice: random.Random) -> None:
        self.hurried.wait(dice.uniform(0, 2))
        if running := self._list("/runs?status=running"):
            run, mode = dice.choice(running)["id"], dice.choice(["pause", "pause", "kill"])
            if not self._ask("olga", "POST", f"/runs/{run}/{mode}"):
                return
            if mode == "kill":
                self._evidence.stops.append(Stop(run, "run", run, mode, utc_now(), None))
            else:
                self._hold(dice, run, "run", run, mode, lambda: self._ask("olga", "POST", f"/runs/{run}/resume"))

    def _lift(self, reason: str) -> None:
        for each in self._list("/switches?lifted=false"):  # a request whose answer was lost has left one too
            if each["reason"] == reason:
                self._ask("olga", "DELETE", f"/switches/{each['id']}")

    def _vote(self, approval: str, voter: str, ballot: Body) -> None:
        if seen := self._ask(voter, "POST", f"/approvals/{approval}/decision", ballot):
            vote = Vote(seen["run_id"], approval, voter, ballot["decision"], seen["revision"], seen["status"])
            self._evidence.votes.append(vote)
        else:
            self._evidence.conflicts += 1

    def _hold(
        self, dice: random.Random, name: str, scope: str, target: str | None, mode: str, undo: Callable[[], object]
    ) -> None:
        since = utc_now()
        time.sleep(dice.uniform(0.05, 0.6))
        self._evidence.stops.append(Stop(name, scope, target, mode, since, utc_now()))
        undo()

    def _list(self, path: str) -> list[Body]:
        return self._ask("olga", "GET", f"{path}&limit=100")["items"]

    def _ask(
        self,
        who: str,
        method: str,
        path: str,
        body: Body | None = None,
        headers: Body | None = None,
    ) -> Body:
        """The answer, or nothing if the request was refused."""
        headers = {"Authorization": f"Bearer {self._keys[who]}", **(headers or {})}
        while not self.dismissed.is_set():
            if url := self.url:
                try:
                    response = self._http.request(method, f"{url}/v1{path}", json=body, headers=headers)
                except httpx2.TransportError:
                    pass  # and ask again, as a client would
                else:
                    if response.status_code in (403, 409):
                        return {}
                    if not (response.status_code == 503 and self.may_be_unavailable):
                        assert response.is_success, f"{method} {path}: {response.text}"
                        return response.json()
            time.sleep(0.02)
        raise Dismissed


def _choose_switch(dice: random.Random) -> tuple[str, str | None, str]:
    scope = dice.choice(["all", *_TARGETS])
    return scope, dice.choice(_TARGETS.get(scope, [None])), dice.choices(["pause", "kill"], [5, 1])[0]
