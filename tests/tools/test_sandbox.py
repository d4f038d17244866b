"""Real sandboxes. Whatever the code reaches for is set up here, and every limit is tried with a small number."""

import asyncio
import dataclasses
import json
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from pawl.domain.tools import MAX_ARTIFACTS
from pawl.tools.sandbox.backend import probe
from pawl.tools.sandbox.config import Sandbox
from pawl.workspace.tools import tool_model
from tests.support.sandbox import need_bubblewrap
from tests.tools.bench import Bench, until

pytestmark = pytest.mark.anyio

REFUSED = """
def refused(attempt):
    try:
        attempt()
    except (OSError, ImportError):
        return True
    return False
"""


@pytest.fixture(autouse=True)
def _bubblewrap():
    need_bubblewrap()


def start(bench, code, keys=None, **sandbox):
    tool = tool_model().model_validate({"name": "python", "effect": "read", "sandbox": sandbox, **(keys or {})})
    return asyncio.create_task(
        bench.toolbox.attempt(tool, {"code": code}, bench.context, bench.stop, bench.late.append)
    )


async def value_of(bench, expression, setup="", **sandbox):
    outcome = await start(bench, f"import json, os\n{REFUSED}{setup}\nprint(json.dumps({expression}))", **sandbox)
    assert outcome.status == "ok", outcome.error
    return json.loads(outcome.result["output"])


def sleeper():
    """Code that takes a name and sleeps, and a way to tell whether it is alive."""
    name = uuid.uuid4().hex[:15]

    def alive():
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                if f"({name}) " in (status := path.read_text()) and ") Z" not in status:
                    return True
        return False

    return f"import ctypes, time; c = ctypes.CDLL(None); c.prctl(1, 0); c.prctl(15, b'{name}'); time.sleep(50)", alive


async def test_output_and_a_last_expression_come_back(bench):
    outcome = await start(bench, "import sys; print('你好'); print('careful', file=sys.stderr)\n6 * 7")
    assert outcome.result == {"files": [], "output": "你好\ncareful\n42\n"}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def share(n):\n    return 1 / n\nshare(0)", "line 2, in share\n    return 1 / n"),
        ("x = (", "SyntaxError"),
        ("print('word ' * 5000); raise KeyError('last')", "KeyError: 'last'"),
        ("import os; os.abort()", "killed by signal 6"),
    ],
)
async def test_a_mistake_goes_back_to_the_model(bench, code, said):
    outcome = await start(bench, code)
    assert (outcome.status, outcome.retryable) == ("failed", False)
    assert said in outcome.error
    assert "<string>" not in outcome.error
    assert len(outcome.error) < 3200


async def test_nothing_of_the_host_is_in_reach(bench, service, monkeypatch):
    monkeypatch.setenv("PLANTED", "planted-value")
    (bench.root / "pawl.yaml").write_text("version: 1")
    setup = "import glob, sysconfig, urllib.request; status = open('/proc/self/status').read()"
    checks = {
        "network": f"refused(lambda: urllib.request.urlopen('{service.url}/ping'))",
        "workspace": f"not os.path.exists('{bench.root}')",
        "project": f"not os.path.exists('{__file__}')",
        "etc": "set(os.listdir('/etc')) <= {'ld.so.cache'}",
        "libraries": "os.statvfs(sysconfig.get_path('purelib')).f_flag & os.ST_RDONLY > 0",
        "top": "refused(lambda: open('/file', 'w')) and refused(lambda: open('/dev/file', 'w'))",
        "environment": "not any('planted' in open(path).read() for path in glob.glob('/proc/[0-9]*/environ'))",
        "processes": "sorted(glob.glob('/proc/[0-9]*')) == ['/proc/1', '/proc/2']",
        "capabilities": r"'CapEff:\t0000000000000000' in status and 'NoNewPrivs:\t1' in status",
        "session": "os.getsid(0) != 0",
        "descriptors": "len(os.listdir('/proc/self/fd')) == 4",
    }
    found = await value_of(bench, "{" + ", ".join(f"{name!r}: {check}" for name, check in checks.items()) + "}", setup)
    assert found == dict.fromkeys(checks, True)
    assert service.requests == []


