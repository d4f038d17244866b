"""Adding, finding and removing documents."""

import json
import os
import ssl
import threading

import pytest
import trustme

from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, PawlError, Unavailable
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit import search
from pawl.features.audit.verification import verify_journal
from pawl.features.knowledge import service as knowledge
from pawl.features.knowledge.file_sync import remove_named
from pawl.features.knowledge.ingestion import rebuild
from pawl.features.knowledge.search import HybridIndex, KeywordIndex
from pawl.gateway.identity.callers import local_user
from pawl.workspace.model import WorkspaceError
from tests.features.knowledge.library import EMBEDDINGS, LEAVE, SALARY, Library, QdrantStandIn, embedder
from tests.support.errors import raises_code
from tests.support.tool_server import ToolServer, reply


def test_meaning_and_words_each_find_what_the_other_misses_and_the_rest_finds_nothing(library):
    library.write("leave.md", LEAVE)
    library.write("zh.txt", "出差住宿费每晚上限为600元。".encode("gb18030"))
    library.write("zh2.txt", "会议室通过日历预订。")
    for code in (401, 809):
        library.write(f"{code}.md", f"Error VPN-{code}: restart the client.")
    library.sync()

    assert library.sources("vacation") == ["leave.md"]
    assert library.sources("请问住宿费的上限是多少？") == ["zh.txt"]
    assert library.sources("ｖｐｎ８０９") == ["809.md"]
    assert library.sources("What does error VPN-401 mean?")[0] == "401.md"
    assert library.sources("Who won the championship?") == library.sources("明天会下雨吗") == []


def test_no_keyword_score_depends_on_what_the_reader_may_not_see():
    keywords = KeywordIndex()
    keywords.add("a", "open", "merger plans")
    keywords.add("b", "open", "holiday plans")
    before = keywords.search("merger plans", ["open"], 5)
    keywords.add("c", "closed", "merger merger with Globex")

    assert keywords.search("merger plans", ["open"], 5) == before
    assert list(before) == ["a", "b"]


def test_a_folder_is_kept_in_step_and_one_bad_file_costs_only_itself(library):
    library.bench.settings["knowledge"] = {"max_file_mib": 1}
    for name, content in {"a.md": LEAVE, "b.md": SALARY, "c.txt": "Parking is free.", "sub/d.txt": "Lunch"}.items():
        library.write(name, content)
    assert set(library.sync().values()) == {"added"}
    assert library.sources("salary") == ["b.md"]

    library.write("a.md", LEAVE.replace("25", "30"))
    library.write("c.txt", b"\xff\x00\xff")
    library.write("big.txt", "a " * 2**20)
    (library.folder / "b.md").unlink()
    (library.folder / "link.md").symlink_to(library.bench.root / "pawl.yaml")
    os.mkfifo(library.folder / "pipe.txt")
    for name in ("photo.png", ".git/x.md", "~$lock.docx", os.fsdecode(b"\xb2\xe2.txt")):
        library.write(name, "x")
    library.bench.service.requests.clear()
    reports = library.reports(prune=True)

    assert {name: report.status for name, report in reports.items()} == {
        "a.md": "updated",
        "b.md": "removed",
        "sub/d.txt": "unchanged",
        **dict.fromkeys(("c.txt", "big.txt", "pipe.txt", "??.txt"), "failed"),
        **dict.fromkeys(("link.md", "photo.png"), "skipped"),
    }
    assert "Lunch" not in library.embedded
    assert "larger than 1 MiB" in reports["big.txt"].note
    assert reports["c.txt"].note.endswith("Its earlier version stays.")
    assert (library.sources("salary"), library.sources("parking")) == ([], ["c.txt"])
    assert [each.text for each in knowledge.search(library.bench.system, library.bench.requester, "leave")] == [
        "Employees get 30 days of leave."
    ]


def test_readers_get_only_their_tenants_documents_by_role_and_clearance_and_acts_are_journalled(bench):
    library = Library(bench)
    library.embeddings["ceiling"] = "restricted"
    bench.settings["roles"] = {"hr": {}, "head": {"inherits": ["hr"], "clearance": "confidential"}}
    library.add("open/all.md", f"{SALARY} All.", collection="pay")
    library.add("hr/hr.md", f"{SALARY} HR.", roles=["hr", "legal"])
    library.add("top/top.md", f"{SALARY} Top.", classification="confidential")
    theirs = library.add("globex.md", f"{SALARY} Theirs.", by=local_user(bench.system.gateway, "globex")).document

    def seen(*roles, **options):
        user = bench.user("-".join(roles), *roles, **options)
        listed = {
            each.name.removeprefix("docs/") for each in knowledge.list_documents(bench.system.gateway, user).items
        }
        assert listed == set(library.sources("salary", user))
        return listed

    assert seen("user") == seen("HR", "h") == {"open/all.md"}
    assert seen("legal") == {"open/all.md", "hr/hr.md"}
    assert seen("head") == {"open/all.md", "hr/hr.md", "top/top.md"}
    assert seen("head", tenant="globex") == {"globex.md"}
    assert library.sources("salary", bench.user("hr", "hr"), collection="pay") == ["open/all.md"]
    with raises_code(Forbidden, "permission_denied"):
        library.sync(by=bench.operator)
    with raises_code(NotFound, "document_not_found"):
        knowledge.remove_document(bench.system, bench.admin, theirs.id)

    remove_named(bench.system, bench.admin, [str(library.folder / "hr")])
    events = search.search_events(
        bench.system.gateway, bench.system.settings, bench.admin, search.Search(type="document")
    ).items
    assert seen("legal") == {"open/all.md"}
    assert [event.type for event in events] == ["document.removed"] + ["document.added"] * 3
    assert "engineer" not in json.dumps([event.payload for event in events])
    assert verify_journal(bench.system, bench.admin).ok


