"""Administrative acts. Each tenant has one stream of them, and they follow the rules of `events`."""

from datetime import datetime
from typing import Literal

from pawl.domain.classification import Classification
from pawl.domain.events import Event
from pawl.domain.switches import Mode, Scope
from pawl.domain.users import User
from pawl.domain.values import JsonObject


def admin_stream(tenant: str) -> str:
    return f"admin:{tenant}"


class KeyCreated(Event):
    type = "key.created"
    key: str
    key_digest: str
    user: User
    by: str
    expires_at: datetime | None = None


class KeyRevoked(Event):
    type = "key.revoked"
    key: str
    by: str


class UserLinked(Event):
    """The identity provider's subject is this user from now on, whatever it is later called."""

    type = "user.linked"
    subject: str
    """A digest."""
    user: User
    by: str | None = None
    """The admin who said whose account it is, unless it was linked at sign-in."""
    reason: str | None = None


class AccountRefused(Event):
    """An unknown account at the identity provider came with the name of a user who has another."""

    type = "user.account_refused"
    subjects: tuple[str, ...]
    actor: str
    user: str

    @property
    def account(self) -> str:
        """A short id by which people can refer to it."""
        return self.subjects[0][:12]


class ProviderChanged(Event):
    """An admin said that everyone has a new account under their old name. Each user's next one is linked by name."""

    type = "user.provider_changed"
    until: datetime
    reason: str
    by: str


class UserSeen(Event):
    """The roles that a token brought: for the first time, changed, or due to lapse."""

    type = "user.seen"
    user: User
    until: datetime
    first: bool = False


class UserForgotten(Event):
    """The roles that their tokens brought no longer count."""

    type = "user.forgotten"
    actor: str
    by: str


class UserBlocked(Event):
    type = "user.blocked"
    actor: str
    user: str
    by: str


class UserUnblocked(Event):
    type = "user.unblocked"
    actor: str
    user: str
    by: str


class LinkCreated(Event):
    """A link that signs its user in to the console, once."""

    type = "link.created"
    link: str
    key: str | None = None
    by: str
    expires_at: datetime


class SessionStarted(Event):
    """Someone signed in to the console."""

    type = "session.started"
    session: str
    method: Literal["key", "oidc", "link"]
    key: str | None = None
    link: str | None = None
    by: str
    expires_at: datetime


class SessionEnded(Event):
    """Someone signed out of the console. A session that expires, or whose key is revoked, leaves no such event."""

    type = "session.ended"
    session: str
    by: str


class SwitchSet(Event):
    type = "switch.set"
    switch: str
    scope: Scope
    target: str | None = None
    mode: Mode
    reason: str
    by: str


class SwitchLifted(Event):
    type = "switch.lifted"
    switch: str
    by: str
    reason: str = ""


class HoldPlaced(Event):
    type = "hold.placed"
    hold: str
    scope: Literal["tenant", "user", "run"]
    target: str | None = None
    reason: str
    by: str


class HoldReleased(Event):
    type = "hold.released"
    hold: str
    by: str
    reason: str = ""


class AuditRead(Event):
    """Someone searched the audit log, or took a copy of some of it."""

    type = "audit.read"
    action: Literal["search", "export", "evidence", "replay", "report", "access_review", "person"]
    query: dict[str, str] = {}
    by: str


class SigningKeyRotated(Event):
    type = "signing_key.rotated"
    previous: str
    current: str
    by: str


class IssuerKeyRotated(Event):
    type = "issuer_key.rotated"
    current: str
    revoked: bool
    """The earlier keys stopped being published at once."""
    by: str


class VaultKeyRotated(Event):
    type = "vault.rotated"
    current: str
    by: str


class VaultErased(Event):
    """A person's values were looked for and destroyed. Each run that held some says which of its tokens they were."""

    type = "vault.erased"
    supplier: str | None = None
    """Absent when they were chosen by value."""
    values: int
    runs: int
    memories: int = 0
    held: int
    reason: str
    by: str


class BackupMade(Event):
    type = "backup.made"
    backup: str
    by: str


class Restored(Event):
    """The log was put back to a backup. Whatever was sealed after that was made is gone from it."""

    type = "backup.restored"
    backup: str
    made_at: datetime
    size: int
    """Of the tenant's Merkle log in the backup."""
    lost_size: int | None = None
    lost_root: str | None = None
    """With `lost_size`: the newest checkpoint found, if the backup's log does not extend it."""
    erasures_kept: bool = False
    """Every erasure that came after the backup was known, and has been repeated."""
    by: str


class DatabaseMoved(Event):
    """From SQLite to PostgreSQL, with nothing lost. It is the tenant's first event there."""

    type = "database.moved"
    move: str
    size: int
    root: str | None
    """With `size`: the checkpoint that was signed before the move, and verified after it. An empty log has none."""
    by: str


