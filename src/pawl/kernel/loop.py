"""The loop, which advances a run as far as it can go without I/O. The driver does the I/O and calls it again."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from pydantic import TypeAdapter

from pawl.domain.events import CallDecided, StepObserved
from pawl.domain.models import ToolSpec
from pawl.kernel import built_in_tools, calls, outages
from pawl.kernel.gate import Gate
from pawl.kernel.limits import out_of_time, out_of_tokens
from pawl.kernel.model_requests import fall_back_or_wait
from pawl.kernel.moves import Admit, ExternalPolicyDecision, Move, Wait, once_idle
from pawl.kernel.outages import Breakers
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.strategies import selection
from pawl.kernel.strategies.context import StrategyContext
from pawl.kernel.switches import obey_switches
from pawl.policies.policy import Policy
from pawl.workspace.agents import OWN_TOOLS, Agent
from pawl.workspace.model import Workspace
from pawl.workspace.tools import Tool

_RELOAD_WAIT = timedelta(seconds=0.2)
"""How long a run waits for this process to load a newer version of the agents, tools and policy."""


@dataclass(frozen=True)
class AgentSnapshot:
    """The agent and tool specifications as they were when a run began. Later edits to the files do not alter them."""

    agent: Agent
    tool_specs: tuple[ToolSpec, ...]

    @cached_property
    def built_in_tools(self) -> dict[str, ToolSpec]:
        return {spec.name: spec for spec in self.tool_specs if spec.name in OWN_TOOLS}


class Kernel:
    """The agent loop: decides what each of a workspace's runs does next, and records that as events."""

    def __init__(self, workspace: Workspace, policy: Policy) -> None:
        self.gate = Gate(workspace, policy)
        waiting = workspace.settings.outages
        self.outage_wait = timedelta(seconds=waiting.wait) if waiting else None
        self._snapshots: dict[tuple[str, str], AgentSnapshot] = {}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.gate.workspace.tools

    def snapshot(self, tx: KernelTransaction) -> AgentSnapshot:
        """Return the agent and the tool specifications with which the run began."""
        versions = tx.run.created.agent_version, tx.run.created.offers_version
        if versions not in self._snapshots:
            agent, tool_specs = map(tx.definition, versions)
            self._snapshots[versions] = AgentSnapshot(
                Agent.model_validate_json(agent), TypeAdapter(tuple[ToolSpec, ...]).validate_json(tool_specs)
            )
        return self._snapshots[versions]

    def strategy_context(self, tx: KernelTransaction) -> StrategyContext:
        """Gather the run's state, agent, models and tools, from which ReAct, a flow or a team picks its next action."""
        snapshot, switches = self.snapshot(tx), () if tx.run.ending else tx.switches
        return StrategyContext(
            tx.run,
            snapshot.agent,
            snapshot.tool_specs,
            self.gate.workspace.settings.models,
            self.tools,
            tx.now,
            tx.real,
            lambda *work: tx.compute(self.gate.workspace.unrestricted_for_tools(tx.run.created), *work),
            switches,
            self.outage_wait,
        )

    def advance(
        self,
        tx: KernelTransaction,
        *,
        may_start: bool = True,
        external_decision: ExternalPolicyDecision | None = None,
        breakers: Breakers | None = None,
    ) -> Wait:
        """Record the run's next events until it must wait, and return what it waits for.

        No I/O happens here: the runtime sends the request for each `step.observed` and `call.started` afterwards.
        """
        if may_start and self._may_be_behind(tx):
            wait = self.advance(tx, may_start=False)
            return wait if tx.run.halted else Wait(tx.now + _RELOAD_WAIT)
        ctx, built_in = self.strategy_context(tx), self.snapshot(tx).built_in_tools
        models = self.gate.workspace.model_snapshots
        while True:
            obey_switches(tx)  # before every move: the last one may have brought the run into a scope
            move = self._next_move(tx, ctx, may_start)
            if isinstance(move, StepObserved) and (ending := out_of_tokens(tx, ctx.agent.limits)):
                move = once_idle(tx.run, ending)
            move = _adjusted_for_outages(ctx, breakers, move)
            match move:
                case Wait() as wait:
                    return wait
                case Admit(call) if built_in_tools.is_built_in(call, built_in):
                    tx.append(built_in_tools.answer(tx, ctx, built_in, call))
                case Admit() if not tx.is_in_force(self.gate.version):
                    return Wait(tx.now + _RELOAD_WAIT)
                case Admit(call):
                    if policy_query := self.gate.admit(tx, ctx.agent, call, external_decision):
                        return Wait(policy_query=policy_query)
                case StepObserved(model=model) as step if models[model].version != tx.run.model_version:
                    tx.append(step.model_copy(update={"model_version": models[model].version}))
                case list() as events:
                    for event in events:
                        tx.append(event)
                case event:
                    tx.append(event)

    def _may_be_behind(self, tx: KernelTransaction) -> bool:
        """Tell whether the run may have begun under a newer configuration than this process has loaded.

        Such a run may name a model that this process does not know.
        """
        created, version = tx.run.created, self.gate.version
        known = self.gate.workspace.agent_snapshots.get(created.agent)
        return (known is None or known.version != created.agent_version) and not tx.is_in_force(version)

    def _next_move(self, tx: KernelTransaction, ctx: StrategyContext, may_start: bool) -> Move:
        run, agent = ctx.run, ctx.agent
        if event := calls.bookkeeping(tx, ctx):
            return event
        if run.halted or run.request.in_flight or not may_start:
            return Wait()
        if not run.open_calls:
            return selection.next_move(ctx)
        is_in_doubt = bool(run.calls_at("in_doubt"))
        if (ending := out_of_time(run, agent.limits)) and not is_in_doubt:
            if run.is_busy and (ready := run.calls_at("ready")):  # or the run stays due until its child ends
                return CallDecided(call=ready[0].id, tool=ready[0].tool, decision="deny", reason=ending.detail)
            return once_idle(run, ending)
        admission = calls.next_admission(run, ctx.tools, ctx.now)
        if isinstance(admission, Admit):
            return selection.call_off(ctx, admission.call) or admission
        if is_in_doubt or not run.may_branch:
            return admission
        move = selection.next_move(ctx)
        return Wait(min(filter(None, (move.until, admission.until)), default=None)) if isinstance(move, Wait) else move


def _adjusted_for_outages(ctx: StrategyContext, breakers: Breakers | None, move: Move) -> Move:
    """Return the loop's next action, changed to a postponement if the model or tool that it needs is still down.

    A run that has nothing else to do is suspended.
    """
    match move:
        case Wait():
            return outages.suspend(ctx.run, move, ctx.now)
        case Admit(call) if breakers:
            return outages.return_to_first_source(ctx, call) or outages.hold_call(ctx, breakers, call) or move
        case StepObserved(model=model) if breakers and outages.hold_model_request(ctx, breakers, model):
            return fall_back_or_wait(ctx, is_down=True) or move
    return move
