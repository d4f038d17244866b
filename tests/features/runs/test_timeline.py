"""Each event of a run is shown in the terminal and in the console, or is left out on purpose."""

import re
from datetime import UTC, datetime
from pathlib import Path

from pawl.domain import events
from pawl.features.runs import timeline, timeline_text

RUN_EVENTS = {kind for kind in events.event_types().values() if kind.__module__.startswith("pawl.domain.")}
SHOWN = RUN_EVENTS - set(timeline.BOOKKEEPING)
STRUCTURE = {
    "run.created",
    "step.began",
    "step.observed",
    "step.thought",
    "call.added",
    "call.proposed",
    "aside.opened",
    "value.filled",
}
"""The console draws these as its steps, calls and side queries, and not as lines within them."""


def test_the_terminal_has_a_case_for_each_event():
    patterns = re.findall(r"(?m)^ +case (.*):$", Path(timeline_text.__file__).read_text())

    assert set(re.findall(r"\.(\w+)\(", " ".join(patterns))) == {kind.__name__ for kind in SHOWN}


def test_the_console_has_a_branch_for_each_event():
    template = (Path(timeline.__file__).parent / "templates" / "timeline.html").read_text()
    branches = set(re.findall(r'if type == "([\w.]+)"', template))

    assert branches | STRUCTURE == {name for name, kind in events.event_types().items() if kind in SHOWN}


def test_the_terminal_says_when_a_call_is_tried_again(capsys):
    postponed = events.CallPostponed(call="call00001", delay=2.5)
    timeline_text.show_entries([timeline.TimelineEntry(datetime(2026, 11, 1, tzinfo=UTC), postponed)])

    assert capsys.readouterr().out.split() == ["waiting", "call00001", "is", "tried", "again", "in", "2.5", "s"]
