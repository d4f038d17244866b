"""Replaying a recorded run with the current agent, to find the first step at which it differs."""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import sqlalchemy as sa

from pawl.audit.definitions import definition_body
from pawl.audit.events import AuditRead
from pawl.audit.journal import read_entries
from pawl.domain.approvals import approver_label
from pawl.domain.errors import NotFound, Unavailable
from pawl.domain.events import CallDecided, CallResolved, CallSupplied, RunGuided
from pawl.domain.placeholders import Values, fill, format_placeholder, parse_placeholder, plain_placeholder, restore
from pawl.domain.run import Call, Run
from pawl.domain.switches import SWITCH_RULE
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import Frozen, Json, same_json, to_json, to_text
from pawl.features.evals.harness import open_harness
from pawl.features.evals.recording import Recording, read_recording
from pawl.features.evals.scenario import chosen_calls, ended_by_itself
from pawl.features.evals.selection import with_model
from pawl.features.policy.replay import require_replayer
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.kernel.run_creation import usable_tool_specs
from pawl.runtime.system import System
from pawl.workspace.agents import ASK_USER
from pawl.workspace.model import Snapshot, Workspace

Difference: TypeAlias = Literal["tool", "arguments", "decision", "checks", "ending", "answer"]
_NO_STEP = "no such step"


class _RunTree(NamedTuple):
    runs: Mapping[str, Run]
    values: Mapping[str, Values]


class StepDiff(Frozen):
    """One tool call, or the run's ending, described as recorded and as replayed, using the original placeholders."""

    run: str
    agent: str
    step: str
    """Which step is compared: its number, its name if the agent is a flow, or `end` for the run's ending."""
    before: str
    now: str
    differs: Difference | None


class RunReplay(Frozen):
    """How a replay of a recorded run compares with the original."""

    run: str
    changed: list[str]
    """The agents, models, tools and policy whose definitions have changed since the run."""
    beats: list[StepDiff]
    """The steps of both runs side by side, up to and including the first that differs."""
    departs: bool
    caveats: list[str]
    """The circumstances of the original run that the replay could not reproduce."""
    tokens: int


async def replay_run(system: System, caller: User, run_id: str, *, model: str | None = None) -> RunReplay:
    """Simulate a recorded run and compare the two. The model is called afresh; tool results and votes are reused."""
    require_replayer(system.access, caller)
    recording = await asyncio.to_thread(read_recording, system.gateway, caller, run_id, real=True)
    if (agent := recording.run.created.agent) not in system.workspace.agents:
        message = f"The workspace no longer has the agent '{agent}'. Put it back, and replay again."
        raise NotFound(message, code="agent_not_found")
    workspace = with_model(system.workspace, agent, model)
    changed, caveats, tools = await asyncio.to_thread(_circumstances, system.gateway, workspace, recording)
    event = AuditRead(action="replay", query={"run": run_id}, by=caller.id)
    await system.database.write_async(lambda transaction: system.gateway.administer(transaction, caller, event))
    async with open_harness(system.gateway, workspace) as harness:
        simulation = await harness.simulate(replace(recording.scenario(), tools=tools))
    if simulation.outage:
        raise Unavailable(f"The run could not be replayed. {simulation.outage}", code="replay_failed")
    is_explained = any(name.startswith(("the agent", "the tool")) for name in changed)
    if simulation.run.created.offers_version != recording.run.created.offers_version and not is_explained:
        changed.append("a tool that it was offered")
    shown: list[StepDiff] = []
    now = _RunTree({run.id: run for run in simulation.runs}, simulation.values)
    comparison = _Comparison(_RunTree(recording.runs, recording.values), now)
    for step in comparison.of(recording.run, simulation.run):
        shown.append(step)
        if step.differs:
            break
    return RunReplay(
        run=run_id,
        changed=changed,
        beats=shown,
        departs=any(step.differs for step in shown),
        caveats=caveats,
        tokens=sum(run.usage.tokens for run in simulation.runs),
    )


def _circumstances(
    gateway: Gateway, workspace: Workspace, recording: Recording
) -> tuple[list[str], list[str], tuple[str, ...] | None]:
    """Return the definitions changed since a run, what its replay cannot reproduce, and the tools to offer in it."""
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
    """Return the agent's current tools minus those that the recorded run was not offered, or None if it had all."""
    created = recording.run.created
    body = definition_body(connection, created.agent_version) or "{}"
    then = json.loads(body)
    listed = [*then.get("tools", ()), *then.get("delegates", ())]
    if then.get("ask_user"):
        listed.append(ASK_USER.name)
    given = {name for tool in created.tools for name in names_of(tool)}
    if not (withheld := set(listed) - given):
        return None
    specs = usable_tool_specs(workspace, access, created.user, workspace.agents[created.agent])
    return tuple(spec.name for spec in specs if withheld.isdisjoint(names_of(spec.name)))


