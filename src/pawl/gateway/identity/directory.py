"""Looking up users' attributes, the approvers that an approval is routed to, and whose deputy a user is."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from pawl.audit.actors import find_actor
from pawl.domain.approvals import Voter, unresolved
from pawl.domain.classification import Classification
from pawl.domain.events import Covering, Route
from pawl.domain.users import User
from pawl.gateway import tables
from pawl.gateway.identity import queries
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import attributes_held, attributes_on_keys, roles_held
from pawl.gateway.identity.sign_ins import recorded_attributes
from pawl.workspace.sections.directory import DirectoryData, attribute_name, read_directory
from pawl.workspace.settings import Settings


def follow(
    route: Route, interested: Collection[str], listing: DirectoryData, tenant: str, value_of: "_ValueOf"
) -> Route:
    """Return an approval's route with its approver, such as the requester's manager, or the problem filled in.

    `interested` holds the requester and then any service that acts for them. Neither can be the approver.
    """
    route, (found, *_) = unresolved(route), interested
    if listing.error:
        return route.model_copy(update={"problem": "unreadable"})
    for attribute in route.who.split(".") if route.who else [route.same or ""]:
        value = value_of(found, attribute)
        if not (value := listing.person(tenant, value) if value and route.who else value):
            return route.model_copy(update={"problem": "unknown"})
        found = value
    return route.model_copy(update={"problem": "requester"} if route.who and found in interested else {"found": found})


_ValueOf = Callable[[str, str], str | None]


def named_alike(attributes: Mapping[str, str]) -> dict[str, str]:
    """Return user attributes with their names normalised, and whitespace stripped from their values."""
    return {attribute_name(name): value.strip() for name, value in attributes.items()}


@dataclass(frozen=True)
class UserDirectory:
    """Looks up users' attributes, managers and deputies in the directory file, their API keys and their sign-ins.

    Nothing but the file is cached, so every process gives the same answers.
    """

    root: Path
    settings: Settings

    @property
    def listing(self) -> DirectoryData:
        return read_directory(self.root, self.settings.directory)

    def attributes(self, connection: sa.Connection, tenant: str, name: str, now: datetime) -> dict[str, str]:
        """Return a user's attributes, taken first from the directory, then their newest token, then their API keys."""
        found = {}
        if actor := find_actor(connection, tenant, name):
            signed_in = connection.execute(sa.select(tables.sign_ins.c.attributes).filter_by(id=actor)).first()
            found = named_alike(attributes_on_keys(connection, actor, now))
            found |= named_alike(recorded_attributes(signed_in)) if signed_in else {}
        return self._listed(tenant, name, found)

    def _as_voter(self, connection: sa.Connection, tenant: str, name: str, now: datetime) -> dict[str, str]:
        """Return the attributes, such as department, that count in a user's votes. Expired sign-ins give none."""
        actor = find_actor(connection, tenant, name)
        return self._listed(tenant, name, named_alike(attributes_held(connection, actor, now)) if actor else {})

    def _listed(self, tenant: str, name: str, found: dict[str, str]) -> dict[str, str]:
        if (listing := self.listing).error:
            return {}
        return {key: value for key, value in (found | listing.people.get((tenant, name), {})).items() if key and value}

    def value_of(self, connection: sa.Connection, tenant: str, now: datetime, name: str, attribute: str) -> str | None:
        return self.attributes(connection, tenant, name, now).get(attribute)

    def follow(self, connection: sa.Connection, route: Route, requester: User, now: datetime) -> Route:
        interested, tenant = tuple(filter(None, (requester.id, requester.via))), requester.tenant
        return follow(route, interested, self.listing, tenant, partial(self.value_of, connection, tenant, now))

    def voter_identities(
        self, connection: sa.Connection, access: Access, user: User, now: datetime, about: Classification = "public"
    ) -> list[Voter]:
        """List the identities a user may vote under: their own, then each absent person whose deputy they are.

        The absent person must be cleared for the classification `about`. Only that person's own roles count, so a
        deputy's deputy gains nothing.
        """
        own = [Voter(user.actor, user.id, user.roles, self._as_voter(connection, user.tenant, user.id, now))]
        if user.via or not self._may_cover(user.roles):
            return own
        rows = queries.covers_in_force(connection, user.tenant, now, deputy=user.id)
        lent = filter(None, (self._lent(connection, access, own[0], row, now) for row in rows))
        return own + [each for each in lent if access.clears(user.model_copy(update={"roles": each.roles}), about)]

    def as_of_now(self, connection: sa.Connection, access: Access, tenant: str, voter: Voter, now: datetime) -> Voter:
        """Return someone who voted on an approval, with current attributes and only the roles that they still hold.

        A deputy keeps the absent person's roles after the appointment ends, unless it was withdrawn.
        """
        held = roles_held(connection, access, tenant, voter.actor, voter.name, now)
        if voter.covering:
            rows = queries.standing_covers(connection, tenant, id=voter.covering.cover) if self._may_cover(held) else ()
            lent = self._lent(connection, access, voter, rows[0], now) if rows else None
            held = lent.roles if lent else ()
        roles = tuple(role for role in voter.roles if role in held)
        return replace(voter, roles=roles, attributes=self._as_voter(connection, tenant, voter.represents, now))

    def _may_cover(self, roles: Iterable[str]) -> bool:
        cover = self.settings.cover
        return cover is not None and any(role in cover.roles or not cover.roles for role in roles)

    def _lent(self, connection: sa.Connection, access: Access, deputy: Voter, row: Any, now: datetime) -> Voter | None:
        if (actor := find_actor(connection, row.tenant, row.absent)) is None:
            return None
        held = roles_held(connection, access, row.tenant, actor, row.absent, now)
        roles = tuple(role for role in row.roles.split() if role in held)
        attributes = self._as_voter(connection, row.tenant, row.absent, now)
        return Voter(deputy.actor, deputy.name, roles, attributes, Covering(cover=row.id, user=row.absent, actor=actor))