def test_adding_again_never_opens_a_document_or_its_folder_to_more_readers(library):
    library.add("hr/a.md", SALARY, roles=["hr"])
    library.write("hr/a.md", f"{SALARY} More.")
    library.write("hr/new/b.md", f"{SALARY} New.")

    assert library.sync() == {"hr/a.md": "updated", "hr/new/b.md": "added"}
    (library.folder / "hr/new").rename(library.folder / "moved")
    assert library.sync("moved") == {"moved/b.md": "added"}
    assert library.sources("salary") == []
    assert library.sync("hr/a.md", roles=[]) == {"hr/a.md": "relabelled"}
    assert library.sources("salary") == ["hr/a.md"]
    library.add("hr/c.md", LEAVE, roles=["legal"])
    assert "differ in their labels" in library.add("hr/d.md", SALARY).note


def test_moving_and_pruning_never_opens_a_restricted_document(library):
    library.add("hr/a.md", SALARY, roles=["hr"])
    library.add("open/leave.md", LEAVE)
    (library.folder / "hr").rename(library.folder / "people")
    library.write("people/a.md", f"{SALARY} Edited.")
    library.write("people/2027/b.md", f"{SALARY} New.")
    assert library.sync(prune=True)["people/2027/b.md"] == "failed"
    assert library.sync(prune=True)["hr/a.md"] == "removed"

    (library.folder / "people/a.md").rename(library.folder / "open/c.md")
    assert [library.sync(prune=True)["open/c.md"] for _ in range(2)] == ["failed", "failed"]
    assert library.sources("salary") == []


def test_a_stale_index_returns_nothing_that_is_removed_or_forbidden(library, monkeypatch):
    gone = library.add("a.md", SALARY).document
    library.add("b.md", f"{SALARY} B.")
    library.add("c.md", f"{SALARY} C.")
    assert len(library.sources("salary")) == 3

    monkeypatch.setattr(HybridIndex, "_catch_up", lambda _: None)
    knowledge.remove_document(library.bench.system, library.bench.admin, gone.id)
    library.sync("b.md", roles=["hr"])

    assert library.sources("salary") == ["c.md"]


def test_a_slow_add_does_not_undo_a_removal(library):
    document = library.add("a.md", SALARY).document

    def meanwhile(request):
        knowledge.remove_document(library.bench.system, library.bench.admin, document.id)
        return embedder()

    library.bench.service.on(EMBEDDINGS, meanwhile)

    with raises_code(Conflict, "changed_meanwhile", match="Someone else"):
        library.add("a.md", LEAVE)
    assert library.sources("leave") == []


def test_searches_side_by_side_with_changes_stay_right(library):
    library.add("leave.md", LEAVE)
    user, found = library.bench.requester, []

    def look():
        found.extend(library.sources("vacation", user) for _ in range(4))

    threads = [threading.Thread(target=look) for _ in range(4)]
    for thread in threads:
        thread.start()
    for number in range(6):  # enough for the index to be compacted
        library.add("pay.md", f"{SALARY} {number}")
        assert library.sources("salary") == ["pay.md"]
    for thread in threads:
        thread.join()

    assert found == [["leave.md"]] * 16


@pytest.mark.parametrize("other", [embedder(seed=1), embedder(size=128)], ids=["weights", "size"])
def test_another_model_under_the_same_name_is_noticed_and_a_rebuild_can_be_taken_up(library, other):
    bench = library.bench
    library.add("leave.md", LEAVE)
    library.add("pay.md", SALARY)
    assert library.sources("vacation") == ["leave.md"]
    bench.service.on(EMBEDDINGS, other, other, other, other, reply({}, 503), other)

    with raises_code(Conflict, "rebuild_required", match="gives other vectors"):
        library.sources("vacation")
    with raises_code(Conflict, "rebuild_required", match="pawl knowledge rebuild"):
        library.add("new.md", "Parking")
    with raises_code(PawlError, "model_error", match="503"):
        rebuild(bench.system, bench.admin)
    with raises_code(Conflict, "rebuild_required", match="half done"):
        library.sources("vacation")
    assert rebuild(bench.system, bench.admin) == 1
    assert library.sources("vacation") == ["leave.md"]


