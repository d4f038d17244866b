"""What the best CUSUM could do with one yes or no from each run: python -m benchmarks.baselines.oracle

It knows both rates exactly, and watches one measure in one direction, so it has every false alert to itself.
Nothing is simulated: with rates that lie either side of a half, its evidence is a random walk on whole numbers.
"""

from itertools import count

from benchmarks.baselines.trials import CHANGES, SETTLING

USUAL, CHANGED = 0.35, 0.65
"""The share of the tool that gains, in the traffic with one call a run."""


def walk(chances: list[float], up: float, runs: int) -> list[float]:
    """From the chance of each height below the threshold to the same after `runs`. What is missing has alerted."""
    for _ in range(runs):
        risen, fallen = [0.0, *chances[:-1]], [*chances[1:], 0.0]
        fallen[0] += chances[0]
        chances = [up * rose + (1 - up) * fell for rose, fell in zip(risen, fallen, strict=True)]
    return chances


def runs_to_a_false_alert(threshold: int) -> float:
    climbs = [1 / USUAL]
    while len(climbs) < threshold:
        climbs.append((1 + (1 - USUAL) * climbs[-1]) / USUAL)
    return sum(climbs)


def main() -> None:
    within = CHANGES["Mix moved 30 points"].within
    print(f"| Threshold | False alerts in 1,000 runs | Caught within {within} |\n|---|---|---|")
    for threshold in count(6):
        settled = walk([1.0] + [0.0] * (threshold - 1), USUAL, SETTLING)
        caught = 1 - sum(walk(settled, CHANGED, within)) / sum(settled)
        print(f"| {threshold} | {1000 / runs_to_a_false_alert(threshold):.2f} | {caught:.1%} |")
        if caught < 0.75:
            break


if __name__ == "__main__":
    main()
