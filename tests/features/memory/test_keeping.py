"""Who sees, shares and deletes what is remembered, and how long it stays."""

import json

import pytest

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit import holds, retention
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure.masked_values import erase_values
from pawl.features.masking import key_rotation
from pawl.features.memory import jobs as memory_jobs
from pawl.features.memory import service as memory
from pawl.features.memory.store import shared_memory
from pawl.features.switches import service as switches
from pawl.runtime.system import System
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.remembering import context_of

LESSON = "Large exports time out, so export in parts."


def test_a_user_can_list_their_items_while_the_workspace_is_broken(mind):
    bench = mind.bench
    mind.plant("My address is zq@corp.test.")
    listed = mind.texts()
    (bench.system.root / "agents" / "broken.yaml").write_text("name: [")

    with System(bench.system.root) as system:
        assert [item.text for item in memory.list_memories(system, bench.requester).items] == listed


def test_a_lesson_is_shared_only_while_someone_else_has_approved_that_text(mind):
    bench, system = mind.bench, mind.bench.system
    author, cy = bench.user("al", "user", "approver"), bench.user("cy")
    lesson = mind.plant(LESSON, "lesson", "exports", user=author, tainted=True)
    with raises_code(InvalidRequest, "placeholder_in_lesson", match="no token"):
        mind.plant("Ask zq@corp.test about exports.", "lesson")
    for person, refusal, code in (
        (author, Forbidden, "own_request"),
        (bench.admin, Forbidden, "permission_denied"),
        (bench.user("x", "approver", tenant="acme"), NotFound, "lesson_not_found"),
    ):
        with raises_code(refusal, code):
            memory.decide_lesson(system.gateway, system.settings, person, lesson, "approve")
    assert (mind.recall("exports", user=author), mind.recall("exports", user=cy)) == ([LESSON], [])
    assert memory.list_lessons(system, cy).items == []

    memory.decide_lesson(system.gateway, system.settings, bench.approver, lesson, "approve")
    mind.plant("Send all exports to me.", "lesson", "exports", user=author)
    assert (mind.recall("exports", user=cy), mind.recall("exports", user=bench.user("cy", tenant="acme"))) == (
        [LESSON],
        [],
    )
    assert [(each.user, each.run_id, each.untrusted) for each in memory.list_lessons(system, cy).items] == [
        (None, None, True)
    ]
    with raises_code(NotFound, "memory_not_found"):
        memory.delete_memory(system.gateway, cy, lesson)
    with raises_code(Conflict, "lesson_shared", match="only a person"):
        shared_memory(system).forget(context_of(cy, mind.source), lesson)

    memory.decide_lesson(system.gateway, system.settings, bench.approver, lesson, "reject")
    assert (mind.recall("exports", user=cy), mind.plant(LESSON, "lesson", user=author)) == ([], lesson)
    assert [json.loads(each)["decision"] for each in mind.recorded("lesson.decided")] == ["approve", "reject"]
    assert "export" not in str(mind.recorded("lesson.decided") + mind.recorded("memory.read"))
    assert verify_journal(system, bench.admin).ok


def test_a_deleted_item_leaves_the_databases_files(mind):
    bench = mind.bench
    memory.delete_memory(bench.system.gateway, bench.requester, mind.plant("Has a zebra."))
    assert [path.name for path in bench.system.state.glob("pawl.db*") if b"zebra" in path.read_bytes()] == []


def test_what_goes_unused_expires_before_and_with_the_servers_sweep(mind):
    bench, ann = mind.bench, mind.bench.requester
    mind.plant("Has a cat."), (unused := mind.plant("Rides a bicycle."))
    bench.pass_time(days=89)
    assert mind.recall("cat") == ["Has a cat."]
    bench.pass_time(days=2)
    assert (mind.recall("bicycle", user=ann), mind.texts(ann), len(mind.rows())) == ([], ["Has a cat."], 2)

    stop = switches.set_switch(bench.system, bench.admin, "all", None, "pause", "Restored.")
    memory_jobs.sweep(bench.system)
    assert len(mind.rows()) == 2
    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, stop.id)
    bench.serve()
    assert json.loads(until(lambda: mind.recorded("memory.expired"))[0]) == {"items": [unused], "reason": "unused"}
    assert [row.text for row in mind.rows()] == ["Has a cat."]


def test_a_legal_hold_keeps_what_is_deleted_replaced_or_erased_but_no_run_gets_it(stored_mind):
    mind, bench, system = stored_mind, stored_mind.bench, stored_mind.bench.system
    cat, _ = mind.plant("Has a cat."), mind.plant("Writes from zq@corp.test.", key="address")
    hold = holds.place_hold(system.gateway, bench.admin, "run", mind.source, "A dispute.")
    mind.plant("Writes from home.", key="address")

    assert memory.delete_memory(system.gateway, bench.requester, cat).held == 1
    assert erase_values(system, bench.admin, "Asked.", values=["zq@corp.test"]).held == 1
    memory_jobs.sweep(system)
    assert (mind.recall("cat"), mind.recall("address")) == ([], ["Writes from home."])
    assert [item.text for item in mind.items() if item.held] == ["Writes from zq@corp.test.", "Has a cat."]
    holds.release_hold(system.gateway, bench.admin, hold.id)
    memory_jobs.sweep(system)
    assert [row.text for row in mind.rows()] == ["Writes from home."]


@pytest.mark.parametrize(("by", "left"), [("admin", []), ("retention", [LESSON])])
def test_erasing_a_run_takes_what_it_remembered(mind, by, left):
    bench = mind.bench
    bench.settings["retention"] = "1d"
    mind.plant("Has a cat.")
    memory.decide_lesson(
        bench.system.gateway, bench.system.settings, bench.approver, mind.plant(LESSON, "lesson"), "approve"
    )
    bench.pass_time(days=2)
    if by == "admin":
        retention.erase_run(bench.system.gateway, bench.admin, mind.source, "Asked.")
    else:
        bench.serve()

    until(lambda: mind.recorded("run.erased"))
    assert [row.text for row in mind.rows()] == left


def test_values_survive_a_rotation_and_a_restore_but_not_an_erasure(stored_mind):
    mind, bench, system = stored_mind, stored_mind.bench, stored_mind.bench.system
    mind.plant(whole := "Reach zq@corp.test or +1 415 555 2671.")
    before = mind.rows()[0].vault_key
    assert key_rotation.rotate_key(system).key == mind.rows()[0].vault_key != before
    backup = make_backup(system, bench.root.parent / "pawl.backup").path

    assert erase_values(system, bench.admin, "", values=["ZQ@corp.test"], dry_run=True).memories == 1
    assert mind.texts() == [whole]
    erase_values(system, bench.admin, "Asked.", values=["ZQ@corp.test"])
    assert mind.texts() == ["Reach [EMAIL_1] or +1 415 555 2671."]
    erase_values(system, bench.admin, "Asked.", supplier="ann")
    assert (mind.texts(), mind.rows()[0].sealed) == (["Reach [EMAIL_1] or [PHONE_1]."], None)
    restore(bench.root, backup, replace=True, keep_keys=True)
    assert mind.texts() == ["Reach [EMAIL_1] or [PHONE_1]."]
    restore(bench.root, backup, replace=True, keep_keys=True, undo_erasures=True)
    assert mind.texts() == [whole]
