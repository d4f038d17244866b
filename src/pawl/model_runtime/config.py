"""The settings of an embedding model, which pawl.yaml gives under `embeddings`."""

from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, model_validator

from pawl.domain.classification import Classification
from pawl.workspace.fields import Class, Count, Definition, Duration, FieldError, Lower, Url
from pawl.workspace.sections.network import Remote


class Onnx(Definition):
    """An embedding model that runs in Pawl's own process."""

    source: str = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    """A Hugging Face repository or a folder, with the model and its tokenizer.json."""
    file: str = "onnx/model.onnx"
    """The path of the ONNX file within the source."""
    pooling: Annotated[Literal["mean", "cls"], Lower] = "mean"
    """How the tokens' vectors become one vector. Use what the model's card says."""
    max_tokens: Annotated[int, Field(ge=16)] = 512
    """The most tokens of a text that the model reads."""
    threads: Count | None = None
    """How many CPU threads to use. By default, one for each core."""


class Embeddings(Remote):
    """The embedding model for knowledge and memory: behind an OpenAI-compatible server or, by default, embedded."""

    base_url: Url | None = None
    """The server's address, usually ending in /v1."""
    model: str | None = None
    """The model's name on that server."""
    api_key: SecretStr | None = None
    """The key that is sent to the server as a bearer token."""
    ca_file: str | None = None
    """A PEM file with the private CA that signed the server's certificate."""
    timeout: Duration = 60.0
    """The deadline for one request."""
    embedded: Onnx | None = None
    query_prefix: str = ""
    """The text to put before each query, if the model's card asks for one."""
    passage_prefix: str = ""
    """The text to put before each passage, if the model's card asks for one."""
    min_similarity: Annotated[float, Field(ge=0, le=1)] = 0.3
    """The cosine similarity to a query below which a passage is found only if it has the query's words.

    Retune it if the model changes.
    """
    ceiling: Class | None = None
    """The most sensitive data that the model may be shown. By default `internal` for a server, and any when embedded.

    A more sensitive document is refused, and a more sensitive run searches by keywords alone.
    """

    @property
    def highest_class(self) -> Classification:
        return self.ceiling or ("internal" if self.base_url else "restricted")

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if self.base_url and self.embedded:
            raise ValueError("embeddings come from either 'base_url' (a server) or 'embedded'. Remove one.")
        if self.base_url and not self.model:
            raise ValueError("'model' is missing. Add the name under which the server offers the model.")
        for key in self.model_fields_set & {"model", "api_key", "ca_file"} if not self.base_url else ():
            raise FieldError("this is for a server. Add 'base_url', or write embedded: {source: NAME}.", key)
        return self
