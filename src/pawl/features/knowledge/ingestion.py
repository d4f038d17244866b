"""Adding documents: splitting them into passages, embedding those and storing them.

Each document is one commit, so work that is interrupted can be resumed.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.classification import CLASSIFICATIONS
from pawl.domain.errors import Conflict, InvalidRequest, suggest
from pawl.domain.knowledge import DocumentLabels, Embedder, Embedding
from pawl.domain.placeholders import Finding
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id
from pawl.features.knowledge import queries
from pawl.features.knowledge.config import KnowledgeSettings
from pawl.features.knowledge.document_keys import change_documents
from pawl.features.knowledge.events import DocumentAdded, KnowledgeRebuilt
from pawl.features.knowledge.formats import reader
from pawl.features.knowledge.formats.blocks import Block, Unreadable
from pawl.features.knowledge.queries import Document, DocumentWriter
from pawl.features.knowledge.service import DocumentView, concurrency_slot, find_documents, sync_vector_store, view
from pawl.features.knowledge.tool import shared_knowledge
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.runtime.system import System
from pawl.storage.database import Transaction

MAX_PASSAGES = 10_000
"""The most passages in one document. They are stored in one transaction, which blocks every other writer."""
UPLOAD = "upload:"

Status: TypeAlias = Literal["added", "updated", "relabelled", "unchanged", "removed", "skipped", "failed"]
Progress: TypeAlias = Callable[[int, int, str], None]
"""A callback that gets the number of files done, their total, and the name of the next."""
Finder: TypeAlias = Callable[[str], Iterable[Finding]]
_CUE_CHARS = 40
"""How many characters before a sensitive value are kept in the same passage when a document is split.

A preceding word like "password" may be what lets the value be detected and masked.
"""
_FREE, _AFTER_CUE, _IN_VALUE = range(3)
_BREAKS = (r"\n\n", r"[.!?]\s|[。！？]", r"\n", r"[;,]\s|[；，、]", r"\s")
_CHOICES = [(strongest, re.compile(kind)) for strongest in (_FREE, _AFTER_CUE) for kind in _BREAKS]
"""Where a document may be split into passages, best first: paragraph, sentence, line, clause, then word breaks."""


class IngestionReport(Frozen):
    """What happened to one file when company documents were indexed, such as added, skipped or failed."""

    name: str
    status: Status
    note: str | None = None
    document: DocumentView | None = None


class LabelChanges(NamedTuple):
    """Requested changes to who may read a document. None keeps a label, so that re-adding never widens access."""

    collection: str | None = None
    roles: Sequence[str] | None = None
    classification: str | None = None

    def over(self, labels: DocumentLabels) -> DocumentLabels:
        """Return a document's collection, roles and classification with these changes validated and applied."""
        level = labels.classification if self.classification is None else self.classification.lower()
        if level not in CLASSIFICATIONS:
            message = f"There is no classification {level[:80]!r}. {suggest(level, CLASSIFICATIONS)}"
            raise InvalidRequest(message, code="invalid_value")
        roles = labels.roles if self.roles is None else sorted({inputs.name("role", role) for role in self.roles})
        collection = labels.collection if self.collection is None else inputs.name("collection", self.collection)
        return DocumentLabels.model_validate({"collection": collection, "roles": roles, "classification": level})


class Submission(NamedTuple):
    """A file to be added as a document, with its origin and who may read it."""

    origin: str
    name: str
    content: bytes
    labels: DocumentLabels


class LostDocuments:
    """The documents whose encryption key is lost. Their names are unreadable, so any new file may be one of them."""

    def __init__(self, gateway: Gateway, tenant: str) -> None:
        with gateway.database.read() as connection:
            self._documents = queries.lost(connection, gateway.key_file.load(connection), tenant)

    def labels(self, content: bytes, asked: LabelChanges) -> DocumentLabels | None:
        """Return the collection, roles and classification for a file that is a copy of a document whose key is lost.

        Returns None if it is no such copy. Raises `InvalidRequest` if the file may be an edited copy of a restricted
        document, and its roles or classification were not given.
        """
        if not self._documents:
            return None
        digest = hashlib.sha256(content).hexdigest()
        copies = {asked.over(each) for each in self._documents if each.digest == digest}
        if len(copies) == 1:
            return copies.pop()
        if any(each.is_restricted for each in self._documents) and None in (asked.roles, asked.classification):
            raise InvalidRequest(
                "It may be one of the restricted documents that were encrypted under a lost key. "
                "Give its classification and its roles (--role or --everyone), or remove those documents. "
                "`pawl knowledge list` shows them.",
                code="document_key_lost",
            )
        return None


