"""What stands in for people on the stage: it starts the run, votes, replies, and ends it where the script does."""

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
    """It makes up what the case and the directory leave out, so that routing an approval breaks no golden set."""

    def value_of(self, connection: sa.Connection, tenant: str, now: datetime, name: str, attribute: str) -> str:
        return super().value_of(connection, tenant, now, name, attribute) or f"{attribute}-of-{digest(name)[:8]}"


class SimulatedUsers:
    def __init__(self, script: Scenario, kernel: Kernel, recorder: Recorder) -> None:
        self.unscripted: str | None = None
        self._script, self._kernel, self._recorder = script, kernel, recorder
        self._top = new_id("run")
        self._replies: list[tuple[str, str, str]] = []
        """The run, the question's call and the text of each reply that is still to be scanned and recorded."""
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()

    def halt(self, why: str) -> None:
        """From any thread."""
        self.unscripted = self.unscripted or why
        self._wake()

    async def see_through(self) -> str:
        """Returns the top run's id, once nothing of its tree is left to do."""
        database, script, scanner = (
            self._recorder.gateway.journal.database,
            self._script,
            self._recorder.gateway.scanner,
        )
        task = {"input": script.input, "context": script.context, "history": script.history}
        task = await in_scanning_thread(partial(scanner.scan_content, task))
        with self._recorder.gateway.journal.listening(self._wake):
            await database.write_async(partial(self._start, task))
            while not await database.write_async(self._attend):
                while self._replies:
                    run_id, call_id, text = self._replies.pop(0)
                    text = await in_scanning_thread(partial(scanner.scan, text))
                    await asyncio.wrap_future(self._recorder.record(run_id, partial(_reply, call_id, text)))
                await self._news.wait()
                self._news.clear()
        return self._top

    def _wake(self, _: object = None) -> None:
        self._loop.call_soon_threadsafe(self._news.set)

    def _start(self, task: JsonObject, transaction: Transaction) -> None:
        script, recorder, workspace = self._script, self._recorder, self._kernel.gate.workspace
        agent = require_agent(workspace, script.agent)
        user = self._enrol(transaction, script.user, script.roles or agent.roles, script.attributes)
        require_may_start(user, agent)
        offers = usable_tool_specs(workspace, recorder.gateway.access, user, agent, script.tools)
        event, kept = first_event(workspace, user, agent, offers, today_in(workspace, recorder.gateway.journal.clock()))
        given = task | {"conversation_key": self._top}
        given |= {"classification": highest([agent.classification, script.classification])}
        event = event.model_copy(update={**given, "trusted_input": not agent.public, **script.created})
        if script.supervised:
            whole = {"scope": "tenant", "target": user.tenant, "mode": "supervise"}
            recorder.gateway.administer(
                transaction, user, SwitchSet(switch=new_id("sw"), **whole, reason="", by=user.id)
            )
        store_definitions(transaction, kept)
        recorder.create(transaction, self._top, event, lambda _: None)

    def _enrol(
        self, transaction: Transaction, name: str, roles: Iterable[str], attributes: Mapping[str, str] | None = None
    ) -> User:
        """With a key, because the gate asks whether they still hold their roles. No secret opens it."""
        tenant, key = self._script.tenant, new_id("key")
        roles = self._recorder.gateway.access.expand(tenant, roles)
        actor = actor_for(transaction, tenant, name)
        user = User(id=name, actor=actor, tenant=tenant, roles=roles, attributes=dict(attributes or {}))
        self._recorder.gateway.administer(transaction, user, KeyCreated(key=key, key_digest=key, user=user, by=name))
        return user

    def _attend(self, transaction: Transaction) -> bool:
        """True once it is all over."""
        runs = RunQuery(self._script.tenant).records(transaction.connection, "oldest")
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
            elif call.stage == "question" and (text := self._script.reply(str(tx.real(call.question)))):
                self._replies.append((run.id, call.id, text))
            elif call.stage == "question":
                self.halt("There is no reply to the agent's question.")
            elif call.needs_operator:
                self.halt(f"The outcome of a call to {call.tool} is unknown.")

    def _decide(self, tx: RunTransaction, approval: Approval) -> None:
        run, tool = tx.run, tx.run.calls[approval.call].tool
        decision = self._script.vote(ScriptedCall(run.created.agent, tool, tx.real(approval.arguments)))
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
        """With the requester's roles too, and so cleared for whatever the run holds.

        Someone who is named votes once, so they get the role of each rule that names them.
        """
        attribute, value = ask.trait or (NAME, new_id("approver"))
        alike = (
            each.role for need in approval.requirements for each in approver_groups(need) if each.trait == ask.trait
        )
        roles = (ask.role, *(alike if ask.trait else ()), *tx.run.user.roles)
        if attribute == NAME:
            return self._enrol(tx.transaction, value, roles)
        return self._enrol(tx.transaction, new_id("approver"), roles, {attribute: value})

    def _end(self, tx: RunTransaction) -> None:
        if not tx.run.ending:
            tx.append(RunEnded(status="killed", reason="killed", detail=self.unscripted or ""))


def _reply(call_id: str, text: str, tx: RunTransaction) -> None:
    run = tx.run
    if not run.ending and run.calls[call_id].stage == "question":
        answered = QuestionAnswered(call=call_id, by=run.user.id, text="")
        tx.append(answered.model_copy(update={"text": text}), run.user.actor)


class ScriptedTools(Toolbox):
    """It has no backend, so nothing can be sent by mistake."""

    def __init__(self, script: Scenario, recorder: Recorder, halt: Callable[[str], None]) -> None:
        self._backends = {}
        self._script, self._recorder, self._halt = script, recorder, halt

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

        if outcome := self._script.result(await asyncio.wrap_future(self._recorder.record(context.run_id, request))):
            return outcome
        if isinstance(tool.config, MemoryKind):
            ours = Labels(tainted=False, classification="public")
            return Outcome(status="ok", result=_EMPTY_MEMORY[tool.member or ""], labels=ours)
        self._halt(f"There is no result for this call to {tool.name}.")
        await stop.wait()
        return failed("It was not sent.")
