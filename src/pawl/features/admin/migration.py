"""Migrating the schema, and moving from SQLite to PostgreSQL. Only the CLI offers this.

A move is one transaction in the destination, in which the log is also verified. Just before that commits, the SQLite
file is closed for good. So wherever a move is interrupted, at most one of the two can be served.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import sqlalchemy as sa

from pawl.audit.database_check import check_database, stored_tenants
from pawl.audit.event_store import EventQuery, events_of, newest_id
from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import Journal
from pawl.audit.sealer import MerkleTree, sealed_tenants
from pawl.audit.statements import Checkpoint, TrustedKeys
from pawl.audit.verification import Claim, LogReport, VerificationReport
from pawl.domain.errors import Conflict, InvalidRequest, PawlError, Unavailable
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen, new_id
from pawl.features.admin.events import DatabaseMoved
from pawl.features.audit import sealing
from pawl.features.audit.witnesses import Witnesses
from pawl.features.knowledge.document_keys import encrypt_old_documents
from pawl.gateway.identity.callers import local_user
from pawl.gateway.masking.vault_keys import vault_key_file
from pawl.runtime.lease import folder_lease, is_taken
from pawl.runtime.signing_key import signer
from pawl.runtime.system import System, state_folder
from pawl.storage import locks, schema
from pawl.storage.archive import replace_all
from pawl.storage.catalog import declared_tables
from pawl.storage.database import Database, Transaction
from pawl.storage.move_record import MovedAway, MoveRecord, cancel_move, find_move, open_exclusively, record_move
from pawl.storage.postgres import parse_url
from pawl.workspace.loader import load_settings
from pawl.workspace.variables import VARIABLE, MissingVariable, supply

_UNMOVED = "Nothing has moved."


class Upgrade(Frozen):
    found: str | None
    revision: str


class CompletedMove(Frozen):
    id: str
    destination: str
    events: int
    checkpoints: list[Checkpoint]
    """Each tenant's last signed tree head in SQLite, against which its log was verified in PostgreSQL."""
    left_behind: Path


def upgrade_schema(root: Path) -> Upgrade:
    """Apply the pending migrations. If the vault's key is available, also encrypt documents that 0.1.0 stored."""
    state, url = state_folder(root), load_settings(root).database
    with closing(schema.connect(url.get_secret_value() if url else None, state / "pawl.db")) as database:
        found = schema.upgrade(database, partial(is_taken, state))
        with suppress(PawlError):  # else a server does it when it starts
            encrypt_old_documents(database, vault_key_file(root, state))
    return Upgrade(found=found, revision=schema.HEAD)


def move_to_postgres(root: Path, url: str) -> CompletedMove:
    """Copy the SQLite database to PostgreSQL and retire the file. After an interruption, call it again.

    `url` may hold `${NAME}` and `${file:PATH}`.
    """
    if load_settings(root).require("audit", "keys").database:
        message = "pawl.yaml names a PostgreSQL database already. Set 'database' only once the move is done."
        raise Conflict(message, code="already_moved")
    url, state = _filled(url, root), state_folder(root)
    destination, file = _address(url), state / "pawl.db"
    if not file.exists():
        message = f"There is no {file} to move. For a new installation, just set 'database' in pawl.yaml."
        raise InvalidRequest(message, code="nothing_to_move")
    with suppress(MovedAway):
        upgrade_schema(root)  # later, this would take the move's own lease for an older server's
    with folder_lease(state, "pawl migrate"), closing(schema.connect(url, file)) as target:
        with open_exclusively(file) as source:
            if (begun := find_move(source)) and (done := _resume(source, target, begun, destination, file)):
                return done
        schema.upgrade(target)
        target.write(partial(_occupy, destination=destination))  # so that a refusal comes before any work
        with System(root) as system:
            job = _DatabaseCopy(
                MoveRecord(new_id("move"), destination),
                Journal(target),
                local_user(system.gateway),
                sealing.seal(system),
                signer(system.gateway).trust,
                sealing.witnesses(system.settings, system.root),
            )
        with open_exclusively(file) as source:
            with _transaction_here(target) as transaction:
                job.run(source, transaction)
            return _finish(source, job.departure, file)


