"""What a verified token says of a person, in the workspace's terms."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pawl.domain.errors import Forbidden, InvalidRequest, Unauthenticated
from pawl.domain.users import person_id
from pawl.domain.values import Json, JsonObject, digest, storable, to_json, to_text
from pawl.workspace.sections.oidc import Oidc

_MAX_ATTRIBUTE_CHARS = 4_000


@dataclass(frozen=True)
class Claimed:
    subjects: tuple[str, ...]
    """Digests of the provider's ids for this account, which a change of name leaves as they are."""
    name: str
    tenant: str
    roles: tuple[str, ...]
    attributes: dict[str, str]
    issued_at: datetime
    expires_at: datetime
    roles_last: timedelta
    missing_claim: str | None = None
    """The claim for roles, if the token lacks it. `roles` are then only those that everyone has."""

    @property
    def until(self) -> datetime:
        """When its roles stop counting."""
        return max(self.issued_at + self.roles_last, self.expires_at)


def read_claims(settings: Oidc, claims: JsonObject) -> Claimed:
    """`claims` are from `Provider.verify`."""
    tenant, role_claim = _tenant(settings, claims), settings.roles.claim
    is_missing = bool(settings.roles.map) and not _has_values(claims, role_claim)
    granted = (settings.roles.map.get(value, ()) for value in _values(claims, role_claim))
    attributes = {name: _find(claims, claim) for name, claim in settings.attributes.items()}
    return Claimed(
        subjects=tuple(digest(to_json(storable(each))) for each in _account_ids(settings, tenant, claims)),
        name=_name(settings.user_claim, claims),
        tenant=tenant,
        roles=tuple(sorted(set(settings.roles.everyone).union(*granted))),
        attributes={name: storable(to_text(value)) for name, value in attributes.items() if _is_attribute(value)},
        issued_at=datetime.fromtimestamp(claims["iat"], UTC),
        expires_at=datetime.fromtimestamp(claims["exp"], UTC),
        roles_last=timedelta(seconds=settings.roles_last),
        missing_claim=role_claim if is_missing else None,
    )


def _account_ids(settings: Oidc, tenant: str, claims: JsonObject) -> list[Json]:
    """Entra ID gives an account another `sub` in each application, but always the same `tid` and `oid`."""
    ids: list[Json] = [[settings.issuer, settings.user_claim, tenant, claims["sub"]]]
    if all(isinstance(claims.get(name), str) and claims[name] for name in ("tid", "oid")):
        ids.append([settings.issuer, tenant, {"tid": claims["tid"], "oid": claims["oid"]}])
    return ids


def _name(claim: str, claims: JsonObject) -> str:
    name = _find(claims, claim)
    if not isinstance(name, str):
        raise Unauthenticated(
            f"The token has no text in '{claim}' to name its user. Have the provider add it.", code="invalid_token"
        )
    is_email = claim.endswith("email") or (claim != "sub" and name == claims.get("email"))
    if is_email and claims.get("email_verified", True) not in (True, "true"):
        raise Unauthenticated(
            "The token's email address is not verified. Verify it with the provider.", code="invalid_token"
        )
    try:
        return person_id(name)
    except InvalidRequest as error:
        raise Unauthenticated(f"The token's '{claim}' cannot name a user. {error}", code="invalid_token") from None


def _tenant(settings: Oidc, claims: JsonObject) -> str:
    if (source := settings.tenant_from) is None:
        return settings.tenant
    if not _has_values(claims, source.claim):
        problem = f"The token has no claim '{source.claim}' to name a tenant of this workspace"
        raise Forbidden(
            f"{problem}. Have the provider add it, or ask an admin to check oidc.tenant_from.",
            code="token_claims_unusable",
        )
    tenants = {source.map[value] for value in _values(claims, source.claim) if value in source.map}
    if len(tenants) != 1:
        problem = f"The token's '{source.claim}' names {'more than one' if tenants else 'no'} tenant of this workspace"
        raise Forbidden(f"{problem}. Ask an admin to check oidc.tenant_from.", code="token_claims_unusable")
    return tenants.pop()


def _find(claims: Json, path: str) -> Json:
    """A name may hold dots itself, as https://example.com/roles does, so the longest one is tried first."""
    name = path
    while isinstance(claims, dict) and name:
        if name in claims:
            return claims[name] if name == path else _find(claims[name], path[len(name) + 1 :])
        name = name.rpartition(".")[0]
    return None


def _has_values(claims: JsonObject, path: str) -> bool:
    """Tell whether the token has this claim, even an empty one. Raise `Forbidden` if it has it in an unusable form."""
    found = _find(claims, path)
    if found is None:
        elsewhere = claims.get("_claim_names")
        is_elsewhere = isinstance(elsewhere, dict) and not {path, path.partition(".")[0]}.isdisjoint(elsewhere)
        if is_elsewhere or (path == "groups" and claims.get("hasgroups")):
            raise Forbidden(
                f"The provider left the claim '{path}' out of the token, as Entra ID does above 200 groups. "
                "Have it send only the groups that are assigned to this application, or use application roles.",
                code="token_claims_unusable",
            )
        return False
    if any(isinstance(value, dict | list) for value in (found if isinstance(found, list) else [found])):
        raise Forbidden(
            f"The token's claim '{path}' is not a text or a list of texts. Ask an admin to check its path.",
            code="token_claims_unusable",
        )
    return True


def _values(claims: JsonObject, path: str) -> list[str]:
    """A text is one value, spaces and all, or the group 'not admins' would be 'admins'."""
    found = _find(claims, path)
    return [str(value) for value in (found if isinstance(found, list) else [found]) if type(value) in (str, int)]


def _is_attribute(value: Json) -> bool:
    return isinstance(value, str | int) and len(str(value)) <= _MAX_ATTRIBUTE_CHARS and "\0" not in str(value)
