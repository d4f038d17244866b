"""Several agents on one bench, each with a script of its own."""

import json
from collections import defaultdict, deque

from tests.support.model_server import fail, say


def answer(**fields):
    return say(json.dumps(fields))


class Cast:
    """An agent's instructions are its name, and so is a model's. Asides go by their model, and turns by their agent."""

    def __init__(self, bench):
        self.bench = bench
        self.requests = defaultdict(list)
        self._scripts = defaultdict(deque)
        bench.agent["instructions"] = "support"
        bench.model.respond = self._respond

    def agent(self, name, *replies, **keys):
        self.bench.files[f"agents/{name}.yaml"] = {"name": name, "instructions": name, "description": name, **keys}
        self.script(name, *replies)

    def model(self, name, *replies, **keys):
        self.bench.settings["models"][name] = self.bench.model_at(self.bench.model, model=name, **keys)
        self.script(name, *replies)

    def script(self, name, *replies):
        """A reply may be a function of the request."""
        self._scripts[name].extend(replies)

    def saw(self, name, request=-1):
        """All that was said in one of its requests."""
        return "\n".join(message["content"] for message in self.requests[name][request]["messages"])

    def _respond(self, body):
        name = body["messages"][0]["content"].split()[0] if body["model"] == "scripted" else body["model"]
        self.requests[name].append(body)
        reply = self._scripts[name].popleft() if self._scripts[name] else fail(400, f"{name} has no reply left.")
        return reply(body) if callable(reply) else reply
