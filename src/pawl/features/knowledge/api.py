"""Routes that index and search company documents."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from pawl.api.dependencies import Body, Caller, Cursor, GatewayDep, Limit, SystemDep
from pawl.api.problems import documented
from pawl.domain.classification import Classification
from pawl.domain.errors import InvalidRequest
from pawl.domain.views import Page
from pawl.features.knowledge import ingestion, service
from pawl.features.knowledge.config import MAX_RESULTS
from pawl.features.knowledge.ingestion import IngestionReport, LabelChanges
from pawl.features.knowledge.queries import Passage
from pawl.features.knowledge.service import DEFAULT_RESULTS, DocumentView
from pawl.gateway.inputs import DEFAULT_PAGE

router = APIRouter(prefix="/knowledge", tags=["Knowledge"])

_FILE = {"requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}}


class SearchRequest(Body):
    query: str
    """The question, or the words to look for."""
    collection: str | None = None
    """Search only this collection."""
    limit: Annotated[int, Field(ge=1, le=MAX_RESULTS)] = DEFAULT_RESULTS
    """The most passages to return."""


class Upload(Body):
    """The name of an uploaded document, with its collection, its data classification and the roles that may read it.

    A field that is left out stays as it is. A new document is internal, for everyone, in the collection `default`.
    """

    name: str
    """The file's name, whose ending tells its format."""
    collection: str | None = None
    """The collection to put the document in."""
    role: list[str] = []
    """Let only users with one of these roles find the document."""
    everyone: bool = False
    """Let every user of the tenant find the document."""
    classification: Classification | None = None
    """How sensitive the document is."""


@router.get("/documents")
def list_documents(
    gateway: GatewayDep,
    caller: Caller,
    collection: Annotated[str | None, Query(description="Only this collection's documents.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_PAGE,
) -> Page[DocumentView]:
    """List the documents that the caller may read, newest first. An auditor also sees those for other roles."""
    return service.list_documents(gateway, caller, collection, cursor, limit)


@router.put("/documents", responses=documented(409), openapi_extra=_FILE)
async def upload_document(
    system: SystemDep, caller: Caller, request: Request, upload: Annotated[Upload, Query()]
) -> IngestionReport:
    """Index the file sent as the request body, replacing an earlier upload of the same name.

    The file may have up to 4 MiB. A collection, role or classification that is left out stays as it is. A new document
    is internal, for everyone, in the collection `default`.
    """
    system.access.require(caller, "manage knowledge")
    if upload.role and upload.everyone:
        raise InvalidRequest("'everyone' contradicts 'role'. Give one of them.", code="conflicting_options")
    asked = LabelChanges(upload.collection, () if upload.everyone else upload.role or None, upload.classification)
    return await run_in_threadpool(ingestion.upload, system, caller, upload.name, await request.body(), asked)


@router.delete("/documents/{document_id}", responses=documented(404))
def remove_document(system: SystemDep, caller: Caller, document_id: str) -> DocumentView:
    """Remove a document. No search that begins after this returns any of it."""
    return service.remove_document(system, caller, document_id)


@router.post("/search", responses=documented(409))
def search_knowledge(system: SystemDep, caller: Caller, body: SearchRequest) -> Page[Passage]:
    """Find the relevant passages that the caller may read, best first, with personal data redacted."""
    return Page(items=service.search(system, caller, body.query, body.collection, body.limit))
