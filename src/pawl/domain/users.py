"""Users, and the rules for their names."""

import re
import unicodedata

from pawl.domain.errors import InvalidRequest
from pawl.domain.values import Frozen

DEFAULT_TENANT = "default"

LOCAL_PREFIX = "local:"
"""The prefix of a command-line user's name. Access to the workspace's files makes them an admin."""

PRIVILEGED_ROLES = frozenset({"approver", "operator", "auditor", "admin"})
"""The roles that a user never has while a service acts on their behalf."""

KERNEL = "kernel"
"""The actor name recorded on the events that Pawl itself causes, as opposed to a person."""


def person_id(name: str) -> str:
    """Check a user's name and return its canonical, lower-case form. Raises `InvalidRequest`.

    A change of case must not create a second user, who could approve the first one's run. Nor may two names merge, as
    they would if the Kelvin sign were lowered to a k.
    """
    if not (re.fullmatch(r"\S{1,128}", name) and name.isprintable() and unicodedata.is_normalized("NFC", name)):
        message = f"{name[:80]!r} cannot be a user. Use up to 128 visible characters without spaces."
        raise InvalidRequest(message, code="invalid_name")
    if name.lower().startswith(LOCAL_PREFIX):
        message = f"Names that start with '{LOCAL_PREFIX}' are for users of the CLI. Choose another."
        raise InvalidRequest(message, code="invalid_name")
    return name.lower()


class User(Frozen):
    """An authenticated person or service, within one tenant."""

    id: str
    actor: str
    """The user's opaque id, recorded on each event that they cause. It outlives erasure, so it holds no name."""
    tenant: str
    roles: tuple[str, ...]
    attributes: dict[str, str] = {}
    via: str | None = None
    """The name of the service account, in the same tenant, that is acting on this user's behalf."""

    @property
    def signature(self) -> str:
        """The name to record for the user's acts, such as `ann via chat` if a service acts for them."""
        return f"{self.id} via {self.via}" if self.via else self.id

    def seen_from(self, tenant: str) -> tuple[str, str]:
        """Return the user's name and actor id for a tenant's audit log. Another tenant's log gets `kernel` for both."""
        return (self.id, self.actor) if tenant == self.tenant else (KERNEL, KERNEL)

    def holds_any(self, roles: tuple[str, ...]) -> bool:
        return any(role in self.roles for role in roles)
