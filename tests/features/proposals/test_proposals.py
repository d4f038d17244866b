"""Four-eyes."""

import threading
from functools import partial

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, PawlError, Unavailable
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit.verification import verify_journal
from pawl.features.policy import enforcement
from pawl.features.policy.service import reload_policy
from pawl.features.proposals import service as proposals
from pawl.features.proposals.service import decide, get_proposal, list_proposals, propose
from pawl.features.switches.service import lift_switch
from pawl.features.tools import service as tools
from tests.console.conftest import site  # noqa: F401
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.notes import PRIVATE, erase_notes, tables_with
from tests.support.processes import pawl, pawl_json

CODE = "from pathlib import Path\nPath(__file__).with_suffix('.ran{n}').touch()\n\ndef stock(item: str) -> int:\n    'Count.'\n    return {n}\n"  # noqa: E501


@pytest.fixture(autouse=True)
def _on(request, monkeypatch):
    for name in ("POLL_SECONDS", "SETTLE_SECONDS"):
        monkeypatch.setattr(enforcement, name, 0.02)
    bench = request.getfixturevalue("bench" if "bench" in request.fixturenames else "sqlite_bench")
    bench.settings["four_eyes"] = {"role": "security"}


def pat(bench):
    return bench.user("pat", "admin", "security")


def sam(bench):
    return bench.user("sam", "security")


def proposed(bench):
    bench.write()
    return propose(bench.system, pat(bench), "Why not.")


def accept(bench, proposal):
    return decide(bench.system, sam(bench), proposal.id, "accept")


def standing(bench):
    return list_proposals(bench.system.gateway, bench.system.root, bench.admin)


def once_set(event, function, *arguments):
    event.wait(30)
    return function(*arguments)


def raise_the_limit(bench, limit=900):
    bench.rule("small")["when"], bench.rule("large")["when"] = f"args.amount <= {limit}", f"args.amount > {limit}"


def test_a_policy_counts_only_once_a_second_person_has_accepted_it_and_only_as_they_saw_it(bench):
    assert bench.run(call("refund", amount=500)).status == "waiting_approval"
    raise_the_limit(bench)
    proposal = proposed(bench)
    raise_the_limit(bench, 9000)
    bench.restart()

    assert not reload_policy(bench.system, bench.admin).changed
    assert bench.run(call("refund", amount=500)).status == "waiting_approval"
    accept(bench, proposal)

    assert bench.run(call("refund", amount=500), say("Done.")).status == "succeeded"
    assert bench.run(call("refund", amount=5000)).status == "waiting_approval"
    assert standing(bench).unaccepted == ["policies/rules.yaml"]
    assert verify_journal(bench.system, bench.admin).ok


def test_no_call_is_admitted_by_the_old_edition_once_the_new_one_is_accepted(bench, monkeypatch):
    monkeypatch.setattr(proposals, "_LOADING_SECONDS", 0)
    monkeypatch.setattr(enforcement, "load_own", partial(once_set, loading := threading.Event(), enforcement.load_own))
    loading.set()
    waiting = bench.run(call("refund", amount=500), say("No."))
    bench.rules.append({"id": "stop", "tools": ["refund"], "decision": "deny"})
    bench.agent["instructions"] = "Refund nothing."
    proposal = proposed(bench)
    loading.clear()

    with raises_code(Unavailable, "server_not_ready", match="calls wait until one has"):
        accept(bench, proposal)
    bench.decide(waiting.approvals[0])
    until(lambda: bench.view(waiting.id).status == "running")
    loading.set()
    bench.settle(waiting.id)
    bench.run(say("Hello."))

    assert (bench.sent("refund"), "Refund nothing." in str(bench.model.requests[-1])) == ([], True)


def test_a_restore_does_not_bring_back_an_edition_that_was_replaced(bench, tmp_path):
    make_backup(bench.serve().system, tmp_path / "morning.backup")
    raise_the_limit(bench, 10)
    accept(bench, proposed(bench))
    bench.stop()

    done = restore(bench.root, tmp_path / "morning.backup", replace=True, keep_keys=True)
    lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, done.switch)

    assert bench.run(call("refund", amount=50)).status == "waiting_approval"
    assert verify_journal(bench.system, bench.admin).ok


def test_it_is_shown_with_its_diff_its_replay_and_its_exposure(sqlite_bench):
    bench = sqlite_bench
    bench.run(call("refund", amount=500))
    raise_the_limit(bench)

    shown = get_proposal(bench.system.gateway, sam(bench), proposed(bench).id)

    assert [line[0] + line[1:].strip() for line in shown.diffs[0].lines if line[0] in "+-"][:2] == [
        '-"when": "args.amount <= 100",',
        '+"when": "args.amount <= 900",',
    ]
    assert [(each.tool, each.before, each.after) for each in shown.replay.changes] == [("refund", "approve", "allow")]
    assert [(each.tool, "900" in each.only_if[0]) for each in shown.opened.effects] == [("refund", True)]
    assert [(each.tool, "100" in each.only_if[0]) for each in shown.closed.effects] == [("refund", True)]
    assert "<= 100" in pawl(bench.root, "proposals", "show", shown.id).stdout.partition("replaces or ends")[2]


