"""The tables of the gateway: credentials and sign-ins, quota usage, and the vault of masked values."""

from sqlalchemy import BigInteger, Index, Integer, LargeBinary, Text, UniqueConstraint

from pawl.storage.catalog import Key, Row, RunRows, VaultKeyColumn, column, table_of


class KeyRow(Row, table=True):
    __tablename__ = "keys"
    __table_args__ = (UniqueConstraint("digest", name="keys_digest"), Index("keys_by_actor", "actor"))

    id: str = column(Key, primary_key=True)
    digest: str = column(Key)
    tenant: str = column(Key)
    actor: str = column(Key)
    holder: str = column(Text)
    """The user as JSON, with the roles and attributes that this key carries."""
    created_at: str = column(Key)
    expires_at: str | None = column(Key)
    revoked_at: str | None = column(Key)


class SubjectRow(Row, table=True):
    """The link from an account at the identity provider to a user."""

    __tablename__ = "subjects"

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    actor: str = column(Key)


class SignInRow(Row, table=True):
    """A user's roles and attributes, as recorded from their latest sign-in through the identity provider."""

    __tablename__ = "sign_ins"

    id: str = column(Key, primary_key=True)
    """The user's opaque id in the audit log."""
    tenant: str = column(Key)
    roles: str = column(Key)
    """The user's roles, separated and surrounded by spaces."""
    until: str = column(Key)
    blocked_at: str | None = column(Key)
    newest_token: str | None = column(Key)
    """When the newest OIDC token seen for this user was issued. It cannot be rebuilt from the audit log."""
    attributes: str | None = column(Text)
    """The user's attributes as JSON, if the token had any."""


class SessionRow(Row, table=True):
    """Someone who is signed in to the console, or a link that will sign them in once."""

    __tablename__ = "sessions"

    digest: str = column(Key, primary_key=True)
    kind: str = column(Key)
    tenant: str = column(Key)
    holder: str = column(Text)
    key: str | None = column(Key)
    """The id of the API key that the session depends on, or None after an OIDC sign-in."""
    expires_at: str = column(Key)


class UseRow(Row, table=True):
    """When an API key or a sign-in was last used."""

    __tablename__ = "uses"

    id: str = column(Key, primary_key=True)
    """The id of the API key, or the opaque id of the user who signed in."""
    used_at: str = column(Key)


class CoverRow(Row, table=True):
    """A period in which a deputy may vote on approvals for someone who is away."""

    __tablename__ = "covers"
    __table_args__ = (Index("covers_by_deputy", "tenant", "deputy", "ends_at"),)

    id: str = column(Key, primary_key=True)
    tenant: str = column(Key)
    absent: str = column(Key)
    deputy: str = column(Key)
    roles: str = column(Key)
    """The roles that the deputy may vote with, separated and surrounded by spaces."""
    starts_at: str = column(Key)
    ends_at: str = column(Key)
    named_by: str = column(Key)
    withdrawn_by: str | None = column(Key)
    withdrawn_at: str | None = column(Key)


class UsageRow(Row, table=True):
    """The requests, runs or tokens that count towards one quota until one moment. Erasing runs does not reduce it."""

    __tablename__ = "usage"

    meter: str = column(Key, primary_key=True)
    until: str = column(Key, primary_key=True)
    amount: int = column(BigInteger)


class VaultRow(Row, table=True):
    """The encrypted value behind one placeholder of one run. It cannot be derived from the events."""

    __tablename__ = "vault"
    __table_args__ = (
        Index("vault_by_fingerprint", "fingerprint"),
        Index("vault_by_conversation", "conversation", "kind", "number"),
    )

    run_id: str = column(Key, primary_key=True)
    kind: str = column(Key, primary_key=True)
    number: int = column(Integer, primary_key=True)
    spelling: int = column(Integer, primary_key=True)
    tenant: str = column(Key)
    conversation: str | None = column(Key)
    fingerprint: bytes | None = column(LargeBinary)
    """A keyed digest of the value, by which the conversation's later runs give it the same placeholder."""
    key: str | None = column(Key)
    sealed: bytes | None = column(LargeBinary)
    """The encrypted value, or None once erased. The row stays, so that its number is not reused."""


keys = table_of(KeyRow)
subjects = table_of(SubjectRow)
sign_ins = table_of(SignInRow)
sessions = table_of(SessionRow)
uses = table_of(UseRow)
covers = table_of(CoverRow)
usage = table_of(UsageRow)
vault = table_of(VaultRow)

ERASED_VALUES = RunRows(vault)
VALUE_KEY = VaultKeyColumn(vault.c.key)
