"""How well numbers, email addresses and secrets are found in generated text, and how time grows with its length.

    python -m benchmarks.detection [--seed N] [--mistakes]

Times are CPU times, and the best of three.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.detection import corpus, values
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.sections.masking import Masking, WordList

LANGUAGES = ("English", "Chinese")
SENTENCES = 10_000
SIZES = (20_000, 160_000)


def seconds(detector: Detector, text: str, label: str = "", repeats: int = 1) -> float:
    trials = []
    for _ in range(3):
        began = time.process_time()
        for _ in range(repeats):
            detector.find(text, label)
        trials.append((time.process_time() - began) / repeats)
    return min(trials)


def accuracy(detector: Detector, seed: int, *, show_mistakes: bool) -> None:
    print("| Language | Kind | Values | Missed | False alarms | Precision | Recall |\n|---|---|--:|--:|--:|--:|--:|")
    for language in LANGUAGES:
        counts: Counter[tuple[str, str]] = Counter()
        for text, spans in corpus.labelled(Random(seed), language, SENTENCES):
            expected, found = set(spans), {finding[:3] for finding in detector.find(text)}
            outcomes = {"right": expected & found, "missed": expected - found, "false": found - expected}
            for outcome, among in outcomes.items():
                for start, end, kind in among:
                    counts[kind, outcome] += 1
                    if show_mistakes and outcome != "right":
                        print(f"  {outcome} {kind} {text[start:end]!r} in {text!r}")
        for kind in values.VALUES:
            right, missed, false = (counts[kind, outcome] for outcome in ("right", "missed", "false"))
            shares = f"{right / (right + false):.1%} | {right / (right + missed):.1%}"
            print(f"| {language} | `{kind}` | {right + missed} | {missed} | {false} | {shares} |")


def speed(detector: Detector, seed: int) -> None:
    random = Random(seed)
    words = tuple(f"client {random.randbytes(5).hex()}" for _ in range(100_000))
    began = time.process_time()
    with_words = Detector(Masking(words=(WordList(kind="client", words=words),)), Path())
    print(f"Loading 100,000 words: {time.process_time() - began:.2f} s")
    for language in LANGUAGES:
        text = corpus.ordinary(random, language, 2_000_000)
        dense = "\n".join(sample.text for sample in corpus.labelled(random, language, SENTENCES))
        for name, used, read in (("ordinary", detector, text), ("words", with_words, text), ("dense", detector, dense)):
            print(f"{language}, {name}: {len(read.encode()) / seconds(used, read) / 1e6:.1f} MB/s")
    for text, label in (("status", ""), ("In transit to Leeds", "note"), ("2026-03-01", "due"), ("48213377", "id")):
        print(f"{text!r}: {seconds(detector, text, label, 5000) * 1e6:.1f} µs")


def growth(detector: Detector) -> None:
    print(f"| Repeated | µs a character, of {SIZES[0]:,} | of {SIZES[1]:,} | Ratio |\n|---|--:|--:|--:|")
    for unit in corpus.PATHOLOGICAL:
        small, large = (seconds(detector, unit * (size // len(unit))) / size * 1e6 for size in SIZES)
        print(f"| `{unit!r}` | {small:.2f} | {large:.2f} | {large / small:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--mistakes", action="store_true", help="list every miss and false alarm, and time nothing")
    options = parser.parse_args()
    detector = Detector(Masking(), Path())
    accuracy(detector, options.seed, show_mistakes=options.mistakes)
    if not options.mistakes:
        speed(detector, options.seed)
        growth(detector)


if __name__ == "__main__":
    main()
