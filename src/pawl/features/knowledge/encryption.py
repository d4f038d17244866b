"""Encrypting the columns of documents and passages with the vault's key.

A document's `vault_key` names the key of its own row and of its passages' rows. It is null only in rows that an earlier
release stored unencrypted, until the upgrade has encrypted them.
"""

from collections.abc import Mapping
from typing import Protocol

import structlog

from pawl.domain.values import Json

log = structlog.get_logger()


class Key(Protocol):
    @property
    def id(self) -> str: ...

    def seal(self, content: bytes, place: str) -> bytes: ...

    def open(self, sealed: bytes, place: str) -> bytes | None: ...


class Keys(Protocol):
    """The vault's keys, as far as documents need them."""

    @property
    def by_id(self) -> Mapping[str, Key]: ...

    @property
    def current(self) -> Key: ...

    def digest(self, *purpose: Json) -> str: ...


def encrypt(key: Key, row: str, **columns: bytes) -> dict[str, bytes]:
    """Encrypt each column so that it can be decrypted only as that column of that row."""
    return {name: key.seal(content, f"{row} {name}") for name, content in columns.items()}


def decrypt(keys: Keys, key_id: str | None, row: str, **columns: bytes) -> dict[str, bytes] | None:
    """Decrypt the columns of a row. Return None if its key is lost or the row is damaged."""
    if key_id is None:
        return columns
    if (key := keys.by_id.get(key_id)) is None:
        return None
    opened = {}
    for name, sealed in columns.items():
        if (content := key.open(sealed, f"{row} {name}")) is None:
            log.error("part of a document is damaged: remove the document and add it again", row=row, column=name)
            return None
        opened[name] = content
    return opened
