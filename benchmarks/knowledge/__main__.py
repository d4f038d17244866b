"""How often a search finds the right passage, and how fast documents are indexed and searched.

    python -m benchmarks.knowledge [--model SOURCE] [--passages 20000]

The handbook in `questions` is indexed along with Pawl's own docs, as real prose to be distracted by. Those are then
copied, with their vectors, up to the size at which searches are timed: embedding them again would only take longer.
"""

import argparse
import json
import resource
import statistics
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.knowledge.questions import CHINESE, CHINESE_CODES, ENGLISH, ENGLISH_CODES, UNANSWERED
from pawl.domain.knowledge import Embedding
from pawl.domain.users import User
from pawl.domain.values import new_id
from pawl.features.knowledge import queries as knowledge_queries
from pawl.features.knowledge import service as knowledge
from pawl.features.knowledge.document_keys import change_documents
from pawl.features.knowledge.file_sync import add_files
from pawl.features.knowledge.tables import passages
from pawl.features.knowledge.tool import shared_knowledge
from pawl.gateway.identity.callers import local_user
from pawl.model_runtime.config import Onnx
from pawl.runtime.system import System
from pawl.storage.database import Transaction

DOCS = Path(__file__).parents[2] / "docs"
TOP = 4
ASKED = {
    "English, its words": [(row[2], row[0]) for row in ENGLISH],
    "English, other words": [(row[3], row[0]) for row in ENGLISH],
    "English, a code": [(row[2], row[0]) for row in ENGLISH_CODES[::6]],
    "Chinese, its words": [(row[2], row[0]) for row in CHINESE],
    "Chinese, other words": [(row[3], row[0]) for row in CHINESE],
    "Chinese, a code": [(row[2], row[0]) for row in CHINESE_CODES[::6]],
}


def add(system: System, admin: User, path: Path) -> int:
    return sum(report.document.passages for report in add_files(system, admin, [path]) if report.document)


def hit_rates(system: System, admin: User) -> None:
    """Vectors alone are given every advantage: an exact search, with no threshold."""
    with system.database.read() as connection:
        rows = list(knowledge_queries.stored_passages(connection, system.gateway.vault_keys()))
    matrix = np.stack([np.frombuffer(row.vector, np.float32) for row in rows])

    def by_vectors(question: str) -> list[str | None]:
        [vector], _ = shared_knowledge(system).embedder.embed_query(question, "public", threading.Event())
        return [rows[n].block.heading for n in np.argsort(-matrix @ np.frombuffer(vector, np.float32))[:TOP]]

    def hybrid(question: str) -> list[str | None]:
        return [passage.heading for passage in knowledge.search(system, admin, question, limit=TOP)]

    print(f"Among {len(rows):,} passages, the right one came first / within {TOP}:")
    for kind, asked in ASKED.items():
        cells = []
        for search in (hybrid, by_vectors):
            found = [(search(question), heading) for question, heading in asked]
            cells.append(" / ".join(f"{sum(right in got[:n] for got, right in found):2}" for n in (1, TOP)))
        print(f"  {kind:22} of {len(asked)}   hybrid {cells[0]}   vectors alone {cells[1]}")
    for language, questions in UNANSWERED.items():
        print(f"  {language}, no answer: nothing found for {sum(not hybrid(q) for q in questions)} of {len(questions)}")


def grow(system: System, admin: User, size: int) -> int:
    def copy(document: knowledge_queries.Document, transaction: Transaction) -> None:
        changes, name = change_documents(transaction, system.gateway.key_file, admin.tenant), new_id("doc")
        stored = list(
            knowledge_queries.stored_passages(changes.connection, changes.keys, passages.c.document == document.id)
        )
        embedding = Embedding(
            [each.vector for each in stored], knowledge_queries.signature_of(changes.connection, admin.tenant)
        )
        twin = document.model_copy(update={"id": name, "origin": name})
        changes.put(twin, [each.block for each in stored], embedding)

    originals = knowledge.find_documents(system.gateway, admin.tenant)
    total = sum(document.passages for document in originals)
    while total < size:
        for document in (each for each in originals if total < size):
            system.database.write(partial(copy, document))
            total += document.passages
    return total


def timed(system: System, admin: User, question: str) -> float:
    began = time.perf_counter()
    knowledge.search(system, admin, question, limit=TOP)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=Onnx().source, help="a hub repository, or a folder's absolute path")
    parser.add_argument("--passages", type=int, default=20_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root, sections = Path(folder), ENGLISH + CHINESE + ENGLISH_CODES + CHINESE_CODES
        (root / "pawl.yaml").write_text(json.dumps({"embeddings": {"embedded": {"source": options.model}}}))
        (root / "handbook.md").write_text("".join(f"# {row[0]}\n\n{row[1]}\n\n" for row in sections), "utf-8")
        with System(root) as system:
            admin = local_user(system.gateway)
            add(system, admin, root / "handbook.md")
            began = time.perf_counter()
            count = add(system, admin, DOCS)
            print(f"Indexed {count} passages of prose at {count / (time.perf_counter() - began):.0f} a second")
            hit_rates(system, admin)
            total = grow(system, admin, options.passages)
            print(f"At {total:,} passages: the search that fills the index took {timed(system, admin, 'leave'):.1f} s")
            seconds = [timed(system, admin, question) for asked in ASKED.values() for question, _ in asked]
            median, slow = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
            print(f"  then a median of {median * 1000:.0f} ms, and {slow * 1000:.0f} ms at the 95th percentile")
            print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
