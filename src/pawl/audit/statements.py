"""Signed statements about the audit log, and checking them against trusted keys."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key
from pydantic import ConfigDict, Field

from pawl.domain.errors import InvalidRequest
from pawl.domain.values import Frozen
from pawl.workspace.fields import NAME

Hex32 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Size = Annotated[int, Field(ge=0, lt=2**53, strict=True)]
Word = Annotated[str, Field(pattern=f"^{NAME.pattern}$")]
Stamp = Annotated[str, Field(pattern=r"^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z$")]

_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.+?-----END PUBLIC KEY-----", re.DOTALL)


class Exact(Frozen):
    """The base of the audit log's published formats. Unknown fields are refused, as no hash would cover them."""

    model_config = ConfigDict(extra="forbid")


class Signed(Exact):
    v: Literal[1] = 1
    time: Stamp
    key: Hex32
    """The signer's Ed25519 public key."""
    signature: str = ""

    @property
    def message(self) -> bytes:
        """Return the statement's canonical JSON (RFC 8785), which is what gets signed.

        It includes the statement's type, `record`, so that one type cannot pass for another.
        """
        fields = self.model_dump(exclude={"signature", "endorsements"})
        return json.dumps(fields, sort_keys=True, separators=(",", ":"), ensure_ascii=False).encode()

    @property
    def is_intact(self) -> bool:
        """Whether the signature is valid for the public key named in the statement, which may not be a trusted key."""
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.key))
            key.verify(bytes.fromhex(self.signature), self.message)
        except (InvalidSignature, ValueError):
            return False
        return True


class Endorsement(Signed):
    """A statement in which a signing key vouches for the key that replaces it."""

    record: Literal["endorsement"] = "endorsement"
    successor: Hex32


class LogStatement(Signed):
    """A signed statement about a tenant's audit log, as it was when its Merkle tree had `size` events."""

    tenant: Word
    size: Size
    root: Hex32
    endorsements: tuple[Endorsement, ...] = ()
    """Each earlier signing key's signature on the next, up to `key`, so that trusting the first key is enough."""


class Checkpoint(LogStatement):
    """A signed tree head: it states that the tenant's log had `size` events, and this was their Merkle root."""

    record: Literal["checkpoint"] = "checkpoint"

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_text("utf-8-sig"))
        except OSError as error:
            raise unreadable_file(path, error) from None
        except ValueError:
            message = f"{path} is not a checkpoint. `pawl audit checkpoint` prints one."
            raise InvalidRequest(message, code="invalid_audit_file") from None


class Head(LogStatement):
    """A signed statement of which event was a stream's last when the audit log had `size` events.

    Inclusion proofs show that events are in the log. Only this shows that none was left off the end.
    """

    record: Literal["head"] = "head"
    stream: Word
    seq: Size
    hash: Hex32


@dataclass(frozen=True)
class TrustedKeys:
    """The public keys that an auditor trusts to sign the audit log. A key merely named in a file is not trusted."""

    keys: frozenset[str]

    @classmethod
    def of(cls, keys: Iterable[str]) -> Self:
        return cls(frozenset(keys))

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            keys = [load_pem_public_key(block) for block in _PEM.findall(path.read_bytes())]
        except OSError as error:
            raise unreadable_file(path, error) from None
        except (ValueError, UnsupportedAlgorithm):
            keys = []
        if usable := [key.public_bytes_raw().hex() for key in keys if isinstance(key, Ed25519PublicKey)]:
            return cls.of(usable)
        message = f"{path} holds no Ed25519 public key in PEM. `pawl audit public-key` prints one."
        raise InvalidRequest(message, code="invalid_audit_file")

    def reaches(self, statement: LogStatement) -> bool:
        """Tell whether a statement's key is trusted, or descends from a trusted key through signed rotations."""
        keys = set(self.keys)
        for endorsement in statement.endorsements:
            if endorsement.key in keys and endorsement.is_intact:
                keys.add(endorsement.successor)
        return statement.key in keys

    def why_untrusted(self, statement: LogStatement, tenant: str) -> str | None:
        """Return why a signed statement about this tenant's log cannot be trusted, or None if it can.

        The reason is worded to end a sentence.
        """
        if not statement.is_intact:
            return "has a signature that does not match it"
        if not self.reaches(statement):
            return f"is signed by the key {statement.key[:16]}, which no trusted key has endorsed"
        if statement.tenant != tenant:
            return f"is about the tenant '{statement.tenant}'"
        return None


def unreadable_file(path: Path, error: OSError) -> InvalidRequest:
    return InvalidRequest(f"{path} cannot be read: {error.strerror}. Check the path.", code="file_unreadable")


def to_pem(key: str) -> str:
    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    return public.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
