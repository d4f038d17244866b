"""Keeps what this version stores and offers, for every later one to be tested against: python -m tests.releases.keep"""

import json
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pawl
from pawl.domain.values import utc_now
from pawl.features.audit import holds, retention
from pawl.features.runs import service as runs
from tests.releases.surface import documents
from tests.support import processes, showroom
from tests.support.bench import Bench
from tests.support.model_server import ModelServer, call, say
from tests.support.tool_server import ToolServer

FOLDER = Path(__file__).parent


def addresses(bench):
    """The kept workspace reads them from the environment."""
    return {"MODEL_URL": bench.model.url, "SERVICE_URL": bench.service.url}


def _live(bench):
    """Runs in every state, of made-up people, with a switch, a hold, an erasure, memory and a second tenant."""
    showroom.furnish(bench)
    bench.settings["models"]["default"]["base_url"] = "${MODEL_URL}"
    for name, tool in bench.tools.items():
        tool["http"]["url"] = f"${{SERVICE_URL}}/{name}"
    made = showroom.fill(bench)
    showroom.pause_reports(bench)
    holds.place_hold(bench.system.gateway, bench.admin, "run", made.done.id, "A dispute.")
    erased = bench.run(call("lookup", order=1), say("Done."), task="Look up the order of bea@example.com.")
    retention.erase_run(bench.system.gateway, bench.admin, erased.id, "She asked.")
    bench.run(say("Hello."), task="Hello.", user=bench.user("gil", tenant="globex"))
    auditor = bench.user("aud", "auditor")
    listed = runs.list_runs(bench.system.gateway, auditor).items
    return {
        "time": utc_now().isoformat(),
        "key": bench.key("ann").key,
        "finished": made.done.id,
        "waiting": made.waiting.id,
        "runs": [runs.get_run(bench.system, auditor, run.id).model_dump(mode="json") for run in listed],
    }


def keep(target):
    with tempfile.TemporaryDirectory() as scratch, ModelServer() as model, ToolServer() as service:
        bench = Bench(Path(scratch), model, service)
        os.environ |= addresses(bench) | {"LOGNAME": "admin"}
        facts = _live(bench)
        offered = documents(bench.system)
        bench.stop()
        shutil.copytree(scratch, target / "workspace", ignore=shutil.ignore_patterns(".pawl"))
        (target / "public.pem").write_text(processes.pawl(scratch, "audit", "public-key").stdout)
        processes.pawl(scratch, "audit", "checkpoint", "--output", target / "checkpoint.json")
        processes.pawl(scratch, "audit", "export", "--output", target / "export.jsonl")
        held = ("--checkpoint", target / "checkpoint.json")
        processes.pawl(scratch, "audit", "evidence", facts["finished"], *held, "--output", target / "evidence.json")
        processes.pawl(scratch, "backup", target / "workspace.backup")
        shutil.copytree(Path(scratch, ".pawl/keys"), target / "state/keys", ignore=shutil.ignore_patterns("*.lock"))
        with closing(sqlite3.connect(Path(scratch, ".pawl/pawl.db"))) as database:
            database.execute("VACUUM INTO ?", [str(target / "state/pawl.db")])
    for name, document in {"facts.json": facts, **offered}.items():
        (target / name).write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    if (FOLDER / pawl.__version__).exists():
        sys.exit(f"{pawl.__version__} is already kept, and a release never changes. Raise the version first.")
    keep(FOLDER / pawl.__version__)
