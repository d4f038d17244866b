"""Advancing a run as far as it can go without I/O. This is the loop; the driver only feeds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from pydantic import TypeAdapter

from pawl.domain.events import CallDecided, StepObserved
from pawl.domain.models import Offer
from pawl.kernel import built_in_tools, calls, outages
from pawl.kernel.external_policy import Opinion
from pawl.kernel.gate import Gate
from pawl.kernel.limits import out_of_time, out_of_tokens
from pawl.kernel.model_requests import do_without
from pawl.kernel.moves import Admit, Move, Wait, once_idle
from pawl.kernel.strategies import selection
from pawl.kernel.strategies.context import Scene
from pawl.kernel.switches import obey_switches
from pawl.policies.policy import Policy
from pawl.runtime.circuit_breaker import Breakers
from pawl.runtime.transaction import Ledger
from pawl.workspace.agents import OWN_TOOLS, Agent
from pawl.workspace.model import Workspace
from pawl.workspace.tools import Tool

_ADOPTION = timedelta(seconds=0.2)


@dataclass(frozen=True)
class Briefing:
    """What a run keeps from its start, whatever happens to the workspace's files."""

    agent: Agent
    offers: tuple[Offer, ...]

    @cached_property
    def own_tools(self) -> dict[str, Offer]:
        return {offer.name: offer for offer in self.offers if offer.name in OWN_TOOLS}


class Kernel:
    def __init__(self, workspace: Workspace, policy: Policy) -> None:
        self.gate = Gate(workspace, policy)
        waiting = workspace.settings.outages
        self.outage_wait = timedelta(seconds=waiting.wait) if waiting else None
        self._briefings: dict[tuple[str, str], Briefing] = {}

    @property
    def tools(self) -> Mapping[str, Tool]:
        return self.gate.workspace.tools

    def briefing(self, ledger: Ledger) -> Briefing:
        versions = ledger.run.created.agent_version, ledger.run.created.offers_version
        if versions not in self._briefings:
            agent, offers = map(ledger.definition, versions)
            self._briefings[versions] = Briefing(
                Agent.model_validate_json(agent), TypeAdapter(tuple[Offer, ...]).validate_json(offers)
            )
        return self._briefings[versions]

    def scene(self, ledger: Ledger) -> Scene:
        kept, switches = self.briefing(ledger), () if ledger.run.ending else ledger.switches
        return Scene(
            ledger.run,
            kept.agent,
            kept.offers,
            self.gate.workspace.settings.models,
            self.tools,
            ledger.now,
            ledger.real,
            lambda *work: ledger.compute(self.gate.workspace.unrestricted_for_tools(ledger.run.created), *work),
            switches,
            self.outage_wait,
        )

    def advance(
        self,
        ledger: Ledger,
        *,
        may_start: bool = True,
        opinion: Opinion | None = None,
        breakers: Breakers | None = None,
    ) -> Wait:
        """Make moves until the run must wait. Each `step.observed` and `call.started` is work for the driver."""
        if may_start and self._may_be_behind(ledger):
            wait = self.advance(ledger, may_start=False)
            return wait if ledger.run.halted else Wait(ledger.now + _ADOPTION)
        scene, own = self.scene(ledger), self.briefing(ledger).own_tools
        snapshots = self.gate.workspace.model_snapshots
        while True:
            obey_switches(ledger)  # before every move: the last one may have brought the run into a scope
            move = self._next_move(ledger, scene, may_start)
            if isinstance(move, StepObserved) and (ending := out_of_tokens(ledger, scene.agent.limits)):
                move = once_idle(ledger.run, ending)
            move = _heeding_outages(scene, breakers, move)
            match move:
                case Wait() as wait:
                    return wait
                case Admit(call) if built_in_tools.is_own(call, own):
                    ledger.append(built_in_tools.answer(ledger, self.gate.roster, scene, own, call))
                case Admit() if not ledger.is_in_force(self.gate.version):
                    return Wait(ledger.now + _ADOPTION)
                case Admit(call):
                    if inquiry := self.gate.admit(ledger, scene.agent, call, opinion):
                        return Wait(inquiry=inquiry)
                case StepObserved(model=model) as step if snapshots[model].version != ledger.run.model_version:
                    ledger.append(step.model_copy(update={"model_version": snapshots[model].version}))
                case list() as events:
                    for event in events:
                        ledger.append(event)
                case event:
                    ledger.append(event)

    def _may_be_behind(self, ledger: Ledger) -> bool:
        """Say whether the run may come from a version that this process has yet to load, with a model that it lacks."""
        created, version = ledger.run.created, self.gate.version
        known = self.gate.workspace.agent_snapshots.get(created.agent)
        return (known is None or known.version != created.agent_version) and not ledger.is_in_force(version)

    def _next_move(self, ledger: Ledger, scene: Scene, may_start: bool) -> Move:
        run, agent = scene.run, scene.agent
        if event := calls.bookkeeping(ledger, scene):
            return event
        if run.halted or run.thinking or not may_start:
            return Wait()
        if not run.open_calls:
            return selection.next_move(scene)
        is_in_doubt = bool(run.calls_at("in_doubt"))
        if (ending := out_of_time(run, agent.limits)) and not is_in_doubt:
            if run.is_busy and (ready := run.calls_at("ready")):  # or it would be due until its child has ended
                return CallDecided(call=ready[0].id, tool=ready[0].tool, decision="deny", reason=ending.detail)
            return once_idle(run, ending)
        admission = calls.next_admission(run, scene.tools, scene.now)
        if isinstance(admission, Admit):
            return selection.call_off(scene, admission.call) or admission
        if is_in_doubt or not run.may_branch:
            return admission
        move = selection.next_move(scene)
        return Wait(min(filter(None, (move.until, admission.until)), default=None)) if isinstance(move, Wait) else move


def _heeding_outages(scene: Scene, breakers: Breakers | None, move: Move) -> Move:
    """Put off a request whose service is still down, and suspend a run that only waits for one."""
    match move:
        case Wait():
            return outages.suspend(scene.run, move, scene.now)
        case Admit(call) if breakers:
            return outages.return_to_first_source(scene, call) or outages.hold_call(scene, breakers, call) or move
        case StepObserved(model=model) if breakers and outages.hold_model_request(scene, breakers, model):
            return do_without(scene, is_down=True) or move
    return move
