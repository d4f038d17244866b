"""Advancing a run as far as it can go without I/O. This is the loop; the driver only feeds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter

from pawl.domain.events import StepObserved
from pawl.domain.models import Offer
from pawl.gateway.ledger import Ledger
from pawl.kernel import calls, own_tools, react
from pawl.kernel.consulting import Opinion
from pawl.kernel.gate import Gate
from pawl.kernel.moves import Admit, Move, Wait
from pawl.kernel.stopping import obey_switches
from pawl.policies.policy import Policy
from pawl.workspace.agents import OWN_TOOLS, Agent
from pawl.workspace.model import Workspace
from pawl.workspace.tools import Tool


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
        self._models = workspace.settings.models
        self._snapshots = workspace.model_snapshots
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

    def advance(self, ledger: Ledger, *, may_start: bool = True, opinion: Opinion | None = None) -> Wait:
        """Make moves until the run must wait. Each `step.observed` and `call.started` is work for the driver."""
        briefing = self.briefing(ledger)
        agent = briefing.agent
        while True:
            obey_switches(ledger)  # before every move: the last one may have brought the run into a scope
            match self._next_move(ledger, agent, may_start):
                case Wait() as wait:
                    return wait
                case Admit(call) if call.tool in briefing.own_tools:
                    ledger.append(own_tools.answer(ledger.run, agent, briefing.own_tools[call.tool], call))
                case Admit(call):
                    if inquiry := self.gate.admit(ledger, agent, call, opinion):
                        return Wait(inquiry=inquiry)
                case StepObserved() if spent := ledger.over_budget():
                    ledger.append(react.fail("token_budget", spent))
                case StepObserved(model=model) as step if self._snapshots[model].version != ledger.run.model_version:
                    ledger.append(step.model_copy(update={"model_version": self._snapshots[model].version}))
                case event:
                    ledger.append(event)

    def _next_move(self, ledger: Ledger, agent: Agent, may_start: bool) -> Move:
        run, now = ledger.run, ledger.now
        if event := calls.bookkeeping(ledger, self.tools):
            return event
        if run.halted or run.thinking or not may_start:
            return Wait()
        if not run.open_calls:
            return react.next_move(run, agent, self._models, now, ledger.real)
        if (ending := react.out_of_time(run, agent.limits)) and not run.calls_at("in_doubt"):
            return Wait() if run.calls_at("running") else ending
        return calls.next_admission(run, self.tools, now)