@dataclass
class _DatabaseCopy:
    """Copies every table from SQLite to PostgreSQL and verifies the audit log, in one PostgreSQL transaction."""

    departure: MoveRecord
    journal: Journal
    """The audit journal of the PostgreSQL database being filled."""
    caller: User
    checkpoints: dict[str, Checkpoint]
    trust: TrustedKeys
    witnesses: Witnesses

    def run(self, source: sa.Connection, transaction: Transaction) -> None:
        connection = transaction.connection
        _occupy(transaction, self.departure.destination)
        replace_all(source, connection)
        connection.exec_driver_sql(f"ANALYZE {_all_tables(connection)}")  # or it would plan for empty ones
        tenants = sorted(stored_tenants(connection) | self.checkpoints.keys(), key=str)
        report = VerificationReport.of([self._verify(connection, tenant) for tenant in tenants])
        if not report.ok:
            message = f"The copy does not verify. {report.summary} {_UNMOVED} Run `pawl audit verify`."
            raise Conflict(message, code="copy_not_verified")
        for tenant in sorted(self.checkpoints.keys() | {DEFAULT_TENANT}):
            self._record(transaction, tenant)
        record_move(source, self.departure)

    def _verify(self, connection: sa.Connection, tenant: str) -> LogReport:
        last = self.checkpoints.get(tenant)
        held = [Claim(last, "auditor", "from before the move")] if last else []
        return check_database(connection, tenant, self.trust, self.witnesses.files(tenant) if last else [], held)

    def _record(self, transaction: Transaction, tenant: str) -> None:
        last, (by, actor) = self.checkpoints.get(tenant), self.caller.seen_from(tenant)
        event = DatabaseMoved(move=self.departure.move, size=last.size if last else 0, root=last and last.root, by=by)
        self.journal.append_admin(transaction, tenant, event, actor)


@contextmanager
def _transaction_here(target: Database) -> Iterator[Transaction]:
    """Open a transaction on the calling thread, so that Ctrl-C ends it."""
    try:
        with target.engine.begin() as connection:
            yield Transaction(connection)
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        if isinstance(error, sa.exc.DataError):
            raise PawlError(f"PostgreSQL refused a value: {cause}. Check that it is in UTF8. {_UNMOVED}") from None
        raise Unavailable(f"The move failed: {cause}. Check both databases, and run it again.") from None


def _occupy(transaction: Transaction, destination: str) -> None:
    """Lock the PostgreSQL database being filled until the transaction ends, and check that it has no events yet."""
    connection = transaction.connection
    if not connection.scalar(sa.select(sa.func.pg_try_advisory_xact_lock(locks.LEASE.number()))):
        message = f"{destination} is being served, or moved into. Stop that process, or give another database."
        raise Conflict(message, code="server_running")
    connection.exec_driver_sql(f"LOCK TABLE {_all_tables(connection)}")
    if newest_id(connection):
        raise Conflict(f"{destination} holds a journal already. Give an empty database.", code="database_not_empty")


def _resume(
    source: sa.Connection, target: Database, begun: MoveRecord, destination: str, file: Path
) -> CompletedMove | None:
    """Finish an interrupted move to PostgreSQL.

    If PostgreSQL never committed the copy, make the SQLite file usable again and return None.
    """
    if begun.arrived or begun.destination != destination:
        raise MovedAway(begun)

    def has_arrived(transaction: Transaction) -> bool:
        transaction.lock(locks.LEASE, shared=True)  # its commit may still be under way
        if schema.revision(transaction.connection) is None:
            return False
        return any(
            moved.move == begun.move for moved in events_of(transaction.connection, DEFAULT_TENANT, DatabaseMoved)
        )

    if target.write(has_arrived):
        return _finish(source, begun, file)
    cancel_move(source)
    return None


def _finish(source: sa.Connection, departure: MoveRecord, file: Path) -> CompletedMove:
    record_move(source, departure._replace(arrived=True))
    found = (MerkleTree(source, tenant).latest_checkpoint() for tenant in sorted(sealed_tenants(source)))
    return CompletedMove(
        id=departure.move,
        destination=departure.destination,
        events=EventQuery(ALL_TENANTS).count(source),
        checkpoints=[checkpoint for checkpoint in found if checkpoint],
        left_behind=file,
    )


def _all_tables(connection: sa.Connection) -> str:
    return ", ".join(map(connection.dialect.identifier_preparer.format_table, declared_tables()))


def _filled(url: str, root: Path) -> str:
    try:
        return VARIABLE.sub(lambda found: found[0][1:] if found["escaped"] else supply(found, root).value, url).strip()
    except MissingVariable as error:
        raise InvalidRequest(f"--to cannot be read: {error}", code="invalid_url") from None


def _address(url: str) -> str:
    with suppress(ValueError):
        parsed = parse_url(url)
        if parsed.get_backend_name().lower() in ("postgresql", "postgres") and parsed.database:
            hosts = {key: parsed.query[key] for key in ("host", "port") if key in parsed.query}
            return str(sa.URL.create("postgresql", None, None, parsed.host, parsed.port, parsed.database, hosts))
    message = "--to is not a PostgreSQL URL. Write postgresql://user:password@host/name."
    raise InvalidRequest(message, code="invalid_url")
