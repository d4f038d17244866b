"""Erasing a person destroys as little as will do, and says truly what remains."""

import gzip
import io
import zipfile

import pytest
import sqlalchemy as sa

from pawl.audit import erasure as audit_erasure
from pawl.audit import tables
from pawl.domain.errors import Forbidden, Gone, InvalidRequest, NotFound
from pawl.features.admin.backup import make_backup
from pawl.features.audit import holds, retention
from pawl.features.audit.search import Search, search_events
from pawl.features.audit.verification import verify_journal
from pawl.features.erasure import service as erasure
from pawl.features.erasure.file_text import searchable_text
from pawl.features.erasure.masked_values import erase_values
from pawl.features.knowledge import service as knowledge
from pawl.features.memory import tables as memory_tables
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.runs.service import open_artifact
from pawl.features.totals import service as totals
from pawl.gateway import tables as gateway_tables
from pawl.gateway.masking import vault
from tests.features.knowledge.library import Library
from tests.proof.test_planted_values import stored_bytes
from tests.support.bench import schema
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json
from tests.support.remembering import plant
from tests.support.tool_server import reply

NAME, EMAIL = "Quilla Zorvath", "qz@corp.test"
CLEAR = "invoice_quilla_zorvath.pdf"
"""No detector takes this for a name."""


def erase(bench, *values, user=None, reason="Request 7", **options):
    return erasure.erase_person(bench.system, bench.admin, values, user, reason, **options)


def ids(groups):
    return {(group.place, group.why) if group.why else group.place: group.ids for group in groups}


def look_up(bench, result, task="Look up order 7.", **options):
    bench.service.on("/lookup", reply(result))
    return bench.run(call("lookup"), say("Done."), task=task, **options).id


def left_in_vault(bench):
    keys = bench.system.gateway.vault_keys()
    with bench.system.database.read() as connection:
        return {
            value.typed
            for row in connection.execute(sa.select(gateway_tables.vault))
            if (value := vault.unseal(keys, row))
        }


@pytest.fixture
def masking(bench):
    """The fields `who`, `first` and `last` of a lookup are masked."""
    bench.tools["lookup"]["result"] = {"mask": dict.fromkeys(("who", "first", "last"), "name")}
    return bench


def test_a_masked_value_goes_alone_and_clear_text_takes_its_run(masking):
    bench = masking
    masked = look_up(bench, [{"who": NAME, "mail": EMAIL}, {"who": "Bob Zorvath", "mail": "bob@corp.test"}])
    split = look_up(bench, {"first": "Quilla", "id": 7, "last": "ZORVATH"})
    clear = look_up(bench, {"file": CLEAR})
    others = look_up(bench, [{"first": "Quilla", "last": "Meier"}, {"first": "Bob", "last": "Zorvath"}])
    theirs = bench.start(CLEAR, user=bench.user("dee", tenant="acme"))

    preview = erase(bench, NAME, EMAIL.upper(), dry_run=True)
    assert (preview.id, bench.events(masked, "values.erased"), bench.view(clear).status) == (None, [], "succeeded")
    receipt = erase(bench, NAME, EMAIL.upper())

    assert (receipt.complete, receipt.inputs) == (True, preview.inputs)
    assert [ids(each.erased) for each in receipt.inputs] == [
        {"run_values": [masked, split], "run": [clear]},
        {"run_values": [masked]},
    ]
    assert bench.events(masked, "values.erased")[0]["tokens"] == ["[EMAIL_1]", "[NAME_1]"]
    assert bench.events(others, "values.erased") == []
    assert runs.get_run(bench.system, bench.user("dee", tenant="acme"), theirs).input == CLEAR
    with raises_code(Gone, "run_erased"):
        bench.view(clear)
    assert verify_journal(bench.system, bench.admin).ok
    assert erase(bench, NAME, EMAIL).erased == []


