"""One run inside one transaction: the only way in which anything enters its stream."""

from collections.abc import Iterable
from datetime import datetime
from functools import cached_property

import sqlalchemy as sa
from pydantic_core import PydanticSerializationError

from pawl.audit.journal import RunLog
from pawl.domain.errors import PawlError
from pawl.domain.events import Event, StepThought
from pawl.domain.run import Run
from pawl.domain.switches import Switch
from pawl.domain.users import KERNEL
from pawl.domain.values import digest, storable
from pawl.gateway.access import Access
from pawl.gateway.identity import roles_held
from pawl.gateway.quotas import Quotas
from pawl.storage import tables
from pawl.storage.database import Transaction

_ACTIVE_SWITCHES = sa.select(tables.switches).where(tables.switches.c.lifted_at.is_(None))


def active_switches(connection: sa.Connection) -> list[Switch]:
    return [Switch(**row) for row in connection.execute(_ACTIVE_SWITCHES).mappings()]


class Ledger:
    """What is read here cannot change before what is appended here is committed."""

    def __init__(self, transaction: Transaction, log: RunLog, access: Access, quotas: Quotas) -> None:
        self.transaction = transaction
        self.log = log
        self.appended: list[Event] = []
        self._access = access
        self._quotas = quotas

    @property
    def run(self) -> Run:
        return self.log.run

    @property
    def now(self) -> datetime:
        return self.log.now

    @property
    def epoch(self) -> int:
        return self.log.epoch

    def claim(self) -> None:
        """Take the run over. Whoever drove it before can admit nothing more."""
        self.log.epoch += 1

    def append(self, event: Event, actor: str = KERNEL) -> None:
        try:
            self.log.append(event, actor)
        except PydanticSerializationError:  # broken Unicode must not cost the record of what happened
            event = event.model_validate(storable(event.model_dump()))
            self.log.append(event, actor)
        self.appended.append(event)
        if isinstance(event, StepThought):
            self._quotas.charge(self.transaction, self.run, event.turn.input_tokens + event.turn.output_tokens)

    def over_budget(self) -> str | None:
        """Why the run may not ask its model again, if a token budget forbids it."""
        return self._quotas.exhausted(self.transaction, self.run)

    @cached_property
    def switches(self) -> list[Switch]:
        return active_switches(self.transaction.connection)

    def still_held(self, actor: str, user_id: str, roles: Iterable[str]) -> tuple[str, ...]:
        """Those of `roles` that the user has not lost since."""
        held = roles_held(self.transaction.connection, self._access, self.run.tenant, actor, user_id, self.now)
        return tuple(role for role in roles if role in held)

    def definition(self, version: str) -> str:
        """The kept body of an agent, a tool, a policy or a list of offers."""
        query = sa.select(tables.definitions.c.body).where(tables.definitions.c.version == version)
        body: str | None = self.transaction.connection.scalar(query)
        if body is None or digest(body) != version:
            raise PawlError(f"The definition {version[:12]} is missing or was changed. Run `pawl audit verify`.")
        return body
