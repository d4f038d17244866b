"""The contract with an embedding model, and who may read which documents."""

import threading
from array import array
from collections.abc import Sequence
from operator import mul
from typing import NamedTuple, Protocol, TypeAlias

from pawl.domain.classification import Classification
from pawl.domain.values import Frozen

Vector: TypeAlias = bytes
"""32-bit floats, of length one together."""

_SAME_MODEL = 0.99
"""Rounding differs from one processor to the next. Models differ by far more."""


class Signature(NamedTuple):
    """Which model made a vector. Vectors with unlike signatures cannot be compared."""

    name: str
    probe: Vector
    """What it makes of one fixed sentence. This tells when other weights have come to bear the same name."""

    def is_like(self, other: "Signature") -> bool:
        if self.name != other.name or len(self.probe) != len(other.probe):
            return False
        return bool(sum(map(mul, array("f", self.probe), array("f", other.probe))) >= _SAME_MODEL)


class Embedding(NamedTuple):
    vectors: list[Vector]
    signature: Signature


class Stopped(Exception):
    """Nobody is waiting for the result any more."""


class Embedder(Protocol):
    """An embedding model behind the gateway. Its methods block, and raise `PawlError`."""

    def accepts(self, classification: Classification) -> bool: ...

    def embed_passages(
        self, texts: Sequence[str], classification: Classification, stop: threading.Event | None = None
    ) -> Embedding: ...

    def embed_query(self, text: str, classification: Classification, stop: threading.Event) -> Embedding: ...


class Labels(Frozen):
    """Where a document belongs, and who may read it."""

    collection: str = "default"
    roles: tuple[str, ...] = ()
    """Any one of them will do. With none, everyone in the tenant may."""
    classification: Classification = "internal"


class Reader(NamedTuple):
    tenant: str
    roles: tuple[str, ...] | None
    """None passes over the roles that documents ask for."""
    clearance: Classification
    collections: tuple[str, ...] = ()
    """With none, all."""
