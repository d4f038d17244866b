"""Recall and false findings on public, labelled text.

    python -m benchmarks.detection.public FOLDER [--masking '{"regions": ["GB"]}'] [--mistakes]

FOLDER holds, at any depth, `synth_dataset_v2.json` from microsoft/presidio-research and the `dev` files of
UniversalNER's UNER_English-EWT and UNER_Chinese-GSDSIMP.

A value is *covered* if all its letters and digits lie inside findings of its kind, and *overlapped* if any of them
does. A finding is *false* if it touches nothing that the set labels as personal. `--mistakes` shows only the even rows,
so the odd rows stay unseen by whoever corrects the detector, and are reported beside the whole.
"""

import argparse
import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.detection.corpus import Sample, Span
from pawl.domain.placeholders import Finding
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.sections.masking import Masking

UNSCORED = "unscored"
"""The kind given to personal data that Pawl has no kind for. It may be masked or not."""
_PRESIDIO_KINDS = {
    "PERSON": "name",
    "STREET_ADDRESS": "address",
    "CREDIT_CARD": "card",
    "PHONE_NUMBER": "phone",
    "EMAIL_ADDRESS": "email",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "ZIP_CODE": UNSCORED,
    "US_DRIVER_LICENSE": UNSCORED,
}


def read_presidio(path: Path) -> Iterator[Sample]:
    for row in json.loads(path.read_text(encoding="utf-8")):
        spans = [
            (span["start_position"], span["end_position"], kind)
            for span in row["spans"]
            if (kind := _PRESIDIO_KINDS.get(span["entity_type"]))
        ]
        yield Sample(row["full_text"], spans)


def read_uner(path: Path) -> Iterator[Sample]:
    """Each sentence as it was written, with the people that its words are tagged as."""
    for block in path.read_text(encoding="utf-8").strip().split("\n\n"):
        text, position = "", 0
        spans: list[Span] = []
        for line in block.split("\n"):
            if line.startswith("# text = "):
                text = line.removeprefix("# text = ")
            elif not line.startswith("#"):
                _, word, tag, *_ = line.split("\t")
                if (start := text.find(word, position)) < 0:
                    continue
                position = start + len(word)
                if tag.endswith("PER"):
                    spans.append((spans.pop()[0] if tag == "I-PER" and spans else start, position, "name"))
        yield Sample(text, spans)


SETS = {
    "Presidio": ("synth_dataset_v2.json", read_presidio),
    "UNER English": ("en_ewt-ud-dev.iob2", read_uner),
    "UNER Chinese": ("zh_gsdsimp-ud-dev.iob2", read_uner),
}


def score(sample: Sample, findings: Sequence[Finding], *, show_mistakes: bool = False) -> Counter[tuple[str, str]]:
    """Count one text's outcomes, by kind and outcome."""
    text, spans = sample
    counts = Counter({("", "texts"): 1, ("", "harmless texts"): int(not spans)})
    for start, end, kind in spans:
        if kind == UNSCORED:
            continue
        masked = [
            any(found.kind == kind and found.start <= index < found.end for found in findings)
            for index in range(start, end)
            if text[index].isalnum()
        ]
        counts.update(
            {(kind, "values"): 1, (kind, "covered"): int(all(masked)), (kind, "overlapped"): int(any(masked))}
        )
        if show_mistakes and not all(masked):
            print(f"  {'partly' if any(masked) else 'wholly'} missed {kind} {text[start:end]!r} in {text!r}")
    for found in findings:
        if not any(start < found.end and found.start < end for start, end, _ in spans):
            counts[found.kind, "false"] += 1
            counts[found.kind, "false in harmless"] += not spans
            if show_mistakes:
                print(f"  false {found.kind} {text[found.start : found.end]!r} in {text!r}")
    return counts


def report(name: str, whole: Counter[tuple[str, str]], odd: Counter[tuple[str, str]]) -> None:
    print(f"\n{name}: {whole['', 'texts']} texts\n")
    print("| Kind | Values | Covered | Overlapped | Covered, odd rows | Overlapped, odd rows | False findings |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    kinds = sorted({kind for kind, _ in whole if kind})
    for kind in kinds:
        shares = [
            f"{counts[kind, outcome] / counts[kind, 'values']:.1%}" if counts[kind, "values"] else ""
            for counts in (whole, odd)
            for outcome in ("covered", "overlapped")
        ]
        print(f"| `{kind}` | {whole[kind, 'values']} | {' | '.join(shares)} | {whole[kind, 'false']} |")
    print()
    for rows, counts in (("all rows", whole), ("odd rows", odd)):
        false, texts = sum(counts[kind, "false in harmless"] for kind in kinds), counts["", "harmless texts"]
        print(f"Texts labelled with no personal data, {rows}: {false} findings in {texts}, {false / texts:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--masking", type=Masking.model_validate_json, default=Masking(), help="the section, as JSON")
    parser.add_argument("--set", choices=SETS, action="append", help="measure only this set")
    parser.add_argument("--mistakes", action="store_true", help="list the misses and false findings of the even rows")
    options = parser.parse_args()
    detector = Detector(options.masking, Path())
    for name in options.set or SETS:
        filename, read = SETS[name]
        if not (path := next(options.folder.rglob(filename), None)):
            parser.error(f"{options.folder} holds no {filename}.")
        samples = list(read(path))
        began = time.process_time()
        results = [detector.find(sample.text) for sample in samples]
        seconds = time.process_time() - began
        halves: list[Counter[tuple[str, str]]] = [Counter(), Counter()]
        for row, (sample, findings) in enumerate(zip(samples, results, strict=True)):
            halves[row % 2] += score(sample, findings, show_mistakes=options.mistakes and row % 2 == 0)
        report(name, halves[0] + halves[1], halves[1])
        print(f"Speed: {sum(len(sample.text.encode()) for sample in samples) / seconds / 1e3:,.0f} kB/s")


if __name__ == "__main__":
    main()