class _Comparison:
    """Compares a recorded run with its replay, up to the first step that differs."""

    def __init__(self, before: _RunTree, now: _RunTree) -> None:
        self._before, self._now = before, now
        self._placeholders = _renumbering(before, now)

    def of(self, old: Run, new: Run) -> Iterator[StepDiff]:
        olds, news = _by_place(old), _by_place(new)
        for place in olds | (news if ended_by_itself(old) else {}):
            was, got = olds.get(place), news.get(place)
            if got is None and _was_halted(new):  # it was ended at a departure in another branch
                continue
            step = place[0] or str((was or news[place]).step)
            differs = self._difference(old, was, new, got) if was and got else "tool"
            then, now = (_NO_STEP, _NO_STEP) if place[0] else (_describe_ending(old), _describe_ending(new))
            if new.status != "succeeded":  # which says why it never got there
                now = _describe_ending(new)
            yield self._step_diff(
                old, step, _describe_call(was) if was else then, _describe_call(got) if got else now, differs
            )
            if was and got and was.child and got.child:
                yield from self.of(self._before.runs[was.child], self._now.runs[got.child])
        if old.ending and new.ending and ended_by_itself(old) and not (_was_halted(new) and new.created.parent):
            is_alike = (old.ending.status, old.ending.reason) == (new.ending.status, new.ending.reason)
            differs = None if self._same(old, old.ending.output, new, new.ending.output) else "answer"
            yield self._step_diff(
                old, "end", _describe_ending(old), _describe_ending(new), differs if is_alike else "ending"
            )

    def _difference(self, old: Run, was: Call, new: Run, got: Call) -> Difference | None:
        if was.tool != got.tool:
            return "tool"
        if not self._same(old, was.proposed, new, got.proposed):
            return "arguments"
        if was.verdict in (None, "abandoned", "withdrawn") and not was.approval:  # the record ends before it was judged
            return None
        if _decision(was) != _decision(got):
            return "decision"
        if was.edited == got.edited and not self._same(old, was.arguments, new, got.arguments):
            return "arguments"
        return "checks" if {was.verdict, got.verdict} == {"ok", "failed_checks"} else None

    def _same(self, old: Run, was: Json, new: Run, got: Json) -> bool:
        real = restore(was, self._before.values[old.id]), restore(got, self._now.values[new.id])
        return same_json(*real)

    def _step_diff(self, old: Run, step: str, before: str, now: str, differs: Difference | None) -> StepDiff:
        now = fill(now, self._placeholders)
        return StepDiff(run=old.id, agent=old.created.agent, step=step, before=before, now=now, differs=differs)


def _by_place(run: Run) -> dict[tuple[str, int], Call]:
    """Key a run's tool calls by flow step and position within it, to pair them with another run's calls.

    Overall order would not do, since parallel branches finish in any order. Approvals of a step or a plan are included,
    so that a flow which has lost one counts as different.
    """
    seen, places, chosen = Counter[str](), {}, set(chosen_calls(run))
    for call in (call for call in run.calls.values() if call in chosen or call.purpose == "approval"):
        name = call.subject if call.purpose in ("flow", "approval") else ""
        seen[name] += 1
        places[name, seen[name]] = call
    return places


def _was_halted(run: Run) -> bool:
    return run.status == "killed"


def _decision(call: Call) -> str:
    if call.verdict == "denied":
        return "denied"
    needs = call.approval.requirements if call.approval else ()
    asked = sorted(
        f"{need.count} {approver_label(need) or 'requester'}" for need in needs if not need.rule.startswith(SWITCH_RULE)
    )
    return f"needs approval ({', '.join(asked)})" if asked else "allowed"


def _describe_call(call: Call) -> str:
    text = f"{call.tool} {to_json(call.proposed if call.edited else call.arguments)}: {_decision(call)}"
    if call.verdict == "denied":
        return f"{text}. {call.remark}"
    return f"{text}, and its result failed its checks" if call.verdict == "failed_checks" else text


def _describe_ending(run: Run) -> str:
    if run.ending is None:
        return run.status
    if run.ending.status == "succeeded":
        return f"answered: {to_text(run.ending.output)}"
    return f"{run.ending.status}: {run.ending.detail or run.ending.reason}"


def _renumbering(before: _RunTree, now: _RunTree) -> dict[str, str]:
    """Map each of the replay's placeholders to the recorded run's for the same value, or to an unused one."""
    given: dict[tuple[str, str], str] = {}
    last = Counter[str]()
    for placeholder, value in (each for values in before.values.values() for each in values.items()):
        kind, number, _ = parse_placeholder(placeholder)
        given[kind, value.normal], last[kind] = plain_placeholder(placeholder), max(last[kind], number)
    placeholders = {}
    for placeholder, value in (each for values in now.values.values() for each in values.items()):
        kind = parse_placeholder(placeholder).kind
        if (kind, value.normal) not in given:
            last[kind] += 1
            given[kind, value.normal] = format_placeholder(kind, last[kind])
        placeholders[placeholder] = given[kind, value.normal]
    return placeholders