def test_the_embedding_model_sees_no_detected_value_and_nothing_above_its_ceiling(library):
    library.add("ann@corp.test.md", "# Contact bo@corp.test\nThe company card is 4111 1111 1111 1111.")
    refused = library.add("top/merger.md", "The merger", classification="confidential")
    [found] = knowledge.search(library.bench.system, library.bench.requester, "company card of cy@corp.test")

    assert "Raise 'ceiling'" in refused.note
    assert "company card" in library.embedded
    assert not [text for text in ("corp.test", "4111 ", "merger") if text in library.embedded + found.model_dump_json()]


def test_a_faulty_section_is_not_taken_for_the_default_model(library):
    library.embeddings["api_key"] = "${PAWL_TEST_UNSET}"

    with pytest.raises(WorkspaceError, match="PAWL_TEST_UNSET"):
        library.add("leave.md", LEAVE)
    with raises_code(InvalidRequest, "invalid_value", match="Did you mean 'confidential'"):
        library.sync(classification="confidental")


def test_a_restore_brings_removed_documents_back_only_on_request_under_a_live_index(library):
    bench = library.bench
    library.add("leave.md", LEAVE)
    bench.key("ann")
    backup = make_backup(bench.system, bench.root.parent / "backup").path
    remove_named(bench.system, bench.admin, ["docs/leave.md"])
    library.add("pay.md", SALARY)
    assert library.sources("salary vacation") == ["pay.md"]

    done = restore(bench.root, backup, replace=True, keep_keys=True)
    assert (library.sources("salary vacation"), done.erasures.erased) == ([], {"document": 1})

    restore(bench.root, backup, replace=True, keep_keys=True, undo_erasures=True)
    assert (library.sources("vacation"), library.sources("salary")) == (["leave.md"], [])


def test_a_restore_names_the_documents_whose_text_had_been_replaced(library):
    bench = library.bench
    library.add("leave.md", LEAVE)
    library.add("pay.md", SALARY)
    backup = make_backup(bench.system, bench.root.parent / "backup").path
    library.add("leave.md", "Ask your manager.")

    erasures = restore(bench.root, backup, replace=True, keep_keys=True).erasures

    assert (len(erasures.outdated_documents), erasures.erased) == (1, {})


def test_a_qdrant_server_gets_no_text_and_is_filled_again_when_it_loses_its_data(library):
    bench, authority, tls = library.bench, trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    bench.files["ca.pem"] = authority.cert_pem.bytes().decode()
    with ToolServer(tls) as service:
        qdrant = QdrantStandIn(service)
        bench.settings["qdrant"] = {"url": service.url, "api_key": "qdrant-key", "ca_file": "ca.pem"}
        library.add("leave.md", f"{LEAVE}\n# Parking\nFree.\n# Lunch\nAt noon.")
        library.add("hr/pay.md", SALARY, roles=["hr"])
        library.add("theirs.md", LEAVE, by=local_user(bench.system.gateway, "globex"))
        assert (qdrant.count, library.sources("vacation"), library.sources("salary")) == (5, ["leave.md"], [])

        remove_named(bench.system, bench.admin, ["docs/hr/pay.md"])
        rebuild(bench.system, bench.admin)
        assert qdrant.count == 4

        qdrant.client.delete_collection(qdrant.name)
        with raises_code(Unavailable, "vector_store_unavailable", match="404"):
            library.sources("vacation")
        assert library.sources("vacation") == ["leave.md"]
        assert {request.headers["api-key"] for request in service.requests} == {"qdrant-key"}
        assert "Employees" not in json.dumps([request.body for request in service.requests])

        bench.stop()
        del bench.settings["qdrant"]["ca_file"]
        assert library.add("more.md", "Parking").status == "added"
        with raises_code(PawlError, "vector_store_unavailable", match="certificate is not trusted"):
            library.sources("vacation")


def test_a_tenants_documents_can_be_read_whole_and_in_order(library):
    leave = library.add("leave.md", f"{LEAVE}\n\n# Sickness\n\nCall before nine.", roles=["hr"]).document
    note = library.add("note.txt", "No heading.").document
    system = library.bench.system

    assert sorted(knowledge.read_documents(system.gateway, "default"), key=lambda each: each.name) == [
        (
            leave.id,
            "docs/leave.md",
            "./docs/leave.md",
            ["Leave\nEmployees get 25 days of leave.", "Sickness\nCall before nine."],
        ),
        (note.id, "docs/note.txt", "./docs/note.txt", ["No heading."]),
    ]
    assert not list(knowledge.read_documents(system.gateway, "other"))
