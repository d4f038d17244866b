"""The administrative events of API keys, accounts, console sessions, approvers' deputies and the vault's key."""

from datetime import datetime
from typing import Literal

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.audit.projections import spaced
from pawl.domain.users import User
from pawl.domain.values import stamp, to_json
from pawl.gateway import tables


class KeyCreated(AdminEvent):
    """An API key was created for a user."""

    type = "key.created"
    table = tables.keys
    key: str
    key_digest: str
    user: User
    by: str
    expires_at: datetime | None = None

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.key,
            digest=self.key_digest,
            tenant=entry.tenant,
            actor=self.user.actor,
            holder=self.user.model_dump_json(),
            created_at=entry.time,
            revoked_at=None,
            expires_at=self.expires_at and stamp(self.expires_at),
        )

    def introduced_user(self) -> User:
        return self.user


class KeyRevoked(AdminEvent):
    """An API key was revoked."""

    type = "key.revoked"
    table = tables.keys
    key: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.key, revoked_at=entry.time)


class UserLinked(AdminEvent):
    """An identity provider's account has been linked to a user. The link survives a renaming of the account."""

    type = "user.linked"
    table = tables.subjects
    typed_fields = ("reason",)
    subject: str
    """A digest of the account's id at the provider."""
    user: User
    by: str | None = None
    """The admin who linked the account. Absent if it was linked automatically at sign-in."""
    reason: str | None = None

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(id=self.subject, tenant=entry.tenant, actor=self.user.actor)

    def introduced_user(self) -> User:
        return self.user


class AccountRefused(AdminEvent):
    """A sign-in was refused: its account is new, but its user name is already linked to a different account."""

    type = "user.account_refused"
    subjects: tuple[str, ...]
    actor: str
    user: str

    @property
    def account(self) -> str:
        """A short id of the identity provider account whose sign-in was refused, for use with `pawl users link`."""
        return self.subjects[0][:12]


class ProviderChanged(AdminEvent):
    """An admin has declared a new identity provider, so each user's next account there is linked by user name."""

    type = "user.provider_changed"
    typed_fields = ("reason",)
    until: datetime
    reason: str
    by: str


class UserSeen(AdminEvent):
    """A user's roles were recorded at sign-in, as they were new or changed, or their record was about to expire."""

    type = "user.seen"
    table = tables.sign_ins
    user: User
    until: datetime
    first: bool = False

    def project(self, entry: Entry) -> RowChange:
        row = {
            "id": self.user.actor,
            "roles": spaced(list(self.user.roles)),
            "until": stamp(self.until),
            "attributes": to_json(self.user.attributes) if self.user.attributes else None,
        }
        if self.first:
            return RowChange.insert(**row, tenant=entry.tenant, blocked_at=None)
        return RowChange.update(**row)


class UserForgotten(AdminEvent):
    """The roles recorded from a user's past sign-ins have been discarded."""

    type = "user.forgotten"
    table = tables.sign_ins
    actor: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.actor, roles=spaced([]), until=entry.time)


class UserBlocked(AdminEvent):
    """A user was blocked."""

    type = "user.blocked"
    table = tables.sign_ins
    actor: str
    user: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.actor, blocked_at=entry.time)


class UserUnblocked(AdminEvent):
    """A user's block was lifted."""

    type = "user.unblocked"
    table = tables.sign_ins
    actor: str
    user: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.actor, blocked_at=None)


class LinkCreated(AdminEvent):
    """A one-time link has been created that signs a user in to the console."""

    type = "link.created"
    link: str
    key: str | None = None
    by: str
    expires_at: datetime


class SessionStarted(AdminEvent):
    """Someone signed in to the console."""

    type = "session.started"
    session: str
    method: Literal["key", "oidc", "link"]
    key: str | None = None
    link: str | None = None
    by: str
    expires_at: datetime


class SessionEnded(AdminEvent):
    """Someone signed out of the console. A session that expires, or whose key is revoked, leaves no such event."""

    type = "session.ended"
    session: str
    by: str


class CoverNamed(AdminEvent):
    """A deputy has been named to vote on approvals for someone who is away."""

    type = "cover.named"
    table = tables.covers
    cover: str
    absent: str
    deputy: str
    roles: tuple[str, ...]
    """The absent person's roles that the deputy may vote with, at most."""
    starts_at: datetime
    ends_at: datetime
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.cover,
            tenant=entry.tenant,
            absent=self.absent,
            deputy=self.deputy,
            starts_at=stamp(self.starts_at),
            ends_at=stamp(self.ends_at),
            named_by=self.by,
            roles=spaced(list(self.roles)),
            withdrawn_by=None,
            withdrawn_at=None,
        )


class CoverWithdrawn(AdminEvent):
    """The naming of a deputy was withdrawn."""

    type = "cover.withdrawn"
    table = tables.covers
    cover: str
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.update(id=self.cover, withdrawn_by=self.by, withdrawn_at=entry.time)


class VaultKeyRotated(AdminEvent):
    """The key that protects the real values behind placeholders was replaced."""

    type = "vault.rotated"
    current: str
    by: str