def test_a_surname_goes_where_the_conversation_has_named_her_and_nowhere_else(sqlite_bench):
    bench = sqlite_bench
    bench.agent["history"] = 1
    bench.tools["lookup"]["result"] = {"mask": {"who": "name"}}
    named = look_up(bench, {"who": NAME}, conversation="main")
    later = look_up(bench, {"tag": "vip-Zorvath"}, conversation="main")
    look_up(bench, {"tag": "vip-Zorvath"}, conversation="other")

    erased = ids(erase(bench, NAME).erased)

    assert (named in erased["run_values"], {*erased["run_values"], *erased.get("run", ())}) == (True, {named, later})


def test_a_word_of_her_name_goes_from_runs_of_the_conversation_that_were_not_shown_the_whole(sqlite_bench):
    bench = sqlite_bench
    bench.agent["history"] = 1
    for task in ("Ms Anna Maria Schmidt called.", "Thanks.", "Go on.", "Anna said yes, and so did Mr Meier."):
        bench.run(say("Done."), task=task, conversation="main")
    assert left_in_vault(bench) == {"Anna Maria Schmidt", "Anna", "Meier"}

    assert ids(erase(bench, "Anna Maria Schmidt").erased).keys() == {"run_values"}
    assert left_in_vault(bench) == {"Meier"}


def test_an_erasure_that_is_cut_short_leaves_the_full_name_to_find_the_rest_by(sqlite_bench):
    bench = sqlite_bench
    bench.agent["history"] = 0
    for task in ("Ms Schmidt called.", "It is Ms Anna Schmidt."):
        bench.run(say("Done."), task=task, conversation="main")

    def interrupt(stage, *_):
        if stage == "erasing":
            raise InterruptedError

    with pytest.raises(InterruptedError):
        erase(bench, "Anna Schmidt", progress=interrupt)
    assert left_in_vault(bench) == {"Anna Schmidt"}
    assert (erase(bench, "Anna Schmidt").complete, left_in_vault(bench)) == (True, set())


def test_the_parts_that_a_model_asked_for_go_with_the_whole(sqlite_bench):
    bench = sqlite_bench
    note = call("note", text="[NAME_1.first] lives in [ADDRESS_1.postcode]")
    bench.run(note, say("Done."), task="Write to Ms Anna Quilla Schmidt at Hauptstraße 5, 10115 Berlin.")
    assert left_in_vault(bench) > {"Anna Quilla", "10115"}

    assert erase(bench, "Anna Schmidt", "Hauptstraße 5").complete
    assert left_in_vault(bench) == set()


def test_archives_are_searched_within_archives_and_one_without_text_is_not_called_searched():
    def zipped(content):
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("member", content)
        return file.getvalue()

    assert NAME in searchable_text(zipped(zipped(gzip.compress(NAME.encode()))))
    assert searchable_text(zipped(b"\x89PNG\0")) is None
    assert searchable_text(zipped(gzip.compress(b"a" * 1001)), room=1000) is None


def test_what_remains_is_named_with_its_cause_and_goes_once_that_is_gone(bench):
    held, free = look_up(bench, CLEAR), look_up(bench, CLEAR)
    hold = holds.place_hold(bench.system.gateway, bench.admin, "run", held, f"Case {CLEAR}")
    waiting = bench.run(call("refund", amount=500), task=f"Refund {EMAIL}").id
    make_backup(bench.system, bench.root.parent / "old.backup") if "database" not in bench.settings else None

    first = erase(bench, NAME, EMAIL)
    assert (first.complete, ids(first.erased).keys(), ids(first.erased)["run"]) == (False, {"run", "note"}, [free])
    assert ids(first.remaining) == {("run_values", "unfinished"): [waiting], ("run", "legal_hold"): [held]}
    assert first.out_of_reach.backups == ("database" not in bench.settings)

    holds.release_hold(bench.system.gateway, bench.admin, hold.id, "")
    control.kill_run(bench.system, bench.admin, waiting, "")
    second = erase(bench, NAME, EMAIL)
    assert (second.complete, ids(second.erased)) == (True, {"run_values": [waiting], "run": [held]})
    recorded = search_events(
        bench.system.gateway, bench.system.settings, bench.admin, Search(type="person.erased")
    ).items
    assert [(hit.payload["receipt"], hit.payload["remaining"]) for hit in recorded] == [
        (second.id, {}),
        (first.id, {"legal_hold": 1, "unfinished": 1}),
    ]


