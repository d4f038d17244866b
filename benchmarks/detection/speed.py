"""The default detector's speed beside that of another checkout, in one process and turn by turn.

    python -m benchmarks.detection.speed OTHER/src [--public FOLDER]

Times are CPU times, and the best of seven. FOLDER is described in `benchmarks.detection.public`.
"""

import argparse
import csv
import io
import json
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.detection import corpus, public
from pawl.domain.values import Json

ROUNDS = 7
RECORDS = 1000


def load_scanner(source: Path) -> Any:
    """Import Pawl afresh from `source`. A scanner that was loaded earlier keeps its own modules."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "pawl"]:
        del sys.modules[name]
    sys.path.insert(0, str(source))
    scanning = import_module("pawl.gateway.masking.scanner")
    return scanning.Scanner(scanning.Masking, Path())


def workloads(folder: Path | None) -> Iterator[tuple[str, Json]]:
    random = Random(3)
    for language in ("English", "Chinese"):
        yield f"Ordinary {language}, as one text", corpus.ordinary(random, language, 500_000)
        yield f"Generated {language} sentences", [sample.text for sample in corpus.labelled(random, language, 2000)]
    orders = [
        {"id": n, "sku": f"A-{n}", "name": "Blue Widget", "note": "In transit to Leeds", "ref": str(48213377 + n)}
        | {"status": "shipped", "due": "2026-03-01", "total": 12.5}
        for n in range(RECORDS)
    ]
    yield "Orders as JSON with short fields", orders
    yield "The same JSON inside a text", json.dumps(orders)
    yield "The same as CSV", _as_csv(orders)
    given, family = (
        ("Bo", "Anna", "Tendai", "Maria", "Wei"),
        ("Ek", "Schmidt", "Moyo", "O'Brien", "García", "Li", "Patel"),
    )
    streets = ("{} Main St, Springfield, IL 62704", "{} Elm Grove, Bristol BS6 5NP", "Hauptstraße {}, 10115 Berlin")
    customers = [
        {"id": n, "name": f"{random.choice(given)} {random.choice(family)}", "email": f"c{n}@corp.test"}
        | {"address": random.choice(streets).format(n + 1)}
        for n in range(RECORDS)
    ]
    yield "Customers as JSON, each with a name and an address", customers
    yield "The same JSON of customers inside a text", json.dumps(customers, ensure_ascii=False)
    yield "The same customers as CSV", _as_csv(customers)
    for name, (filename, read) in public.SETS.items():
        if folder:
            yield name, [sample.text for sample in read(next(folder.rglob(filename)))]


def _as_csv(records: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([records[0], *map(dict.values, records)])
    return text.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the src folder of the checkout to compare with")
    parser.add_argument("--public", type=Path, metavar="FOLDER", help="also time the public sets")
    options = parser.parse_args()
    if not (options.other / "pawl").is_dir():
        parser.error(f"{options.other} holds no package 'pawl'. Give the src folder of a checkout.")
    scanners = load_scanner(options.other), load_scanner(Path(__file__).parents[2] / "src")
    print("| Input | Other, MB/s | This, MB/s | Share |\n|---|--:|--:|--:|")
    for name, value in workloads(options.public):
        best = [float("inf")] * 2
        for _ in range(ROUNDS):
            for index, scanner in enumerate(scanners):
                began = time.process_time()
                scanner.scan(value)
                best[index] = min(best[index], time.process_time() - began)
        size = len((value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode()) / 1e6
        print(f"| {name} | {size / best[0]:.1f} | {size / best[1]:.1f} | {best[0] / best[1]:.0%} |")


if __name__ == "__main__":
    main()
