"""Run a trial and print its counts. The exit status is 1 if any promise was broken."""

import argparse
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from benchmarks.chaos.checks import violations
from benchmarks.chaos.cluster import run_cluster_trial
from benchmarks.chaos.evidence import Evidence
from benchmarks.chaos.trial import run_trial
from tests.support.postgres import Postgres


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="in a cluster, freezes and restarts count too")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--postgres", action="store_true", help="use a throwaway PostgreSQL server, not SQLite")
    parser.add_argument("--cluster", action="store_true", help="kill and freeze three workers, and restart PostgreSQL")
    options = parser.parse_args()
    root = Path(tempfile.mkdtemp(prefix="pawl-chaos-"))
    with Postgres() if options.postgres or options.cluster else nullcontext() as postgres:
        if options.cluster:
            evidence = run_cluster_trial(root, options.kills, options.seed, postgres, _show_progress)
        else:
            database = postgres and postgres.new_database()
            evidence = run_trial(root, options.kills, options.seed, database, _show_progress)
    found = violations(evidence)
    print(f"{'A cluster' if options.cluster else 'PostgreSQL' if postgres else 'SQLite'}, seed {options.seed}")
    for name, count in counts(evidence).items():
        print(f"{count:8}  {name}")
    print()
    for name, cases in found.items():
        print(f"{len(cases):8}  {name.replace('_', ' ')}", *(f"{'':12}{case}" for case in cases[:10]), sep="\n")
    if any(found.values()):
        print(f"\nThe workspace is kept in {root}.")
        return 1
    shutil.rmtree(root)
    return 0


def counts(evidence: Evidence) -> dict[str, int]:
    endings = Counter(ending["status"] for ending in evidence.payloads("run.ended"))
    closings = Counter(closing["status"] for closing in evidence.payloads("approval.closed"))
    finished = evidence.payloads("call.finished")
    cut = [end for end in finished if end["interrupted"]]
    by_operator = [word["by"] is not None for word in evidence.payloads("call.resolved")]
    return {
        "SIGKILLs": evidence.kills,
        "  with an effect in flight at the tool server": evidence.kills_mid_effect,
        "SIGSTOPs": evidence.freezes,
        "  until the worker was taken for dead": evidence.long_freezes,
        "restarts of the database": evidence.database_restarts,
        "runs": len(evidence.run_streams),
        "  succeeded": endings["succeeded"],
        "  killed by an operator": endings["killed"],
        "calls that took effect": len({delivery.key for delivery in evidence.deliveries if delivery.applied}),
        "effects that a SIGKILL left without an outcome": sum(end["outcome"]["status"] == "unknown" for end in cut),
        "calls that a worker withheld on waking": sum("stalled after" in str(end["outcome"]) for end in finished),
        "requests that arrived over 1 s after their run was killed": _late_arrivals(evidence),
        "doubts settled by the operator": sum(by_operator),
        "doubts settled by a lookup": by_operator.count(False),
        "approvals granted": closings["approved"],
        "approvals rejected": closings["rejected"],
        "edits": len(evidence.payloads("approval.edited")),
        "decisions acknowledged": len(evidence.votes),
        "decisions refused": evidence.conflicts,
        "switches acknowledged": sum(stop.scope != "run" for stop in evidence.stops),
        "single runs paused or killed": sum(stop.scope == "run" for stop in evidence.stops),
        "events": sum(map(len, evidence.streams.values())),
    }


def _late_arrivals(evidence: Evidence) -> int:
    """No promise rules these out: a worker can freeze between its last look and the socket."""
    ended = {
        run: each.time for run, stream in evidence.run_streams.items() for each in stream if each.type == "run.ended"
    }
    arrivals = ((ended.get(each.key.partition("-")[0]), each.time) for each in evidence.deliveries)
    return sum(end is not None and (time - end).total_seconds() > 1 for end, time in arrivals)


def _show_progress(evidence: Evidence) -> None:
    if (blows := evidence.kills + evidence.freezes + evidence.database_restarts) % 10 == 0:
        print(f"{blows} blows, {len(evidence.runs)} runs", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
