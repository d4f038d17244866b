"""The contract with an embedding model, and who may read which documents."""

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
"""The lowest similarity at which two embeddings of a fixed sentence count as one model's. CPUs round differently."""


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
    """An embedding model behind the gateway. Its methods block, and raise `PawlError`."""

    def accepts(self, classification: Classification) -> bool: ...

    def embed_passages(
        self, texts: Sequence[str], classification: Classification, stop: threading.Event | None = None
    ) -> Embedding: ...

    def embed_query(self, text: str, classification: Classification, stop: threading.Event) -> Embedding: ...


class DocumentLabels(Frozen):
    """A document's collection, and the restrictions on who may read it."""

    collection: str = "default"
    roles: tuple[str, ...] = ()
    """The roles of which a reader needs any one. If empty, everyone in the tenant may read."""
    classification: Classification = "internal"


class Reader(NamedTuple):
    """Someone who searches documents, with the rights that limit what they find."""

    tenant: str
    roles: tuple[str, ...] | None
    """The reader's roles, or None to ignore the roles that documents ask for."""
    clearance: Classification
    collections: tuple[str, ...] = ()
    """The collections to search. If empty, all are searched."""
