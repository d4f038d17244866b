"""How fast `pawl audit verify` goes, and in how much memory, on a SQLite database and on an export.

    python -m benchmarks.verify [EVENTS ...]

The log is made of finished runs of 14 events each. Each measurement has a process of its own, and leaves out
the time that Python takes to start.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from pawl.audit.definitions import store_definitions
from pawl.audit.file_check import check_file
from pawl.audit.statements import TrustedKeys
from pawl.domain import events as e
from pawl.domain.models import ProposedCall, Turn
from pawl.domain.tools import Outcome
from pawl.domain.users import KERNEL, User
from pawl.domain.values import new_id
from pawl.features.audit import sealing
from pawl.features.audit.evidence import export_journal
from pawl.features.audit.verification import verify_workspace
from pawl.gateway.identity.callers import local_user
from pawl.runtime.system import System
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot

SIZES = (20_000, 200_000)
RUNS_AT_ONCE = 100
KEPT = {kind: Snapshot.of(kind, {"kind": kind}) for kind in ("agent", "offers", "policy", "tool")}


def step(number: int) -> list[e.Event]:
    call = f"call{number:05}"
    turn = Turn(thought="I should look the order up.", calls=(ProposedCall(tool="lookup", arguments={"order": 7}),))
    versions = {"policy_version": KEPT["policy"].version, "tool_version": KEPT["tool"].version}
    return [
        e.StepObserved(step=number, model="default"),
        e.StepThought(step=number, turn=turn, calls=(call,), seconds=0.4),
        e.CallDecided(call=call, tool="lookup", decision="allow", rules=("reads",), **versions),
        e.CallStarted(call=call, attempt=1, effect="read", repeatable=True, timeout=10),
        e.CallFinished(call=call, attempt=1, outcome=Outcome(status="ok", result={"note": "shipped " * 40})),
        e.CallEvaluated(call=call, verdict="unchecked"),
    ]


def write_runs(system: System, user: User, count: int, transaction: Transaction) -> None:
    created = e.RunCreated(
        user=user,
        agent="support",
        agent_version=KEPT["agent"].version,
        offers_version=KEPT["offers"].version,
        tools=("lookup",),
        model="default",
        input="Where is order 7?",
        today="2026-01-01",
        request_digest="0" * 64,
    )
    rest = [*step(1), *step(2), e.RunEnded(status="succeeded", reason="answered", output="It has shipped.")]
    store_definitions(transaction, KEPT.values())
    for _ in range(count):
        log = system.journal.create_run(transaction, new_id("run"), created)
        for event in rest:
            log.append(event, KERNEL)
        system.journal.save_run(transaction, log)


def build(root: Path, events: int) -> None:
    (root / "pawl.yaml").write_text("version: 1\n")
    with System(root) as system:
        user, runs = local_user(system.gateway), events // 14
        for done in range(0, runs, RUNS_AT_ONCE):
            system.database.write(partial(write_runs, system, user, min(RUNS_AT_ONCE, runs - done)))
        with (root / "export.jsonl").open("wb") as file:
            file.writelines(export_journal(system, user))
        (root / "key.pem").write_text(sealing.public_keys(system.gateway, user).first)


def measure(source: str, root: Path) -> None:
    with System(root) as system:
        wall, processor = time.perf_counter(), time.process_time()
        if source == "database":
            report = verify_workspace(system)
        else:
            report = check_file(root / "export.jsonl", TrustedKeys.read(root / "key.pem"))
        wall, processor = time.perf_counter() - wall, time.process_time() - processor
    if not report.ok:
        sys.exit(report.summary)
    # Not getrusage, whose peak is inherited from the process that built the log.
    [peak] = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    events = report.logs[0].events
    rates = {"per_second": round(events / wall), "per_cpu_second": round(events / processor)}
    print(json.dumps({"source": source, "events": events, **rates, "peak_mib": round(int(peak) / 1024)}))


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--measure"]:
        return measure(arguments[1], Path(arguments[2]))
    for size in map(int, arguments or SIZES):
        with tempfile.TemporaryDirectory() as folder:
            build(Path(folder), size)
            for source in ("database", "export"):
                subprocess.run([sys.executable, __file__, "--measure", source, folder], check=True)
    return None


if __name__ == "__main__":
    main(sys.argv[1:])
