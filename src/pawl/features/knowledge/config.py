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


class KnowledgeSearch(ToolKind):
    """Searches the company's documents."""

    key = "knowledge"
    backend = "pawl.features.knowledge.tool:KnowledgeBackend"
    seconds = 30.0
    is_read_only = True
    masked_values = "tagged"  # the index is Pawl's own, and the embedding model is not sent the values

    collections: Names = ()
    """The collections to search. By default, all."""
    passages: Annotated[int, Field(ge=1, le=MAX_RESULTS)] = 4
    """The most passages that a search returns."""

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


class KnowledgeConfig(Definition):
    """How company documents are split and indexed."""

    passage_size: Annotated[int, Field(ge=200, le=4000)] = 700
    """The size of the passages into which documents are split for search.

    It is in bytes of UTF-8, so that English and Chinese passages say about as much.
    """
    max_file_mib: Count = 50
    """The size of the largest file that can be added, in MiB."""


class Qdrant(Remote):
    """A Qdrant server that stores the embedding vectors by which documents and memories are searched."""

    url: Url
    """The Qdrant server's address, such as `http://127.0.0.1:6333`."""
    api_key: SecretStr | None = None
    """The API key that Pawl sends to the Qdrant server."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    prefix: Name = "pawl"
    """The prefix of the names of Pawl's collections in Qdrant. Workspaces that share a server each need their own."""
    timeout: Duration = 10.0
    """How long to wait for the Qdrant server to answer one request."""


class KnowledgeSettings(SettingsPart):
    """The part of pawl.yaml that belongs to company knowledge."""

    embeddings: Embeddings = Embeddings()
    qdrant: Qdrant | None = None
    """A Qdrant server for the vector index. By default, Qdrant runs embedded, in memory."""
    knowledge: KnowledgeConfig = KnowledgeConfig()