def test_only_what_was_shown_is_destroyed_and_a_new_hold_is_respected(sqlite_bench):
    bench = sqlite_bench
    shown, held = look_up(bench, CLEAR), look_up(bench, EMAIL)
    plan = erasure.plan_erasure(bench.system, bench.admin, [NAME, EMAIL], None)
    new = look_up(bench, CLEAR)
    holds.place_hold(bench.system.gateway, bench.admin, "run", held, "Case 1")

    receipt = erasure.carry_out(bench.system, bench.admin, plan, "Request 7")

    assert ids(receipt.erased) == {"run": [shown]}
    assert ids(receipt.remaining) == {("run_values", "legal_hold"): [held], ("run", "not_erased"): [new]}


def test_pawls_own_counters_and_ids_are_not_taken_for_a_number(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["timeout"] = 48213
    counted, numbered = look_up(bench, "ok"), look_up(bench, {"customer": 48213})

    assert bench.events(counted, "call.started")[0]["timeout"] == 48213
    assert ids(erase(bench, "48213").erased) == {"run": [numbered]}


def test_memory_loses_a_value_or_the_whole_item(sqlite_bench):
    bench = sqlite_bench
    run_id = bench.run(say("Done.")).id
    masked, clear, other = (plant(bench, run_id, text) for text in (f"Write to {EMAIL}", f"See {CLEAR}", "Likes tea"))

    assert ids(erase(bench, NAME, EMAIL).erased) == {"memory_values": [masked], "memory": [clear]}
    with bench.system.database.read() as connection:
        left = connection.execute(
            sa.select(memory_tables.memories.c.id, memory_tables.memories.c.sealed).order_by("id")
        ).all()
    assert left == [(masked, None), (other, None)]


def test_files_are_searched_and_a_picture_goes_only_from_a_run_that_names_her(sqlite_bench):
    bench, word = sqlite_bench, io.BytesIO()
    with zipfile.ZipFile(word, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "<w:p><w:t>Quilla Zor</w:t><w:t>vath</w:t></w:p>")

    def fetch(content, media_type, task="Fetch it."):
        bench.service.on("/lookup", reply(content, headers={"Content-Type": media_type}))
        run = bench.run(call("lookup"), say("Done."), task=task)
        return run.id, run.artifacts[0].id

    picture = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
    letter, hers = fetch(word.getvalue(), "application/zip"), fetch(picture, "image/png", f"For {EMAIL}")
    unrelated = fetch(picture, "image/png")
    receipt = erase(bench, NAME, EMAIL)

    assert ids(receipt.erased) == {"run_values": [hers[0]], "artifact": ["/".join(letter), "/".join(hers)]}
    assert (receipt.complete, receipt.out_of_reach.files) == (True, 1)
    assert open_artifact(bench.system, bench.requester, *unrelated).content == picture
    for gone in (letter, hers):
        with raises_code(Gone, "artifact_unreadable", match="It was erased"):
            open_artifact(bench.system, bench.requester, *gone)


def test_a_user_loses_their_runs_and_memory_and_the_record_of_their_acts_remains(bench):
    quilla = bench.user("quilla.zorvath", "user", "approver")
    own, approved = bench.run(say("Done."), user=quilla).id, bench.run(call("refund", amount=500), say("Done."))
    item = plant(bench, own, "Likes tea", user=quilla)
    bench.decide(approved.approvals[0], by=quilla)
    bench.settle(approved.id)

    assert erase(bench, NAME, dry_run=True).erased == []
    receipt = erase(bench, user="Quilla.Zorvath")

    assert (receipt.complete, ids(receipt.erased)) == (False, {"run": [own], "memory": [item]})
    assert ids(receipt.remaining) == {("account", "permanent"): [approved.id, quilla.actor]}
    assert "uilla" not in receipt.model_dump_json()
    assert verify_journal(bench.system, bench.admin).ok


def test_the_reason_for_an_earlier_erasure_can_be_erased(bench):
    run_id = bench.run(say("Done.")).id
    retention.erase_run(bench.system.gateway, bench.admin, run_id, f"See {CLEAR}")

    receipt = erase(bench, NAME, reason="ZORVATH asked, and so did quilla zorvath")

    assert (receipt.complete, ids(receipt.erased)) == (True, {"note": [run_id]})
    reasons = search_events(
        bench.system.gateway, bench.system.settings, bench.admin, Search(type="run.erased", run=run_id)
    ).items
    assert [hit.payload and hit.payload["reason"] for hit in reasons] == ["[erased] asked, and so did [erased]", None]
    assert verify_journal(bench.system, bench.admin).ok


def test_a_search_for_her_surname_alone_is_erased(sqlite_bench):
    bench = sqlite_bench
    for text in ("zorvath", "Zorvath Logistics"):
        search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(text=text))

    assert erase(bench, NAME).complete
    searches = search_events(bench.system.gateway, bench.system.settings, bench.admin, Search(type="audit.read")).items
    texts = [hit.payload["query"].get("text") for hit in searches]
    assert list(filter(None, texts)) == ["Zorvath Logistics", "(erased)"]


