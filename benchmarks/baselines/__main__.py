"""Prints the figures for alerts in docs/benchmarks.md: python -m benchmarks.baselines

The thresholds were tuned with `--seed tune`. The default seed was kept for the published figures.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, median

from benchmarks.baselines.traffic import SHAPES, Shape
from benchmarks.baselines.trials import CHANGES, Trial
from pawl.features.baselines.config import Baselines

_DRIFTING = 100
"""Trials. Each takes hundreds of runs."""


def measure(shape: Shape, seeds: list[str], learning: int, runs: int) -> list[str]:
    trials = [Trial(shape, seed, learning) for seed in seeds]
    cells = [f"{1000 * fmean(trial.false_alerts(runs) for trial in trials) / runs:.2f}"]
    for change in CHANGES.values():
        delays = [delay for trial in trials if (delay := trial.delay(change))]
        cells.append(f"{len(delays) / len(trials):.1%} ({median(delays or [0]):.0f})")
    drifting = trials[:_DRIFTING]
    factors = [factor for trial in drifting if (factor := trial.drift())]
    cells.append(f"{len(factors) / len(drifting):.0%} (at {median(factors or [0]):.2f}×)")
    return [*cells, f"{fmean(trial.catches_a_runaway() for trial in trials):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=500, help="for each shape")
    parser.add_argument("--runs", type=int, default=1000, help="unchanged runs in a trial")
    parser.add_argument("--learning", type=int, default=Baselines().runs, help="runs that a baseline is learnt from")
    parser.add_argument("--seed", default="publish")
    given = parser.parse_args()
    caught = [f"{name}, within {change.within}" for name, change in CHANGES.items()]
    headers = ["Traffic", "False alerts in 1,000 runs", *caught, "Slow drift", "One run 20× as long"]
    print("| " + " | ".join(headers) + " |\n" + "|---" * len(headers) + "|")
    with ProcessPoolExecutor() as pool:
        rows = {}
        for name, shape in SHAPES.items():
            seeds = [f"{given.seed}/{name}/{number}" for number in range(given.trials)]
            rows[name] = pool.submit(measure, shape, seeds, given.learning, given.runs)
        for name, cells in rows.items():
            print("| " + " | ".join([name, *cells.result()]) + " |", flush=True)


if __name__ == "__main__":
    main()
