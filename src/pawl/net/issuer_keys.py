"""The keys that sign tokens. They sign nothing else, so an API that is shown one learns nothing about the audit log."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Literal, Self, TypeAlias

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from filelock import FileLock
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey
from pydantic import AwareDatetime

from pawl.domain.errors import PawlError
from pawl.domain.values import Frozen, JsonObject
from pawl.net.tls import TlsFault, read_pem, version_of
from pawl.storage.files import write_whole

State: TypeAlias = Literal["signing", "next", "retired", "listed"]

_MIN_RSA_BITS = 2048


@dataclass(frozen=True)
class Key:
    jwk: ECKey | RSAKey = field(repr=False)
    state: State
    until: datetime | None = None
    """When it stops being published."""

    @property
    def id(self) -> str:
        """Its beginning makes every token begin alike, which is how `credentials.SIGNED` knows one."""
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


class _Kept(Frozen):
    signing: JsonObject
    next: JsonObject
    """Published long before it signs, so that an API which caches the JWKS already has it then."""
    retired: tuple[_Retired, ...] = ()

    @classmethod
    def new(cls) -> Self:
        return cls(signing=_new_key(), next=_new_key())

    def keys(self) -> list[Key]:
        retired = [Key(ECKey.import_key(each.public), "retired", each.until) for each in self.retired]
        return [Key(ECKey.import_key(self.signing), "signing"), Key(ECKey.import_key(self.next), "next"), *retired]


class OwnKeys:
    """One file holds them all, so that a rotation is a single rename."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "issuer.json"

    def load(self) -> list[Key]:
        """As they are now, the signing one first. Of two processes that make them at once, the first prevails."""
        if not version_of(self.path):
            self._save(_Kept.new(), replace=False)
        return _read_own(self.path, version_of(self.path))[1]

    def rotate(self, now: datetime, overlap: timedelta | None, record: Callable[[Key], None]) -> None:
        """Without an `overlap`, no key remains, for whoever has stolen one has the next too.

        If `record` raises, nothing changes.
        """
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with FileLock(self.path.with_suffix(".lock"), mode=0o600):
            kept = _Kept.new()
            if overlap:
                last = _Retired(public=self.load()[0].jwk.as_dict(private=False), until=now + overlap)
                before = _read_own(self.path, version_of(self.path))[0]
                retired = (last, *(each for each in before.retired if each.until > now))
                kept = _Kept(signing=before.next, next=kept.next, retired=retired)
            record(kept.keys()[0])
            self._save(kept, replace=True)

    def _save(self, kept: _Kept, *, replace: bool) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            write_whole(self.path, [kept.model_dump_json().encode()], replace=replace)
        except OSError as error:
            raise PawlError(f"{self.path} cannot be written: {error.strerror}. Run Pawl as its owner.") from None


def mounted_key(root: Path, name: str, state: State) -> Key:
    """As it is now. Raises `PawlError`."""
    return _read_mounted(root, name, state, version_of(root / name))


def _new_key() -> JsonObject:
    return dict(ECKey.generate_key("P-256").as_dict(private=True))


@lru_cache(4)
def _read_own(path: Path, _version: object) -> tuple[_Kept, list[Key]]:
    try:
        kept = _Kept.model_validate_json(path.read_bytes())
        return kept, kept.keys()
    except OSError as error:
        raise PawlError(f"{path} cannot be read: {error.strerror}. Run Pawl as its owner.") from None
    except (ValueError, KeyError, JoseError):
        raise PawlError(f"The issuer's key {path} is damaged. Replace it with `pawl issuer rotate --revoke`.") from None


@lru_cache(16)
def _read_mounted(root: Path, name: str, state: State, _version: object) -> Key:
    advice = "Make one with `openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256`."
    try:
        pem = read_pem(root, "issuer's key", name)
        is_private = state == "signing" or b"PRIVATE KEY" in pem
        key = serialization.load_pem_private_key(pem, None) if is_private else serialization.load_pem_public_key(pem)
    except TlsFault as fault:
        raise PawlError(str(fault)) from None
    except TypeError:
        raise PawlError(f"The key in {name} has a password. Remove it with `openssl pkey`.") from None
    except (ValueError, UnsupportedAlgorithm):
        raise PawlError(f"{name} holds no {'private ' * (state == 'signing')}key in PEM form. {advice}") from None
    if isinstance(key, ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1":
        return Key(ECKey.import_key(key), state)
    if isinstance(key, rsa.RSAPrivateKey | rsa.RSAPublicKey) and key.key_size >= _MIN_RSA_BITS:
        return Key(RSAKey.import_key(key), state)
    raise PawlError(f"The key in {name} is neither P-256 nor RSA of {_MIN_RSA_BITS} bits or more. {advice}")
