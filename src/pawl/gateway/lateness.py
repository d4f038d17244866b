"""A call that was admitted just before its process froze, and is still to be sent when that wakes."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta

from pawl.audit.journal import Journal, read_entries, replay
from pawl.domain.errors import PawlError, Unavailable
from pawl.domain.events import CallStarted
from pawl.domain.switches import Footprint, strongest
from pawl.gateway.ledger import active_switches

LATE = timedelta(seconds=0.5)
_LOOKS = 3
"""A process that is only overloaded has to send in the end."""


async def is_void(journal: Journal, run_id: str, intent: CallStarted, since: datetime, stop: asyncio.Event) -> bool:
    """Whether its run has been killed, or another driver has given the call up. One that is not late costs nothing."""
    looks = 0
    while looks < _LOOKS and (now := journal.clock()) > since + LATE:
        with suppress(Unavailable):
            if stop.is_set() or not await asyncio.to_thread(_stands, journal, run_id, intent):
                return True
            since, looks = now, looks + 1
            continue
        await asyncio.sleep(LATE.total_seconds())
    return False


def _stands(journal: Journal, run_id: str, intent: CallStarted) -> bool:
    with journal.database.read() as connection:
        entries, switches = read_entries(connection, run_id), active_switches(connection)
    try:
        run = replay(entries)
    except PawlError:  # it has been erased, or lost in a restore
        return False
    call, switch = run.calls.get(intent.call), strongest(switches, Footprint.of(run))
    is_killed = run.ending is not None or (switch is not None and switch.mode == "kill")
    return not is_killed and call is not None and call.stage == "running" and call.attempts == intent.attempt
