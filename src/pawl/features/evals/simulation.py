"""The simulated users, approvers and tools that answer a run as its scenario says."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from pawl.audit.actors import actor_for
from pawl.audit.definitions import store_definitions
from pawl.audit.run_store import RunQuery
from pawl.domain.approvals import NAME, Approval, ApproverGroup, approver_groups, describe_approvers
from pawl.domain.classification import highest
from pawl.domain.errors import Forbidden, InvalidRequest
from pawl.domain.events import ApprovalClosed, QuestionAnswered, RunEnded
from pawl.domain.run import ENDED
from pawl.domain.tools import Labels, Outcome, RunContext, ToolContext
from pawl.domain.users import User
from pawl.domain.values import JsonObject, digest, new_id
from pawl.features.evals.scenario import Scenario, ScriptedCall
from pawl.features.evals.selection import require_agent
from pawl.gateway.events import KeyCreated
from pawl.gateway.identity.directory import UserDirectory
from pawl.gateway.masking.scanner import in_scanning_thread
from pawl.kernel.approvals import EXPIRED
from pawl.kernel.loop import Kernel
from pawl.kernel.run_creation import first_event, require_may_start, today_in, usable_tool_specs
from pawl.kernel.voting import Ballot, vote
from pawl.runtime.events import SwitchSet
from pawl.runtime.recorder import Recorder
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Transaction
from pawl.tools.attempt import failed
from pawl.tools.stop_signal import StopSignal
from pawl.tools.toolbox import Toolbox
from pawl.workspace.tool_kind import MemoryKind
from pawl.workspace.tools import Tool

_EMPTY_MEMORY = {"recall": [], "remember": {"remembered": "mem_0"}, "forget": {"forgotten": True}}


class SimulatedDirectory(UserDirectory):
    """A user directory that makes up missing attributes, so that every approval finds an approver."""

    def value_of(self, connection: sa.Connection, tenant: str, now: datetime, name: str, attribute: str) -> str:
        return super().value_of(connection, tenant, now, name, attribute) or f"{attribute}-of-{digest(name)[:8]}"


class SimulatedUsers:
    """Acts as the user and the approvers of a simulated run: starts it, votes and replies as the scenario says.

    It ends the run if the scenario has no answer to a request.
    """

    def __init__(self, scenario: Scenario, kernel: Kernel, recorder: Recorder) -> None:
        self.unscripted: str | None = None
        self._scenario, self._kernel, self._recorder = scenario, kernel, recorder
        self._top = new_id("run")
        self._replies: list[tuple[str, str, str]] = []
        """The simulated user's replies that are still to be scanned and recorded, as (run id, call id, text)."""
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()

    def halt(self, why: str) -> None:
        """End the simulated run, because its script has no answer to a call, approval or question.

        Any thread may call this.
        """
        self.unscripted = self.unscripted or why
        self._wake()

    async def run_to_end(self) -> str:
        """Start the run, answer it until it and its children have ended, and return its id."""
        scenario, gateway = self._scenario, self._recorder.gateway
        database, scanner = gateway.database, gateway.scanner
        task = {"input": scenario.input, "context": scenario.context, "history": scenario.history}
        task = await in_scanning_thread(partial(scanner.scan_content, task))
        with gateway.journal.listening(self._wake):
            await database.write_async(partial(self._start, task))
            while not await database.write_async(self._answer_waiting_runs):
                while self._replies:
                    run_id, call_id, text = self._replies.pop(0)
                    text = await in_scanning_thread(partial(scanner.scan, text))
                    await asyncio.wrap_future(self._recorder.record(run_id, partial(_reply, call_id, text)))
                await self._changed.wait()
                self._changed.clear()
        return self._top

    def _wake(self, _: object = None) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    def _start(self, task: JsonObject, transaction: Transaction) -> None:
        scenario, recorder, workspace = self._scenario, self._recorder, self._kernel.gate.workspace
        agent = require_agent(workspace, scenario.agent)
        user = self._create_user(transaction, scenario.user, scenario.roles or agent.roles, scenario.attributes)
        require_may_start(user, agent)
        tool_specs = usable_tool_specs(workspace, recorder.gateway.access, user, agent, scenario.tools)
        event, definitions = first_event(
            workspace, user, agent, tool_specs, today_in(workspace, recorder.gateway.journal.clock())
        )
        given = task | {"conversation_key": self._top}
        given |= {"classification": highest([agent.classification, scenario.classification])}
        event = event.model_copy(update={**given, "trusted_input": not agent.public, **scenario.created})
        if scenario.supervised:
            switch = SwitchSet(
                switch=new_id("sw"), scope="tenant", target=user.tenant, mode="supervise", reason="", by=user.id
            )
            recorder.gateway.administer(transaction, user, switch)
        store_definitions(transaction, definitions)
        recorder.create(transaction, self._top, event, lambda _: None)

    def _create_user(
        self, transaction: Transaction, name: str, roles: Iterable[str], attributes: Mapping[str, str] | None = None
    ) -> User:
        """Create a user with an unusable API key, since each call checks that the user still has their roles."""
        tenant, key = self._scenario.tenant, new_id("key")
        roles = self._recorder.gateway.access.expand(tenant, roles)
        actor = actor_for(transaction, tenant, name)
        user = User(id=name, actor=actor, tenant=tenant, roles=roles, attributes=dict(attributes or {}))
        self._recorder.gateway.administer(transaction, user, KeyCreated(key=key, key_digest=key, user=user, by=name))
        return user

    def _answer_waiting_runs(self, transaction: Transaction) -> bool:
        """Answer each run that waits for a person. Return True once all runs have ended."""
        runs = RunQuery(self._scenario.tenant).records(transaction.connection, "oldest")
        for run in runs:
            if run.status in ("waiting_approval", "waiting_input", "in_doubt"):
                self._recorder.within(transaction, run.id, self._answer)
        if self.unscripted:
            self._recorder.within(transaction, self._top, self._end)
        return all(run.status in ENDED and run.wake_at is None for run in runs)

    def _answer(self, tx: RunTransaction) -> None:
        run = tx.run
        for call in run.calls_at("approval", "question", "in_doubt"):
            if call.stage == "approval" and call.approval:
                self._decide(tx, call.approval)
            elif call.stage == "question" and (text := self._scenario.reply(str(tx.real(call.question)))):
                self._replies.append((run.id, call.id, text))
            elif call.stage == "question":
                self.halt("There is no reply to the agent's question.")
            elif call.needs_operator:
                self.halt(f"The outcome of a call to {call.tool} is unknown.")

    def _decide(self, tx: RunTransaction, approval: Approval) -> None:
        run, tool = tx.run, tx.run.calls[approval.call].tool
        decision = self._scenario.vote(ScriptedCall(run.created.agent, tool, tx.real(approval.arguments)))
        if decision is None:
            return self.halt(f"There is no decision on the approval of {tool}.")
        if decision == "expire":
            return tx.append(ApprovalClosed(approval=approval.id, status="expired", reason=EXPIRED))
        ballot = decision if isinstance(decision, Ballot) else Ballot(decision)
        while approval.status == "pending":
            need = approval.open_requirements[0]
            if need.role and not approver_groups(need):
                return self.halt(f"The approval of {tool} asks {describe_approvers(need)}.")
            voter, seq = self._approver(tx, approval, approver_groups(need)[0]) if need.role else run.user, run.seq
            try:
                vote(tx, self._kernel, approval, voter, replace(ballot, revision=approval.revision))
            except (InvalidRequest, Forbidden) as refusal:
                return self.halt(str(refusal))
            if run.seq == seq:
                return self.halt(f"The approval of {tool} needs {voter.id} twice.")
            ballot = replace(ballot, arguments=None)
        return None

    def _approver(self, tx: RunTransaction, approval: Approval, ask: ApproverGroup) -> User:
        """Create a simulated user to vote on this approval, who also has the requester's roles and so may see the run.

        A person whom several rules name votes only once, and so is given the role of every such rule.
        """
        attribute, value = ask.trait or (NAME, new_id("approver"))
        alike = (
            each.role for need in approval.requirements for each in approver_groups(need) if each.trait == ask.trait
        )
        roles = (ask.role, *(alike if ask.trait else ()), *tx.run.user.roles)
        if attribute == NAME:
            return self._create_user(tx.transaction, value, roles)
        return self._create_user(tx.transaction, new_id("approver"), roles, {attribute: value})

    def _end(self, tx: RunTransaction) -> None:
        if not tx.run.ending:
            tx.append(RunEnded(status="killed", reason="killed", detail=self.unscripted or ""))


