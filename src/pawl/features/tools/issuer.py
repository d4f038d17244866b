"""Listing and rotating the keys that sign tokens for internal APIs. All tenants share them."""

from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Literal

from pawl.audit.actors import known_tenants
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen, JsonObject
from pawl.features.tools.events import IssuerKeyRotated
from pawl.runtime.system import System
from pawl.storage.cluster_state import ISSUER_KEY, set_shared_value
from pawl.storage.database import Transaction

if TYPE_CHECKING:
    from pawl.net.issuer import Issuer
    from pawl.net.issuer import JwtKey as Key


class KeySet(Frozen):
    """The public signing keys as a JSON Web Key Set (RFC 7517)."""

    keys: list[JsonObject]


class IssuerKey(Frozen):
    id: str
    algorithm: str
    state: Literal["signing", "next", "retired", "listed"]
    """Whether the key is `signing` tokens, is `next`, is `retired`, or is only `listed` in issuer.also_publish."""
    published_until: datetime | None


class IssuerKeys(Frozen):
    issuer: str | None
    keys: list[IssuerKey]


def key_set(issuer: "Issuer") -> KeySet:
    """Return the public signing keys, which anyone may read."""
    return KeySet(keys=[key.public for key in issuer.published()])


def list_keys(system: System, caller: User) -> IssuerKeys:
    system.access.require(caller, "read the audit log")
    return _listed(system.issuer)


def rotate_key(system: System, caller: User, *, revoke: bool = False) -> IssuerKeys:
    system.access.require(caller, "manage keys")
    system.access.require_default_admin(
        caller, f"All tenants share the issuer's key. Ask an admin of the tenant '{DEFAULT_TENANT}'."
    )

    def record(key: "Key", transaction: Transaction) -> None:
        set_shared_value(transaction, ISSUER_KEY, key.id)
        for tenant in sorted({caller.tenant, *known_tenants(transaction.connection)}):
            by, actor = caller.seen_from(tenant)
            event = IssuerKeyRotated(current=key.id, revoked=revoke, by=by)
            system.journal.append_admin(transaction, tenant, event, actor)

    system.issuer.rotate(lambda key: system.database.write(partial(record, key)), revoke=revoke)
    return _listed(system.issuer)


def _listed(issuer: "Issuer") -> IssuerKeys:
    keys = [
        IssuerKey(id=key.id, algorithm=key.algorithm, state=key.state, published_until=key.until)
        for key in issuer.published()
    ]
    return IssuerKeys(issuer=issuer.settings.url, keys=keys)
