"""Playing a recorded run again with today's agent, to see where it first does something else."""

import asyncio
import json
from collections import defaultdict
from dataclasses import replace

import sqlalchemy as sa

from pawl.audit.definitions import definition_body
from pawl.audit.events import AuditRead
from pawl.audit.journal import read_entries
from pawl.domain.errors import NotFound, Unavailable
from pawl.domain.events import CallDecided, CallResolved, CallSupplied, RunGuided
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.features.evals.divergence import StepDiff, Tree, beats
from pawl.features.evals.harness import staging
from pawl.features.evals.recording import Recording, read_recording
from pawl.features.evals.scenario import ended_by_itself
from pawl.features.evals.selection import with_model
from pawl.features.policy.replay import require_replayer
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.kernel.run_creation import usable_tool_specs
from pawl.runtime.system import System
from pawl.workspace.agents import ASK_USER
from pawl.workspace.model import Snapshot, Workspace


class RunReplay(Frozen):
    run: str
    changed: list[str]
    """The definitions that are not what they were then."""
    beats: list[StepDiff]
    """Up to and with the first that differs."""
    departs: bool
    caveats: list[str]
    """What could not be given again."""
    tokens: int


async def replay_run(system: System, caller: User, run_id: str, *, model: str | None = None) -> RunReplay:
    """The model is asked afresh. Results, votes and replies come from the journal, and no tool is called."""
    require_replayer(system.access, caller)
    recording = await asyncio.to_thread(read_recording, system, caller, run_id, real=True)
    if (agent := recording.run.created.agent) not in system.workspace.agents:
        raise NotFound(
            f"The workspace no longer has the agent '{agent}'. Put it back, and replay again.", code="agent_not_found"
        )
    workspace = with_model(system.workspace, agent, model)
    changed, caveats, tools = await asyncio.to_thread(_circumstances, system.gateway, workspace, recording)
    event = AuditRead(action="replay", query={"run": run_id}, by=caller.id)
    await system.database.write_async(lambda transaction: system.gateway.administer(transaction, caller, event))
    async with staging(system, workspace) as stage:
        performance = await stage.play(replace(recording.script(), tools=tools))
    if performance.outage:
        raise Unavailable(f"The run could not be replayed. {performance.outage}", code="replay_failed")
    is_explained = any(name.startswith(("the agent", "the tool")) for name in changed)
    if performance.run.created.offers_version != recording.run.created.offers_version and not is_explained:
        changed.append("a tool that it was offered")
    shown: list[StepDiff] = []
    now = Tree({run.id: run for run in performance.runs}, performance.values)
    for beat in beats(Tree(recording.runs, recording.values), now):
        shown.append(beat)
        if beat.differs:
            break
    return RunReplay(
        run=run_id,
        changed=changed,
        beats=shown,
        departs=any(beat.differs for beat in shown),
        caveats=caveats,
        tokens=sum(run.usage.tokens for run in performance.runs),
    )


def _circumstances(
    gateway: Gateway, workspace: Workspace, recording: Recording
) -> tuple[list[str], list[str], tuple[str, ...] | None]:
    """What has changed since, what cannot be given again, and the tools that the caller had narrowed it to."""
    changed = defaultdict[str, bool](bool)
    is_guided = is_settled = has_totals = False
    with gateway.database.read() as connection:
        for run in recording.runs.values():
            agent, model = run.created.agent, run.model
            changed[f"the agent {agent}"] |= _differs(workspace.agent_snapshots.get(agent), run.created.agent_version)
            changed[f"the model {model}"] |= _differs(workspace.model_snapshots.get(model), run.model_version)
            for event in (entry.event() for entry in read_entries(connection, run.id)):
                is_guided |= isinstance(event, RunGuided)
                is_settled |= isinstance(event, CallSupplied | CallResolved)
                if isinstance(event, CallDecided) and event.policy_version:
                    has_totals |= bool(event.totals)
                    changed["the policy"] |= _differs(workspace.policy_snapshot, event.policy_version)
                    tool = workspace.tool_snapshots.get(event.tool)
                    changed[f"the tool {event.tool}"] |= _differs(tool, event.tool_version)
        tools = _narrowed(gateway.access, connection, workspace, recording)
    is_whole = all(map(ended_by_itself, recording.runs.values()))
    caveats = {
        "An operator's guidance is not given again.": is_guided,
        "A call that an operator or a lookup settled is given as if its tool had answered.": is_settled,
        "Totals start from zero, without what other runs had spent.": has_totals,
        "Some of the run's values have been erased.": any(run.placeholders.erased for run in recording.runs.values()),
        "The run or a child did not end by itself, so it is compared as far as it got.": not is_whole,
    }
    return [name for name, is_so in changed.items() if is_so], [text for text, is_so in caveats.items() if is_so], tools


def _differs(now: Snapshot | None, then: str | None) -> bool:
    return then is not None and (now is None or now.version != then)


def _narrowed(
    access: Access, connection: sa.Connection, workspace: Workspace, recording: Recording
) -> tuple[str, ...] | None:
    """Today's whitelist, less what the agent listed then and the run was not given."""
    created = recording.run.created
    body = definition_body(connection, created.agent_version) or "{}"
    then = json.loads(body)
    listed = [*then.get("tools", ()), *then.get("delegates", ()), *[ASK_USER.name] * then.get("ask_user", False)]
    given = {name for tool in created.tools for name in names_of(tool)}
    if not (withheld := set(listed) - given):
        return None
    offers = usable_tool_specs(workspace, access, created.user, workspace.agents[created.agent])
    return tuple(offer.name for offer in offers if withheld.isdisjoint(names_of(offer.name)))
