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
from pawl.audit.key_store import KeyNotMoved, KeyStore
from pawl.audit.statements import Exact, Hex32, Word
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.users import DEFAULT_TENANT
from pawl.domain.values import Json, to_json
from pawl.gateway.events import VaultKeyRotated
from pawl.gateway.key_stores import Stores
from pawl.storage.catalog import VaultKeyColumn, declared
from pawl.storage.cluster_state import SHARE_KEYS, VAULT_KEY, shared_value

_NONCE_BYTES = 12
_SLOW_SECONDS = 1.0
_IF_LOST = "If it is gone for good, so are the masked values and documents: go on with `pawl vault rotate --lost`."


def _derive(secret: str, *purpose: Json) -> bytes:
    return hmac.digest(bytes.fromhex(secret), to_json(purpose).encode(), "sha256")


class VaultKey:
    """One AES-GCM key that encrypts masked values and documents."""

    def __init__(self, secret: str) -> None:
        self.id = _derive(secret, "id")[:8].hex()
        self._secret = secret
        self._cipher = AESGCM(_derive(secret, "seal"))

    def seal(self, content: bytes, place: str) -> bytes:
        """Encrypt content with its location as associated data, so a copy in another row cannot be decrypted."""
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, content, place.encode())

    def open(self, sealed: bytes, place: str) -> bytes | None:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], place.encode())
        except (InvalidTag, ValueError):
            return None

    def fingerprint(self, conversation: str, kind: str, normal: str) -> bytes:
        """Return a keyed hash of a masked value, by which a conversation's runs give it the same placeholder."""
        return _derive(self._secret, "fingerprint", conversation, kind, normal)[:16]


class VaultKeys(Exact):
    """The secrets in the vault's key file."""

    pepper: Hex32
    """The secret for keyed hashes of personal values. It decrypts nothing, and never rotates, so old hashes match."""
    secrets: tuple[Hex32, ...] = Field(min_length=1)
    """The encryption keys. The first encrypts new values, and others remain until a rotation ends."""

    @cached_property
    def by_id(self) -> dict[str, VaultKey]:
        return {key.id: key for key in map(VaultKey, self.secrets)}

    @property
    def current(self) -> VaultKey:
        return next(iter(self.by_id.values()))

    def digest(self, *purpose: Json) -> str:
        """Return a keyed digest, so that a value such as a phone number cannot be found by trying every one."""
        return _derive(self.pepper, *purpose).hex()


class _Wrapped(Exact):
    """The content of a key file whose keys are encrypted by a remote key server (Vault's transit API)."""

    transit: Word
    wrapped: str


class _Named(Exact):
    """The ids of the keys in an operator-mounted key file. A backup stores these ids instead of the keys."""

    ids: tuple[str, ...] = Field(min_length=1)


class DamagedKeyFile(PawlError):
    """The vault's key file exists but holds no keys."""

    code = "key_file_unusable"