def _reply(call_id: str, text: str, tx: RunTransaction) -> None:
    run = tx.run
    if not run.ending and run.calls[call_id].stage == "question":
        answered = QuestionAnswered(call=call_id, by=run.user.id, text="")
        tx.append(answered.model_copy(update={"text": text}), run.user.actor)


class ScriptedTools(Toolbox):
    """Answers tool calls from a scenario. It has no backend, so no real tool can be called by mistake."""

    def __init__(self, scenario: Scenario, recorder: Recorder, halt: Callable[[str], None]) -> None:
        self._backends = {}
        self._scenario, self._recorder, self._halt = scenario, recorder, halt

    async def attempt(
        self,
        tool: Tool,
        arguments: JsonObject,
        context: ToolContext,
        stop: StopSignal,
        on_late: Callable[[Outcome], None],
    ) -> Outcome:
        assert isinstance(context, RunContext)

        def request(tx: RunTransaction) -> ScriptedCall:
            return ScriptedCall(context.agent, tool.name, tx.real(tx.run.calls[context.call].arguments))

        if outcome := self._scenario.result(await asyncio.wrap_future(self._recorder.record(context.run_id, request))):
            return outcome
        if isinstance(tool.config, MemoryKind):
            ours = Labels(tainted=False, classification="public")
            return Outcome(status="ok", result=_EMPTY_MEMORY[tool.member or ""], labels=ours)
        self._halt(f"There is no result for this call to {tool.name}.")
        await stop.wait()
        return failed("It was not sent.")
