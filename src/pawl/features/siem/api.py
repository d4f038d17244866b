"""Routes that show, test and rewind the export of events to a SIEM."""

from fastapi import APIRouter

from pawl.api.dependencies import Body, Caller, SystemDep
from pawl.api.problems import documented
from pawl.features.siem import service
from pawl.features.siem.service import Destination, Destinations, SiemTrial

router = APIRouter(prefix="/siem", tags=["SIEM"])


class Resending(Body):
    since: str | None
    """The time from which events are sent to the SIEM again, such as 2026-03-01T14:30:00Z or 2h.

    Null resends the whole journal.
    """


@router.get("")
def list_destinations(system: SystemDep, caller: Caller) -> Destinations:
    """List the SIEMs that get this tenant's events, and how far behind each is."""
    return service.list_destinations(system, caller)


@router.post("/{name}/test", responses=documented(404))
def test_destination(system: SystemDep, caller: Caller, name: str) -> SiemTrial:
    """Send a test record to a SIEM now, and say whether it was accepted."""
    return service.send_test(system, caller, name)


@router.post("/{name}/resend", responses=documented(404))
def resend_events(system: SystemDep, caller: Caller, name: str, body: Resending) -> Destination:
    """Have the server send a SIEM every event from a given time on again."""
    return service.resend(system, caller, name, body.since)