def test_a_write_that_is_relabelled_as_a_read_shows_in_the_replay(sqlite_bench):
    bench = sqlite_bench
    bench.rule("large")["effects"] = ["write"]
    del bench.rule("large")["tools"]
    bench.rule("large")["when"] = "tool == 'refund' && args.amount > 100"
    bench.run(call("refund", amount=500))
    bench.tools["refund"]["effect"] = "read"

    assert [(each.before, each.after) for each in proposed(bench).replay.changes] == [("approve", "allow")]


def test_changed_code_is_not_run_before_it_is_accepted_and_then_runs_at_once(sqlite_bench):
    bench = sqlite_bench
    bench.files["tools/stock.yaml"] = {
        "name": "stock",
        "effect": "read",
        "python": "code/stock.py:stock",
        "reveal": ["item"],
    }
    bench.files["code/stock.py"] = CODE.format(n=1)
    bench.agent["tools"].append("stock")

    def counted():
        bench.run(call("stock", item="desk"), say("Done."))
        return "2" in bench.told()

    bench.serve()
    bench.files["code/stock.py"] = CODE.format(n=2)
    bench.restart()
    proposal = proposed(bench)
    assert (counted(), proposal.changed, proposal.needs_restart) == (False, ("code/stock.py",), False)
    assert not (bench.root / "code/stock.ran2").exists()

    accept(bench, proposal)
    assert (counted(), standing(bench).awaits_restart) == (True, False)
    bench.files["code/stock.py"] = "import nowhere\n" + CODE.format(n=3)
    with raises_code(Conflict, "invalid_workspace", match=r"importing code/stock\.py failed"):
        accept(bench, proposed(bench))
    assert (counted(), standing(bench).awaits_restart) == (True, False)


def test_a_webhook_hears_of_it_with_a_link_and_nothing_that_was_written(sqlite_bench):
    bench = sqlite_bench
    bench.settings["console"] = {"url": "https://pawl.test"}
    bench.settings["webhooks"] = [{"name": "chat", "format": "slack", "url": f"{bench.service.url}/chat"}]
    raise_the_limit(bench.serve())

    made = proposed(bench).id

    assert until(lambda: bench.service.sent("/chat"))[0].body["text"].splitlines() == [
        "Pawl: A change to the workspace is waiting for a second person",
        "tenant: default",
        f"proposal id: {made}",
        "role: security",
        f"https://pawl.test/console/proposals/{made}",
    ]


def test_one_person_is_never_both(sqlite_bench):
    bench = sqlite_bench.serve()
    raise_the_limit(bench)
    proposal = proposed(bench)

    for user, words in (
        (pat(bench), "made this proposal"),
        (bench.admin, "tell two people apart"),
        (bench.user("root", "admin"), "takes the role security"),
        (bench.user("sam", "security", "admin", tenant="globex"), "may not see proposals"),
    ):
        with pytest.raises(Forbidden, match=words):
            decide(bench.system, user, proposal.id, "accept")
    with raises_code(Forbidden, "key_required", match="tell two people apart"):
        propose(bench.system, bench.admin, "Mine.")
    bench.revoke("pat")
    with raises_code(Conflict, "proposer_not_admin", match="no longer an admin"):
        accept(bench, proposal)


def test_proposals_are_decided_once_and_an_acceptance_outdates_the_rest(sqlite_bench):
    bench, made = sqlite_bench.serve(), []
    for limit in (200, 300, 400, 500):
        raise_the_limit(bench, limit)
        made.append(proposed(bench))
    with raises_code(Conflict, "nothing_to_propose", match=f"already wait for a second person, as {made[3].id}"):
        proposed(bench)

    decide(bench.system, pat(bench), made[0].id, "reject")
    decide(bench.system, sam(bench), made[1].id, "reject", "Too much.")
    accept(bench, made[3])

    assert [each.status for each in standing(bench).items] == ["accepted", "outdated", "rejected", "withdrawn"]
    for proposal in made:
        with raises_code(Conflict, "proposal_closed", match="shows what waits"):
            accept(bench, proposal)


def test_a_changed_mcp_tool_takes_the_second_persons_role_too(sqlite_bench):
    bench = sqlite_bench.serve()

    for user, words in ((bench.admin, "two people apart"), (bench.user("root", "admin"), "takes the role security")):
        with pytest.raises(Forbidden, match=words):
            tools.accept(bench.system, user, "clock__now", "1")
    with raises_code(NotFound, "tool_not_found", match="No MCP server has"):
        tools.accept(bench.system, pat(bench), "clock__now", "1")


def test_turning_it_off_takes_two_people(sqlite_bench):
    bench = sqlite_bench.serve()
    del bench.settings["four_eyes"]
    raise_the_limit(bench)
    bench.restart()
    assert bench.run(call("refund", amount=500)).status == "waiting_approval"

    proposal = accept(bench, proposed(bench))
    bench.agent["instructions"] = "Be brief."
    bench.restart()

    assert proposal.diffs[-1].lines == ["-four_eyes: {role: security}"]
    assert (standing(bench).role, bench.system.workspace.agents["support"].instructions) == (None, "Be brief.")


