"""What each role may do, tenant by tenant."""

import threading
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Literal, TypeAlias

import casbin

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.errors import Forbidden
from pawl.domain.placeholders import ALL_KINDS
from pawl.domain.users import DEFAULT_TENANT, PRIVILEGED_ROLES, User
from pawl.workspace.fields import BrokenSection
from pawl.workspace.settings import ActsFor, Role

Permission: TypeAlias = Literal[
    "read every run",
    "control every run",
    "set switches",
    "read the audit log",
    "manage the audit log",
    "manage keys",
    "manage knowledge",
    "manage baselines",
    "review runs",
    "manage agents",
]

BUILT_IN_ROLES = ("user", "approver", "operator", "auditor", "admin")

_GRANTS: dict[str, tuple[Permission, ...]] = {
    "operator": ("read every run", "control every run", "set switches", "manage baselines"),
    "auditor": ("read every run", "read the audit log", "review runs"),
    "admin": ("manage the audit log", "manage keys", "manage knowledge", "manage agents"),
}
# Not approver: whoever hands out keys should not be a vote by default.
_ADMIN_INHERITS = ("user", "operator", "auditor")

_PLAIN_ROLE = Role()

_MODEL = """
[request_definition]
r = role, tenant, permission
[policy_definition]
p = role, permission
[role_definition]
g = _, _, _
[policy_effect]
e = some(where (p.eft == allow))
[matchers]
m = r.permission == p.permission && g(r.role, p.role, r.tenant)
"""

_CASBIN = threading.Lock()
"""A lock around calls to Casbin, which uses `ast.parse`. That is not thread-safe in Python 3.11."""


class Access:
    """Decides what a user's roles permit. Only roles are checked, so a user who is named `admin` gains nothing."""

    def __init__(self, roles: Mapping[str, Role] | BrokenSection) -> None:
        """Store the workspace's roles. If they are invalid, only built-in roles apply, and all data is denied."""
        self._roles = roles
        self._enforcer = cache(self._build_enforcer)
        self._implied = cache(self._ask_implied)
        self._granted = cache(self._ask_granted)

    def expand(self, tenant: str, roles: Iterable[str]) -> tuple[str, ...]:
        """Return the roles together with all that they inherit in this tenant."""
        return tuple(sorted({name for role in roles for name in (role, *self._implied(role, tenant))}))

    def permits(self, user: User, permission: Permission) -> bool:
        return any(self._granted(role, user.tenant, permission) for role in user.roles)

    def require(self, user: User, permission: Permission) -> None:
        if not self.permits(user, permission):
            roles = " or ".join(role for role, granted in _GRANTS.items() if permission in granted)
            raise Forbidden(f"{user.id} may not {permission}. That takes the role {roles}.", code="permission_denied")

    def is_default_admin(self, user: User) -> bool:
        """Tell whether the user is an admin of the default tenant, who may change what all tenants share."""
        return user.tenant == DEFAULT_TENANT and "admin" in self.expand(user.tenant, user.roles)

    def require_default_admin(self, user: User, message: str) -> None:
        """Raise `Forbidden` with this message unless the user is an admin of the default tenant."""
        if not self.is_default_admin(user):
            raise Forbidden(message, code="default_tenant_only")

    def clearance(self, user: User) -> Classification:
        """Return the highest data classification that any of the user's roles may read."""
        return highest(self._definition(role, user.tenant).clearance_as(role) for role in user.roles)

    def clears(self, user: User, classification: Classification) -> bool:
        """Tell whether a user may read data of this classification."""
        return not isinstance(self._roles, BrokenSection) and not exceeds(classification, self.clearance(user))

    def require_clearance(self, user: User, classification: Classification, subject: str) -> None:
        if not self.clears(user, classification):
            raise Forbidden(
                f"{subject} is {classification}, and {user.id} is cleared for {self.clearance(user)} data only. "
                "That takes a role with a higher 'clearance'.",
                code="not_cleared",
            )

    def reveals(self, user: User, kind: str) -> bool:
        """Tell whether a user may reveal the real values behind placeholders of this kind, such as email."""
        return any({kind, ALL_KINDS}.intersection(self._definition(role, user.tenant).reveals) for role in user.roles)

    def mandates(self, tenant: str, roles: Iterable[str]) -> list[ActsFor]:
        """List the `acts_for` settings of these roles, which say for whom a service may act."""
        return [mandate for role in roles if (mandate := self._definition(role, tenant).acts_for)]

    def lent(self, tenant: str, mandates: Iterable[ActsFor], held: Iterable[str]) -> tuple[str, ...]:
        """Return the roles that a user gets while a service acts for them, which are never privileged roles.

        `mandates` are the service's `acts_for` settings. They grant some roles always, and others only if in `held`.
        """
        roles = (role for each in mandates for role in (*each.roles, *set(each.if_held).intersection(held)))
        return tuple(role for role in self.expand(tenant, roles) if role not in PRIVILEGED_ROLES)

    def _definition(self, role: str, tenant: str) -> Role:
        if isinstance(self._roles, BrokenSection):
            raise self._roles.error()
        defined = self._roles.get(role)
        return defined if defined and (defined.tenants is None or tenant in defined.tenants) else _PLAIN_ROLE

    def _ask_implied(self, role: str, tenant: str) -> list[str]:
        with _CASBIN:
            return list(self._enforcer(tenant).get_implicit_roles_for_user(role, tenant))

    def _ask_granted(self, role: str, tenant: str, permission: Permission) -> bool:
        with _CASBIN:
            return bool(self._enforcer(tenant).enforce(role, tenant, permission))

    def _build_enforcer(self, tenant: str) -> casbin.Enforcer:
        enforcer = casbin.Enforcer(casbin.Enforcer.new_model(text=_MODEL))
        for role, permissions in _GRANTS.items():
            for permission in permissions:
                enforcer.add_policy(role, permission)
        links = [("admin", parent) for parent in _ADMIN_INHERITS]
        defined = {} if isinstance(self._roles, BrokenSection) else self._roles
        for name, custom in defined.items():
            if custom.tenants is None or tenant in custom.tenants:
                links += [(name, parent) for parent in custom.inherits]
        for role, parent in links:
            enforcer.add_grouping_policy(role, parent, tenant)
        return enforcer
