"""The `knowledge` kind of tool, and the `knowledge`, `embeddings` and `qdrant` sections of pawl.yaml."""

from typing import Annotated

from pydantic import Field, SecretStr

from pawl.model_runtime.config import Embeddings
from pawl.workspace.fields import Count, Definition, Duration, Name, Url
from pawl.workspace.sections.network import Remote
from pawl.workspace.settings import SettingsPart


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
