"""A server and two workers, as real processes. The tests share them, and each leaves them as it found them."""

import json
import shutil
import threading
from contextlib import contextmanager

import httpx2
import openai
import pytest

from pawl.features.audit.verification import verify_journal
from pawl.features.policy.service import policy_status
from pawl.runtime.cluster.worker import CLUSTER_JOBS
from pawl.runtime.editions import last_load
from pawl.runtime.serving import describe_servers
from pawl.storage import locks
from tests.support import model_server, tool_server
from tests.support.bench import Bench, until
from tests.support.cluster import Cluster, freeze, thaw
from tests.support.model_server import ModelServer, call, chunk, say
from tests.support.postgres import Postgres
from tests.support.processes import pawl
from tests.support.tool_server import ToolServer

pytestmark = pytest.mark.xdist_group("cluster")


def obey(request):
    """A task is the one call to make."""
    messages = request["messages"]
    tool, arguments = json.loads(next(message["content"] for message in messages if message["role"] == "user"))
    return say("Done.") if messages[-1]["role"] == "tool" else call(tool, **arguments)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres):
    with ModelServer() as model, ToolServer() as service:
        bench = Bench(tmp_path_factory.mktemp("cluster") / "workspace", model, service, postgres.new_database())
        bench.settings |= {
            "max_active_runs": 1,
            "chat": {"lead_in": 0},
            "quotas": [{"per": "user", "names": ["rationed"], "requests": "3/h"}],
        }
        bench.add_tool("flaky", "read", rest={"after": 1, "for": "1h"})
        bench.tools["refund"]["timeout"] = "5m"
        with Cluster(bench, workers=2) as cluster:
            yield cluster
            assert verify_journal(bench.system, bench.admin).ok
            assert not [member.log for member in (cluster.server, *cluster.workers) if "Traceback" in member.log]
        bench.stop()


@pytest.fixture
def cluster(running):
    running.bench.model.respond = obey
    running.bench.service.requests.clear()
    running.bench.service.disconnected.clear()
    running.bench.service.on("/refund", tool_server.OK)
    return running


def client(cluster, name="ann", *roles):
    return cluster.server.client(cluster.bench.key(name, *roles))


def start(cluster, tool, **arguments):
    with client(cluster) as ann:
        return ann.start_run("support", json.dumps([tool, arguments])).id


def reaches(cluster, run_id, status):
    return until(lambda: (run := cluster.bench.view(run_id)).status == status and run)


def in_a_refund(cluster, release, amount=1):
    """A run whose refund the service is holding. It fills its worker, so the next goes to the other."""
    cluster.bench.service.on("/refund", tool_server.hold(release))
    run_id = start(cluster, "refund", amount=amount)
    until(lambda: {"amount": amount} in cluster.bench.sent("refund"))
    return run_id


@contextmanager
def frozen(worker):
    freeze(worker)
    try:
        yield
    finally:
        thaw(worker)


def test_a_run_is_started_approved_and_followed_through_a_server_that_advances_nothing(cluster):
    run_id = start(cluster, "refund", amount=500)
    [approval] = reaches(cluster, run_id, "waiting_approval").approvals
    until(lambda: not cluster.sql("SELECT 1 FROM procrastinate_jobs WHERE lock = %s", run_id))

    with client(cluster, "bo", "approver") as bo, client(cluster) as ann:
        bo.decide(approval, "approve")
        assert [event.type for event in ann.events(run_id)][-1] == "run.ended"

    assert cluster.bench.sent("refund") == [{"amount": 500}]
    assert cluster.sql("SELECT epoch FROM runs WHERE id = %s", run_id) == [(2,)]  # a job before the wait, and one after


def test_a_worker_answers_probes_and_metrics_and_nothing_else(cluster):
    headers = {"Authorization": f"Bearer {cluster.bench.key('olga', 'operator').key}"}
    paths = ("/healthz", "/readyz", "/metrics", "/v1/runs", "/console/", "/openapi.json")

    answers = [httpx2.get(cluster.workers[0].url + path, headers=headers, trust_env=False) for path in paths]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 404, 404, 404]
    until(
        lambda: (
            describe_servers(cluster.bench.system.database, cluster.bench.system.state)
            == (True, "3 are running, 2 of them with a worker.")
        )
    )


def test_a_quota_of_requests_counts_those_to_every_process(cluster):
    headers = {"Authorization": f"Bearer {cluster.bench.key('rationed', 'operator').key}"}
    members = [cluster.server, *cluster.workers, cluster.server]

    answers = [httpx2.get(f"{member.url}/metrics", headers=headers, trust_env=False) for member in members]

    assert [answer.status_code for answer in answers] == [200, 200, 200, 429]