class KeyFile:
    """The file that holds the keys with which masked values are encrypted."""

    def __init__(self, folder: Path, root: Path | None = None) -> None:
        self.stores = Stores(folder, root)
        self._read: tuple[tuple[int, int], VaultKeys] | None = None
        self._vetted: VaultKeys | None = None
        self._outage: tuple[float, str] = 0, ""

    @property
    def store(self) -> KeyStore:
        return self.stores.vault

    @property
    def path(self) -> Path:
        return self.store.path

    @property
    def is_at_hand(self) -> bool:
        """Whether the keys can be loaded without a request to a remote key server (Vault's transit API)."""
        if not self.store.transit_key:
            return True
        with suppress(OSError):
            return self._read is not None and self._read[0] == self._version()
        return False

    def load(self, connection: sa.Connection) -> VaultKeys:
        """Return the current keys for masked values, following any rotation. Create some if nothing is encrypted."""
        cluster_key = shared_value(connection, VAULT_KEY)
        if keys := self.find():
            if self.store.mounted and keys is not self._vetted:
                if not belongs(connection, keys):
                    raise _unusable(f"{self.path} is not the key of this vault. Mount the right file. {_IF_LOST}")
                self._vetted = keys
            if cluster_key and cluster_key not in keys.by_id:  # a run waits for this: a new file may be on its way
                message = f"{self.path} does not hold the vault's key of this cluster. {SHARE_KEYS}"
                raise Unavailable(message, code="key_file_unusable")
            return keys
        if cluster_key and not self.store.mounted:
            raise _unusable(f"The vault's key, {self.path}, is missing. {SHARE_KEYS} {_IF_LOST}")
        if self.store.mounted or is_in_use(connection):
            raise _unusable(f"The vault's key, {self.path}, is missing. {self.store.remedy} {_IF_LOST}")
        return self.create()

    def find(self) -> VaultKeys | None:
        """Return the keys in the key file, or None if there is no file. They are cached until the file changes."""
        try:
            version = self._version()
            if self._read is None or self._read[0] != version:
                content = self.store.read()
                if self.store.transit_key and not self.transit_key_of(content):
                    raise KeyNotMoved("The vault's key", self.path, self.store.transit_key)
                self._read = version, self.open(content)
        except FileNotFoundError:
            pass
        except OSError as error:
            raise _unusable(f"{self.path} cannot be read: {error.strerror}. Let Pawl's user read it.") from None
        except ValueError:
            raise DamagedKeyFile(f"The vault's key {self.path} is damaged. {self.store.remedy}") from None
        return self._read[1] if self._read else None

    def create(self) -> VaultKeys:
        """Create and return the keys that encrypt masked values. If two processes race, both get the same keys."""
        return self.save(new_keys(), replace=False)

    def save(self, keys: VaultKeys, *, replace: bool = True) -> VaultKeys:
        self.store.write(self.pack(keys), replace=replace)
        self._read = None
        saved = self.find()
        assert saved
        return saved

    def locked(self) -> AbstractContextManager[None]:
        return self.store.locked()

    def pack(self, keys: VaultKeys) -> str:
        """Return the text of the key file for these keys, encrypted by the remote key server if one is configured."""
        if not (name := self.store.transit_key):
            return keys.model_dump_json()
        wrapped = self.store.server().wrap(name, keys.model_dump_json().encode())
        return _Wrapped(transit=name, wrapped=wrapped).model_dump_json()

    def open(self, content: str) -> VaultKeys:
        """Parse a key file, decrypting it with the remote key server if need be. Raises `ValueError` if invalid."""
        stored = _FILE_CONTENT.validate_json(content)
        return stored if isinstance(stored, VaultKeys) else VaultKeys.model_validate_json(self._unwrap(stored))

    @staticmethod
    def transit_key_of(content: str) -> str | None:
        stored = _FILE_CONTENT.validate_json(content)
        return stored.transit if isinstance(stored, _Wrapped) else None

    def for_backup(self, connection: sa.Connection) -> str:
        """Return the key file's text for a backup, or only the keys' ids if the operator supplies the file.

        Keys that a remote key server has encrypted stay encrypted.
        """
        with suppress(FileNotFoundError, ValueError):
            if self.transit_key_of(content := self.store.read()):
                return content
        keys = (None if self.store.mounted else self.find()) or self.load(connection)
        if self.store.mounted:
            return _Named(ids=tuple(keys.by_id)).model_dump_json()
        return self.store.read() if self.store.transit_key else keys.model_dump_json()

    def from_backup(self, content: str) -> tuple[tuple[str, ...], VaultKeys | None]:
        """Return the ids of a backup's keys, and the keys themselves if it holds them."""
        with suppress(ValueError):
            return _Named.model_validate_json(content).ids, None
        keys = self.open(content)
        return tuple(keys.by_id), keys

    def _version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_ino, status.st_mtime_ns

    def _unwrap(self, stored: _Wrapped) -> bytes:
        """Decrypt the key file with the remote key server.

        After a slow failure, calls fail at once for four times its duration, because a database write may be waiting.
        """
        began, (until, why) = time.monotonic(), self._outage
        if began < until:
            raise Unavailable(why, code="key_store_unavailable")
        try:
            return self.store.server().unwrap(stored.transit, stored.wrapped)
        except Unavailable as error:
            why = f"The vault's key cannot be opened. {error}"
            if (took := time.monotonic() - began) > _SLOW_SECONDS:
                self._outage = began + 5 * took, why
            raise Unavailable(why, code="key_store_unavailable") from None


_FILE_CONTENT: TypeAdapter[VaultKeys | _Wrapped] = TypeAdapter(VaultKeys | _Wrapped)


def vault_key_file(root: Path, state: Path) -> KeyFile:
    return KeyFile(state / "keys", root)


def is_in_use(connection: sa.Connection, ids: Collection[str] | None = None) -> bool:
    """Tell whether anything is encrypted with one of these keys or, without `ids`, with any."""
    columns = (each.column for each in declared(VaultKeyColumn))
    chosen = (sa.select(key).where(key.is_not(None) if ids is None else key.in_(ids)) for key in columns)
    return any(connection.scalar(query.limit(1)) for query in chosen)


def belongs(connection: sa.Connection, keys: VaultKeys) -> bool:
    """Tell whether these keys fit this database's encrypted values, and are not another's or from before a rotation."""
    latest = last_event(connection, DEFAULT_TENANT, VaultKeyRotated)
    if latest and latest.current in keys.by_id:
        return True
    return is_in_use(connection, keys.by_id) or not is_in_use(connection)


def new_keys() -> VaultKeys:
    return VaultKeys(pepper=new_secret(), secrets=(new_secret(),))


def new_secret() -> str:
    return secrets.token_hex(32)


def _unusable(message: str) -> PawlError:
    return PawlError(message, code="key_file_unusable")
