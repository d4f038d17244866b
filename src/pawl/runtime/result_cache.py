"""Caching the results of read-only tool calls, for each user separately.

The cache only points into the journal. So a cached result is masked like its run, gets new placeholders in the run that
reuses it, and is gone once the original run, or a value in it, is erased.
"""

from contextlib import suppress
from datetime import datetime, timedelta

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.domain.errors import PawlError
from pawl.domain.placeholders import lost_fields
from pawl.domain.tools import Copy, Outcome, ToolContext
from pawl.domain.values import JsonObject, stamp
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.vault import Vault
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.runtime import tables
from pawl.workspace.tools import Tool


class ResultCache:
    """The cached result of one read-only tool call, keyed by the tool's definition, real arguments, user and roles."""

    def __init__(
        self, gateway: Gateway, keys: VaultKeys, tool: Tool, arguments: JsonObject, context: ToolContext
    ) -> None:
        self._gateway = gateway
        self._run_id = context.run_id
        who = context.tenant, context.user, context.roles
        definition = tool.model_dump(mode="json"), tool.config.code_digest
        self._id = keys.digest("cache", who, definition, sorted(arguments.items()))

    def find(self, seconds: float, since: datetime | None = None, because: str | None = None) -> Outcome | None:
        """Return the tool's cached result if it is at most `seconds` old and not from before `since`. This blocks."""
        oldest = self._gateway.journal.clock() - timedelta(seconds=seconds)
        recent = tables.cache.c.time > stamp(max(oldest, since or oldest))
        with suppress(PawlError), self._gateway.database.read() as connection:
            if row := connection.execute(sa.select(tables.cache).filter_by(id=self._id).where(recent)).first():
                call = replay(read_entries(connection, row.run_id)).calls.get(row.call)
                values = Vault(connection, self._gateway.key_file, row.run_id).values
                is_good = call and call.verdict == "ok" and call.started and not call.remark
                if call and call.outcome and is_good and not lost_fields([call.result, call.outcome.metadata], values):
                    copy = Copy(run=row.run_id, call=row.call, time=row.time, because=because)
                    result, metadata = unmask_for_transfer([call.result, call.outcome.metadata], values)
                    return Outcome(status="ok", result=result, metadata=metadata, copy_of=copy)
        return None

    def note(self, call_id: str, asked_at: datetime) -> None:
        """Cache a call's result by storing where it is in the journal. If this is lost, the tool is called again."""
        row = {"id": self._id, "run_id": self._run_id, "call": call_id, "time": stamp(asked_at)}
        with suppress(PawlError):
            self._gateway.database.submit(lambda transaction: transaction.upsert(tables.cache, row))


def forget_results(connection: sa.Connection, run_id: str) -> None:
    """Remove a run's results from the cache."""
    connection.execute(sa.delete(tables.cache).filter_by(run_id=run_id))
