"""Listing, searching and removing company documents."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import NamedTuple

import structlog

from pawl.domain.errors import InvalidRequest, NotFound, PawlError, Unavailable
from pawl.domain.knowledge import DocumentLabels, Reader
from pawl.domain.models import ModelError
from pawl.domain.users import User
from pawl.domain.views import Page
from pawl.features.knowledge import queries
from pawl.features.knowledge.config import MAX_QUERY_CHARS, MAX_RESULTS, KnowledgeSettings
from pawl.features.knowledge.document_keys import change_documents
from pawl.features.knowledge.events import DocumentRemoved
from pawl.features.knowledge.queries import Document, Passage
from pawl.features.knowledge.tool import shared_knowledge
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.runtime.system import System
from pawl.storage.database import Transaction

log = structlog.get_logger()

DEFAULT_RESULTS = 5
MAX_AT_ONCE = 12

_slots = threading.BoundedSemaphore(MAX_AT_ONCE)


class DocumentView(DocumentLabels):
    id: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    passages: int
    added_at: datetime


class DocumentText(NamedTuple):
    """A company document's name, source path and full text, decrypted and with no value masked."""

    id: str
    name: str
    origin: str
    passages: list[str]
    """The document's passages in order. One that has a heading begins with it, on its own line."""


def list_documents(
    gateway: Gateway,
    caller: User,
    collection: str | None = None,
    cursor: str | None = None,
    limit: int = inputs.DEFAULT_PAGE,
) -> Page[DocumentView]:
    """List the documents that the caller may read. An auditor also sees other roles' documents."""
    reader = _reader(gateway.access, caller, collection)
    if gateway.access.permits(caller, "read the audit log"):
        reader = reader._replace(roles=None)
    with gateway.database.read() as connection:
        rows, more = queries.page_of_documents(connection, reader, inputs.page(cursor, limit))
        found = [Document.of(gateway.key_file.load(connection), row) for row in rows]
    return Page(items=[view(gateway, document) for document in found], next=more)


def find_documents(gateway: Gateway, tenant: str, **columns: str) -> list[Document]:
    """Return the tenant's documents that match these column values. It does not check permissions."""
    with gateway.database.read() as connection:
        return queries.find(connection, gateway.key_file.load(connection), tenant, **columns)


def search(
    system: System, caller: User, query: str, collection: str | None = None, limit: int = DEFAULT_RESULTS
) -> list[Passage]:
    """Return the passages that best match a query. Sensitive values are redacted: only a run can reveal them."""
    query = inputs.text("query", query, MAX_QUERY_CHARS, required=True)
    if not 1 <= limit <= MAX_RESULTS:
        raise InvalidRequest(f"The limit must be from 1 to {MAX_RESULTS}.", code="invalid_limit")
    reader, redact = _reader(system.access, caller, collection), system.gateway.scanner.redact
    with system.database.read() as connection:
        if not queries.any_readable(connection, reader):
            return []
    with concurrency_slot():
        found = shared_knowledge(system).library.search(reader, query, "internal", limit, threading.Event())
    return [
        each.model_copy(update={key: redact(text) for key, text in each if key != "document" and isinstance(text, str)})
        for each in found
    ]


def read_documents(gateway: Gateway, tenant: str) -> Iterator[DocumentText]:
    """Yield each of a tenant's documents with its text. It does not check permissions.

    Only one document is in memory at a time, and no read stays open between two. It needs no optional extra. A document
    whose key is lost has no passages.
    """
    last = ""
    while True:
        with gateway.database.read() as connection:
            if (row := queries.next_document(connection, tenant, last)) is None:
                return
            keys = gateway.key_file.load(connection)
            document = Document.of(keys, row)
            blocks = queries.blocks_of(connection, keys, document)
        texts = [f"{block.heading}\n{block.text}" if block.heading else block.text for block in blocks]
        yield DocumentText(document.id, document.name, document.origin, texts)
        last = document.id


def as_roles(access: Access, caller: User, roles: Sequence[str]) -> User:
    """Return the caller with other roles, so that an admin can see what those roles would find."""
    access.require(caller, "manage knowledge")
    held = access.expand(caller.tenant, [inputs.name("role", role) for role in roles])
    return caller.model_copy(update={"roles": held})


def remove_document(system: System, caller: User, document_id: str) -> DocumentView:
    """Remove a document. No search that begins afterwards returns any of it."""
    system.access.require(caller, "manage knowledge")
    found = find_documents(system.gateway, caller.tenant, id=inputs.known_id("document", document_id))
    if not (removed := remove_all(system, caller, found)):
        message = f"There is no document {document_id}. `pawl knowledge list` shows them."
        raise NotFound(message, code="document_not_found")
    return removed[0]


def remove_all(system: System, caller: User, unwanted: Iterable[Document]) -> list[DocumentView]:
    """Remove documents, each in its own commit so that other writers are not held up."""
    gateway = system.gateway

    def commit(transaction: Transaction, document: Document) -> list[DocumentView]:
        changes = change_documents(transaction, gateway.key_file, caller.tenant)
        if not changes.find(id=document.id):
            return []
        changes.remove(document)
        shown = view(gateway, document)
        gateway.administer(transaction, caller, DocumentRemoved(document=shown.id, name=shown.name, by=caller.id))
        return [shown]

    removed = [each for document in unwanted for each in system.database.write(partial(commit, document=document))]
    if removed:
        sync_vector_store(system, caller.tenant)
    return removed


def sync_vector_store(system: System, tenant: str) -> None:
    """Send a tenant's document changes to the Qdrant server, if there is one.

    A failure is only logged, as the next search retries.
    """
    if system.settings.of(KnowledgeSettings).qdrant:
        try:
            shared_knowledge(system).library.catch_up(tenant)
        except PawlError as error:
            log.warning("the change is saved, and Qdrant will get it with the next search", error=str(error))


@contextmanager
def concurrency_slot() -> Iterator[None]:
    """Limit concurrent searches and uploads, so that hung ones cannot use up the threads needed to kill a run."""
    if not _slots.acquire(blocking=False):
        message = f"{MAX_AT_ONCE} searches and uploads are under way already. Try again shortly."
        raise Unavailable(message, code="too_busy")
    try:
        yield
    except ModelError as error:
        raise Unavailable(str(error), code="embeddings_unavailable") from None
    finally:
        _slots.release()


def view(gateway: Gateway, document: Document) -> DocumentView:
    """Return a document as the API shows it, with its name redacted."""
    shown = document.model_dump(include=set(DocumentView.model_fields))
    return DocumentView(**shown | {"name": gateway.scanner.redact(document.name)})


def _reader(access: Access, caller: User, collection: str | None) -> Reader:
    collections = (inputs.name("collection", collection),) if collection else ()
    return Reader(caller.tenant, caller.roles, access.clearance(caller), collections)
