"""The demo. Only the first test has a real model; the others script one, to reach every branch."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from pawl.features.admin.service import init_workspace
from tests.support.bench import until
from tests.support.model_server import ModelServer, call, say
from tests.support.processes import PAWL, environment, pawl, pawl_json
from tests.support.real_model import real_model

LINK = r"http://127\.0\.0\.1:\d+/console/sign-in/link\?secret=\w{48}"


def notices(root):
    return [path.read_text() for path in root.glob("outbox/*")]


class Demo:
    def __init__(self, process, keyboard, screen):
        self.process, self.keyboard, self._screen = process, keyboard, screen

    def shows(self, pattern):
        def found():
            assert self.process.poll() is None, self._screen.read_text()
            return re.search(pattern, self._screen.read_text(), re.DOTALL)

        return until(found)[0]

    def interrupt(self):
        """Returns all that was shown."""
        self.process.send_signal(signal.SIGINT)
        assert self.process.wait() == 0, self._screen.read_text()
        shown = self._screen.read_text()
        assert "Traceback" not in shown
        return shown


@contextmanager
def at_a_terminal(root, port=0):
    keyboard, terminal = pty.openpty()
    command, screen = [PAWL, "demo", "--workspace", root, "--port", str(port)], root / "screen.txt"
    with screen.open("w") as file:
        process = subprocess.Popen(command, stdin=terminal, stdout=file, stderr=file, env=environment())
    try:
        yield Demo(process, keyboard, screen)
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)


def script_both_tasks(model, *regions):
    for region in regions:
        model.script(
            call("query_sales", region=region, month="2026-11"), call("notify_manager", message=region), say("Done.")
        )


@pytest.mark.real_model
@pytest.mark.xdist_group("real_model")
def test_a_real_model_queries_is_approved_and_notifies_and_the_log_verifies(tmp_path):
    init_workspace(tmp_path, small=True)
    (tmp_path / "pawl.yaml").write_text(json.dumps({"models": {"default": real_model() | {"max_output_tokens": 256}}}))
    shown = pawl(tmp_path, "demo", "--yes", "--workspace", tmp_path).stdout
    print(shown)

    [notice] = notices(tmp_path)
    assert "7.2%" in notice
    assert [run["status"] for run in pawl_json(tmp_path, "runs")["items"]][-1] == "succeeded"
    assert all(part in shown for part in ("Approving as a second user", '"return_rate": 3.1', "verifies"))


def test_without_a_terminal_it_approves_says_so_and_policy_denies_the_needless_notice(tmp_path):
    with ModelServer() as model:
        init_workspace(tmp_path, url=model.url, name="scripted")
        script_both_tasks(model, "north", "south")
        shown = pawl(tmp_path, "demo", "--workspace", tmp_path).stdout

    assert [notice.split()[-1] for notice in notices(tmp_path)] == ["north"]
    assert "because there is no terminal" in shown
    assert "notify_manager denied [no-notice-without-cause, notices-need-approval]" in shown
    assert all(key["revoked_at"] for key in pawl_json(tmp_path, "keys", "list")["items"])


def test_at_a_terminal_the_approval_is_decided_in_the_console_and_the_run_ends_in_the_terminal(tmp_path):
    with ModelServer() as model, socket.create_server(("127.0.0.1", 0)) as taken:
        init_workspace(tmp_path, url=model.url, name="scripted")
        script_both_tasks(model, "south", "north")
        with at_a_terminal(tmp_path, taken.getsockname()[1]) as demo, httpx2.Client(trust_env=False) as browser:
            link = httpx2.URL(demo.shows(LINK))
            assert link.port != taken.getsockname()[1]
            inbox = browser.get(link, follow_redirects=True)
            approval = browser.get(link.join(re.search(r"/console/approvals/\w+", inbox.text)[0]))
            for page in ("runs", "overview", "switches", "audit", "workspace", "keys"):
                assert browser.get(link.join(f"/console/{page}")).status_code == 200
            assert notices(tmp_path) == []

            ballot = dict(re.findall(r'name="(csrf|revision)" value="(\w+)"', approval.text))
            assert browser.post(f"{approval.url}/decision", data=ballot | {"decision": "approve"}).status_code == 303
            demo.shows("Delivered to .*The console stays open")
            shown = demo.interrupt()

    assert [notice.split()[-1] for notice in notices(tmp_path)] == ["north"]
    assert "verifies" in shown
    assert all(key["revoked_at"] for key in pawl_json(tmp_path, "keys", "list")["items"])


def test_enter_gives_a_new_link_and_ctrl_c_leaves_no_approval_waiting(tmp_path):
    with ModelServer() as model:
        init_workspace(tmp_path, url=model.url, name="scripted")
        script_both_tasks(model, "south", "north")
        with at_a_terminal(tmp_path) as demo:
            first = demo.shows(LINK)
            os.write(demo.keyboard, b"\n")
            second = demo.shows(f"(?!{re.escape(first)}){LINK}")
            assert httpx2.get(second, trust_env=False).status_code == 303
            demo.interrupt()

    assert [run["status"] for run in pawl_json(tmp_path, "runs")["items"]] == ["killed", "succeeded"]
    assert notices(tmp_path) == []


def test_when_the_model_proposes_no_notice_it_says_so_and_still_opens_the_console(tmp_path):
    with ModelServer() as model:
        init_workspace(tmp_path, url=model.url, name="scripted")
        model.script(*[call("query_sales", region="north", month="2026-11"), say("All is well.")] * 2)
        with at_a_terminal(tmp_path) as demo:
            demo.shows(f"no approval waits.*{LINK}")
            assert "is waiting for you" not in demo.interrupt()


def test_it_will_not_approve_the_calls_of_tools_that_someone_has_made_real(tmp_path):
    init_workspace(tmp_path, small=True)
    with (tmp_path / "tools/notify.py").open("a") as tool:
        tool.write("# now it really sends mail\n")

    assert "must not approve" in pawl(tmp_path, "demo", "--yes", "--workspace", tmp_path, exits=1).stderr
