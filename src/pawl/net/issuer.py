"""Signs the short-lived JWTs with which tools tell an API who is calling, and manages their keys.

The keys sign nothing else, so an API that is shown one learns nothing about the audit log.
"""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Literal, Self, TypeAlias

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from filelock import FileLock
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey
from pydantic import AwareDatetime

from pawl.domain.errors import Conflict, PawlError
from pawl.domain.values import Frozen, JsonObject
from pawl.net.tls import TlsFileError, read_pem, version_of
from pawl.storage.files import write_atomically
from pawl.workspace.sections.keys import IssuerConfig

State: TypeAlias = Literal["signing", "next", "retired", "listed"]

_MIN_RSA_BITS = 2048

_CLOCKS_DIFFER = 5
"""Seconds by which a JWT is backdated, since libraries refuse one that seems to come from the future."""


@dataclass(frozen=True)
class JwtKey:
    """A key that signs JWTs, or is published so that they can be verified."""

    jwk: ECKey | RSAKey = field(repr=False)
    state: State
    until: datetime | None = None
    """When the key stops being published."""

    @property
    def id(self) -> str:
        """Return the key's `kid`. Its prefix makes Pawl's JWTs begin alike, so they can be hidden in tool results."""
        return f"pawl-{self.jwk.thumbprint()}"

    @property
    def algorithm(self) -> str:
        return "ES256" if isinstance(self.jwk, ECKey) else "RS256"

    @property
    def public(self) -> JsonObject:
        return {**self.jwk.as_dict(private=False), "kid": self.id, "alg": self.algorithm, "use": "sig"}


class _Retired(Frozen):
    public: JsonObject
    until: AwareDatetime


class _KeyFile(Frozen):
    signing: JsonObject
    next: JsonObject
    """The next signing key. It is published early, so that an API's cached JWKS has it in time."""
    retired: tuple[_Retired, ...] = ()

    @classmethod
    def new(cls) -> Self:
        return cls(signing=_new_key(), next=_new_key())

    def keys(self) -> list[JwtKey]:
        retired = [JwtKey(ECKey.import_key(each.public), "retired", each.until) for each in self.retired]
        return [
            JwtKey(ECKey.import_key(self.signing), "signing"),
            JwtKey(ECKey.import_key(self.next), "next"),
            *retired,
        ]


