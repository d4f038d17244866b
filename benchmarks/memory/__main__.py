"""How often a recall returns the right item, a near miss, or anything at all when it should return nothing.

    python -m benchmarks.memory [--model SOURCE] [--half development] [--mistakes] [--items 1000]

Each half is one user's memory. It is compared with an exact search of the same vectors, with and without a threshold.
"""

import argparse
import json
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from pawl.domain.tools import Labels, RunContext
from pawl.domain.values import new_id
from pawl.features.access import service as access
from pawl.features.knowledge.tool import shared_knowledge
from pawl.features.memory import semantic_search
from pawl.features.memory.config import Memory, MemorySettings
from pawl.features.memory.store import LongTermMemory, shared_memory
from pawl.features.runs import service as runs
from pawl.gateway.identity.callers import local_user
from pawl.model_runtime.config import Onnx
from pawl.runtime.system import System

HALVES = ("development", "held_out")
ASKED_AT = datetime(2026, 12, 15, 12, tzinfo=UTC)
TOP = Memory().items

Search = Callable[[str], list[str]]


@dataclass
class Half:
    items: dict[str, list[str]] = field(default_factory=dict)
    """By name: its day, kind, key and text."""
    questions: list[tuple[str, str | None, set[str]]] = field(default_factory=list)
    """Each with its answer and its near misses."""

    @classmethod
    def read(cls, name: str) -> "Half":
        half = cls()
        for group in (Path(__file__).parent / f"{name}.txt").read_text("utf-8").split("\n\n"):
            rows = [[cell.strip() for cell in line.split("|")] for line in group.splitlines() if line[0] != "#"]
            items = {row[0]: row[1:] for row in rows if row[0][0] != "?"}
            half.items |= items
            for answer, text in ((row[0][2:], row[1]) for row in rows if row[0][0] == "?"):
                half.questions.append((text, None if answer == "-" else answer, items.keys() - {answer}))
        return half


class Clock:
    now = ASKED_AT

    def __call__(self) -> datetime:
        return self.now


def context_for(system: System, name: str) -> RunContext:
    """Of a run that is never advanced."""
    key = access.create_key(system.gateway, local_user(system.gateway), name, ["user"], {}).key
    user = system.gateway.authenticate(key)
    run, labels = runs.start_run(system, user, "agent", "Wait."), Labels(tainted=False, classification="internal")
    return RunContext(run.id, user.id, user.tenant, "", actor=user.actor, agent="", call="", labels=labels)


def searches(system: System, clock: Clock, name: str, half: Half) -> dict[str, Search]:
    context, names = context_for(system, name), {}
    for item, (day, kind, key, text) in sorted(half.items.items(), key=lambda each: each[1]):
        clock.now = datetime.fromisoformat(f"{day}T09:00Z")
        names[shared_memory(system).remember(replace(context, idempotency_key=item), kind, text, key).id] = item
    clock.now = ASKED_AT
    embedder, order = shared_knowledge(system).embedder, list(half.items)
    texts = [f"{key}: {text}" if key else text for _, _, key, text in half.items.values()]
    matrix = np.stack([np.frombuffer(each, np.float32) for each in embedder.embed_passages(texts, "public").vectors])

    def by_vectors(least: float) -> Search:
        def search(question: str) -> list[str]:
            [vector], _ = embedder.embed_query(question, "public", threading.Event())
            cosines = matrix @ np.frombuffer(vector, np.float32)
            return [order[n] for n in np.argsort(-cosines)[:TOP] if cosines[n] >= least]

        return search

    def by(memory: LongTermMemory) -> Search:
        return lambda question: [
            names[each.item.id] for each in memory.recall(context, "internal", question, None, "", TOP)
        ]

    return {
        "Pawl": by(shared_memory(system)),
        "Pawl, words alone": by(LongTermMemory(system.gateway, system.settings, NoVectors())),
        "vectors alone": by_vectors(-1),
        "vectors, with Pawl's threshold": by_vectors(system.settings.of(MemorySettings).memory.min_similarity),
    }


class NoVectors:
    def cosines(self, *_: object) -> dict[str, float]:
        return {}


def report(name: str, search: Search, half: Half, *, mistakes: bool) -> None:
    results = [(text, answer, near, search(text)) for text, answer, near in half.questions]
    for language, is_chinese in (("English", False), ("Chinese", True)):
        own = [each for each in results if bool(re.search("[一-龥]", each[0])) == is_chinese]
        cells = {
            "first": [found[:1] == [answer] for _, answer, _, found in own if answer],
            "returned": [answer in found for _, answer, _, found in own if answer],
            "near miss": [bool(near.intersection(found)) for _, _, near, found in own if near],
            "rightly nothing": [not found for _, answer, _, found in own if not answer],
        }
        print(f"  {name:31} {language}  ", "   ".join(f"{k} {sum(v):2}/{len(v)}" for k, v in cells.items()))
    for text, answer, _, found in results if mistakes else ():
        if found != ([answer] if answer else []):
            print(f"      {text}  wanted {answer}, got {found}")


def time_recalls(system: System, half: Half, size: int) -> None:
    context, texts = context_for(system, "busy"), [row[3] for row in half.items.values()]
    for number in range(size):
        text = f"{texts[number % len(texts)]} ({number})"
        shared_memory(system).remember(replace(context, idempotency_key=new_id("call")), "commitment", text, "")
    seconds = []
    for question in [*["What is new?"] * (size // 100 + 1), *(each[0] for each in half.questions)]:
        began = time.perf_counter()
        shared_memory(system).recall(context, "internal", question, None, "", TOP)
        seconds.append(time.perf_counter() - began)
    median = statistics.median(seconds[-len(half.questions) :])
    print(f"Among {size:,} items that have their vectors, a recall takes a median of {median * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Onnx().source, help="a hub repository, or a folder's absolute path")
    parser.add_argument("--half", choices=HALVES)
    parser.add_argument("--mistakes", action="store_true", help="list what Pawl got wrong")
    parser.add_argument("--items", type=int, default=1000, help="how many to time a recall among; 0 for no timing")
    options, clock = parser.parse_args(), Clock()
    semantic_search.TIMEOUT_SECONDS = 600.0  # a busy machine must not turn this into a measure of words alone
    settings = {
        "models": {"default": {"base_url": "http://127.0.0.1:9/v1", "model": "never-asked"}},
        "embeddings": {"embedded": {"source": options.model}},
    }
    with tempfile.TemporaryDirectory() as folder:
        (agents := Path(folder, "agents")).mkdir()
        (agents / "agent.yaml").write_text("{name: agent, instructions: Wait.}")
        Path(folder, "pawl.yaml").write_text(json.dumps(settings))
        with System(Path(folder), clock) as system:
            shared_knowledge(system).embedder.download()
            for name in [options.half] if options.half else HALVES:
                half = Half.read(name)
                print(f"{name}: {len(half.questions)} questions about {len(half.items)} items")
                for method, search in searches(system, clock, name, half).items():
                    report(method, search, half, mistakes=options.mistakes and method == "Pawl")
            if options.items:
                time_recalls(system, half, options.items)


if __name__ == "__main__":
    main()
