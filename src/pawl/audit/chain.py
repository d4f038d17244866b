"""The hash chain: how an event becomes an entry that cannot be changed unnoticed."""

import builtins
import hashlib
import os
from datetime import datetime
from typing import NamedTuple, TypeVar

import pydantic_core

from pawl.domain.errors import unreadable_event
from pawl.domain.events import Event, event_types
from pawl.domain.views import EventView

E = TypeVar("E", bound=Event)

FORMAT_VERSION = 1
GENESIS = bytes(32)
"""The value that a stream's first event has in place of the hash of the event before it."""


class Entry(NamedTuple):
    """An event as the journal stores it, with the hash that links it to the previous event of its stream.

    The fields up to `prev` are called the envelope, and `hash` is computed over them.
    """

    v: int
    tenant: str
    stream: str
    seq: int
    time: str
    actor: str
    type: str
    payload_hash: bytes
    prev: bytes
    hash: bytes
    salt: bytes | None
    payload: str | None

    @property
    def moment(self) -> datetime:
        return datetime.fromisoformat(self.time)

    def event(self) -> Event:
        kind = event_types().get(self.type)
        if kind is None or self.payload is None:
            raise unreadable_event(self.stream, self.seq)
        return kind.model_validate_json(self.payload)

    def read(self, kind: builtins.type[E]) -> E:
        """Parse the payload as an event of the class `kind`. Raises `ValueError` if it is not one."""
        return kind.model_validate_json(self.payload or "")

    def view(self) -> EventView:
        return EventView(
            stream=self.stream,
            seq=self.seq,
            time=self.moment,
            actor=self.actor,
            type=self.type,
            payload=None if self.payload is None else self.event().model_dump(mode="json"),
            hash=self.hash.hex(),
        )


def link(tenant: str, stream: str, seq: int, prev: bytes, time: str, actor: str, event: Event) -> Entry:
    """Build the journal entry for an event, hash-chained to the stream's previous entry, whose hash is `prev`."""
    salt = os.urandom(16)
    payload = event.model_dump_json(exclude_defaults=True)
    envelope = (FORMAT_VERSION, tenant, stream, seq, time, actor, event.type, payload_hash(salt, payload), prev)
    return Entry(*envelope, hashlib.sha256(_canonical(*envelope)).digest(), salt, payload)


def payload_hash(salt: bytes, payload: str) -> bytes:
    """Hash a payload with a salt, so that an erased one cannot be guessed from its hash."""
    return hashlib.sha256(salt + payload.encode()).digest()


def entry_hash(entry: Entry) -> bytes:
    return hashlib.sha256(canonical_envelope(entry)).digest()


def canonical_envelope(entry: Entry) -> bytes:
    return _canonical(*entry[:9])


def _canonical(
    v: int, tenant: str, stream: str, seq: int, time: str, actor: str, kind: str, payload_hash: bytes, prev: bytes
) -> bytes:
    """Serialize an event's metadata for hashing, by RFC 8785. For these values that is compact, sorted JSON."""
    return pydantic_core.to_json(
        {
            "actor": actor,
            "payload_hash": payload_hash.hex(),
            "prev": prev.hex(),
            "seq": seq,
            "stream": stream,
            "tenant": tenant,
            "time": time,
            "type": kind,
            "v": v,
        }
    )
