"""The `knowledge` kind of tool, and the `knowledge`, `embeddings` and `qdrant` sections of pawl.yaml."""

from typing import Annotated

from pydantic import Field, SecretStr

from pawl.domain.values import JsonObject
from pawl.model_runtime.config import Embeddings
from pawl.workspace.fields import Count, Definition, Duration, FieldError, Name, Names, Url
from pawl.workspace.sections.network import Remote
from pawl.workspace.settings import SettingsPart
from pawl.workspace.tool_kind import ToolKind
from pawl.workspace.tools import Tool

MAX_QUERY_CHARS = 1000
MAX_RESULTS = 20


class Search(ToolKind):
    """A search of company knowledge."""

    key = "knowledge"
    backend = "pawl.features.knowledge.tool:KnowledgeBackend"
    seconds = 30.0
    is_read_only = True
    masked_values = "tagged"  # the index is Pawl's own, and the embedding model is not sent the values

    collections: Names = ()
    """Where it looks. By default, in all."""
    passages: Annotated[int, Field(ge=1, le=MAX_RESULTS)] = 4
    """How many it returns at most."""

    def check(self, tool: Tool) -> None:
        if tool.cache:
            raise FieldError("a copy could hold passages that have since been removed. Remove it.", "cache")

    @property
    def usage(self) -> str:
        return "Returns the most relevant passages, each with its source. Answer only from them, and name the source."

    @property
    def parameters(self) -> JsonObject:
        query = {"type": "string", "minLength": 1, "maxLength": MAX_QUERY_CHARS}
        return {"properties": {"query": query | {"description": "A question, or key words."}}, "required": ["query"]}


class Knowledge(Definition):
    """How documents are taken in."""

    passage_size: Annotated[int, Field(ge=200, le=4000)] = 700
    """In bytes of UTF-8, so that English and Chinese passages say about as much."""
    max_file_mib: Count = 50


class Qdrant(Remote):
    """A Qdrant server."""

    url: Url
    api_key: SecretStr | None = None
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    prefix: Name = "pawl"
    """Of its collections' names. Workspaces that share a server each need their own."""
    timeout: Duration = 10.0
    """For one request."""


class KnowledgeSettings(SettingsPart):
    """The part of pawl.yaml that belongs to company knowledge."""

    embeddings: Embeddings = Embeddings()
    qdrant: Qdrant | None = None
    """By default Qdrant runs embedded, in memory."""
    knowledge: Knowledge = Knowledge()
