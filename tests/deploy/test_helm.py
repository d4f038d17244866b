"""The chart, as Helm renders it, and its pods as plain processes."""

import os
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest
from ruamel.yaml import YAML

from pawl import Client, __version__
from tests.support.containers import DEPLOY, Container, output_of, wait_for
from tests.support.model_server import ModelServer, say
from tests.support.ports import free_port
from tests.support.postgres import shared_postgres
from tests.support.processes import PAWL, environment

CHART = (DEPLOY / "helm/pawl", "--values", DEPLOY / "helm/example-values.yaml")
EVERY_OPTION = (
    "--set-json",
    'workspace={"persistentVolumeClaim": {"claimName": "workspace"}},'
    'volumes=[{"name": "witness", "emptyDir": {}}],volumeMounts=[{"name": "witness", "mountPath": "/witness"}],'
    'image.pullSecrets=["registry"],ingress.className="nginx",nodeSelector={"pool": "pawl"},'
    'tolerations=[{"operator": "Exists"}],podAnnotations={"team": "agents"}',
)


def render(*options):
    documents = YAML(typ="safe").load_all(output_of("helm", "template", "pawl", *CHART, *options))
    return {(each["kind"], each["metadata"]["name"].removeprefix("pawl-")): each for each in documents}


@pytest.mark.parametrize("options", [(), EVERY_OPTION], ids=["example", "every option"])
def test_the_chart_is_sound_and_its_resources_fit_the_schemas_of_kubernetes(options, tmp_path):
    output_of("helm", "lint", "--strict", *CHART, *options)
    (tmp_path / "all.yaml").write_text(rendered := output_of("helm", "template", "pawl", *CHART, *options))

    assert output_of("kubernetes-validate", "--strict", tmp_path / "all.yaml").count(" passed ") == 11
    assert f"pawl:{__version__}" in rendered


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [("url=", "Set url"), ("networkPolicy.database=null", "networkPolicy.database"), ("wroker.replicas=3", "wroker")],
)
def test_a_value_that_is_missing_or_misspelt_is_named(setting, complaint):
    assert complaint in output_of("helm", "template", *CHART, "--set", setting, exits=1)


def test_no_peer_means_nobody_and_not_everybody():
    resources = render("--set-json", "networkPolicy.callers=[],networkPolicy.scrapers=[]")

    for component, ports in {"server": [53, 5432, 8000], "worker": [53, 5432, 8000], "migration": [53, 5432]}.items():
        policy = resources["NetworkPolicy", component]["spec"]
        pods = resources["Job" if component == "migration" else "Deployment", component]["spec"]["template"]
        assert policy["podSelector"]["matchLabels"] == pods["metadata"]["labels"]
        assert (policy["policyTypes"], policy.get("ingress")) == (["Ingress", "Egress"], None)
        assert [rule["ports"][0]["port"] for rule in policy["egress"] if rule["to"]] == ports


def test_a_new_installation_answers_a_task(tmp_path):
    """Each pod has only the variables and volumes that the chart gives it. Only addresses are changed."""
    keys, workspace = tmp_path / "pawl-keys", shutil.copytree(DEPLOY / "workspace", tmp_path / "workspace")
    (workspace / ".pawl").mkdir()
    path = f"{Path(PAWL).parent}:{os.environ['PATH']}"
    subprocess.run([DEPLOY / "make-keys", keys], env=environment(PATH=path), check=True)
    secret = {"DATABASE_URL": shared_postgres().new_database(), "MODEL_API_KEY": "the model's key"}

    with ExitStack() as stack:
        model = stack.enter_context(ModelServer())
        resources = render("--set", f"environment.MODEL_URL={model.url}")

        def pod(kind, name, port=0):
            spec = resources[kind, name]["spec"]["template"]["spec"]
            [container], mounts = spec["containers"], [(workspace, "/workspace", True)]
            volumes = {volume["name"]: volume for volume in spec["volumes"]}
            for mount in container["volumeMounts"]:
                source = tmp_path / volumes[mount["name"]].get("secret", {}).get("secretName", name + mount["name"])
                source.mkdir(exist_ok=True)
                if mount["mountPath"] != "/tmp":  # every container has that
                    mounts.append((source, mount["mountPath"], mount.get("readOnly")))
            variables = secret | {each["name"]: each["value"] for each in container["env"] if "value" in each}
            arguments = [{"0.0.0.0": "127.0.0.1", "8080": str(port)}.get(word, word) for word in container["args"]]
            probes = [value["httpGet"]["path"] for key, value in container.items() if key.endswith("Probe")]
            return Container(variables, mounts), arguments, [f"http://127.0.0.1:{port}{each}" for each in probes]

        job, arguments, _ = pod("Job", "migration")
        assert "was empty" in job.run(*arguments)
        port, processes, probes = free_port(), {}, []
        for name, its_port in {"worker": free_port(), "server": port}.items():
            container, arguments, urls = pod("Deployment", name, its_port)
            processes[its_port] = stack.enter_context(container.started(*arguments))
            probes += urls
        client = Client(f"http://127.0.0.1:{port}", container.run("keys", "create", "root", "--role", "admin").strip())
        for its_port, process in processes.items():
            wait_for(process, its_port)
        with httpx2.Client(trust_env=False, timeout=30) as kubelet:
            assert [kubelet.get(url).status_code for url in probes] == [200] * 6

        model.script(say("Hello."))
        assert client.wait(client.start_run("assistant", "Hello?").id).output == "Hello."
