"""compose.yaml, as Compose reads it, and its services as plain processes."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from pawl import Client, __version__
from tests.support.containers import DEPLOY, Container, output_of, program, wait_for
from tests.support.model_server import ModelServer, call, say
from tests.support.opa import rego
from tests.support.ports import free_port
from tests.support.postgres import Postgres
from tests.support.processes import PAWL, environment
from tests.support.tool_server import ToolServer

pytestmark = pytest.mark.xdist_group("compose")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = shutil.ignore_patterns(".env", "secrets", "models", "keys")
    folder = shutil.copytree(DEPLOY, tmp_path_factory.mktemp("compose") / "deploy", ignore=made) / "compose"
    shutil.rmtree(folder / "workspace", ignore_errors=True)
    subprocess.run([folder / "prepare"], env=environment(PATH=f"{Path(PAWL).parent}:{os.environ['PATH']}"), check=True)
    return folder


@pytest.fixture(scope="module")
def project(folder):
    return json.loads(output_of("docker-compose", "config", "--format", "json", cwd=folder, env={}))


def test_only_pawl_is_exposed_and_nothing_else_can_report_home(project):
    services, networks = project["services"], project["networks"]
    outside = {name for name, network in networks.items() if not network.get("internal")}

    assert {name for name, service in services.items() if outside & service["networks"].keys()} == {"server", "worker"}
    published = [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]
    assert published == [("server", "127.0.0.1")]
    assert {name for name, each in services.items() if "models" in each["networks"]} == {"server", "worker", "vllm"}
    assert services["vllm"]["environment"]["VLLM_NO_USAGE_STATS"] == "1"
    assert services["qdrant"]["environment"]["QDRANT__TELEMETRY_DISABLED"] == "true"
    assert "--skip-version-check" in services["opa"]["command"]
    assert services["server"]["image"] == f"pawl:{__version__}"


def test_the_secrets_are_private_and_never_made_twice(folder):
    before = (folder / ".env").read_text()

    assert "exists already" in output_of("sh", folder / "prepare", exits=1)
    assert (folder / ".env").read_text() == before
    assert [stat.S_IMODE((folder / name).stat().st_mode) for name in (".env", "secrets")] == [0o600, 0o700]


def test_a_new_installation_answers_a_task_under_rego(folder, project, tmp_path):
    """Only addresses are changed. PostgreSQL and OPA are real, vLLM is scripted, and Qdrant is not asked."""
    services, workspace = project["services"], folder / "workspace"
    with ExitStack() as stack:
        postgres, model, tools = (stack.enter_context(server()) for server in (Postgres, ModelServer, ToolServer))
        opa_port = free_port()
        addresses = {
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "http://vllm:8000/v1": model.url,
            "http://qdrant:6333": tools.url,
            "opa:8181": f"localhost:{opa_port}",
            "0.0.0.0:8181": f"127.0.0.1:{opa_port}",
            "0.0.0.0": "127.0.0.1",
        }

        def here(text, port=0):
            changes = addresses | {"8080": str(port)} if port else addresses
            return re.sub("|".join(map(re.escape, changes)), lambda found: changes[found[0]], text)

        def container(name, **more):
            mounts = [
                (each["source"] if each["type"] == "bind" else tmp_path, each["target"], each.get("read_only"))
                for each in services[name]["volumes"]
            ]
            variables = {key: here(value) for key, value in services[name]["environment"].items()}
            return Container(variables, [*mounts, ("/etc/hosts", "/etc/hosts", True)], **more)

        (workspace / "pawl.yaml").write_text(here((workspace / "pawl.yaml").read_text()))
        _add_a_tool(workspace, tools.url)
        admin = f"postgresql://pawl@127.0.0.1:{postgres.port}/postgres"
        setting_up = ("--set=ON_ERROR_STOP=1", "--file", folder / "postgres.sql", admin)
        output_of("psql", *setting_up, env=services["postgres"]["environment"])
        assert "was empty" in container("migrate").run(*services["migrate"]["command"])
        stack.enter_context(
            container("opa", entrypoint=program("opa").resolve()).started(*map(here, services["opa"]["command"]))
        )
        ports = {"server": free_port(), "worker": free_port()}
        processes = {
            name: stack.enter_context(container(name).started(*(here(w, port) for w in services[name]["command"])))
            for name, port in ports.items()
        }
        key = container("server").run("keys", "create", "root", "--role", "admin").strip()
        for name, port in ports.items():
            wait_for(processes[name], port)
            _cmd, _python, *probe = services[name]["healthcheck"]["test"]
            subprocess.run([sys.executable, *(here(word, port) for word in probe)], check=True)

        model.script(call("lookup", order=13), call("lookup", order=7), say("It has shipped."))
        client = Client(f"http://127.0.0.1:{ports['server']}", key)
        assert client.wait(client.start_run("clerk", "Where is order 7? I am ann@corp.test.").id).status == "succeeded"
        [request] = tools.sent("/lookup")
        assert request.body == {"order": 7}
        assert request.headers["Authorization"].startswith("Bearer ey")
        trusting = httpx2.create_ssl_context()
        trusting.load_verify_locations(folder / "secrets/opa/cert.pem")
        unnamed = httpx2.get(f"https://localhost:{opa_port}/v1/policies", verify=trusting, trust_env=False)
        assert unnamed.status_code == 401


def _add_a_tool(workspace, url):
    http = {"method": "POST", "url": f"{url}/lookup", "signed_token": {"audience": "orders"}}
    parameters = {"properties": {"order": {"type": "integer"}}}
    files = {
        "agents/clerk.yaml": json.dumps({"name": "clerk", "instructions": "Help.", "tools": ["lookup"]}),
        "tools/lookup.yaml": json.dumps({"name": "lookup", "effect": "read", "parameters": parameters, "http": http}),
        "policies/rules.yaml": "rules: [{id: reads, effects: [read], decision: allow}]",
        "policies/orders.rego": rego('default decision := "allow"', 'decision := "deny" if input.args.order == 13'),
    }
    for name, text in files.items():
        (workspace / name).parent.mkdir(exist_ok=True)
        (workspace / name).write_text(text)
