"""Steps per second and bytes per step, beside LangGraph, DBOS and the floor. The contestants take turns."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv-peers/bin/python"

CONTESTANTS = {
    "Pawl": (sys.executable, "governed"),
    "Pawl, watched": (sys.executable, "governed", "watched"),
    "LangGraph, sync": (PEERS, "on_langgraph", "sync"),
    "LangGraph, async": (PEERS, "on_langgraph", "async"),
    "DBOS": (PEERS, "on_dbos"),
    "Floor": (sys.executable, "floor"),
}
HEATS = {
    "1 run": {"at_once": 1, "each": 30, "steps": 10},
    "50 at once": {"at_once": 50, "each": 1, "steps": 10},
    "100 steps": {"at_once": 1, "each": 3, "steps": 100},
}
WARM_UP = {"at_once": 2, "each": 3, "steps": 10}
BARS = {"speedup_1": (3, 1e9), "speedup_50": (5, 1e9), "growth_100_vs_10": (0, 1.3), "bytes_per_step": (0, 4096)}

Results = dict[tuple[str, str], list[dict[str, float]]]
"""By contestant and heat: what each round measured."""


def hold(rounds: int) -> Results:
    results: Results = defaultdict(list)
    with ExitStack() as stack:
        entrants = {name: _enter(stack, *command) for name, command in CONTESTANTS.items()}
        for process in entrants.values():
            _ask(process, WARM_UP)
        for number in range(rounds):
            print(f"Round {number + 1} of {rounds}, load {os.getloadavg()[0]:.1f}", file=sys.stderr)
            for heat, terms in HEATS.items():
                for name in sorted(entrants, reverse=bool(number % 2)):
                    results[name, heat].append(_ask(entrants[name], terms))
    return results


def _enter(stack: ExitStack, python: Path | str, module: str, *arguments: str) -> subprocess.Popen[str]:
    """Its database is under build/, because the folder for temporary files may be in memory."""
    folder = stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT / "build"))
    command = [python, "-m", f"benchmarks.steps.{module}", folder, *arguments]
    quiet = os.environ | {"LANGSMITH_TRACING": "false"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=quiet, **pipes))


def _ask(process: subprocess.Popen[str], terms: dict[str, int]) -> dict[str, float]:
    print(json.dumps(terms), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline() or sys.exit(f"{process.args[2]} has stopped."))


def typical(results: Results, name: str, heat: str, measure: str = "ms") -> float:
    return median(each[measure] for each in results[name, heat])


def speedups(results: Results, name: str, heat: str) -> list[float]:
    """Round by round, against whichever LangGraph is the faster overall."""
    rival = min(("LangGraph, sync", "LangGraph, async"), key=lambda each: typical(results, each, heat))
    return [theirs["ms"] / ours["ms"] for theirs, ours in zip(results[rival, heat], results[name, heat], strict=True)]


def figures(results: Results) -> dict[str, float]:
    """Growth is the worse of time's and bytes', and the bytes are those of the worse length of run."""
    short, long = (
        {each: typical(results, "Pawl", heat, each) for each in ("ms", "bytes")} for heat in ("1 run", "100 steps")
    )
    return {
        "speedup_1": round(median(speedups(results, "Pawl", "1 run")), 2),
        "speedup_50": round(median(speedups(results, "Pawl", "50 at once")), 2),
        "growth_100_vs_10": round(max(long[each] / short[each] for each in short), 2),
        "bytes_per_step": round(max(short["bytes"], long["bytes"])),
    }


def report(results: Results) -> None:
    print(f"{'':18}", *(f"{heat + ': ms, CPU ms, bytes':>32}" for heat in HEATS))
    for name in CONTESTANTS:
        cells = ([typical(results, name, heat, each) for each in ("ms", "cpu_ms", "bytes")] for heat in HEATS)
        print(f"{name:18}", *(f"{ms:16.2f} {cpu:7.2f} {size:7,.0f}" for ms, cpu, size in cells))
    for name in ("Pawl", "Pawl, watched"):
        for heat in HEATS:
            ratios = speedups(results, name, heat)
            print(
                f"{name}, {heat}: {median(ratios):.2f} times LangGraph (rounds {min(ratios):.2f} to {max(ratios):.2f})"
            )


def draw(results: Results, path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "pawl", "font.family": "sans-serif"}
    names = [name for name in reversed(CONTESTANTS) if name != "Floor"]
    figure, panels = pyplot.subplots(1, len(HEATS), figsize=(9, 2.6), sharex=True, sharey=True, layout="constrained")
    for panel, heat in zip(panels, HEATS, strict=True):
        rates = [1000 / typical(results, name, heat) for name in names]
        bars = panel.barh(names, rates, color=["#2457c5" if "Pawl" in name else "#9aa5b5" for name in names])
        panel.bar_label(bars, fmt="%.0f", padding=3)
        panel.set(title=heat, xlabel="steps per second")
        panel.margins(x=0.15)
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="draw the result in this file")
    options = parser.parse_args()
    if not PEERS.exists():
        sys.exit("The peers are not installed. Run `make bench`.")
    (ROOT / "build").mkdir(exist_ok=True)
    results = hold(options.rounds)
    report(results)
    (ROOT / "build/bench.json").write_text(json.dumps(found := figures(results), indent=2) + "\n")
    for name, (least, most) in BARS.items():
        print(f"{name} {found[name]:g}: the bar is {'met' if least <= found[name] <= most else 'missed'}")
    if options.chart:
        draw(results, options.chart)


if __name__ == "__main__":
    main()
