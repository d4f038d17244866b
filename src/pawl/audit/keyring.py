"""The key that signs the audit log. It is outside the database, so write access there cannot forge a log."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import TypeAdapter

from pawl.audit.key_store import KeyNotMoved, KeyStore
from pawl.audit.statements import Endorsement, Exact, Hex32, LogStatement, Signed, TrustedKeys, Word
from pawl.domain.errors import PawlError

_S = TypeVar("_S", bound=Signed)
_T = TypeVar("_T", bound=LogStatement)


class Identity(Exact):
    """The public key that verifies the audit log, with the signatures that link it to earlier signing keys.

    If the private key is in a mounted file, a backup stores only this.
    """

    public: Hex32
    endorsements: tuple[Endorsement, ...] = ()

    @property
    def first_key(self) -> str:
        return self.endorsements[0].key if self.endorsements else self.public

    @property
    def trust(self) -> TrustedKeys:
        return TrustedKeys.of([self.first_key])

    def descends_from(self, other: "Identity") -> bool:
        return other.public in (self.public, *(each.key for each in self.endorsements))


class _InTransit(Identity):
    """A signing key on a key server. Its version is fixed, because auditors would not know a later version."""

    transit: Word
    version: int


class _Seed(Exact):
    seed: Hex32
    endorsements: tuple[Endorsement, ...] = ()

    @property
    def private(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(self.seed))


@dataclass(frozen=True)
class Signer:
    """A signing key that is ready for use, whether it is in a file or on a key server."""

    kept: _Seed | _InTransit
    """What the key's file stores: the private key's seed, or the key's name and version on a key server."""
    store: KeyStore

    @cached_property
    def identity(self) -> Identity:
        return _identity(self.kept)

    @property
    def key(self) -> str:
        return self.identity.public

    @property
    def first_key(self) -> str:
        return self.identity.first_key

    @property
    def endorsements(self) -> tuple[Endorsement, ...]:
        return self.kept.endorsements

    @property
    def trust(self) -> TrustedKeys:
        return self.identity.trust

    @property
    def transit_key(self) -> str | None:
        return self.kept.transit if isinstance(self.kept, _InTransit) else None

    def sign_statement(self, kind: type[_T], **fields: Any) -> _T:
        """Build and sign a statement about the audit log. It may call a key server, so never do it in a transaction."""
        if self.store.transit_key and not self.transit_key:
            raise KeyNotMoved("The signing key", self.store.path, self.store.transit_key)
        return self._sign(kind(key=self.key, endorsements=self.endorsements, **fields))

    def successor(self, time: str) -> "Signer":
        """Generate the next signing key in the configured key store, and sign its public key with this one.

        This is also how a key moves between stores: no private key is ever imported or exported.
        """
        new = generate(self.store, after=self.identity)
        endorsement = self._sign(Endorsement(key=self.key, successor=new.key, time=time))
        new._sign(Endorsement(key=new.key, successor=new.key, time=time))  # a trial, while there is a way back
        return replace(new, kept=new.kept.model_copy(update={"endorsements": (*self.endorsements, endorsement)}))

    def _sign(self, unsigned: _S) -> _S:
        kept = self.kept
        if isinstance(kept, _Seed):
            return unsigned.model_copy(update={"signature": kept.private.sign(unsigned.message).hex()})
        signature = self.store.server().sign(kept.transit, kept.version, unsigned.message)
        if not (signed := unsigned.model_copy(update={"signature": signature.hex()})).is_intact:
            raise PawlError(
                f"The transit key '{kept.transit}' is not the one that {self.store.path} names. "
                "Point keys.transit at the server and the mount that hold it, or restore it there.",
                code="key_file_unusable",
            )
        return signed


def generate(store: KeyStore, after: Identity | None = None) -> Signer:
    """Make a key for signing the audit log that differs from the key `after` and its predecessors.

    On a key server, use the key's newest version unless it is one of those, and then add a version.
    """
    if not (name := store.transit_key):
        return Signer(_Seed(seed=Ed25519PrivateKey.generate().private_bytes_raw().hex()), store)
    version, public = max(store.server().public_keys(name).items())
    if after and after.descends_from(Identity(public=public)):
        store.server().add_version(name)
        version, public = max(store.server().public_keys(name).items())
    return Signer(_InTransit(public=public, transit=name, version=version), store)


def identity_in(content: str) -> Identity:
    """Parse the public signing key, and its links to earlier keys, from a key file or a backup's copy of one."""
    return _identity(TypeAdapter(_Seed | _InTransit | Identity).validate_json(content))


def _identity(kept: _Seed | Identity) -> Identity:
    public = kept.private.public_key().public_bytes_raw().hex() if isinstance(kept, _Seed) else kept.public
    return Identity(public=public, endorsements=kept.endorsements)


class Keyring:
    """The file with the signing key and the signatures linking it to earlier keys. Rotation is a single rename."""

    def __init__(self, store: KeyStore) -> None:
        self.store, self.path = store, store.path

    def load(self) -> Signer | None:
        """Load the audit log's signing key, if any. No key server is contacted, so verifying works while it is down."""
        try:
            if signer := self.parse(self.store.read()):
                return signer
        except FileNotFoundError:
            return None
        except ValueError:
            pass
        raise PawlError(f"The signing key {self.path} is damaged. {self.store.remedy}", code="key_file_unusable")

    def parse(self, content: str) -> Signer | None:
        """Parse the content of the signing key's file. Return None if it holds only the public key."""
        for kind in (_Seed, _InTransit):
            with suppress(ValueError):
                return Signer(kind.model_validate_json(content), self.store)
        return None

    def create(self) -> Signer:
        """Create the audit log's first signing key. If two processes try at once, both get the one written first."""
        self.store.write(generate(self.store).kept.model_dump_json(), replace=False)
        signer = self.load()
        assert signer
        return signer

    def rotate(self, time: str, record: Callable[[Endorsement], None]) -> Signer:
        """Replace the audit log's signing key with a new one, and destroy the old one.

        `record` is first given the old key's signature on the new key. If it raises, nothing changes.
        """
        with self.store.locked():
            new = (self.load() or self.create()).successor(time)
            record(new.endorsements[-1])
            self.store.write(new.kept.model_dump_json())
        return new