class ManagedKeys:
    """The JWT signing keys that Pawl generates itself. They share one file, so a rotation is a single atomic rename."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "issuer.json"

    def load(self) -> list[JwtKey]:
        """Return the JWT keys, the one in use first, creating them if need be. Racing processes get the same keys."""
        if not version_of(self.path):
            self._save(_KeyFile.new(), replace=False)
        return _read_own(self.path, version_of(self.path))[1]

    def rotate(self, now: datetime, overlap: timedelta | None, record: Callable[[JwtKey], None]) -> None:
        """Switch to the next signing key, and keep publishing the old one for `overlap`.

        Without an `overlap` every key is replaced, since a thief of one key has the next too. If `record` raises,
        nothing changes.
        """
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            key_file = _KeyFile.new()
            if overlap:
                last = _Retired(public=self.load()[0].jwk.as_dict(private=False), until=now + overlap)
                before = _read_own(self.path, version_of(self.path))[0]
                retired = (last, *(each for each in before.retired if each.until > now))
                key_file = _KeyFile(signing=before.next, next=key_file.next, retired=retired)
            record(key_file.keys()[0])
            self._save(key_file, replace=True)

    def _save(self, key_file: _KeyFile, *, replace: bool) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            write_atomically(self.path, [key_file.model_dump_json().encode()], replace=replace)
        except OSError as error:
            raise PawlError(f"{self.path} cannot be written: {error.strerror}. Run Pawl as its owner.") from None


def mounted_key(root: Path, name: str, state: State) -> JwtKey:
    """Load a key from a PEM file that the operator supplies. Raises `PawlError`."""
    return _read_mounted(root, name, state, version_of(root / name))


def _new_key() -> JsonObject:
    return dict(ECKey.generate_key("P-256").as_dict(private=True))


@lru_cache(4)
def _read_own(path: Path, _version: object) -> tuple[_KeyFile, list[JwtKey]]:
    try:
        key_file = _KeyFile.model_validate_json(path.read_bytes())
        return key_file, key_file.keys()
    except OSError as error:
        raise PawlError(f"{path} cannot be read: {error.strerror}. Run Pawl as its owner.") from None
    except (ValueError, KeyError, JoseError):
        raise PawlError(f"The issuer's key {path} is damaged. Replace it with `pawl issuer rotate --revoke`.") from None


@lru_cache(16)
def _read_mounted(root: Path, name: str, state: State, _version: object) -> JwtKey:
    advice = "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`."
    try:
        pem = read_pem(root, "issuer's key", name)
        is_private = state == "signing" or b"PRIVATE KEY" in pem
        key = serialization.load_pem_private_key(pem, None) if is_private else serialization.load_pem_public_key(pem)
    except TlsFileError as error:
        raise PawlError(str(error)) from None
    except TypeError:
        raise PawlError(f"The key in {name} has a password. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        wanted = "private key" if state == "signing" else "key"
        raise PawlError(f"{name} holds no {wanted} in PEM form. {advice}") from None
    if isinstance(key, ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
        return JwtKey(ECKey.import_key(key), state)
    if isinstance(key, rsa.RSAPrivateKey | rsa.RSAPublicKey) and key.key_size >= _MIN_RSA_BITS:
        return JwtKey(RSAKey.import_key(key), state)
    raise PawlError(f"The key in {name} is neither P-256 nor RSA of {_MIN_RSA_BITS} bits or more. {advice}")


class Issuer:
    """Signs JWTs. Key files are reread when they change, so every process follows a rotation at once."""

    def __init__(
        self, settings: Callable[[], IssuerConfig], root: Path, state: Path, clock: Callable[[], datetime]
    ) -> None:
        self._settings = settings
        self._root = root
        self._clock = clock
        self.own = ManagedKeys(state / "keys")

    @cached_property
    def settings(self) -> IssuerConfig:
        return self._settings()

    def sign(self, audience: str, claims: JsonObject) -> str:
        """Return a signed JWT. Unless `claims` has a `sub`, the subject is Pawl. Raises `PawlError`."""
        key, now = self._in_use()[0], math.floor(self._clock().timestamp())
        own = {"iss": self.settings.url, "aud": audience, "jti": secrets.token_urlsafe(16)}
        times = {"iat": now - _CLOCKS_DIFFER, "exp": now + math.ceil(self.settings.lifetime)}
        header = {"typ": "JWT", "kid": key.id, "alg": key.algorithm}  # in this order: see `Key.id`
        return jwt.encode(header, {"sub": self.settings.url} | claims | own | times, key.jwk, [key.algorithm])

    def published(self) -> list[JwtKey]:
        """Return the keys for the JWKS, the signing one first, or none if no issuer `url` is set."""
        if not self.settings.url:
            return []
        now, by_id = self._clock(), dict[str, JwtKey]()
        for key in (*self._in_use(), *(mounted_key(self._root, name, "listed") for name in self.settings.also_publish)):
            if key.until is None or key.until > now:
                by_id.setdefault(key.id, key)
        return list(by_id.values())

    def rotate(self, record: Callable[[JwtKey], None], *, revoke: bool = False) -> None:
        """Replace the JWT signing key. `record` is called with the new key before it is used, to log the change."""
        self._require_a_name()
        if self.settings.key_file:
            raise Conflict(
                f"The key is yours, in {self.settings.key_file}. Replace that file, "
                "and list the old key under issuer.also_publish for a while.",
                code="key_not_managed",
            )
        self.own.rotate(self._clock(), None if revoke else timedelta(seconds=self.settings.overlap), record)

    def _in_use(self) -> list[JwtKey]:
        self._require_a_name()
        name = self.settings.key_file
        return [mounted_key(self._root, name, "signing")] if name else self.own.load()

    def _require_a_name(self) -> None:
        if not self.settings.url:
            message = "Pawl signs no tokens yet. Add issuer: {url: https://pawl.example.com} to pawl.yaml."
            raise Conflict(message, code="feature_disabled")