async def test_another_interpreter_brings_its_packages_but_no_workspace_or_editable_project(tmp_path):
    venv, project = tmp_path / "venv", tmp_path / "project"
    await asyncio.to_thread(subprocess.run, [sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    [packages] = venv.glob("lib/*/site-packages")
    root = packages / "workspace"
    for file in (packages / "installed.py", project / "editable.py", root / ".pawl" / "key", root / "pawl.yaml"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("name = 'here'")
    (packages / "project.pth").write_text(str(project))
    seen = f"[installed.name, os.listdir('{root}'), refused(lambda: __import__('editable'))]"
    python = str(venv / "bin" / "python")
    assert await value_of(Bench(root), seen, "import installed", python=python) == ["here", [], True]

    around = "[installed.name, os.listdir(os.path.dirname(sys.prefix))]"
    found = await value_of(Bench(tmp_path), around, "import installed, sys", python="venv/bin/python")
    assert found == ["here", ["venv"]]


async def test_memory_cannot_be_spread_over_processes_or_held_unmapped(bench):
    attempts = (
        "os.fork",
        "lambda: subprocess.run([sys.executable, '-V'])",
        "lambda: os.posix_spawn(sys.executable, ['python', '-V'], {})",
        "lambda: os.memfd_create('x')",
        "lambda: mmap.mmap(-1, 4096)",
    )
    expression = f"[refused(each) for each in ({', '.join(attempts)})] + [ctypes.CDLL(None).shmget(0, 4096, 0o600)]"
    assert await value_of(bench, expression, "import ctypes, mmap, subprocess, sys") == [True] * 5 + [-1]


async def test_threads_are_counted_even_for_root(bench):
    setup = """
import threading, time
for _ in range(10):
    try:
        threading.Thread(target=time.sleep, args=(50,), daemon=True).start()
    except RuntimeError:
        break
"""
    assert await value_of(bench, "threading.active_count()", setup, threads=4) == 4


@pytest.mark.parametrize(
    ("code", "limit", "said"),
    [
        ("bytearray(200 * 2**20)", {"memory_mib": 100}, "may use 100 MiB"),
        ("while True: pass", {"cpu": 1}, "1s of processor time"),
        ("for n in range(4): open(f'{n}.bin', 'wb').write(bytes(600_000))", {"disk_mib": 1}, "No space left"),
        ("import time; print('x' * 5000); time.sleep(50)", {"output_kib": 1}, "more than 1 KiB"),
        ("import time\nfor n in range(2100): open(str(n), 'w').close()\ntime.sleep(50)", {}, "more than 2000 files"),
        ("import os; os.write(1, bytes(2000)); os._exit(0)", {"output_kib": 1}, "more than 1 KiB"),
    ],
)
async def test_a_limit_is_the_models_mistake(bench, code, limit, said):
    outcome = await start(bench, code, **limit)
    assert (outcome.status, outcome.retryable, outcome.artifacts) == ("failed", False, ())
    assert said in outcome.error


async def test_code_that_overruns_is_ended(bench):
    code, alive = sleeper()
    outcome = await start(bench, f"import os; os.close(1); os.close(2); {code}", {"timeout": 2})
    assert (outcome.status, outcome.retryable) == ("failed", False)
    assert "ran out of time" in outcome.error
    await until(lambda: not alive())


async def test_calls_wait_their_turn_and_a_kill_ends_the_code(bench):
    code, alive = sleeper()
    first = start(bench, code, concurrent=1)
    await until(alive)
    turned_away = await start(bench, "1", {"timeout": 0.4}, concurrent=1)
    assert turned_away.retryable
    assert "busy" in turned_away.error

    assert (await bench.kill(first)).status == "failed"
    await until(lambda: not alive())
    bench.stop.clear()
    assert (await start(bench, "1", concurrent=1)).status == "ok"


async def test_a_sandbox_dies_with_pawl(tmp_path):
    code, alive = sleeper()
    program = f"""
import pathlib, threading
from pawl.tools.sandbox.process import Sandbox, run
run(pathlib.Path({str(tmp_path)!r}), Sandbox(), {code!r}, {{}}, float("inf"), threading.Event()).__enter__()
"""
    pawl = await asyncio.create_subprocess_exec(sys.executable, "-c", program)
    await until(alive)
    pawl.kill()
    await pawl.wait()
    async with asyncio.timeout(30):  # the code would end by itself later
        await until(lambda: not alive())


async def test_only_plain_files_become_artifacts(bench):
    (bench.root / "secret.txt").write_text("planted")
    code = f"""
import os
for name in ("报告.csv", "-a b\\n<i>.txt", ".hidden", "locked.txt"):
    open(name, "w").write("text")
os.symlink("{bench.root}/secret.txt", "link.txt")
os.mkfifo("pipe")
os.mkdir("folder")
open("sparse.bin", "w").truncate(21 * 2**20)
os.chmod("locked.txt", 0)
os.chmod(".", 0)
"""
    outcome = await start(bench, code)
    assert [(each.name, each.media_type, each.content, each.unmasked) for each in outcome.artifacts] == [
        ("_a_b__i_.txt", "text/plain", b"text", False),
        ("locked.txt", "text/plain", b"text", False),
        ("报告.csv", "text/csv", b"text", False),
    ]
    assert [line.partition(":")[0] for line in outcome.result["left_out"]] == [
        "folder",
        "link.txt",
        "pipe",
        "sparse.bin",
    ]


async def test_artifacts_are_counted_and_marked_when_the_code_gets_real_values(bench):
    outcome = await start(bench, "for n in range(40): open(f'{n}.txt', 'w').close()", {"reveal": ["code"]})
    assert [artifact.unmasked for artifact in outcome.artifacts] == [True] * MAX_ARTIFACTS
    assert outcome.result["left_out"][-1] == "and 10 more"


async def test_inputs_are_files_and_not_artifacts(bench):
    bench.context = dataclasses.replace(bench.context, inputs={"sales": {"total": 7}})
    outcome = await start(bench, "import json; json.load(open('sales.json'))", inputs=["sales", "costs"])
    assert outcome.result == {"files": [], "output": "{'total': 7}\n"}
    assert "The files now: sales.json" in (await start(bench, "open('costs.json')", inputs=["sales", "costs"])).error


async def test_without_a_working_sandbox_nothing_runs(bench, monkeypatch):
    assert probe(bench.root) is None
    assert "sandbox.python" in probe(bench.root, Sandbox(python="missing/python"))
    code = f"open('{bench.root}/ran', 'w')"
    monkeypatch.setenv("PATH", str(bench.root))
    assert "apt-get install bubblewrap" in (await start(bench, code)).error

    for name in ("bwrap", "setpriv"):
        (bench.root / name).write_text("#!/bin/sh\necho 'bwrap: No permissions to create a new namespace' >&2; exit 1")
        (bench.root / name).chmod(0o755)
    outcome = await start(bench, code)
    assert "No permissions to create a new namespace. It needs bubblewrap" in outcome.error
    assert probe(bench.root) in outcome.error
    assert not (bench.root / "ran").exists()