def test_files_with_faults_or_credentials_are_refused_and_another_way_of_saving_them_is_no_change(sqlite_bench):
    bench = sqlite_bench.serve()
    rules = bench.root / "policies/rules.yaml"
    rules.write_bytes(rules.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    with raises_code(Conflict, "nothing_to_propose", match="nothing to propose"):
        propose(bench.system, pat(bench), "Saved on Windows.")

    bench.tools["refund"]["http"]["headers"] = {"Authorization": "Bearer 0123456789abcdef"}
    with raises_code(InvalidRequest, "invalid_workspace", match=r"tools/all.yaml:\d+.*credential is written out"):
        proposed(bench)
    bench.agent["tools"].append("refnud")
    with raises_code(InvalidRequest, "invalid_workspace", match=r"agents/support.yaml:\d+.*refnud"):
        proposed(bench)


def test_an_agent_above_the_readers_clearance_stays_unread(sqlite_bench):
    bench = sqlite_bench
    bench.settings["models"]["default"]["ceiling"] = bench.agent["classification"] = "restricted"
    bench.serve().agent["instructions"] = "The merger is on."

    with raises_code(Forbidden, "not_cleared", match="cleared for internal"):
        get_proposal(bench.system.gateway, sam(bench), proposed(bench).id)


def test_an_edition_that_was_changed_in_the_database_is_not_run(sqlite_bench):
    bench = sqlite_bench.serve()
    loosened = sa.func.replace(tables.definitions.c.body, "100", "999")
    change = sa.update(tables.definitions).filter_by(kind="edition").values(body=loosened)
    bench.system.database.write(lambda transaction: transaction.connection.execute(change))
    bench.stop()

    with raises_code(PawlError, "journal_damaged", match="missing or was changed"):
        _ = bench.system.workspace
    assert not verify_journal(bench.system, bench.admin).ok


def test_the_cli_can_mend_an_accepted_edition_that_no_longer_loads(sqlite_bench):
    bench = sqlite_bench.serve()
    keys = bench.key("pat", "admin").key, bench.key("sam", "security").key
    bench.stop()
    bench.settings["models"] = {"big": bench.settings["models"]["default"]}
    bench.agent["model"] = "big"
    bench.write()
    assert "the accepted edition is loaded" in pawl(bench.root, "run", "support", "Hello.", exits=1).stderr

    made = pawl_json(bench.root, "proposals", "new", "--reason", "Renamed.", "--key", keys[0])
    shown = pawl(bench.root, "proposals", "show", made["id"], "--key", keys[1]).stdout
    accepted = pawl(bench.root, "proposals", "accept", made["id"], "--key", keys[1]).stdout

    assert ('+ "model": "big"' in shown, "is accepted" in accepted) == (True, True)
    assert "not loaded yet" in pawl(bench.root, "proposals", "list").stdout
    assert bench.run(say("Hello.")).status == "succeeded"


def test_restoring_an_agent_says_that_it_takes_a_proposal(sqlite_bench):
    bench = sqlite_bench.serve()
    first = bench.system.workspace.agent_snapshots["support"].version
    bench.agent["instructions"] = "Be brief."
    accept(bench, proposed(bench))
    bench.restart()

    assert "`pawl proposals new`" in pawl(bench.root, "agents", "restore", "support", first).stdout


def test_both_people_can_work_in_the_console(site):  # noqa: F811
    bench, proposer, second = site.bench.serve(), site.member("pat", "admin"), site.member("sam", "security")
    (bench.root / "policies/more.yaml").write_text("rules: [] # <script>")

    assert "policies/more.yaml" in site.get("/proposals", by=proposer).text
    address = site.post("/proposals", by=proposer, reason="More.").headers["location"].removeprefix("/console")
    assert "rules: [] # &lt;script&gt;" in site.get(address, by=second).text
    site.post(f"{address}/decision", by=second, decision="accept")

    assert [(each.status, each.decided_by) for each in standing(bench).items] == [("accepted", "sam")]


def test_a_proposals_reason_and_comment_can_be_erased_and_it_stays_in_force(sqlite_bench):
    bench = sqlite_bench
    bench.serve()
    raise_the_limit(bench)
    bench.write()
    proposal = propose(bench.system, pat(bench), f"For {PRIVATE}.")
    accepted = decide(bench.system, sam(bench), proposal.id, "accept", f"{PRIVATE} agrees.")
    assert (accepted.reason, accepted.comment) == (f"For {PRIVATE}.", f"{PRIVATE} agrees.")

    erase_notes(bench)

    erased = get_proposal(bench.system.gateway, bench.admin, proposal.id)
    assert (erased.status, erased.reason, erased.comment) == ("accepted", "(erased)", "(erased)")
    assert bench.run(call("refund", amount=500), say("Done.")).status == "succeeded"
    assert tables_with(bench) == set()
