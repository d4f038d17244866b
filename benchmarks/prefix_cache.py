"""The hit rate of vLLM's prefix cache over one run of ten steps, by vLLM's own counters. Nothing else may use it."""

import argparse
import re
import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import httpx2

from pawl.model_runtime.weights import SMALL
from tests.support import tool_server
from tests.support.bench import Bench, schema
from tests.support.processes import Served

STEPS = 10
DEPOTS = ("Leeds", "York", "Derby", "Bath", "Hull", "Exeter", "Dover", "Luton", "Oxford")
"""The model learns of each from the one before, so it takes a step for each and one to answer."""


class Counters(NamedTuple):
    """Prompt tokens."""

    asked: int
    hit: int


def scan(route: tuple[str, ...], depot: str) -> dict[str, str]:
    if depot not in route:
        return {"error": "The parcel was never there.", "next_depot": route[0]}
    record = {"scan": f"The parcel came to {depot} by lorry, was weighed and sorted, and showed no damage."}
    return record | ({"delivered_from": depot} if depot == route[-1] else {"next_depot": route[route.index(depot) + 1]})


def example(*route: str) -> dict[str, object]:
    steps = [{"tool": "trace", "arguments": {"depot": depot}, "result": scan(route, depot)} for depot in route]
    return {"task": _task(route), "steps": steps, "answer": f"It was delivered from {route[-1]}."}


def _task(route: tuple[str, ...]) -> str:
    return f"Trace the parcel that started in {route[0]}."


def furnish(bench: Bench, model: str) -> None:
    bench.settings["models"]["default"] |= {"model": model, "calling": "json", "max_output_tokens": 64, "timeout": "5m"}
    bench.agent["tools"].clear()
    bench.add_tool("trace", "read", schema("depot", depot="string"), description="Get the parcel's scan at a depot.")
    bench.agent |= {
        "instructions": "Trace the parcel. While a result has a next_depot, trace that depot. Then finish.",
        "examples": [example("Paris", "Lyon", "Nice", "Lille", "Metz")],
        "limits": {"max_steps": STEPS, "timeout": "30m"},
    }


def read_metrics(url: str) -> str:
    return httpx2.get(f"{url.removesuffix('/').removesuffix('/v1')}/metrics", trust_env=False).raise_for_status().text


def read_counters(url: str) -> Counters:
    metrics = read_metrics(url)
    found = (re.findall(rf"(?m)^vllm:prefix_cache_{name}_total\S* (\S+)", metrics) for name in ("queries", "hits"))
    return Counters(*(round(sum(map(float, values))) for values in found))


def measure(root: Path, url: str, model: str) -> list[Counters]:
    """The counters before the run, and after each of its steps."""
    readings = [read_counters(url)]

    def trace(request: tool_server.Request) -> tool_server.Reply:
        readings.append(read_counters(url))
        return tool_server.reply(scan(DEPOTS, request.body["depot"]))

    with tool_server.ToolServer() as tools:
        tools.on("/trace", trace)
        bench = Bench(root, SimpleNamespace(url=url), tools)
        furnish(bench, model)
        key = bench.key("ann")
        bench.stop()
        with Served(root) as server, server.client(key) as client:
            run = client.wait(client.start_run("support", _task(DEPOTS)).id, timeout=1800)
    print(f"The run {run.status}, by way of {', '.join(body['depot'] for body in bench.sent('trace'))}: {run.output}")
    return readings if (last := read_counters(url)) == readings[-1] else [*readings, last]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.prefix_cache", description=__doc__)
    parser.add_argument("url", help="vLLM's address, ending in /v1")
    parser.add_argument("--model", default=SMALL.source)
    options = parser.parse_args()
    block = int(re.findall(r'\bblock_size="(\d+)"', read_metrics(options.url))[0])
    with tempfile.TemporaryDirectory() as root:
        readings = measure(Path(root), options.url, options.model)
    steps = [Counters(after.asked - before.asked, after.hit - before.hit) for before, after in pairwise(readings)]
    if len(steps) != STEPS:
        sys.exit(f"The model took {len(steps)} steps, not {STEPS}.")
    reusable = [0, *(step.asked // block * block for step in steps[:-1])]
    print(f"step  prompt     hit  the last prompt, in whole blocks of {block}")
    for number, (step, due) in enumerate(zip(steps, reusable, strict=True), 1):
        print(f"{number:4} {step.asked:7} {step.hit:7} {due:7}")
    for name, part in (("The whole run", steps), ("After its first step", steps[1:])):
        asked, hit = map(sum, zip(*part, strict=True))
        print(f"{name}: {hit:,} of {asked:,} prompt tokens, a hit rate of {hit / asked:.1%}")
    met = all(step.hit >= due for step, due in zip(steps, reusable, strict=True))
    print(f"The bar, that each step finds the whole of the last prompt cached, is {'met' if met else 'missed'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
