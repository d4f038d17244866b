"""The interface to an embedding model for document search, and the types that say who may read a document."""

import threading
from array import array
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple, Protocol, TypeAlias

from pawl.domain.classification import Classification
from pawl.domain.values import Frozen

Vector: TypeAlias = bytes
"""An embedding of unit length, packed as 32-bit floats."""

_SAME_MODEL = 0.99
"""The least similarity between two embeddings of one test sentence at which they count as the same model's.

It is below 1 because CPUs round differently.
"""


class Signature(NamedTuple):
    """Identifies the embedding model that made a vector. Vectors from different models cannot be compared."""

    name: str
    probe: Vector
    """The model's embedding of one fixed sentence, which shows when its weights have changed."""

    def is_like(self, other: "Signature") -> bool:
        if self.name != other.name or len(self.probe) != len(other.probe):
            return False
        return bool(sum(map(mul, array("f", self.probe), array("f", other.probe))) >= _SAME_MODEL)


class Embedding(NamedTuple):
    vectors: list[Vector]
    signature: Signature


class Stopped(Exception):
    """An embedding was abandoned because nobody is waiting for its result."""


class Embedder(Protocol):
    """The interface to an embedding model, for document search. Its methods block, and raise `PawlError`."""

    def accepts(self, classification: Classification) -> bool: ...

    def embed_passages(
        self, texts: Sequence[str], classification: Classification, stop: threading.Event | None = None
    ) -> Embedding: ...

    def embed_query(self, text: str, classification: Classification, stop: threading.Event) -> Embedding: ...


class DocumentLabels(Frozen):
    """A document's collection, and the restrictions on who may read it."""

    collection: str = "default"
    roles: tuple[str, ...] = ()
    """The roles that may read the document, of which a reader needs one. If empty, the whole tenant may."""
    classification: Classification = "internal"


class Reader(NamedTuple):
    """Someone who searches documents, with the rights that limit what they find."""

    tenant: str
    roles: tuple[str, ...] | None
    """The roles of the user who searches, or None to return documents whatever roles they require."""
    clearance: Classification
    collections: tuple[str, ...] = ()
    """The document collections to search. If empty, all are searched."""
