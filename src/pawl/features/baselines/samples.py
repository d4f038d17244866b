"""Measuring a run from its events."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from pawl.audit.chain import Entry
from pawl.domain.events import CallDecided
from pawl.domain.run import Run
from pawl.domain.switches import RunScope, Switch
from pawl.features.baselines.measures import Sample

_FAILED = {"ok": False, "error": True, "failed_checks": True}


def sample_of(run: Run, entries: Sequence[Entry], ending: Entry, cost: float | None) -> Sample:
    """Only the tools that it was offered are named, since a model may write anything for a name."""
    calls = [call for call in run.calls.values() if call.tool in run.created.tools]
    failures = defaultdict(list)
    for call in calls:
        if call.started and call.verdict in _FAILED:
            failures[call.tool].append(_FAILED[call.verdict])
    sizes = {"steps": len(run.steps), "seconds": run.usage.seconds, "tokens": run.usage.tokens, "cost": cost}
    return Sample(
        run_id=run.id,
        version=run.created.agent_version,
        ended_at=ending.moment,
        succeeded=run.status == "succeeded",
        sizes={name: size for name, size in sizes.items() if size},
        denied=any(call.verdict == "denied" for call in run.calls.values()),
        rejected=any(approval.status == "rejected" for approval in run.approvals.values()),
        calls=dict(Counter(call.tool for call in calls if call.serves is None)),
        errors={tool: fmean(failed) for tool, failed in failures.items()},
        makeup=dict(_makeup(run, entries)),
    )


def counts(run: Run, actions: Sequence[Switch]) -> bool:
    """Whether it speaks for its agent. A run under an alert's own switch would feed that alert."""
    if run.ending and (run.ending.status == "killed" or run.ending.reason == "taken_over"):
        return False
    if any(call.child_update and call.child_update.status == "killed" for call in run.children):
        return False
    during = (s for s in actions if s.set_at <= run.updated_at and run.created_at <= (s.lifted_at or run.created_at))
    return not any(switch.reaches(RunScope.of(run)) for switch in during)


def _makeup(run: Run, entries: Sequence[Entry]) -> Iterator[tuple[str, str]]:
    yield "agent", run.created.agent_version
    yield "model", run.model
    if run.model_version and len(run.usage.by_model) == 1:
        yield f"settings:{next(iter(run.usage.by_model))}", run.model_version
    if run.steps and (turn := run.steps[-1].turn) and turn.served_by:
        yield f"served:{run.model}", turn.served_by[:100]
    for entry in entries:
        if entry.type == CallDecided.type and isinstance(event := entry.event(), CallDecided):
            if event.policy_version:
                yield "policy", event.policy_version
            if event.tool_version and event.tool in run.created.tools:
                yield f"tool:{event.tool}", event.tool_version