def upload(system: System, caller: User, name: str, content: bytes, asked: LabelChanges) -> IngestionReport:
    """Add an uploaded file as a document, replacing an earlier upload of the same name."""
    system.access.require(caller, "manage knowledge")
    name = inputs.text("name", name, 255, required=True)
    origin = UPLOAD + name
    known = next(iter(find_documents(system.gateway, caller.tenant, origin=origin)), None)
    if known:
        labels = asked.over(known)
    else:
        labels = LostDocuments(system.gateway, caller.tenant).labels(content, asked) or asked.over(DocumentLabels())
    with concurrency_slot():
        report = ingest(system, caller, Submission(origin, name, content, labels), known)
        sync_vector_store(system, caller.tenant)
    return report


def ingest(system: System, caller: User, given: Submission, known: Document | None) -> IngestionReport:
    """Store a file as a new document, or as the next version of `known`.

    Raises `InvalidRequest` for a problem with this file. Any other error would affect the next file too.
    """
    gateway, knowledge = system.gateway, shared_knowledge(system)
    size = knowledge.settings.of(KnowledgeSettings).knowledge.passage_size
    digest = hashlib.sha256(given.content).hexdigest()
    status: Status = "unchanged"
    if known and known.labels != given.labels:  # first, so that readers are shut out even if the rest fails
        known, status = _relabel(gateway, caller, known, given.labels), "relabelled"
    if known and (known.digest, known.passage_size) == (digest, size):
        return IngestionReport(name=known.name, status=status, document=view(gateway, known))
    blocks = reader.read(given.name, given.content)
    passages = split_into_passages(blocks, size, gateway.scanner.detector().without_model.find)
    if len(passages) > MAX_PASSAGES:
        raise Unreadable(f"It makes {len(passages):,} passages, and the limit is {MAX_PASSAGES:,}. Split it.")
    document = Document(
        **given.labels.model_dump(),
        id=known.id if known else _id_for(gateway, caller.tenant, digest),
        origin=given.origin,
        name=known.name if known else given.name,
        digest=digest,
        passage_size=size,
        passages=len(passages),
        added_at=gateway.journal.clock(),
    )
    embedding = _embed(knowledge.embedder, document, passages)
    _commit(gateway, caller, known, document, lambda changes: changes.put(document, passages, embedding))
    blank = sum(not block.text for block in blocks)
    note = f"{blank} of its {len(blocks)} pages have no text. If they are scans, run OCR on it." if blank else None
    status = "updated" if known else "added"
    return IngestionReport(name=document.name, status=status, note=note, document=view(gateway, document))


def _id_for(gateway: Gateway, tenant: str, digest: str) -> str:
    """Return a new document id, or the id of an undecryptable document with this content, to replace it."""
    with gateway.database.read() as connection:
        lost = queries.lost(connection, gateway.key_file.load(connection), tenant, digest=digest)
    return lost[0].id if lost else new_id("doc")


def rebuild(system: System, caller: User, progress: Progress = lambda *_: None) -> int:
    """Rebuild the search index, embedding anew if the model has changed. Return how many documents were embedded."""
    system.access.require(caller, "manage knowledge")
    knowledge = shared_knowledge(system)
    knowledge.embedder.download()
    signature = knowledge.embedder.embed_passages([], "public").signature

    def begin(transaction: Transaction) -> list[Document]:
        changes = change_documents(transaction, system.gateway.key_file, caller.tenant)
        changes.adopt(signature)
        ids = queries.outdated(transaction.connection, changes.keys, caller.tenant)
        outdated = [each for each in changes.find() if each.id in ids]
        for each in outdated:
            if not knowledge.embedder.accepts(each.classification):
                raise InvalidRequest(
                    f"{each.name} is {each.classification}, which is above the embedding model's 'ceiling'. "
                    "Raise that, or remove the document.",
                    code="above_ceiling",
                )
        system.gateway.administer(transaction, caller, KnowledgeRebuilt(model=signature.name, by=caller.id))
        return outdated

    outdated = system.database.write(begin)
    for done, document in enumerate(outdated):
        progress(done, len(outdated), document.name)
        _embed_again(system.gateway, knowledge.embedder, caller, document)
    knowledge.library.catch_up(caller.tenant, afresh=True)
    return len(outdated)


