"""A bench whose agent has a memory, with the made-up embedding model of the tests of knowledge."""

from functools import cached_property

import sqlalchemy as sa

from pawl.audit import tables
from pawl.features.memory import service as memory
from pawl.features.memory import tables as memory_tables
from pawl.features.memory.store import shared_memory
from pawl.features.runs import control
from tests.features.knowledge.library import EMBEDDINGS, embedder
from tests.support.model_server import call, say
from tests.support.remembering import context_of, plant


def remember(text, kind="fact", **more):
    return call("memory__remember", kind=kind, text=text, **more)


class Mind:
    def __init__(self, bench):
        self.bench = bench
        self.tool = bench.tools["memory"] = {"name": "memory", "memory": {"history": False}}
        bench.settings["embeddings"] = {"base_url": f"{bench.service.url}/v1", "model": "words"}
        bench.agent["tools"].append("memory")
        bench.rules.append({"id": "memory", "tools": ["memory"], "decision": "allow"})
        bench.service.on(EMBEDDINGS, embedder())

    def run(self, task, *replies, answer="Done.", **options):
        run = self.bench.run(*replies, say(answer), task=task, **options)
        assert run.status == "succeeded", run
        return run

    @property
    def prompt(self):
        return str(self.bench.model.requests[-1]["messages"])

    @cached_property
    def source(self):
        """A finished run for planted items to come from."""
        bench = self.bench
        return control.kill_run(bench.system, bench.admin, bench.start(user=bench.user("sam"))).id

    def plant(self, text, kind="fact", key="", **options):
        return plant(self.bench, self.source, text, kind, key, **options)

    def recall(self, query, kind=None, period="", user=None):
        context = context_of(user or self.bench.requester, "")
        return [
            each.item.text
            for each in shared_memory(self.bench.system).recall(context, "internal", query, kind, period, 4)
        ]

    def items(self, reader=None, **options):
        return memory.list_memories(self.bench.system, reader or self.bench.requester, **options).items

    def texts(self, reader=None, **options):
        return [item.text for item in self.items(reader, **options)]

    def rows(self):
        with self.bench.system.database.read() as connection:
            return connection.execute(sa.select(memory_tables.memories).order_by("id")).all()

    def recorded(self, kind):
        """The payloads of the administrative events of a type."""
        with self.bench.system.database.read() as connection:
            query = sa.select(tables.events.c.payload).filter_by(type=kind).order_by(tables.events.c.id)
            return list(connection.scalars(query))

    @property
    def embedded(self):
        return str([request.body["input"] for request in self.bench.service.sent(EMBEDDINGS)])
