"""A workspace on a real database, with a scripted model and a scripted service, driven in this process.

    def test_it(bench):
        bench.model.script(call("refund", amount=50), say("Done."))
        run = bench.settle(bench.start())

The default workspace has the agent `support` with the tools `lookup` (a read), `refund` (a write: up to 100 is
allowed, more needs an approver) and `note` (an idempotent write). Change `bench.files` before the first use, or
before `bench.restart()`. Waiting out outages is off, so that a scripted failure ends quickly: a test of it deletes
`bench.settings["outages"]`.
"""

import asyncio
import functools
import json
import tempfile
import threading
import time
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

from pawl.domain.values import utc_now
from pawl.features.access import service as access
from pawl.features.approvals import service as approvals
from pawl.features.runs import service as runs
from pawl.features.runs.service import read_update
from pawl.gateway.identity.callers import local_user
from pawl.runtime.serving import serving
from pawl.runtime.system import System, state_folder
from pawl.storage.schema import open_database
from pawl.workspace.settings import Model
from pawl.workspace.starter import starter_folder, write_starter


def until(condition, patience=30):
    """Poll until `condition` gives something true, and return that."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < patience, "it never happened"
        time.sleep(min(0.005 + waited / 8, 0.05))
    return value


@functools.cache
def _migrated_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        open_database(None, path := Path(folder, "pawl.db")).close()
        return path.read_bytes()


def schema(*required, **properties):
    described = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in properties.items()}
    return {"type": "object", "properties": described, "required": list(required)}


class Bench:
    def __init__(self, root, model, service, database=None):
        self.root, self.model, self.service = root, model, service
        self.ahead = timedelta()
        """How far the system's clock is ahead of the real one."""
        self.settings = {"version": 1, "models": {"default": self.model_at(model)}, "outages": False}
        if database:
            self.settings["database"] = database
        self.agent = {"name": "support", "instructions": "Help the customer.", "tools": []}
        self.tools = {}
        self.rules = [
            {"id": "reads", "effects": ["read"], "decision": "allow"},
            {"id": "notes", "tools": ["note"], "decision": "allow"},
            {"id": "small", "tools": ["refund"], "when": "args.amount <= 100", "decision": "allow"},
            {"id": "large", "tools": ["refund"], "when": "args.amount > 100", "decision": "approve"},
        ]
        self.files = {}
        """More files, by path: text, or a value to write as YAML."""
        self.add_tool("lookup", "read", schema(order="integer"))
        self.add_tool("refund", "write", schema("amount", amount="number", to="string"))
        self.add_tool("note", "write", schema(text="string"), idempotent=True)
        self._system = None
        self._server = None
        self._open = ExitStack()
        self._keys = {}

    # Defining the workspace

    @staticmethod
    def model_at(server, **settings):
        return {"base_url": server.url, "model": "scripted", "calling": "native", **settings}

    def add_tool(self, name, effect, parameters=None, *, listed=True, **more):
        """An HTTP tool at the service's path /NAME."""
        http = {"method": "POST", "url": f"{self.service.url}/{name}"}
        self.tools[name] = {"name": name, "effect": effect, "parameters": parameters or schema(), "http": http, **more}
        if listed:
            self.agent["tools"].append(name)

    def use_example(self, name):
        """In place of the default workspace."""
        write_starter(
            self.root, Model(**self.settings["models"]["default"]), "", date(2026, 12, 1), starter_folder(name)
        )
        self.write = lambda: self.root
        return self

    def rule(self, rule_id):
        return next(rule for rule in self.rules if rule["id"] == rule_id)

    def write(self):
        files = {
            "pawl.yaml": self.settings,
            "agents/support.yaml": self.agent,
            "tools/all.yaml": list(self.tools.values()),
            "policies/rules.yaml": {"rules": self.rules},
        }
        for name, content in (files | self.files).items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return self.root

    # The process

    @property
    def system(self):
        """Opened on first use. Runs do not advance until `serve`."""
        if self._system is None:
            database = state_folder(self.write()) / "pawl.db"
            if "database" not in self.settings and not database.exists():
                database.write_bytes(_migrated_sqlite())
            self._system = self._open.enter_context(System(self.root, lambda: utc_now() + self.ahead))
        return self._system

    def serve(self):
        if self._server is None:
            self._server = _Server(self.system)
        return self

    def stop(self):
        """Drain, and close the workspace."""
        if self._server:
            self._server.stop()
        self._open.close()
        self._server = self._system = None

    def restart(self):
        self.stop()
        return self.serve()

    def pass_time(self, **amount):
        self.ahead += timedelta(**amount)

    # People

    def key(self, name, *roles, tenant="default", **attributes):
        """The user's key, made on first use, by default with the role `user`."""
        if (tenant, name) not in self._keys:
            admin = local_user(self.system.gateway, tenant)
            self._keys[tenant, name] = access.create_key(
                self.system.gateway, admin, name, roles or ["user"], attributes
            )
        return self._keys[tenant, name]

    def user(self, name, *roles, tenant="default", **attributes):
        return self.system.gateway.authenticate(self.key(name, *roles, tenant=tenant, **attributes).key)

    def revoke(self, name):
        access.revoke_key(self.system.gateway, self.admin, self._keys.pop(("default", name)).id)

    @property
    def admin(self):
        return local_user(self.system.gateway)

    @property
    def requester(self):
        return self.user("ann")

    @property
    def approver(self):
        return self.user("bo", "approver")

    @property
    def operator(self):
        return self.user("olga", "operator")

    # Runs

    def start(self, task="Refund order 7.", *, user=None, agent="support", **options):
        """Returns the run's id."""
        return runs.start_run(self.system, user or self.requester, agent, task, **options).id

    def settle(self, run_id, user=None):
        """Serve until the run has ended or needs a person, and return its view."""
        self.serve()
        user = user or self.admin
        until(lambda: read_update(self.system, user, run_id, 10**6).is_idle)
        return runs.get_run(self.system, user, run_id)

    def run(self, *replies, **options):
        self.model.script(*replies)
        return self.settle(self.start(**options), options.get("user"))

    def view(self, run_id):
        return runs.get_run(self.system, self.admin, run_id)

    def events(self, run_id, kind=None):
        """The run's events or, given a type, the payloads of that type."""
        events = runs.list_events(self.system, self.admin, run_id, limit=10_000).items
        return [event.payload for event in events if event.type == kind] if kind else events

    def decide(self, approval_id, decision="approve", *, by=None, **ballot):
        return approvals.decide(self.system, by or self.approver, approval_id, decision, **ballot)

    def told(self, request=-1):
        """The observations in one of the requests that the model got."""
        return [message["content"] for message in self.model.requests[request]["messages"] if message["role"] == "tool"]

    def sent(self, tool):
        """The bodies that a tool's service got."""
        return [request.body for request in self.service.sent(f"/{tool}")]


class _Server:
    """What `pawl serve` runs, less the API, on a thread."""

    def __init__(self, system):
        self._started, self._error = threading.Event(), None
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(system)), daemon=True)
        self._thread.start()
        self._started.wait()
        if self._error:
            raise self._error

    async def _serve(self, system):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with serving(system) as dispatcher:
                self._started.set()
                await self._stopping.wait()
                await dispatcher.drain(0.05)
        except Exception as error:
            self._error = error
        self._started.set()

    def stop(self):
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join(60)  # pytest's timeout fires once, so it would not end a teardown that hangs too
        assert not self._thread.is_alive(), "the server did not stop"
        if self._error:
            raise self._error
