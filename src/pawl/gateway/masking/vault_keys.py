"""The vault's keys. They live outside the database, so that a copy of the database shows no value."""

import hmac
import secrets
import time
from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field, TypeAdapter

from pawl.audit.event_store import last_event
from pawl.audit.key_store import KeyStore, NotMoved
from pawl.audit.statements import Exact, Hex32, Word
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import Json, to_json
from pawl.gateway.events import VaultKeyRotated
from pawl.gateway.key_stores import Stores
from pawl.storage.catalog import VaultKeyColumn, declared
from pawl.storage.cluster_state import SHARE_KEYS, VAULT_KEY, agreed

_NONCE_BYTES = 12
_SLOW_SECONDS = 1.0
_IF_LOST = "If it is gone for good, so are the masked values and documents: go on with `pawl vault rotate --lost`."


def _derive(secret: str, *purpose: Json) -> bytes:
    return hmac.digest(bytes.fromhex(secret), to_json(purpose).encode(), "sha256")


class Key:
    def __init__(self, secret: str) -> None:
        self.id = _derive(secret, "id")[:8].hex()
        self._secret = secret
        self._cipher = AESGCM(_derive(secret, "seal"))

    def seal(self, content: bytes, place: str) -> bytes:
        """It opens only at the same `place`, so that a row which was moved or copied gives nothing."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, place.encode())

    def open(self, sealed: bytes, place: str) -> bytes | None:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError):
            return None

    def fingerprint(self, conversation: str, kind: str, normal: str) -> bytes:
        return _derive(self._secret, "fingerprint", conversation, kind, normal)[:16]


class Keys(Exact):
    """The content of the key file."""

    pepper: Hex32
    """For digests that have to stay the same for good. It opens no value, and is never rotated."""
    secrets: tuple[Hex32, ...] = Field(min_length=1)
    """The first seals new values. Others remain until a rotation has finished."""

    @cached_property
    def by_id(self) -> dict[str, Key]:
        return {key.id: key for key in map(Key, self.secrets)}

    @property
    def current(self) -> Key:
        return next(iter(self.by_id.values()))

    def digest(self, *purpose: Json) -> str:
        """Unlike a plain hash, it does not give away a phone number to someone who tries them all."""
        return _derive(self.pepper, *purpose).hex()


class _Wrapped(Exact):
    """The content of the key file, behind a transit key."""

    transit: Word
    wrapped: str


class _Named(Exact):
    """All that a backup holds of keys that are in a mounted file."""

    ids: tuple[str, ...] = Field(min_length=1)


class DamagedKeyFile(PawlError):
    """The file is there, and holds no keys."""

    code = "key_file_unusable"


class KeyFile:
    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self.stores = Stores(folder, root)
        self._read: tuple[tuple[int, int], Keys] | None = None
        self._vetted: Keys | None = None
        self._outage: tuple[float, str] = 0, ""

    @property
    def store(self) -> KeyStore:
        return self.stores.vault

    @property
    def path(self) -> Path:
        return self.store.path

    @property
    def is_at_hand(self) -> bool:
        """Whether the keys can be loaded without asking a transit server."""
        if not self.store.transit_key:
            return True
        with suppress(OSError):
            return self._read is not None and self._read[0] == self._version()
        return False

    def load(self, connection: sa.Connection) -> Keys:
        """As they are now, for another process may have rotated them. A vault that is still empty gets new ones."""
        theirs = agreed(connection, VAULT_KEY)
        if keys := self.find():
            if self.store.mounted and keys is not self._vetted:
                if not belongs(connection, keys):
                    raise PawlError(
                        f"{self.path} is not the key of this vault. Mount the right file. {_IF_LOST}",
                        code="key_file_unusable",
                    )
                self._vetted = keys
            if theirs and theirs not in keys.by_id:  # a run waits for this: a new file may be on its way
                raise Unavailable(
                    f"{self.path} does not hold the vault's key of this cluster. {SHARE_KEYS}", code="key_file_unusable"
                )
            return keys
        if theirs and not self.store.mounted:
            raise PawlError(
                f"The vault's key, {self.path}, is missing. {SHARE_KEYS} {_IF_LOST}", code="key_file_unusable"
            )
        if self.store.mounted or is_in_use(connection):
            raise PawlError(
                f"The vault's key, {self.path}, is missing. {self.store.remedy} {_IF_LOST}", code="key_file_unusable"
            )
        return self.create()

    def find(self) -> Keys | None:
        """A transit server is asked once for each version of the file."""
        try:
            version = self._version()
            if self._read is None or self._read[0] != version:
                content = self.store.read()
                if self.store.transit_key and not self.transit_key_of(content):
                    raise NotMoved("The vault's key", self.path, self.store.transit_key)
                self._read = version, self.open(content)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise PawlError(
                f"{self.path} cannot be read: {error.strerror}. Let Pawl's user read it.", code="key_file_unusable"
            ) from None
        except ValueError:
            raise DamagedKeyFile(f"The vault's key {self.path} is damaged. {self.store.remedy}") from None
        return self._read[1] if self._read else None

    def create(self) -> Keys:
        """Of two processes that try at once, both get the keys of the one that came first."""
        return self.save(new_keys(), replace=False)

    def save(self, keys: Keys, *, replace: bool = True) -> Keys:
        self.store.write(self.pack(keys), replace=replace)
        self._read = None
        saved = self.find()
        assert saved
        return saved

    def locked(self) -> AbstractContextManager[None]:
        return self.store.locked()

    def pack(self, keys: Keys) -> str:
        """The content of a file for them, as the settings want it."""
        if not (name := self.store.transit_key):
            return keys.model_dump_json()
        wrapped = self.store.server().wrap(name, keys.model_dump_json().encode())
        return _Wrapped(transit=name, wrapped=wrapped).model_dump_json()

    def open(self, content: str) -> Keys:
        """Raises `ValueError` unless that is the content of a key file."""
        kept = _KEPT.validate_json(content)
        return kept if isinstance(kept, Keys) else Keys.model_validate_json(self._unwrap(kept))

    @staticmethod
    def transit_key_of(content: str) -> str | None:
        kept = _KEPT.validate_json(content)
        return kept.transit if isinstance(kept, _Wrapped) else None

    def for_backup(self, connection: sa.Connection) -> str:
        """A key that was moved out of the workspace stays out of its backups. A wrapped one is copied unopened."""
        with suppress(FileNotFoundError, ValueError):
            if self.transit_key_of(content := self.store.read()):
                return content
        keys = (None if self.store.mounted else self.find()) or self.load(connection)
        if self.store.mounted:
            return _Named(ids=tuple(keys.by_id)).model_dump_json()
        return self.store.read() if self.store.transit_key else keys.model_dump_json()

    def from_backup(self, content: str) -> tuple[tuple[str, ...], Keys | None]:
        """The ids of its keys, and those keys if it holds them."""
        with suppress(ValueError):
            return _Named.model_validate_json(content).ids, None
        keys = self.open(content)
        return tuple(keys.by_id), keys

    def _version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns

    def _unwrap(self, kept: _Wrapped) -> bytes:
        """A write may be waiting. So a server that is slow to fail is asked only a fifth of the time."""
        began, (until, why) = time.monotonic(), self._outage
        if began < until:
            raise Unavailable(why, code="key_store_unavailable")
        try:
            return self.store.server().unwrap(kept.transit, kept.wrapped)
        except Unavailable as error:
            why = f"The vault's key cannot be opened. {error}"
            if (took := time.monotonic() - began) > _SLOW_SECONDS:
                self._outage = began + 5 * took, why
            raise Unavailable(why, code="key_store_unavailable") from None


_KEPT: TypeAdapter[Keys | _Wrapped] = TypeAdapter(Keys | _Wrapped)


def vault_key_file(root: Path, state: Path) -> KeyFile:
    return KeyFile(state / "keys", root)


def is_in_use(connection: sa.Connection, ids: Collection[str] | None = None) -> bool:
    """Whether anything is sealed, under one of these keys or else under any."""
    columns = (each.column for each in declared(VaultKeyColumn))
    chosen = (sa.select(key).where(key.is_not(None) if ids is None else key.in_(ids)) for key in columns)
    return any(connection.scalar(query.limit(1)) for query in chosen)


def belongs(connection: sa.Connection, keys: Keys) -> bool:
    """False for the keys of another vault, or those from before a rotation."""
    latest = last_event(connection, DEFAULT_TENANT, VaultKeyRotated)
    if latest and latest.current in keys.by_id:
        return True
    return is_in_use(connection, keys.by_id) or not is_in_use(connection)


def new_keys() -> Keys:
    return Keys(pepper=new_secret(), secrets=(new_secret(),))


def new_secret() -> str:
    return secrets.token_hex(32)
