"""Every text in an administrative event is either erasable or known not to be typed."""

import importlib
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

import pawl
from pawl.audit.admin_events import AdminEvent, admin_event_types, extract_texts, insert_texts, note_of
from pawl.audit.events import AuditRead, NoteWritten
from pawl.domain.events import Event, RunErased, event_types
from pawl.domain.values import new_id
from pawl.features.totals.events import TotalEntered
from pawl.gateway.masking.masked_fields import _MASKED
from pawl.runtime.events import SwitchLifted

_ACCOUNT = "user.id user.actor user.tenant user.roles user.attributes user.via"
_PROFILE = "profile.tallies profile.fences profile.makeup"
_FINDING = (
    "finding.version finding.moves.tool finding.examples finding.revisions.name finding.revisions.before "
    "finding.revisions.after finding.revisions.parts"
)
NOT_TYPED = {
    "agent.restored": "agent version replaced file written_out",
    "alert.acknowledged": "alert",
    "alert.acted": "alert switch",
    "alert.raised": f"alert agent summary baseline {_FINDING}",
    "alert.recovered": "alert",
    "alert.updated": f"alert agent summary {_FINDING}",
    "backup.made": "backup",
    "backup.restored": "backup lost_root",
    "baseline.learnt": f"baseline agent version anchor {_PROFILE}",
    "baseline.pinned": f"baseline agent {_PROFILE}",
    "baseline.unpinned": "baseline agent",
    "cover.named": "cover absent deputy roles",
    "cover.withdrawn": "cover",
    "database.moved": "move root",
    "document.added": "document digest collection roles",
    "document.removed": "document",
    "edition.accepted": "edition role proposal",
    "edition.declined": "proposal",
    "edition.proposed": "proposal edition base changed replay opened closed",
    "evaluation.accepted": "evaluation",
    "evaluation.recorded": (
        "evaluation agent agent_version model model_version policy set_name set_digest currency reference results.id"
    ),
    "hold.placed": "hold target",
    "hold.released": "hold",
    "issuer_key.rotated": "current",
    "key.created": f"key key_digest {_ACCOUNT}",
    "key.revoked": "key",
    "knowledge.rebuilt": "model",
    "lesson.decided": "lesson digest",
    "link.created": "link key",
    "memory.deleted": "user items",
    "memory.expired": "items",
    "memory.read": "users items revealed",
    "person.erased": "receipt",
    "policy.mended": "policy",
    "policy.refused": "policy faults",
    "report.filed": "file digest",
    "review.recorded": "review run",
    "sample.drawn": "sample",
    "sample.picked": "sample run outlier",
    "server.met": "server",
    "session.ended": "session",
    "session.started": "session key link",
    "siem.refused": "destination stream",
    "siem.rewound": "destination",
    "signing_key.rotated": "previous current",
    "switch.lifted": "switch",
    "switch.set": "switch target",
    "tool.offered": "server tool version definition",
    "tool.pinned": "server tool version definition",
    "tool.refusals_marked": "tool pin run call",
    "tool.refusals_unmarked": "tool",
    "total.counted": "rule total",
    "total.entered": "rule total amount meters spent_at",
    "user.account_refused": "subjects actor user",
    "user.blocked": "actor user",
    "user.forgotten": "actor",
    "user.linked": f"subject {_ACCOUNT}",
    "user.seen": _ACCOUNT,
    "user.unblocked": "actor user",
    "vault.erased": "supplier",
    "vault.rotated": "current",
    "workspace.loaded": "policy agents tools edition held",
}
"""Besides `by`: ids, digests, users' accounts, what the workspace's files define, and what Pawl words itself."""

NOTE = new_id("note")


def subclasses(base):
    for kind in base.__subclasses__():
        if kind.__module__.startswith("pawl."):
            yield kind
        yield from subclasses(kind)


def text_fields(annotation, path=""):
    if annotation in (str, Any):
        yield path
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield from text_fields(field.annotation, f"{path}.{name}".lstrip("."))
    elif get_origin(annotation) is not Literal:
        for argument in get_args(annotation):
            yield from text_fields(argument, path)


def test_every_event_class_is_declared_under_a_type_of_its_own():
    """If this fails, list the event's module under `events` in its `Feature`."""
    for path in Path(pawl.__file__).parent.rglob("*.py"):
        if re.search(r"^class \w+\(.*Event\):", path.read_text(), re.MULTILINE):
            importlib.import_module(".".join(path.relative_to(Path(pawl.__file__).parents[1]).with_suffix("").parts))

    assert set(subclasses(Event)) - {AdminEvent} == set(event_types().values())


def test_every_event_is_administrative_or_passes_through_masking():
    assert set(event_types().values()) - set(admin_event_types()) - set(_MASKED) == {RunErased, NoteWritten}


def test_every_text_of_an_administrative_event_is_accounted_for():
    """If this fails for a new field that people can type into, add it to `typed_fields`. Otherwise to `NOT_TYPED`."""
    wrong = {}
    for kind in admin_event_types():
        typed = {"query" if path.startswith("query.") else path for path in kind.typed_fields}
        listed = typed | set(NOT_TYPED.get(kind.type, "").split())
        if differing := listed ^ (set(text_fields(kind)) - {"by"}):
            wrong[kind.type] = differing
    assert wrong == {}


def test_texts_leave_an_event_and_return_to_their_places():
    facts = {"rule": "daily", "total": "t", "amount": "5", "meters": ("m",), "spent_at": "now", "by": "op"}
    event = TotalEntered(**facts, party=("Anna", "", "张伟"), reason=new_id("note"))

    stored, texts = extract_texts(event, NOTE)

    assert stored == TotalEntered(**facts, party=(NOTE, "", NOTE), reason=NOTE)
    assert texts == {"party.0": "Anna", "party.2": "张伟", "reason": event.reason}
    assert (note_of(stored), insert_texts(stored, texts)) == (NOTE, event)
    assert insert_texts(stored, {}) == TotalEntered(**facts, party=("(erased)", "", "(erased)"), reason="(erased)")


def test_an_act_with_nothing_typed_needs_no_note():
    evidence = AuditRead(action="evidence", query={"run": f"{new_id('run')}.1", "format": "csv"}, by="audrey")
    for event in (evidence, SwitchLifted(switch="sw_1", by="op")):
        assert extract_texts(event, NOTE) == (event, {})


def test_an_event_that_holds_its_text_itself_reads_as_it_is():
    event = SwitchLifted(switch="sw_1", by="op", reason="See note_1.")
    assert (note_of(event), insert_texts(event, {})) == (None, event)