def test_a_chat_streams_what_a_model_is_writing_to_a_worker(cluster):
    go_on, opening = threading.Event(), "Dear customer, " + "très bien, " * 150

    def write():
        yield from model_server.events(chunk({"content": opening + "and"})).parts
        go_on.wait()
        yield from model_server.events(chunk({"content": " so on."}, "stop")).parts

    cluster.bench.model.respond = lambda _: model_server.Reply(write())
    key, text = cluster.bench.key("ann").key, ""

    with openai.OpenAI(base_url=f"{cluster.server.url}/v1", api_key=key) as chat:
        messages = [{"role": "user", "content": "Hello."}]
        for piece in chat.chat.completions.create(model="support", messages=messages, stream=True):
            text += (piece.choices and piece.choices[0].delta.content) or ""
            if text.startswith(opening):
                go_on.set()

    assert text == opening + "and so on."


def test_a_tool_that_rests_on_one_worker_rests_on_the_other(cluster):
    cluster.bench.service.on("/flaky", tool_server.reply({}, 503))
    releases = threading.Event(), threading.Event()
    held = [in_a_refund(cluster, release, amount) for amount, release in enumerate(releases)]

    releases[0].set()
    reaches(cluster, start(cluster, "flaky"), "succeeded")
    held.append(in_a_refund(cluster, last := threading.Event(), 2))
    releases[1].set()
    reaches(cluster, start(cluster, "flaky"), "succeeded")
    last.set()

    assert all(reaches(cluster, run_id, "succeeded") for run_id in held)
    assert len(cluster.bench.sent("flaky")) == 1


def test_a_frozen_worker_loses_its_run_and_the_chores_and_on_waking_only_records_what_happened(cluster):
    release = threading.Event()
    runs = [in_a_refund(cluster, release, amount) for amount in (1, 2)]
    sleeper = until(lambda: cluster.holder(CLUSTER_JOBS))
    [run_id] = [each for each in runs if cluster.holder(each) is sleeper]
    with frozen(sleeper):
        release.set()
        cluster.sql(
            "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1 minute' "
            "WHERE id = (SELECT worker_id FROM procrastinate_jobs WHERE lock = %s)",
            run_id,
        )
        reaches(cluster, run_id, "in_doubt")
        until(lambda: cluster.holder(CLUSTER_JOBS) not in (None, sleeper))

    reaches(cluster, run_id, "succeeded")
    until(lambda: "taken for dead" in sleeper.log)
    assert sorted(body["amount"] for body in cluster.bench.sent("refund")) == [1, 2]


