"""The README, the tutorial and the auditors' commands are run as written. Links and YAML are checked."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from pawl.workspace.agents import Agent
from pawl.workspace.rules import PolicyFile
from pawl.workspace.tools import tool_model
from tests.support.model_server import ModelServer, call, say
from tests.support.ports import free_port
from tests.support.processes import PAWL, Served, environment, pawl
from tests.support.tool_server import ToolServer

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def shell(script, folder, variables):
    """Returns the environment that the script leaves, with what it printed as PRINTED."""
    script += f"\n{sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))' >.left"
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / ".left").read_text()) | {"PRINTED": done.stdout}


def test_the_readmes_walkthrough(tmp_path):
    """Only the addresses are changed, to those of a scripted model, a scripted service and a free port."""
    readme = PAGES[0]
    _make, init, prepare, operate = blocks(readme, "sh")
    [program] = blocks(readme, "python")
    variables = environment(PATH=f"{Path(PAWL).parent}:{os.environ['PATH']}", no_proxy="127.0.0.1")
    with ModelServer() as model, ToolServer() as service:
        model.script(call("refund", order=7, amount=250), say("Refunded."))
        shell(f"{init.strip()} --model-url {model.url} --model scripted", tmp_path, variables)
        for text in blocks(readme, "yaml"):
            (tmp_path / text.split()[1]).write_text(text.replace("http://127.0.0.1:9001", service.url))
        variables = shell(prepare, tmp_path, variables)
        with Served(tmp_path) as server:
            command = [sys.executable, "-c", program.replace("http://127.0.0.1:8080", server.url)]
            printed = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stdout
            shell(operate.replace("http://127.0.0.1:8080", server.url), tmp_path, variables)

    assert printed.splitlines() == re.findall(r"print\(.*\)  # (.*)", program)
    assert [(request.path, request.body) for request in service.requests] == [("/orders/7/refunds", {"amount": 250})]


def test_the_tutorial(tmp_path):
    """Only the ports are changed, and the model, to a scripted one."""
    ports, page = {"8080": free_port(), "9001": free_port()}, tmp_path / "tutorial.md"
    page.write_text(re.sub("8080|9001", lambda port: str(ports[port[0]]), (ROOT / "docs/tutorial.md").read_text()))
    init, start_api, prepare, serve, ask, approve, ask_again = blocks(page, "sh")
    variables = environment(PATH=f"{Path(PAWL).parent}:{os.environ['PATH']}", no_proxy="127.0.0.1")
    with ModelServer() as model, ExitStack() as stack:
        model.script(call("refund", order=7, amount=250), say("I refunded 250."))
        shell(f"{init.strip()} --model-url {model.url} --model scripted", tmp_path, variables)
        for text in blocks(page, "yaml") + blocks(page, "python"):
            with (tmp_path / text.split()[1]).open("a") as file:
                file.write(text)
        api = stack.enter_context(
            subprocess.Popen(start_api.split(), cwd=tmp_path, env=variables, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(api.kill)
        variables = shell(prepare, tmp_path, variables)
        assert serve == "pawl serve\n"
        stack.enter_context(Served(tmp_path, ports["8080"]))

        assert "/console/runs/run_" in shell(ask, tmp_path, variables)["PRINTED"]
        shell(approve, tmp_path, variables)
        assert "I refunded 250." in shell(ask_again, tmp_path, variables)["PRINTED"]
        api.kill()
        assert [line for line in api.stdout if line.startswith("Refunded")] == blocks(page, "text")


def test_each_command_that_gives_auditors_evidence(sqlite_bench):
    bench = sqlite_bench
    run = bench.run(call("refund", amount=5), say("Done."))
    names = {"RUN": run.id, "CALL": bench.events(run.id, "call.decided")[0]["call"], "AGENT": "support"}
    (bench.root / "pawl.pem").write_text(pawl(bench.root, "audit", "public-key").stdout)
    pawl(bench.root, "audit", "checkpoint", "--output", "earlier.json")
    commands = re.findall(r"`pawl (.*?)`( †)?", (ROOT / "docs/controls.md").read_text())

    for command, takes_an_admin in commands:
        key = bench.key("root", "admin") if takes_an_admin else bench.key("aud", "auditor")
        words = [names.get(word, word) for word in shlex.split(command)]
        pawl(bench.root, *words, key=key.key, exits=int(command == "policy exposure"))
    assert len(commands) > 25


def anchors(page):
    """Returns the anchors that GitHub gives to a page's headings."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_definitions_are_sound(page):
    for text in blocks(page, "yaml"):
        value = YAML(typ="safe").load(re.sub(r'(?<=")\$\{\w+\}|(?<=url: )\$\{\w+\}', "http://127.0.0.1", text))
        for key, kind in {"rules": PolicyFile, "effect": tool_model(), "instructions": Agent}.items():
            if key in value:
                kind.model_validate(value)
