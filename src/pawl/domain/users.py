"""Who is acting."""

import re
import unicodedata

from pawl.domain.errors import InvalidRequest
from pawl.domain.values import Frozen

DEFAULT_TENANT = "default"

LOCAL_PREFIX = "local:"
"""Marks someone at the workspace's own shell. Access to its files already lets them make any key."""

PRIVILEGED_ROLES = frozenset({"approver", "operator", "auditor", "admin"})
"""The roles that nobody has while a service acts for them."""

KERNEL = "kernel"
"""The actor of the events that no person caused."""


def person_id(name: str) -> str:
    """The one form of a name, whether it comes with a key or a token.

    One person must not become two, and approve their own run, by a change of case. Nor may two become one,
    as they would if the Kelvin sign were lowered to a k.
    """
    if not (re.fullmatch(r"\S{1,128}", name) and name.isprintable() and unicodedata.is_normalized("NFC", name)):
        raise InvalidRequest(
            f"{name[:80]!r} cannot be a user. Use up to 128 visible characters without spaces.", code="invalid_name"
        )
    if name.lower().startswith(LOCAL_PREFIX):
        raise InvalidRequest(
            f"Names that start with '{LOCAL_PREFIX}' are for users of the CLI. Choose another.", code="invalid_name"
        )
    return name.lower()


class User(Frozen):
    """An authenticated person or service, within one tenant."""

    id: str
    actor: str
    """Stands for the user in event envelopes, which outlive erasure and so hold no names."""
    tenant: str
    roles: tuple[str, ...]
    attributes: dict[str, str] = {}
    via: str | None = None
    """The service, a user of the same tenant, that says it is acting for them."""

    @property
    def signature(self) -> str:
        """For the `by` of an act that a service may do for someone."""
        return f"{self.id} via {self.via}" if self.via else self.id

    def seen_from(self, tenant: str) -> tuple[str, str]:
        """The name and the actor to record there. Other tenants learn what the host did, but not who did it."""
        return (self.id, self.actor) if tenant == self.tenant else (KERNEL, KERNEL)

    def holds_any(self, roles: tuple[str, ...]) -> bool:
        return any(role in self.roles for role in roles)