def test_the_companys_own_files_and_definitions_are_reported_and_left(sqlite_bench):
    bench = sqlite_bench
    bench.agent["instructions"] = f"Be kind to {NAME}."
    bench.files["evals/quilla-zorvath.txt"] = "Cases"
    bench.run(say("Done."))

    remaining = ids(erase(bench, NAME).remaining)

    assert remaining.keys() == {("definition", "permanent"), ("workspace_file", "company_document")}
    assert remaining["workspace_file", "company_document"] == ["evals/[erased].txt"]


@pytest.mark.parametrize(
    ("values", "user", "error", "words"),
    [
        ([], None, InvalidRequest, "Give something"),
        ([NAME, "Li"], None, InvalidRequest, "Value 2 is too short"),
        ([NAME, "E-Mail"], None, InvalidRequest, "Value 2 looks like a heading"),
        (["姓名"], None, InvalidRequest, "heading"),
        (["1234"], None, InvalidRequest, "5 digits"),
        (["*"], None, InvalidRequest, "too short"),
        ([" "], None, InvalidRequest, "empty"),
        (["x" * 501], None, InvalidRequest, "limit is 500"),
        ([NAME] * 101, None, InvalidRequest, "more than 100"),
        ([], "nobody", NotFound, "no user"),
    ],
)
def test_bad_input_is_refused(sqlite_bench, values, user, error, words):
    with pytest.raises(error, match=words):
        erase(sqlite_bench, *values, user=user)


def test_it_takes_an_admin_and_a_reason(sqlite_bench):
    bench = sqlite_bench
    with raises_code(Forbidden, "permission_denied"):
        erasure.erase_person(bench.system, bench.user("audrey", "auditor"), [NAME], None, "", dry_run=True)
    with raises_code(InvalidRequest, "value_required", match="reason is empty"):
        erase(bench, NAME, reason=" ")


@pytest.mark.parametrize("stray", [None, "text", "row"])
def test_sqlites_file_is_rewritten_only_if_its_unused_space_holds_something_erased(sqlite_bench, stray):
    bench = sqlite_bench
    run_id, file = look_up(bench, {"mail": EMAIL}), bench.system.state / "pawl.db"
    leftover = {None: b"nobody's text", "text": b"Ms Zorvath", "row": run_id.encode() + b"\1ciphertext"}[stray]
    bench.stop()
    content = bytearray(file.read_bytes())
    empty_page = next(at for at in range(4096, len(content), 4096) if content[at : at + 5] == b"\x0d\0\0\0\0")
    content[empty_page + 100 : empty_page + 100 + len(leftover)] = leftover
    file.write_bytes(content)

    assert erase(bench, NAME, EMAIL).complete
    bench.stop()
    assert (leftover in file.read_bytes()) == (stray is None)


