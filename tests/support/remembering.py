"""Putting an item into memory as a run's call would, for tests that are about what happens to it next."""

from pawl.domain.tools import Labels, RunContext
from pawl.domain.values import new_id
from pawl.features.memory.store import shared_memory
from pawl.gateway.masking.scanner import Scanned


def context_of(user, run_id, *, tainted=False, classification="internal", supplied=None):
    labels = Labels(tainted=tainted, classification=classification)
    own = {"actor": user.actor, "agent": "support", "call": "", "labels": labels, "supplied": supplied or {}}
    return RunContext(run_id, user.id, user.tenant, new_id("call"), roles=user.roles, **own)


def plant(bench, run_id, text, kind="fact", key="", *, user=None, **labels):
    """Returns its id. The user counts as having typed the values that are detected in it."""
    user, scanned = user or bench.requester, bench.system.gateway.scanner.scan(text)
    assert isinstance(scanned, Scanned)
    typed = {user.actor: {(found.kind, found.normal) for found in scanned.findings}}
    return (
        shared_memory(bench.system).remember(context_of(user, run_id, supplied=typed, **labels), kind, scanned, key).id
    )
