"""The real name model: what it finds, how it is installed, and what never waits for it."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.domain.errors import PawlError
from pawl.features.admin.service import check_workspace, init_workspace
from pawl.features.masking import name_model
from pawl.features.runs import control
from pawl.features.switches import service as switches
from pawl.gateway.masking.detection.detector import Detector
from pawl.gateway.masking.detection.name_model import download, files, finder, networks
from pawl.gateway.masking.detection.name_model.networks import in_windows
from pawl.gateway.masking.scanner import Scanner
from pawl.workspace.model import WorkspaceError
from pawl.workspace.sections.masking import Masking
from tests.features.evals.golden import evaluated, write_set
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl_json
from tests.support.tool_server import reply

pytestmark = pytest.mark.xdist_group("name model")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("name-model")
    assert pawl_json(root, "masking", "download", "--to", "model") == {"folder": str(root / "model")}
    return root / "model"


@pytest.fixture(scope="module")
def section(folder):
    return {"presidio": {"model": str(folder), "threads": 1}, "restrict": []}


@pytest.fixture(scope="module")
def detector(section, folder):
    return Detector(Masking.model_validate(section), folder)


@pytest.fixture
def b(sqlite_bench, section):
    sqlite_bench.settings["masking"] = section
    return sqlite_bench


@pytest.fixture
def inferences(monkeypatch):
    """The thread that asked for each run of a network. Clearing `may_go_on` makes the model hang."""

    class Inferences(list):
        may_go_on = threading.Event()

    seen, run = Inferences(), networks.OnnxNetwork.run

    def watched(self, **inputs):
        seen.append(threading.current_thread())
        assert seen.may_go_on.wait(60)
        return run(self, **inputs)

    seen.may_go_on.set()
    monkeypatch.setattr(networks.OnnxNetwork, "run", watched)
    yield seen
    seen.may_go_on.set()


def names(detector, text, label=""):
    return [text[found.start : found.end] for found in detector.find(text, label) if found.kind == "name"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The parcel that Tobias Lindqvist sent to Chicago is late.", ["Tobias Lindqvist"]),
        ("Will said that J. R. O'Brien-Smith was away.", ["Will", "J. R. O'Brien-Smith"]),
        ("the lamp that priya raghunathan bought is broken", ["priya raghunathan"]),
        ("YESTERDAY JOHN SMITH ORDERED TWO ITEMS", ["JOHN SMITH"]),
        ("\ud800\u200b Margaret Wilson wrote to [NAME_1] and margaret@corp.test.", ["Margaret Wilson"]),
        ("昨天欧阳娜娜和王小明去了杭州，买了华为手机。", ["欧阳娜娜", "王小明"]),
        ("陳美玲的訂單已經寄到台北。", ["陳美玲"]),
        ("iPhone 15 Pro 是John Smith和赵敏一起买的。", ["John Smith", "赵敏"]),
        ("Ship the Kindle Paperwhite and two Dyson vacuums to Austin and Berlin.", []),
        ("请查询北京、上海、深圳和张家口的库存。", []),
        ('{"max": 3, "status": "open", "see": "https://corp.test/Maria"}', []),
    ],
)
def test_people_are_found_and_places_and_products_are_not(detector, text, expected):
    assert names(detector, text) == expected


def test_a_field_or_column_of_places_or_products_is_left_readable(detector):
    assert names(detector, "Vera Wang", "seen") == ["Vera Wang"]
    assert names(detector, "Vera Wang", "brand") == []
    assert names(detector, "phone,brand,note\n5550100,Vera Wang,Olga Petrova liked it\n5550101,Hugo Boss,none\n") == [
        "Olga Petrova"
    ]


def test_text_without_a_sentence_end_is_read_to_its_end(detector):
    assert names(detector, "and then the box went to Margaret Wilson " * 30) == ["Margaret Wilson"] * 30
    assert names(detector, "后来这批货交给了王建国，" * 100) == ["王建国"] * 100


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 100), st.integers(7, 30), st.integers(1, 3))
def test_windows_score_each_item_once_and_among_its_neighbours(count, size, margin):
    def score(window):
        assert len(window) <= size
        return [(item, window[0], window[-1]) for item in window]

    scores = in_windows(range(count), score, size, margin)

    assert [item for item, _, _ in scores] == list(range(count))
    assert all(first <= max(0, item - margin) and last >= min(count - 1, item + margin) for item, first, last in scores)


def test_thousands_of_fields_need_few_runs_of_the_model(section, folder, inferences):
    rows = [
        {
            "id": f"ord_{n}",
            "state": "Pending Review",
            "city": f"Town {n}",
            "note": f"Ticket {n} came from Ingrid Bergström",
        }
        for n in range(1000, 3000)
    ]
    scanned = Scanner(lambda: Masking.model_validate(section), folder).scan(rows)

    assert {found.normal for row in scanned for value in row.values() for found in value.findings} == {
        "Ingrid Bergström"
    }
    assert len(inferences) == 1


def test_every_entrance_is_masked_outside_transactions_and_the_event_loop(b, inferences):
    b.service.on("/lookup", reply({"note": "It was Tobias Lindqvist who complained."}))
    refund = call("refund", amount=250, to="whatever Amara Okafor prefers")
    run = b.run(call("lookup"), refund, say("So Henrik Olsen can close it."), task="The lamp of Fatima Haddad broke.")
    edit = {"amount": 200, "to": "whatever Dmitri Volkov prefers"}
    b.decide(run.approvals[0], arguments=edit, comment="It is what Chiara Bianchi agreed.")

    assert b.settle(run.id).status == "succeeded"
    assert b.sent("refund") == [edit]
    kept = json.dumps([b.model.requests, b.events(run.id)], default=str)
    assert [name for name in ("Lindqvist", "Okafor", "Olsen", "Haddad", "Volkov", "Bianchi") if name in kept] == []
    assert {thread.name.rstrip("_0123456789") for thread in inferences} == {
        threading.current_thread().name,
        "pawl-scanner",
    }


@pytest.mark.parametrize("by_switch", [False, True])
def test_a_kill_does_not_wait_for_the_model_and_the_result_is_still_masked(b, inferences, by_switch):
    name = "Rasmus Nygaard" if by_switch else "Leila Farouk"
    b.service.on("/lookup", reply({"note": f"It was {name} who complained."}))
    b.model.script(call("lookup"))
    run_id = b.start()
    inferences.clear()
    inferences.may_go_on.clear()
    b.serve()
    until(lambda: inferences)

    if by_switch:
        switches.set_switch(b.system, b.admin, "tenant", None, "kill", "Marta Kowalska asked.")
    else:
        control.kill_run(b.system, b.admin, run_id, "Marta Kowalska asked.")
    until(lambda: b.view(run_id).status == "killed")
    inferences.may_go_on.set()

    [finished] = until(lambda: b.events(run_id, "call.finished"))
    assert finished["outcome"]["result"] == {"note": "It was [NAME_1] who complained."}


def test_requests_that_wait_for_the_model_leave_the_servers_threads_free(detector, inferences):
    async def crowd():
        limiter = anyio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = 2
        inferences.may_go_on.clear()
        with anyio.fail_after(30):
            async with anyio.create_task_group() as group:
                for name in ("Sven", "Yusuf", "Pablo", "Keiko"):
                    group.start_soon(anyio.to_thread.run_sync, detector.find, f"It was {name} who waited.")
                await anyio.to_thread.run_sync(until, lambda: len(inferences) == 4)
                inferences.may_go_on.set()
        return limiter.total_tokens

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(anyio.run, crowd).result() == 2


def test_init_turns_it_on_only_where_it_is_installed(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(files, "default_folder", lambda: tmp_path / "absent")
    init_workspace(tmp_path / "without", small=True)
    without = check_workspace(tmp_path / "without")
    assert "`pawl masking download`" in name_model.examine_name_model(without)[1]

    monkeypatch.setattr(files, "default_folder", lambda: folder)
    assert "download" not in name_model.examine_name_model(without)[1]
    for example in ("sales", "support", "knowledge"):
        init_workspace(tmp_path / example, small=True, example=example)
        workspace = check_workspace(tmp_path / example)
        assert workspace.settings.masking.presidio
        assert workspace.unrestricted == ("name", "address")


def test_doctor_says_what_is_in_force_while_the_chat_model_is_down(b):
    b.settings["masking"] = b.settings["masking"] | {"regions": ["GB"], "words": [{"kind": "client", "file": "c.txt"}]}
    b.files["c.txt"], b.agent["masking"] = "Acme", {"email": "pass"}
    b.settings["models"]["default"]["base_url"] = b.service.url

    found = {each["subject"]: each for each in pawl_json(b.write(), "doctor", exits=1)["findings"]}

    assert (found["model default"]["ok"], found["name model"]["ok"]) == (False, True)
    assert found["name model"]["detail"].startswith("On: ")
    for part in ("address", "North America, GB", "client (c.txt)", "email in support"):
        assert part in found["masking"]["detail"]


@pytest.mark.parametrize(
    ("setting", "message"), [(True, "is not installed"), ({"model": "en_core_web_sm"}, "spaCy's models cannot be used")]
)
def test_a_missing_model_is_a_fault_and_not_a_download(sqlite_bench, monkeypatch, setting, message):
    monkeypatch.setattr(files, "default_folder", lambda: sqlite_bench.root / "absent")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    sqlite_bench.settings["masking"] = {"presidio": setting}
    with pytest.raises(WorkspaceError, match=f"{message}.*pawl masking download"):
        check_workspace(sqlite_bench.write())


def test_the_makers_are_credited_beside_the_model(folder):
    notice = (folder / "NOTICE.txt").read_text()
    assert all(credit in notice for credit in (download.REPOSITORY, "Baidu", "jieba", "OpenCC"))


def test_damaged_files_are_refused(tmp_path):
    for name in files.FILES:
        (tmp_path / name).write_text("damaged")
    with raises_code(PawlError, "name_model_missing", match="cannot be loaded"):
        finder.NameFinder(Masking.model_validate({"presidio": {"model": "."}}).presidio, tmp_path).load()
    with raises_code(PawlError, "download_failed", match="is not the published"):
        download.install(tmp_path / "new", lambda *_: str(tmp_path / files.FILES[0]))
    assert list((tmp_path / "new").iterdir()) == []


def test_an_evaluation_masks_its_task_and_its_replies_as_a_real_run_would(b):
    b.agent["ask_user"] = True
    b.model.script(call("ask_user", question="Who else?"), say("Done."))
    write_set(b, {"input": "The lamp of Ines Carvalho broke.", "replies": ["It was Viktor Halloran too."]})

    evaluated(b)

    prompt = json.dumps(b.model.requests[-1])
    assert "lamp of [NAME_1]" in prompt
    assert "It was [NAME_2] too" in prompt
