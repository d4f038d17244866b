"""A call that was admitted just before its process froze, and is still to be sent when that wakes."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

from pawl.audit.journal import Journal, read_entries, replay
from pawl.audit.run_store import is_last_event
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.events import CallStarted
from pawl.domain.switches import RunScope, strongest
from pawl.domain.values import stamp
from pawl.runtime.switch_store import active_switches

LATE = timedelta(seconds=0.5)
_LOOKS = 3
"""A process that is only overloaded has to send in the end."""

# With the time, since a restore can leave another event at the same place.


async def is_stale_admission(
    journal: Journal, run_id: str, intent: CallStarted, seq: int, admitted_at: datetime, stop: asyncio.Event
) -> bool:
    """Whether its run has been killed, or another driver has given the call up. One that is not late costs nothing."""
    since, looks = admitted_at, 0
    while looks < _LOOKS and (now := journal.clock()) > since + LATE:
        with suppress(Unavailable):
            if stop.is_set() or not await asyncio.to_thread(_stands, journal, run_id, intent, seq, admitted_at):
                return True
            since, looks = now, looks + 1
            continue
        await asyncio.sleep(LATE.total_seconds())
    return False


def _stands(journal: Journal, run_id: str, intent: CallStarted, seq: int, admitted_at: datetime) -> bool:
    """Overload makes every call late, so the run is replayed only if something may have happened to it."""
    with journal.database.read() as connection:
        switches = active_switches(connection)
        is_as_admitted = is_last_event(connection, run_id, seq, stamp(admitted_at))
        if is_as_admitted and not any(switch.mode == "kill" for switch in switches):
            return True
        entries = read_entries(connection, run_id)
    try:
        run = replay(entries)
    except PawlError:  # it has been erased, or lost in a restore
        return False
    call, switch = run.calls.get(intent.call), strongest(switches, RunScope.of(run))
    is_killed = run.ending is not None or (switch is not None and switch.mode == "kill")
    return not is_killed and call is not None and call.stage == "running" and call.attempts == intent.attempt