def _embed_again(gateway: Gateway, embedder: Embedder, caller: User, document: Document) -> None:
    def commit(transaction: Transaction) -> None:
        _writer_if_unchanged(gateway, transaction, caller, document, document).put(document, passages, embedding)

    with gateway.database.read() as connection:
        passages = queries.blocks_of(connection, gateway.key_file.load(connection), document)
    embedding = _embed(embedder, document, passages)
    gateway.database.write(commit)


def _embed(embedder: Embedder, document: Document, passages: Sequence[Block]) -> Embedding:
    texts = [queries.in_context(document.name, each.heading, each.text) for each in passages]
    return embedder.embed_passages(texts, document.classification)


def _relabel(gateway: Gateway, caller: User, known: Document, labels: DocumentLabels) -> Document:
    document = known.model_copy(update=dict(labels))
    _commit(gateway, caller, known, document, lambda changes: changes.relabel(document))
    return document


def _commit(
    gateway: Gateway, caller: User, known: Document | None, document: Document, change: Callable[[DocumentWriter], None]
) -> None:
    name = view(gateway, document).name
    event = DocumentAdded(
        document=document.id, name=name, digest=document.digest, by=caller.id, **dict(document.labels)
    )

    def commit(transaction: Transaction) -> None:
        change(_writer_if_unchanged(gateway, transaction, caller, known, document))
        gateway.administer(transaction, caller, event)

    gateway.database.write(commit)


def _writer_if_unchanged(
    gateway: Gateway, transaction: Transaction, caller: User, known: Document | None, document: Document
) -> DocumentWriter:
    """Return a `DocumentWriter`, or raise `Conflict` if someone changed the stored document since `known` was read."""
    changes = change_documents(transaction, gateway.key_file, caller.tenant)
    if changes.find(origin=document.origin) != ([known] if known else []):
        message = f"Someone else has just changed {document.name}. Look at it, and try again."
        raise Conflict(message, code="changed_meanwhile")
    return changes


def split_into_passages(blocks: Iterable[Block], size: int, find: Finder) -> list[Block]:
    """Split blocks into passages of up to `size` bytes, each under one heading and on one page.

    A passage runs over rather than split a sensitive value that `find` reports, as neither half would be masked.
    """
    passages = []
    for (heading, page), group in groupby(blocks, lambda block: (block.heading, block.page)):
        text = "\n\n".join(block.text for block in group)
        passages += [Block(piece.strip(), heading, page) for piece in _pieces(text, size, find) if piece.strip()]
    return passages


def _pieces(text: str, size: int, find: Finder) -> Iterator[str]:
    left, start = len(text.encode()), 0
    binding = bytearray(len(text) + 1)
    for found in find(text) if left > size else ():
        for place in range(max(found.start - _CUE_CHARS, 0) + 1, found.end):
            binding[place] = max(binding[place], _IN_VALUE if place > found.start else _AFTER_CUE)
    while left > size:
        share = min(size, round(1.25 * left / math.ceil(left / size)))  # so that the last is not tiny
        length = len(text[start : start + share].encode()[:share].decode(errors="ignore"))
        end = _best_cut(text, start + length // 2, start + length, binding)
        yield text[start:end]
        left, start = left - len(text[start:end].encode()), end
    yield text[start:]


def _best_cut(text: str, earliest: int, latest: int, binding: bytearray) -> int:
    for strongest, kind in _CHOICES:
        if places := [
            found.end() for found in kind.finditer(text, earliest, latest) if binding[found.end()] <= strongest
        ]:
            return places[-1]
    return next(place for place in range(latest, len(binding)) if binding[place] != _IN_VALUE)
