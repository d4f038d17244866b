"""The vault's keys. They live outside the database, so that a copy of the database shows no value."""

import hmac
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import sqlalchemy as sa
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from pydantic import Field

from pawl.audit.files import write_whole
from pawl.audit.statements import Exact, Hex32
from pawl.domain.errors import PawlError
from pawl.domain.values import Json, to_json
from pawl.storage import tables

_NONCE_BYTES = 12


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


class KeyFile:
    def __init__(self, folder: Path) -> None:
        self.path = folder / "vault.json"
        self._read: tuple[tuple[int, int], Keys] | None = None

    def load(self, connection: sa.Connection) -> Keys:
        """As they are now, for another process may have rotated them. A vault that is still empty gets new ones."""
        if keys := self.find():
            return keys
        sealing = (tables.vault.c.key, tables.memories.c.vault_key)
        if any(connection.scalar(sa.select(key).where(key.is_not(None)).limit(1)) for key in sealing):
            raise PawlError(
                f"The vault's key, {self.path}, is missing. Put it back from the server or a backup. "
                "If it is gone for good, so are the masked values: go on with `pawl vault rotate --lost`."
            )
        return self.create()

    def find(self) -> Keys | None:
        try:
            status = self.path.stat()
            version = status.st_ino, status.st_mtime_ns
            if self._read is None or self._read[0] != version:
                self._read = version, Keys.model_validate_json(self.path.read_bytes())
        except FileNotFoundError:
            pass
        except OSError as error:
            raise PawlError(f"{self.path} cannot be read: {error.strerror}. Run Pawl as its owner.") from None
        except ValueError:
            raise PawlError(f"The vault's key {self.path} is damaged. Put it back from a backup.") from None
        return self._read[1] if self._read else None

    def create(self) -> Keys:
        """Of two processes that try at once, both get the keys of the one that came first."""
        return self.save(Keys(pepper=new_secret(), secrets=(new_secret(),)), replace=False)

    def save(self, keys: Keys, *, replace: bool = True) -> Keys:
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        write_whole(self.path, [keys.model_dump_json().encode()], replace=replace)
        self._read = None
        saved = self.find()
        assert saved
        return saved

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by a rotation, and by whatever must not see one half done."""
        from filelock import FileLock

        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            yield


def vault_key_file(root: Path, state: Path) -> KeyFile:
    return KeyFile(state / "keys")


def new_secret() -> str:
    return secrets.token_hex(32)