def test_a_worker_that_froze_inside_an_admission_does_not_hold_up_a_kill(cluster):
    release, never = threading.Event(), threading.Event()
    stuck, other = in_a_refund(cluster, release, 1), in_a_refund(cluster, never, 2)
    sleeper = cluster.holder(stuck)
    assert cluster.holder(other) not in (None, sleeper)
    with cluster.connect() as blocker, client(cluster, "olga", "operator") as olga:
        blocker.execute("SELECT pg_advisory_lock(%s)", [locks.RUN_TREE.number(stuck)])
        release.set()
        until(lambda: cluster.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        with frozen(sleeper):
            blocker.execute("SELECT pg_advisory_unlock_all()")
            switch = olga.set_switch("all", "kill", "Stop.")
            assert cluster.bench.service.disconnected.wait(30)
        until(lambda: cluster.bench.events(stuck, "call.finished"))
        olga.lift_switch(switch.id)

    assert [cluster.bench.view(each).status for each in (stuck, other)] == ["killed", "killed"]
    assert [event.type for event in cluster.bench.events(stuck)].count("step.observed") == 1


def test_no_process_ends_and_no_call_is_doubted_when_the_database_restarts(cluster, postgres):
    release = threading.Event()
    runs = [in_a_refund(cluster, release, amount) for amount in (1, 2)]

    postgres.stop()
    release.set()
    until(lambda: all("journal unavailable" in worker.log for worker in cluster.workers))
    postgres.start()

    for run_id in [*runs, start(cluster, "lookup")]:
        reaches(cluster, run_id, "succeeded")
        assert not cluster.bench.events(run_id, "call.doubted")


def test_the_newest_policy_judges_everywhere_and_a_process_with_older_files_does_not_bring_them_back(cluster):
    bench, rules = cluster.bench, cluster.folder("server") / "policies/rules.yaml"
    old = policy_status(bench.system.gateway, bench.system.state, bench.admin).version

    shutil.copy(rules, kept := rules.parent.parent / "rules.old")
    rules.write_text(json.dumps({"rules": [rule for rule in bench.rules if rule["id"] != "notes"]}))
    new = until(
        lambda: (
            (version := policy_status(bench.system.gateway, bench.system.state, bench.admin).version) != old and version
        )
    )
    denied = [start(cluster, "note") for _ in range(2)]
    in_flight = in_a_refund(cluster, threading.Event())
    cluster.replace(cluster.holder(in_flight))

    reaches(cluster, in_flight, "in_doubt")
    for run_id in [*denied, *(start(cluster, "note") for _ in range(4))]:
        reaches(cluster, run_id, "succeeded")
        assert [(each["decision"], each["policy_version"]) for each in bench.events(run_id, "call.decided")] == [
            ("deny", new)
        ]
    status = policy_status(bench.system.gateway, bench.system.state, bench.admin)
    assert (status.version, "a later version has replaced" in status.faults[0]) == (new, True)
    assert len(bench.sent("refund")) == 1

    shutil.copy(kept, rules)
    until(lambda: policy_status(bench.system.gateway, bench.system.state, bench.admin).version == old)
    assert not policy_status(bench.system.gateway, bench.system.state, bench.admin).faults


def test_a_tool_that_one_process_loads_is_called_by_workers_whose_files_lack_it(cluster):
    bench, folder, secret = cluster.bench, cluster.folder("server"), "Bearer written-out-in-the-file"
    original = {name: (folder / name).read_text() for name in ("tools/all.yaml", "agents/support.yaml")}
    tools, agent = map(json.loads, original.values())
    wire = bench.tools["lookup"] | {"name": "wire"}
    wire["http"] = wire["http"] | {"headers": {"Authorization": secret}}

    (folder / "tools/all.yaml").write_text(json.dumps([*tools, wire]))
    (folder / "agents/support.yaml").write_text(json.dumps(agent | {"tools": [*agent["tools"], "wire"]}))
    until(lambda: "wire" in loaded_tools(bench))
    run_id = start(cluster, "wire")

    reaches(cluster, run_id, "succeeded")
    assert bench.service.sent("/lookup")[-1].headers["authorization"] == secret
    assert not any(secret.encode() in bytes(sealed or b"") for (sealed,) in cluster.sql("SELECT sealed FROM loads"))
    for name, text in original.items():
        (folder / name).write_text(text)
    until(lambda: "wire" not in loaded_tools(bench))


def test_a_worker_that_cannot_load_the_version_in_force_leaves_its_runs_to_one_that_can(cluster):
    bench, able = cluster.bench, [cluster.folder(name) for name in ("server", cluster.workers[0].name)]
    settings = bench.settings | {"models": bench.settings["models"] | {"big": bench.model_at(bench.model)}}
    original = (agent := able[0] / "agents/support.yaml").read_text()
    for folder in able:
        (folder / "pawl.yaml").write_text(json.dumps(settings))
    agent.write_text(json.dumps(bench.agent | {"model": "big"}))
    until(
        lambda: (
            "unknown model 'big'" in str(policy_status(bench.system.gateway, bench.system.state, bench.admin).faults)
        )
    )

    for run_id in [start(cluster, "lookup") for _ in range(4)]:
        reaches(cluster, run_id, "succeeded")
    agent.write_text(original)
    until(lambda: not policy_status(bench.system.gateway, bench.system.state, bench.admin).faults)


def loaded_tools(bench):
    with bench.system.database.read() as connection:
        return last_load(connection).tools


def test_a_process_without_the_keys_of_the_cluster_is_refused_and_makes_none(cluster):
    stranger = cluster.folder("stranger")
    for name in ("vault.json", "signing.json"):
        (key := stranger / ".pawl/keys" / name).rename(aside := stranger / name)

        assert "needs the same key files" in pawl(stranger, "worker", "--port", "0", exits=1).stderr
        assert not key.exists()
        aside.rename(key)


def test_a_worker_that_is_told_to_stop_finishes_its_call_and_hands_the_run_on(cluster):
    """This comes last, so the worker need not be replaced."""
    release = threading.Event()
    run_id = in_a_refund(cluster, release)
    leaver = cluster.holder(run_id)

    leaver.terminate()
    until(lambda: "draining" in leaver.log)
    release.set()

    assert leaver.process.wait(30) == 0
    reaches(cluster, run_id, "succeeded")
    assert not cluster.bench.events(run_id, "call.doubted")
