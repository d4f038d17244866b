"""Taking documents in, and giving them new vectors. Each is one commit, so work that is cut off can be taken up."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from pawl.domain.admin_events import DocumentAdded, KnowledgeRebuilt
from pawl.domain.classification import CLASSIFICATIONS
from pawl.domain.errors import Conflict, InvalidRequest, suggest
from pawl.domain.knowledge import Embedding, Labels
from pawl.domain.users import User
from pawl.domain.values import Frozen, new_id
from pawl.memory import documents, formats
from pawl.memory.documents import Changes, Document
from pawl.memory.formats import Block, Unreadable
from pawl.memory.passages import cut
from pawl.operations import inputs
from pawl.operations.knowledge import DocumentView, publish, taking_a_turn, view
from pawl.storage.database import Transaction
from pawl.system import System

MAX_PASSAGES = 10_000
"""Of one document. Their commit holds up every other."""
UPLOAD = "upload:"

Status: TypeAlias = Literal["added", "updated", "relabelled", "unchanged", "removed", "skipped", "failed"]
Progress: TypeAlias = Callable[[int, int, str], None]
"""Told how many are done, of how many, and the name of the next."""


class Report(Frozen):
    """What became of one file."""

    name: str
    status: Status
    note: str | None = None
    document: DocumentView | None = None


class Relabelling(NamedTuple):
    """What is not given stays as it is, so that adding a file again never opens it to more readers."""

    collection: str | None = None
    roles: Sequence[str] | None = None
    classification: str | None = None

    def over(self, labels: Labels) -> Labels:
        level = labels.classification if self.classification is None else self.classification.lower()
        if level not in CLASSIFICATIONS:
            raise InvalidRequest(f"There is no classification {level[:80]!r}. {suggest(level, CLASSIFICATIONS)}")
        roles = labels.roles if self.roles is None else sorted({inputs.name("role", role) for role in self.roles})
        collection = labels.collection if self.collection is None else inputs.name("collection", self.collection)
        return Labels.model_validate({"collection": collection, "roles": roles, "classification": level})


class Submission(NamedTuple):
    origin: str
    name: str
    content: bytes
    labels: Labels


def upload(system: System, caller: User, name: str, content: bytes, asked: Relabelling) -> Report:
    """It replaces an earlier upload of the same name."""
    system.access.require(caller, "manage knowledge")
    origin = UPLOAD + (name := inputs.text("name", name, 255, required=True))
    with system.database.read() as connection:
        known = next(iter(documents.find(connection, caller.tenant, origin=origin)), None)
    with taking_a_turn():
        report = take_in(system, caller, Submission(origin, name, content, asked.over(known or Labels())), known)
        publish(system, caller.tenant)
    return report


def take_in(system: System, caller: User, given: Submission, known: Document | None) -> Report:
    """Raises `InvalidRequest` for a fault of this document's. Any other error would meet the next one too."""
    size, digest = system.knowledge.settings.knowledge.passage_size, hashlib.sha256(given.content).hexdigest()
    status: Status = "unchanged"
    if known and known.labels != given.labels:  # first, so that readers are shut out even if the rest fails
        known, status = _relabel(system, caller, known, given.labels), "relabelled"
    if known and (known.digest, known.passage_size) == (digest, size):
        return Report(name=known.name, status=status, document=view(system, known))
    blocks = formats.read(given.name, given.content)
    passages = cut(blocks, size, system.gateway.scanner.detector().find)
    if len(passages) > MAX_PASSAGES:
        raise Unreadable(f"It makes {len(passages):,} passages, and the limit is {MAX_PASSAGES:,}. Split it.")
    document = Document(
        **given.labels.model_dump(),
        id=known.id if known else new_id("doc"),
        origin=given.origin,
        name=known.name if known else given.name,
        digest=digest,
        passage_size=size,
        passages=len(passages),
        added_at=system.journal.clock(),
    )
    embedding = _embed(system, document, passages)
    _commit(system, caller, known, document, lambda changes: changes.put(document, passages, embedding))
    blank = sum(not block.text for block in blocks)
    note = f"{blank} of its {len(blocks)} pages have no text. If they are scans, run OCR on it." if blank else None
    return Report(
        name=document.name, status="updated" if known else "added", note=note, document=view(system, document)
    )


def rebuild(system: System, caller: User, progress: Progress = lambda *_: None) -> int:
    """Fill the index afresh, with new vectors if the model is another. Returns how many documents got those."""
    system.access.require(caller, "manage knowledge")
    knowledge = system.knowledge
    knowledge.embedder.download()
    signature = knowledge.embedder.embed_passages([], "public").signature

    def begin(transaction: Transaction) -> list[Document]:
        Changes(transaction, caller.tenant).adopt(signature)
        ids = set(transaction.connection.scalars(documents.outdated(caller.tenant)))
        outdated = [each for each in documents.find(transaction.connection, caller.tenant) if each.id in ids]
        for each in outdated:
            if not knowledge.embedder.accepts(each.classification):
                raise InvalidRequest(
                    f"{each.name} is {each.classification}, which is above the embedding model's 'ceiling'. "
                    "Raise that, or remove the document."
                )
        system.gateway.administer(transaction, caller, KnowledgeRebuilt(model=signature.name, by=caller.id))
        return outdated

    outdated = system.database.write(begin)
    for done, document in enumerate(outdated):
        progress(done, len(outdated), document.name)
        _embed_again(system, caller, document)
    knowledge.library.catch_up(caller.tenant, afresh=True)
    return len(outdated)


def _embed_again(system: System, caller: User, document: Document) -> None:
    with system.database.read() as connection:
        passages = documents.blocks_of(connection, document)
    embedding = _embed(system, document, passages)
    system.database.write(
        lambda transaction: _undisturbed(transaction, caller, document, document).put(document, passages, embedding)
    )


def _embed(system: System, document: Document, passages: Sequence[Block]) -> Embedding:
    texts = [documents.in_context(document.name, each.heading, each.text) for each in passages]
    return system.knowledge.embedder.embed_passages(texts, document.classification)


def _relabel(system: System, caller: User, known: Document, labels: Labels) -> Document:
    document = known.model_copy(update=dict(labels))
    _commit(system, caller, known, document, lambda changes: changes.relabel(document))
    return document


def _commit(
    system: System, caller: User, known: Document | None, document: Document, change: Callable[[Changes], None]
) -> None:
    name = view(system, document).name
    event = DocumentAdded(
        document=document.id, name=name, digest=document.digest, by=caller.id, **dict(document.labels)
    )

    def commit(transaction: Transaction) -> None:
        change(_undisturbed(transaction, caller, known, document))
        system.gateway.administer(transaction, caller, event)

    system.database.write(commit)


def _undisturbed(transaction: Transaction, caller: User, known: Document | None, document: Document) -> Changes:
    """Embedding takes a while, and must not undo a removal or a change of readers that was made meanwhile."""
    changes = Changes(transaction, caller.tenant)
    if documents.find(transaction.connection, caller.tenant, origin=document.origin) != ([known] if known else []):
        raise Conflict(f"Someone else has just changed {document.name}. Look at it, and try again.")
    return changes
