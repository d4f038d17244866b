"""Finding the nearest vectors with Qdrant, which is never given any text."""

import math
import re
import threading
import warnings
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from qdrant_client import QdrantClient, models
from qdrant_client.common.client_exceptions import ResourceExhaustedResponse
from qdrant_client.http.exceptions import ResponseHandlingException, UnexpectedResponse

from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.knowledge import Stopped, Vector
from pawl.domain.values import digest
from pawl.features.knowledge.config import Qdrant
from pawl.net.tls import Tls, TlsFileError

T = TypeVar("T")

_PAGE = 5000
_FLOAT_BYTES = 4
_POLL_SECONDS = 0.02

warnings.filterwarnings("ignore", "Local mode is not recommended|Api key is used with an insecure connection")


class VectorPoint(NamedTuple):
    """An embedding vector to index, with its id and its partition: a name shared by vectors with the same readers."""

    id: str
    """The point's id, which Qdrant requires to be a UUID."""
    partition: str
    vector: Vector


class VectorStore(ABC):
    """A searchable store of one tenant's embedding vectors, all of one size. It is not thread-safe."""

    @abstractmethod
    def held(self) -> Mapping[str, str]:
        """Return each stored vector's partition, by vector id.

        Vectors in one partition have the same permitted readers.
        """

    @abstractmethod
    def add(self, points: Sequence[VectorPoint]) -> None: ...

    @abstractmethod
    def remove(self, ids: Sequence[str]) -> None: ...

    @abstractmethod
    def search(self, vector: Vector, partitions: Collection[str], limit: int) -> dict[str, float]:
        """Return the ids of the stored vectors nearest to `vector` in these partitions, with cosine similarities."""

    @abstractmethod
    def clear(self) -> None: ...

    def compact(self) -> None:  # noqa: B027 (a server does so itself)
        """Free the memory of removed vectors. This may empty the store, so that the rest have to be added again."""


class LocalVectorStore(VectorStore):
    """A vector store in this process's memory, so that several processes need not compete for a file lock.

    Each partition (vectors with the same readers) is its own collection, as filters are slow in Qdrant's local mode.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self.clear()

    def held(self) -> Mapping[str, str]:
        return dict(self._held)

    def add(self, points: Sequence[VectorPoint]) -> None:
        groups = defaultdict(list)
        for point in points:
            groups[point.partition].append(point)
        for partition, group in groups.items():
            if not self._client.collection_exists(name := digest(partition)):
                self._client.create_collection(name, _parameters(self._size))
            self._client.upsert(name, _batch(group))
            self._held |= {point.id: partition for point in group}

    def remove(self, ids: Sequence[str]) -> None:
        groups: defaultdict[str, list[models.ExtendedPointId]] = defaultdict(list)
        for point_id in ids:
            groups[self._held.pop(point_id)].append(point_id)
        for partition, group in groups.items():
            self._client.delete(digest(partition), models.PointIdsList(points=group))

    def search(self, vector: Vector, partitions: Collection[str], limit: int) -> dict[str, float]:
        names = filter(self._client.collection_exists, map(digest, partitions))
        found = [p for name in names for p in self._client.query_points(name, _floats(vector), limit=limit).points]
        return {str(point.id): point.score for point in sorted(found, key=lambda point: -point.score)[:limit]}

    def clear(self) -> None:
        self._client = QdrantClient(":memory:")
        self._held: dict[str, str] = {}

    def compact(self) -> None:
        self.clear()


class ServerVectorStore(VectorStore):
    """A vector store on a Qdrant server. All tenants share one collection, PREFIX-KIND-SIZE, as Qdrant advises."""

    def __init__(self, settings: Qdrant, root: Path, kind: str, owner: str, size: int) -> None:
        self._prefix, self._owner, self._size = f"{settings.prefix}-{kind}", owner, size
        self._name = f"{self._prefix}-{size}"
        self._owned = models.FieldCondition(key="owner", match=models.MatchValue(value=owner))
        self._client = _connect(settings, root)

    def held(self) -> Mapping[str, str]:
        held: dict[str, str] = {}
        with _translated_errors():
            if not self._client.collection_exists(self._name):
                self._create()
            owned, offset = models.Filter(must=[self._owned]), None
            while True:
                points, offset = self._client.scroll(self._name, owned, limit=_PAGE, offset=offset)
                held |= {str(point.id): (point.payload or {}).get("partition", "") for point in points}
                if offset is None:
                    return held

    def add(self, points: Sequence[VectorPoint]) -> None:
        batch = _batch(points)
        batch.payloads = [{"owner": self._owner, "partition": point.partition} for point in points]
        with _translated_errors():
            self._client.upsert(self._name, batch)

    def remove(self, ids: Sequence[str]) -> None:
        with _translated_errors():
            self._client.delete(self._name, models.PointIdsList(points=list(ids)))

    def search(self, vector: Vector, partitions: Collection[str], limit: int) -> dict[str, float]:
        among = models.FieldCondition(key="partition", match=models.MatchAny(any=sorted(partitions)))
        readable = models.Filter(must=[self._owned, among])
        with _translated_errors():
            found = self._client.query_points(self._name, _floats(vector), query_filter=readable, limit=limit)
        return {str(point.id): point.score for point in found.points}

    def clear(self) -> None:
        """Delete this tenant's vectors from Qdrant, including those made by earlier embedding models."""
        owned = models.FilterSelector(filter=models.Filter(must=[self._owned]))
        with _translated_errors():
            for collection in self._client.get_collections().collections:
                if re.fullmatch(rf"{re.escape(self._prefix)}-\d+", collection.name):
                    self._client.delete(collection.name, owned)

    def _create(self) -> None:
        try:
            self._client.create_collection(self._name, _parameters(self._size))
        except UnexpectedResponse:
            if not self._client.collection_exists(self._name):  # else another process was first
                raise
        for field in ("owner", "partition"):
            self._client.create_payload_index(self._name, field, models.PayloadSchemaType.KEYWORD)


