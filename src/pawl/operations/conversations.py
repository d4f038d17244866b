"""What a run is shown of the earlier runs of its conversation."""

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.domain.classification import highest
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.domain.values import JsonObject, to_text
from pawl.gateway.carrying import carry
from pawl.gateway.vault import Vault
from pawl.kernel.evaluation import clip
from pawl.storage import tables
from pawl.system import System
from pawl.workspace.agents import Agent

MAX_CHARS = 12_000
"""Of all that is shown. The oldest runs are left out first."""
_PART_CHARS = 4000

_runs = tables.runs.c


def continuing(system: System, caller: User, agent: Agent, key: str) -> JsonObject:
    """Fields for `RunCreated`. The key is made from the caller, and so no name reaches another's conversation.

    Their labels come with their text, so a run that the caller is no longer cleared for is left out.
    """
    query = sa.select(_runs.id, _runs.classification).where(
        _runs.conversation == key, sa.text("conversation IS NOT NULL")
    )
    query = query.where(tables.unindexed(_runs.agent) == agent.name).order_by(_runs.id.desc()).limit(agent.history)
    earlier: list[Run] = []
    history: list[tuple[str, str]] = []
    room = MAX_CHARS
    with system.database.read() as connection:
        for run_id, classification in connection.execute(query).all():
            if not system.access.clears(caller, classification):
                continue
            run = replay(read_entries(connection, run_id))
            exchange = clip(run.created.input, _PART_CHARS), clip(_outcome(run), _PART_CHARS)
            if (room := room - sum(map(len, exchange))) < 0:
                break
            earlier.insert(0, run)
            history.insert(0, carry(exchange, Vault(connection, system.gateway.key_file, run_id).values))
    return {
        "conversation_key": key,
        "history": tuple(history),
        "earlier": tuple(run.id for run in earlier),
        "tainted_history": any(run.tainted for run in earlier),
        "classification": highest([agent.classification, *(run.classification for run in earlier)]),
        "trusted_input": not agent.public and all(run.created.trusted_input for run in earlier),
    }


def _outcome(run: Run) -> str:
    if run.ending and run.ending.status == "succeeded":
        return to_text(run.ending.output)
    sent = [call.tool for call in run.calls.values() if call.may_have_acted]
    called = f" It had already called: {', '.join(sent)}." if sent else ""
    return f"[No answer. That run {'ended as' if run.ending else 'is still'} {run.status}.{called}]"
