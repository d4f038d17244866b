"""Keeps a chat from repeating a side effect before its user has been told of the first one.

A new message does not wait for an earlier message's run. The new run sees the earlier task without an answer, so a weak
model may do it again. So may a user who is impatient or whose reply was interrupted.
"""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import tree_ids
from pawl.domain.placeholders import PLACEHOLDER, map_texts, plain_placeholder
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import root_of
from pawl.domain.values import Json, same_json
from pawl.features.chat import queries
from pawl.storage import locks
from pawl.storage.database import Transaction


def is_repeat(transaction: Transaction, run: Run, call: Call) -> bool:
    """Tell whether a tool call would duplicate one from another run of the same chat, unknown to the user.

    The other call has been made already or, if its run is the earlier one, may still be waiting to be made.
    """
    connection, root = transaction.connection, root_of(run.id)
    first_turn = queries.first_turn_of(connection, root)
    if first_turn is None:
        return False
    transaction.lock(locks.CONVERSATION, str(run.created.conversation_key))
    later = queries.overlapping_runs(connection, root, first_turn)
    return any(_same_calls(connection, run.created.unfinished, run, call)) or any(
        other.started for other in _same_calls(connection, later, run, call)
    )


def _same_calls(connection: sa.Connection, run_ids: Sequence[str], run: Run, call: Call) -> Iterator[Call]:
    """Yield the calls with `call`'s tool and arguments, in these runs and their children, that have acted or still can.

    A flow step with constant arguments makes the same call for every task, so doing so for another task is not a
    repeat.
    """
    wanted = _comparable(call.requested)
    is_constant_step = call.purpose == "flow" and call.requested.keys() <= set(call.literal)
    for root in run_ids:
        for run_id in tree_ids(connection, root):
            other_run = replay(read_entries(connection, run_id))
            is_flow_for_another_task = is_constant_step and other_run.created.input != run.created.input
            for other in other_run.calls.values():
                counts = other.verdict is None or (other.took_effect and not is_flow_for_another_task)
                is_live = other.tool == call.tool and counts
                if is_live and any(same_json(_comparable(each), wanted) for each in (other.proposed, other.requested)):
                    yield other


def _comparable(arguments: Json) -> Json:
    """Return arguments in which all spellings of a masked value share one placeholder, to compare calls across runs."""
    return map_texts(arguments, lambda text: PLACEHOLDER.sub(lambda found: plain_placeholder(found[0]), text))
