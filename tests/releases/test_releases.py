"""What each release stored still opens, and what it offered is still there. Its keys guard only made-up data."""

import copy
import json
import shutil
from datetime import datetime

import pytest

import pawl
from pawl.domain.values import utc_now
from pawl.features.admin.migration import move_to_postgres
from pawl.features.audit.verification import verify_workspace
from pawl.features.memory import service as memory
from pawl.features.runs import service as runs
from tests.releases.keep import FOLDER, addresses
from tests.releases.surface import breaks, documents
from tests.support import processes
from tests.support.model_server import say
from tests.support.postgres import shared_postgres

RELEASES = sorted(path.parent for path in FOLDER.glob("*/facts.json"))


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def kept(release, sqlite_bench, monkeypatch):
    """A bench on a copy of the release's workspace, at the time when that was kept."""
    bench = sqlite_bench
    bench.facts = json.loads((release / "facts.json").read_text())
    shutil.copytree(release / "workspace", bench.root)
    shutil.copytree(release / "state", bench.root / ".pawl")
    for name, address in addresses(bench).items():
        monkeypatch.setenv(name, address)
    bench.write, bench.ahead = lambda: bench.root, datetime.fromisoformat(bench.facts["time"]) - utc_now()
    return bench


def holds(now, then):
    """Later releases may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    return len(now) == len(then) and all(map(holds, now, then)) if isinstance(then, list) else now == then


def test_this_version_is_kept():
    assert pawl.__version__ in [release.name for release in RELEASES]


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_its_database_opens_whole_and_a_waiting_run_goes_on(kept, store):
    if store == "postgres":
        move_to_postgres(kept.root, url := shared_postgres().new_database())
        settings = json.loads((kept.root / "pawl.yaml").read_text())
        (kept.root / "pawl.yaml").write_text(json.dumps(settings | {"database": url}))
    system, facts, auditor = kept.system, kept.facts, kept.user("new", "auditor")
    ann = system.gateway.authenticate(facts["key"])

    for then in facts["runs"]:
        assert holds(runs.get_run(system, auditor, then["id"]).model_dump(mode="json"), then), then["id"]
    assert "ann@example.com" in str(memory.list_memories(system, ann).items)
    kept.model.script(say("Refunded."))
    kept.decide(kept.view(facts["waiting"]).approvals[0], by=kept.user("second", "approver"))

    assert kept.settle(facts["waiting"], ann).status == "succeeded"
    assert [request.body["notify"] for request in kept.service.sent("/refund")] == ["mei@example.com"]
    assert verify_workspace(system).ok


def test_what_it_stored_can_be_searched_and_erased(kept):
    command = ("erase", "--value", "48213", "--reason", "Request 7", "--yes")
    first, second = (processes.pawl_json(kept.root, *command, exits=1) for _ in range(2))

    assert "run" in {group["place"] for group in first["erased"]}
    assert {"legal_hold", "unfinished"} <= {group["why"] for group in first["remaining"]}
    assert (second["erased"], second["remaining"]) == ([], first["remaining"])
    processes.pawl(kept.root, "audit", "verify")


def test_its_export_and_its_evidence_verify(release):
    held = ("--public-key", "public.pem", "--checkpoint", "checkpoint.json")
    for name in ("export.jsonl", "evidence.json"):
        processes.pawl(release, "audit", "verify", name, *held)


def test_its_backup_restores(kept, release):
    shutil.rmtree(kept.root / ".pawl")
    processes.pawl(kept.root, "check")
    processes.pawl(kept.root, "restore", release / "workspace.backup")

    assert len(processes.pawl_json(kept.root, "runs")["items"]) == len(kept.facts["runs"])
    processes.pawl(kept.root, "audit", "verify", "--checkpoint", release / "checkpoint.json")


def test_all_that_it_offered_is_still_offered(release, sqlite_bench):
    for name, now in json.loads(json.dumps(documents(sqlite_bench.system))).items():
        then = json.loads((release / name).read_text())
        assert (name, breaks(then, now, defaults_are_fixed=name == "events.json")) == (name, [])


def test_the_comparison_sees_a_loss_and_a_new_demand_and_allows_an_addition():
    then = json.loads((RELEASES[0] / "openapi.json").read_text())
    now = copy.deepcopy(then)
    now["paths"]["/v1/new"], schemas = now["paths"].pop("/healthz"), now["components"]["schemas"]
    schemas["NewProposal"]["properties"] |= {"optional": {}, "needed": {}}
    schemas["NewProposal"]["required"].append("needed")
    schemas["ProposalDecision"]["properties"]["decision"]["enum"].remove("reject")

    found = [each for each in breaks(then, now) if "/healthz" not in each]

    assert "lost: /healthz exists" in breaks(then, now)
    assert [(each.split()[0], *each.split()[-2:]) for each in found] == [
        ("demands:", "needed", "required"),
        ("lost:", "enum", "'reject'"),
    ]


@pytest.mark.parametrize(
    ("side", "then", "now", "is_broken"),
    [
        ("requestBody", {"maxLength": 9}, {"maxLength": 8}, True),
        ("requestBody", {"maxLength": 9}, {"maxLength": 10}, False),
        ("requestBody", {"minimum": 1}, {}, False),
        ("requestBody", {}, {"minimum": 1}, True),
        ("requestBody", {}, {"enum": ["a"]}, True),
        ("requestBody", {"enum": ["a"]}, {"enum": ["a", "b"]}, False),
        ("requestBody", {"properties": {"default": {}}}, {}, True),
        ("responses", {"type": "string"}, {"anyOf": [{"type": "string"}, {"type": "null"}]}, True),
    ],
)
def test_the_comparison_sees_a_narrower_input_and_an_output_that_may_be_null(side, then, now, is_broken):
    assert bool(breaks({side: then}, {side: now})) == is_broken