class SiemRefused(Event):
    """A SIEM took other records, and refused this event's even as a bare envelope."""

    type = "siem.refused"
    destination: str
    stream: str
    seq: int


class SiemRewound(Event):
    """Someone had events sent to a SIEM again."""

    type = "siem.rewound"
    destination: str
    since: datetime | None = None
    by: str


class WorkspaceLoaded(Event):
    """The definitions that a server put in force, by version."""

    type = "workspace.loaded"
    policy: str
    agents: dict[str, str]
    tools: dict[str, str]
    edition: str | None = None
    """Under four-eyes."""
    held: dict[str, str] = {}
    """The tools that the server cannot use, because it lacks a variable or a file. Each has the reason."""


class PolicyRefused(Event):
    """A server found faults in the files, and kept the last good version in force. Only in the default tenant."""

    type = "policy.refused"
    policy: str
    """The version that stays in force."""
    faults: tuple[str, ...]


class PolicyMended(Event):
    """The faults are gone: what the files hold is in force."""

    type = "policy.mended"
    policy: str


class ReloadRequested(Event):
    type = "reload.requested"
    by: str


class ReloadAnswered(Event):
    """The server has read the files, and recorded what came of it before this."""

    type = "reload.answered"
    request: int
    """The `seq` of the newest request that it answers."""


class ServerMet(Event):
    """An MCP server listed its tools for the first time. This and the two below are only in the default tenant."""

    type = "server.met"
    server: str


class ToolPinned(Event):
    type = "tool.pinned"
    server: str
    tool: str
    version: str
    definition: JsonObject
    by: str | None = None
    """The admin who accepted it. Absent at first sight of the server."""


class RefusalsMarked(Event):
    """In this tenant, an error that the tool answers with counts as a refusal, and does not put its call in doubt."""

    type = "tool.refusals_marked"
    tool: str
    pin: str
    """The version of the tool's definition that this holds for. It lapses when the server changes the tool."""
    by: str
    run: str
    call: str
    """The doubt from which it was marked."""


class RefusalsUnmarked(Event):
    """The tool's errors put its calls in doubt again."""

    type = "tool.refusals_unmarked"
    tool: str
    by: str


class ToolOffered(Event):
    """A server says something else of a tool than it last did. Without a definition, it no longer offers it."""

    type = "tool.offered"
    server: str
    tool: str
    version: str | None = None
    definition: JsonObject | None = None
    first: bool = False


# Company knowledge. These name documents, and never hold their text.


class DocumentAdded(Event):
    """For the first time, or with other content or other readers than it had."""

    type = "document.added"
    document: str
    name: str
    digest: str
    """The SHA-256 of the file."""
    collection: str
    roles: tuple[str, ...]
    classification: Classification
    by: str


class DocumentRemoved(Event):
    type = "document.removed"
    document: str
    name: str
    by: str


class KnowledgeRebuilt(Event):
    """A rebuild began. From here on the tenant's passages go to this embedding model."""

    type = "knowledge.rebuilt"
    model: str
    by: str


# Long-term memory. These name items, and never hold their text. What a run writes or forgets is in its own stream.


class MemoryRead(Event):
    type = "memory.read"
    users: tuple[str, ...]
    """Whose items they are."""
    items: tuple[str, ...]
    revealed: dict[str, tuple[str, ...]] = {}
    """By item: the tokens whose values were shown."""
    by: str


class MemoryDeleted(Event):
    type = "memory.deleted"
    user: str
    items: tuple[str, ...]
    held: int = 0
    """How many of them a legal hold keeps stored."""
    by: str


class MemoryExpired(Event):
    type = "memory.expired"
    items: tuple[str, ...]
    reason: Literal["unused", "full", "released"]
    """`full` if they made room for another, and `released` if only a legal hold had kept them."""


class LessonDecided(Event):
    type = "lesson.decided"
    lesson: str
    decision: Literal["approve", "reject"]
    digest: str
    """The SHA-256 of its id, key and text, as a compact JSON array."""
    by: str


# The totals that rules limit


class TotalCounted(Event):
    """A new or changed rule's window was filled from the recorded calls, before the rule came into force."""

    type = "total.counted"
    rule: str
    total: str
    calls: int
    unknown: int = 0
    """Calls and restores whose amounts could not be known. Any of them closes the limit."""


class TotalEntered(Event):
    """An operator stated how much was spent in the calls that Pawl could not count."""

    type = "total.entered"
    rule: str
    total: str
    amount: str
    """An exact decimal."""
    party: tuple[str, ...] = ()
    """The values of the rule's `per`, redacted. Without them the amount counts for everyone, and the limit reopens."""
    meters: tuple[str, ...]
    spent_at: str
    """The time from which the amount counts: that of the last call that could not be counted."""
    reason: str
    by: str
