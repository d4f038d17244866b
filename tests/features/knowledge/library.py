"""A bench with documents, a made-up embedding model behind a real socket, and a stand-in for a Qdrant server."""

import json
import re
import zlib

from qdrant_client import QdrantClient, models

from pawl.features.knowledge import service as knowledge
from pawl.features.knowledge.file_sync import add_files
from pawl.features.knowledge.ingestion import LabelChanges
from tests.support.model_server import call, say
from tests.support.tool_server import reply

EMBEDDINGS = "/v1/embeddings"
LEAVE = "# Leave\n\nEmployees get 25 days of leave."
SALARY = "# Salary\n\nThe salary of an engineer is 80,000."


def embedder(seed=0, size=512):
    """Texts are near if they share English words. It takes a vacation for leave, and knows no Chinese and no number."""

    def vector(text):
        counts = [0.0] * size
        for word in re.findall("[a-z]{5,}", text.lower().replace("vacation", "leave")) or [text]:
            counts[zlib.crc32(word.encode(), seed) % size] += 1
        return counts

    def answer(request):
        data = [{"index": n, "embedding": vector(text)} for n, text in enumerate(request.body["input"])]
        return reply({"data": data[::-1]})

    return answer


class Library:
    def __init__(self, bench):
        self.bench = bench
        self.folder = bench.root / "docs"
        self.tool = bench.tools["search"] = {"name": "search", "effect": "read", "knowledge": {}}
        self.embeddings = bench.settings["embeddings"] = {"base_url": f"{bench.service.url}/v1", "model": "words"}
        bench.agent["tools"].append("search")
        bench.service.on(EMBEDDINGS, embedder())

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def reports(self, name="", *, by=None, prune=False, **labels):
        bench, paths = self.bench, [self.folder / name]
        reports = add_files(bench.system, by or bench.admin, paths, LabelChanges(**labels), prune=prune)
        return {report.name.removeprefix("docs/"): report for report in reports}

    def sync(self, name="", **options):
        return {name: report.status for name, report in self.reports(name, **options).items()}

    def add(self, name, content, **options):
        self.write(name, content)
        return self.reports(name, **options)[name]

    def sources(self, query, user=None, **options):
        found = knowledge.search(self.bench.system, user or self.bench.requester, query, **options)
        return [passage.source.removeprefix("docs/") for passage in found]

    def outcome(self, query, **options):
        """Of an agent's search."""
        run = self.bench.run(call("search", query=query), say("Done."), **options)
        return self.bench.events(run.id, "call.finished")[-1]["outcome"]

    @property
    def embedded(self):
        return json.dumps([request.body["input"] for request in self.bench.service.sent(EMBEDDINGS)])


class QdrantStandIn:
    """Qdrant's REST routes in front of its client's local mode. It shows what is sent, not that a server agrees."""

    def __init__(self, service, name="pawl-knowledge-512"):
        self.name, self.client = name, QdrantClient(":memory:")
        self._service = service
        self.start()

    def start(self):
        def scroll(body):
            asked = models.ScrollRequest(**body)
            points, offset = self.client.scroll(self.name, asked.filter, limit=2, offset=asked.offset)
            return {"points": [point.model_dump() for point in points], "next_page_offset": offset}

        def query(body):
            asked = models.QueryRequest(**body)
            return self.client.query_points(self.name, asked.query, query_filter=asked.filter, limit=asked.limit)

        def delete(body):
            selector = models.FilterSelector if "filter" in body else models.PointIdsList
            return self.client.delete(self.name, selector(**body))

        routes = {
            "": lambda body: self.client.create_collection(self.name, models.VectorParams(**body["vectors"])),
            "/exists": lambda _: {"exists": self.client.collection_exists(self.name)},
            "/index": lambda _: {"status": "completed"},
            "/points": lambda body: self.client.upsert(self.name, models.Batch(**body["batch"])),
            "/points/scroll": scroll,
            "/points/query": query,
            "/points/delete": delete,
        }
        self._route("/collections", lambda _: self.client.get_collections())
        for path, work in routes.items():
            self._route(f"/collections/{self.name}{path}", work)

    def _route(self, path, work):
        def answer(request):
            try:
                result = work(request.body)
            except ValueError:
                return reply({"status": {"error": "Not found"}}, 404)
            return reply({"result": result.model_dump(mode="json") if hasattr(result, "model_dump") else result})

        self._service.on(path, answer)

    @property
    def count(self):
        return self.client.count(self.name).count