def test_a_long_read_makes_it_incomplete(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    monkeypatch.setattr(audit_erasure, "PATIENCE_SECONDS", 0.1)
    look_up(bench, CLEAR)
    with bench.system.database.read() as connection:
        connection.execute(sa.select(tables.events)).first()
        receipt = erase(bench, NAME)

    assert (receipt.complete, receipt.purged, receipt.remaining) == (False, False, [])
    assert erase(bench, NAME).complete


def test_erasing_only_masked_values_lists_the_rest_and_exits_with_1(sqlite_bench):
    bench = sqlite_bench
    bench.tools["lookup"]["parameters"] = schema()
    both = look_up(bench, {"file": CLEAR, "tel": "+49 171 2345678"})
    values = ("--value", NAME, "--value", "0171/2345678")

    assert erase_values(bench.system, bench.admin, "", values=values[1::2], dry_run=True).values == 1
    done = pawl(bench.root, "vault", "erase", *values, "--reason", "Request 7", exits=1)
    assert ("1 value" in done.stdout, f"1 whole run: {both}" in done.stdout) == (True, True)
    assert bench.events(both, "values.erased")[0]["tokens"] == ["[PHONE_1]"]


def test_the_command_shows_asks_and_reports(sqlite_bench):
    bench = sqlite_bench
    held, free = look_up(bench, CLEAR), look_up(bench, CLEAR)
    hold = holds.place_hold(bench.system.gateway, bench.admin, "run", held, "Case 1")
    command = ("erase", "--value", NAME, "--reason", "Request 7")

    assert f"would erase   1 whole run: {free}" in pawl(bench.root, *command, "--dry-run").stdout
    for answer in ("", "n\n"):
        refused = pawl(bench.root, *command, stdin=answer, exits=1)
        assert (free in refused.stderr, "Nothing was erased" in refused.stderr) == (True, True)
    assert bench.view(free).status == "succeeded"
    done = pawl(bench.root, *command, stdin="y\n", exits=1)
    assert (f"remains       1 whole run: {held}" in done.stdout, "legal hold" in done.stdout) == (True, True)
    assert "Zorvath" not in done.stdout + done.stderr

    holds.release_hold(bench.system.gateway, bench.admin, hold.id, "")
    piped = ("erase", "--value", "-", "--reason", "Request 7")
    assert "--yes" in pawl(bench.root, *piped, stdin=NAME, exits=2).stderr
    assert pawl_json(bench.root, *piped, "--yes", stdin=f"\ufeff{NAME};\r\n;\r\n\r\n")["erased"][0]["ids"] == [held]


def test_a_totals_party_and_a_removed_documents_name_are_erased_and_the_total_still_counts(sqlite_bench):
    bench, library = sqlite_bench, Library(sqlite_bench)
    retention.erase_run(bench.system.gateway, bench.admin, bench.run(call("refund", amount=5), say("Done.")).id, "Old")
    total = {"sum": "args.amount", "per": "args.to", "within": "7d", "above": 100}
    bench.rules.append({"id": "per-payee", "tools": ["refund"], "total": total, "decision": "deny"})
    bench.restart()  # the new total cannot count the erased refund, so it takes figures
    totals.enter_figure(bench.system, bench.admin, "per-payee", "70", "Bank statement", [CLEAR])
    totals.enter_figure(bench.system, bench.admin, "per-payee", "0", "Nobody else", [])
    document = library.add("quilla_zorvath.md", "A letter.").document
    knowledge.remove_document(bench.system, bench.admin, document.id)

    assert erase(bench, NAME).complete
    assert b"zorvath" not in stored_bytes(bench.system).lower()
    for amount in (35, 25):
        bench.run(call("refund", amount=amount, to=CLEAR), say("Done."))
    assert [body["amount"] for body in bench.sent("refund")] == [5, 25]


def test_an_agent_that_has_her_first_name_does_not_cost_the_whole_run(sqlite_bench):
    bench = sqlite_bench
    bench.agent["name"] = "quilla"
    run = bench.run(say("Done."), task=f"Write to Ms {NAME}.", agent="quilla")

    assert ids(erase(bench, NAME).erased) == {"run_values": [run.id]}
