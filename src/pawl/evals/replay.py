"""Playing a recorded run again with today's agent, to see where it first does something else."""

import asyncio
import json
from dataclasses import replace

import sqlalchemy as sa

from pawl.audit.journal import read_entries
from pawl.domain.admin_events import AuditRead
from pawl.domain.errors import InvalidRequest, NotFound, Unavailable, suggest
from pawl.domain.events import CallDecided, RunGuided
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import Frozen
from pawl.evals.departures import Beat, Tree, beats
from pawl.evals.recording import Recording, read_recording
from pawl.evals.script import Performance
from pawl.evals.stage import staging
from pawl.kernel.opening import usable_offers
from pawl.operations.replaying import require_replayer
from pawl.storage import tables
from pawl.system import System
from pawl.workspace.agents import ASK_USER
from pawl.workspace.model import Snapshot, Workspace


class RunReplay(Frozen):
    run: str
    changed: list[str]
    """The definitions that are not what they were then."""
    beats: list[Beat]
    """Up to and with the first that differs."""
    departs: bool
    caveats: list[str]
    """What could not be given again."""
    tokens: int


async def replay_run(system: System, caller: User, run_id: str, *, model: str | None = None) -> RunReplay:
    """The model is asked afresh. Results, votes and replies come from the journal, and no tool is called."""
    require_replayer(system, caller)
    recording = await asyncio.to_thread(read_recording, system, caller, run_id, real=True)
    workspace = _with_model(system.workspace, recording.run.created.agent, model)
    changed, caveats, tools = await asyncio.to_thread(_circumstances, system, workspace, recording)
    event = AuditRead(action="replay", query={"run": run_id}, by=caller.id)
    await system.database.write_async(lambda transaction: system.gateway.administer(transaction, caller, event))
    async with staging(system, workspace) as stage:
        performance = await stage.play(replace(recording.script(), tools=tools))
    _require_a_model(performance)
    shown: list[Beat] = []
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
        tokens=sum(run.tokens for run in performance.runs),
    )


def _with_model(workspace: Workspace, agent: str, model: str | None) -> Workspace:
    if agent not in workspace.agents:
        raise NotFound(f"The workspace no longer has the agent '{agent}'. Put it back, and replay again.")
    if model is None:
        return workspace
    if model not in workspace.settings.models:
        raise InvalidRequest(f"pawl.yaml has no model {model[:80]!r}. {suggest(model, workspace.settings.models)}")
    return replace(
        workspace, agents=workspace.agents | {agent: workspace.agents[agent].model_copy(update={"model": model})}
    )


def _require_a_model(performance: Performance) -> None:
    """An outage says nothing about the agent."""
    for run in performance.runs:
        if run.ending and run.ending.reason == "model_error":
            raise Unavailable(f"The run could not be replayed. {run.ending.detail}")


def _circumstances(
    system: System, workspace: Workspace, recording: Recording
) -> tuple[list[str], list[str], tuple[str, ...] | None]:
    """What has changed since, what cannot be given again, and the tools that the caller had narrowed it to."""
    changed: dict[str, bool] = {}
    is_guided = has_totals = False
    with system.database.read() as connection:
        for run in recording.runs.values():
            agent, model = run.created.agent, run.model
            changed[f"the agent {agent}"] = _differs(workspace.agent_snapshots.get(agent), run.created.agent_version)
            changed[f"the model {model}"] = _differs(workspace.model_snapshots.get(model), run.model_version)
            for event in (entry.event() for entry in read_entries(connection, run.id)):
                is_guided |= isinstance(event, RunGuided)
                if isinstance(event, CallDecided) and event.policy_version:
                    has_totals |= bool(event.totals)
                    changed["the policy"] = _differs(workspace.policy_snapshot, event.policy_version)
                    tool = workspace.tool_snapshots.get(event.tool)
                    changed[f"the tool {event.tool}"] = _differs(tool, event.tool_version)
        tools = _narrowed(system, connection, workspace, recording)
    ending = recording.run.ending
    caveats = {
        "An operator's guidance is not given again.": is_guided,
        "Totals start from zero, without what other runs had spent.": has_totals,
        "Some of the run's values have been erased.": any(run.erased for run in recording.runs.values()),
        "The run did not end by itself, so it is compared as far as it got.": ending is None
        or ending.reason in ("killed", "taken_over"),
    }
    return [name for name, is_so in changed.items() if is_so], [text for text, is_so in caveats.items() if is_so], tools


def _differs(now: Snapshot | None, then: str | None) -> bool:
    return then is not None and (now is None or now.version != then)


def _narrowed(
    system: System, connection: sa.Connection, workspace: Workspace, recording: Recording
) -> tuple[str, ...] | None:
    """Today's whitelist, less what the agent listed then and the run was not given."""
    created = recording.run.created
    body = connection.scalar(sa.select(tables.definitions.c.body).filter_by(version=created.agent_version)) or "{}"
    then = json.loads(body)
    listed = [*then.get("tools", ()), *then.get("delegates", ()), *[ASK_USER.name] * then.get("ask_user", False)]
    given = {name for tool in created.tools for name in names_of(tool)}
    if not (withheld := set(listed) - given):
        return None
    offers = usable_offers(workspace, system.access, created.user, workspace.agents[created.agent])
    return tuple(offer.name for offer in offers if withheld.isdisjoint(names_of(offer.name)))