def open_vector_store(server: Qdrant | None, root: Path, kind: str, owner: str, vector_bytes: int) -> VectorStore:
    """Open the vector store of a tenant (`owner`) on the Qdrant server, or in memory if none is configured."""
    size = vector_bytes // _FLOAT_BYTES
    return ServerVectorStore(server, root, kind, owner, size) if server else LocalVectorStore(size)


@contextmanager
def locked(lock: threading.Lock, stop: threading.Event) -> Iterator[None]:
    """Hold a lock for the block. Raise `Stopped` if `stop` is set while waiting for it."""
    while not lock.acquire(timeout=_POLL_SECONDS):
        if stop.is_set():
            raise Stopped
    try:
        yield
    finally:
        lock.release()


def batches(items: Sequence[T], size: int = 250) -> Iterator[Sequence[T]]:
    """Split items into batches, by default of as many points as Qdrant is sent at once."""
    return (items[start : start + size] for start in range(0, len(items), size))


def _connect(settings: Qdrant, root: Path) -> QdrantClient:
    key = settings.api_key.get_secret_value().strip() if settings.api_key else None
    if key and not (key.isascii() and key.isprintable()):
        raise _error("Qdrant's 'api_key' holds a character that no header can carry. Copy the key again.")
    try:
        trust = Tls(root, settings.ca_file, settings.network.ca_file).context()
        return QdrantClient(
            url=settings.url.rstrip("/"),
            port=None,  # or it would make 6333 of an address that has none
            api_key=key,
            timeout=math.ceil(settings.timeout),
            verify=trust,
            trust_env=False,
            check_compatibility=False,  # that request would go by the environment's proxy, without the CA
        )
    except TlsFileError as error:
        raise _error(f"Qdrant cannot be asked. {error}") from None
    except ValueError:
        raise _error("Qdrant's 'url' is not a valid address. Write it like http://127.0.0.1:6333.") from None


@contextmanager
def _translated_errors() -> Iterator[None]:
    """Turn Qdrant's errors into `PawlError`, without quoting a response body, which may echo the API key."""
    try:
        yield
    except ResourceExhaustedResponse:
        raise _outage("Qdrant is overloaded. Check its load and its limits.") from None
    except UnexpectedResponse as error:
        status = error.status_code or 500
        if status in (404, 408, 429) or status >= 500:  # a collection that is gone is made again by the next search
            raise _outage(f"Qdrant answered {status}. Check its log, and 'url' under 'qdrant'.") from None
        raise _error(f"Qdrant answered {status}. Check 'url' and 'api_key' under 'qdrant'.") from None
    except ResponseHandlingException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise _error("Qdrant's certificate is not trusted. Set 'ca_file' to the CA that signed it.") from None
        cause = type(error.source).__name__
        raise _outage(f"Qdrant gave no usable answer ({cause}). Start it, or correct its 'url'.") from None
    except (ValueError, AssertionError):
        raise _error("What answers at 'url' under 'qdrant' is not Qdrant. Correct the address.") from None


def _error(message: str) -> PawlError:
    return PawlError(message, code="vector_store_unavailable")


def _outage(message: str) -> Unavailable:
    return Unavailable(message, code="vector_store_unavailable")


def _parameters(size: int) -> models.VectorParams:
    """Return a Qdrant collection's settings. It compares by dot product, which for unit vectors equals the cosine."""
    return models.VectorParams(size=size, distance=models.Distance.DOT)


def _batch(points: Sequence[VectorPoint]) -> models.Batch:
    return models.Batch.model_construct(ids=[p.id for p in points], vectors=[_floats(p.vector) for p in points])


def _floats(vector: Vector) -> list[float]:
    floats: list[float] = np.frombuffer(vector, dtype=np.float32).tolist()
    return floats
