"""Pausing, resuming or killing one run, replying to it, taking it over, and resolving calls of unknown outcome."""

import time
from collections.abc import Callable
from typing import Literal

from pawl.audit.filters import ALL_TENANTS
from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import RunQuery
from pawl.domain import events as e
from pawl.domain.errors import Conflict, Forbidden, InvalidRequest, NotFound, suggest
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import parent_of
from pawl.domain.users import User
from pawl.domain.values import Json, stamp
from pawl.domain.views import Doubt, InFlight, RunView
from pawl.features.masking.reveals import show_run
from pawl.features.proposals.service import require_second_person
from pawl.features.runs.service import get_run
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.identity.access import Access
from pawl.gateway.masking.masked_fields import E
from pawl.gateway.visibility import read_run, require_run
from pawl.runtime.events import RefusalsMarked
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Database, Transaction
from pawl.tools.mcp.config import pin_of
from pawl.workspace.tools import Tool

CONFIRMATION_SECONDS = 1.0
"""How long a kill waits for confirmation that the run's requests to models and tools have stopped."""

_ANOTHER_QUESTION = "That question has been answered, and the run has asked another. Read it again."


def pause_run(system: System, caller: User, run_id: str, reason: str = "") -> RunView:
    """Pause a run. Calls that are under way finish, and no new one starts."""
    event = e.RunPaused(by=caller.signature, reason=inputs.text("reason", reason))

    def pause(tx: RunTransaction) -> e.Event | None:
        run = _unfinished(tx.run)
        # An operator's pause replaces the requester's, who could otherwise undo it. Never the reverse.
        if run.stops.paused and (run.stops.paused_by == caller.actor or not _operates(system.access, caller)):
            return None
        return event

    return _steer(system, caller, run_id, pause, owner_may=True, without_clearance=True)


def resume_run(system: System, caller: User, run_id: str) -> RunView:
    """Resume a run that a person paused. A pause switch that covers it, or a paused parent, must be lifted first."""

    def resume(tx: RunTransaction) -> e.Event | None:
        run = _unfinished(tx.run)
        if run.stops.paused is None and run.stops.held:
            message = f"The switch {run.stops.held.switch} holds this run. Lift the switch to let it go on."
            raise Conflict(message, code="held_by_switch")
        if run.stops.paused is None and run.stops.parent_paused:
            message = f"{parent_of(run.id)}, which delegated to this run, is paused. Resume that."
            raise Conflict(message, code="paused_elsewhere")
        if run.stops.paused is None and run.paused_children:
            message = f"This run is not paused itself, but waits for {run.paused_children[0]}. Resume that."
            raise Conflict(message, code="paused_elsewhere")
        if run.stops.paused and run.stops.paused_by != caller.actor and not _operates(system.access, caller):
            message = f"{run.stops.paused.by} paused this run, so it takes an operator to resume it."
            raise Forbidden(message, code="paused_by_operator")
        return e.RunResumed(by=caller.signature) if run.stops.paused else None

    return _steer(system, caller, run_id, resume, owner_may=True, without_clearance=True)


def kill_run(system: System, caller: User, run_id: str, reason: str = "") -> RunView:
    """End a run for good. The result's `in_flight` says whether each model or tool request under way was stopped.

    That includes the requests of runs that it delegated to.
    """
    event = e.RunEnded(status="killed", reason="killed", detail=inputs.text("reason", reason), by=caller.signature)

    def kill(tx: RunTransaction) -> e.Event | None:
        if tx.run.status == "killed":
            return None
        _unfinished(tx.run)
        return event

    view = _steer(system, caller, run_id, kill, owner_may=True, without_clearance=True)
    deadline = time.monotonic() + CONFIRMATION_SECONDS
    while True:
        below = _cut_short_below(system.database, run_id)
        in_flight = [*view.in_flight, *(request for run in below for request in InFlight.all_of(run))]
        if all(request.state != "unconfirmed" for request in in_flight) or time.monotonic() >= deadline:
            return view.model_copy(update={"in_flight": in_flight})
        time.sleep(0.02)
        view = get_run(system, caller, run_id)


def _cut_short_below(database: Database, run_id: str) -> list[Run]:
    below = RunQuery(ALL_TENANTS, tree=run_id, after_id=run_id, cut_short=True)
    with database.read() as connection:
        return [replay(read_entries(connection, each)) for each in below.ids(connection, "oldest")]


def reply(system: System, caller: User, run_id: str, text: str, call_id: str | None = None) -> RunView:
    """Answer the agent's question. With `call_id`, a late reply cannot be taken for the answer to a newer question."""
    text = inputs.text("reply", text, inputs.MAX_TEXT_CHARS, required=True)
    asking = read_run(system.gateway, caller, run_id).asking_call
    if asking and asking.child:
        here, _, below = (call_id or "").partition(".")
        if call_id and not (here == asking.id and below):
            raise Conflict(_ANOTHER_QUESTION, code="changed_meanwhile")
        reply(system, caller, asking.child, text, below or None)
        return get_run(system, caller, run_id)
    event = _scanned(system.gateway, e.QuestionAnswered(call="", by=caller.signature, text=text))

    def answer(tx: RunTransaction) -> e.Event:
        questions = tx.run.calls_at("question")
        if not questions:
            raise Conflict(f"This run has asked nothing; it is {tx.run.status}.", code="no_question")
        if call_id not in (None, questions[0].id):
            raise Conflict(_ANOTHER_QUESTION, code="changed_meanwhile")
        return event.model_copy(update={"call": questions[0].id})

    return _steer(system, caller, run_id, answer, owner_may=True)


def guide(system: System, caller: User, run_id: str, text: str) -> RunView:
    """Add an operator's guidance to a paused run and its unfinished children. Their models read it on the next turn.

    When the run resumes, the calls that it has not sent are withdrawn, even approved ones, and the model is told.
    """
    text = inputs.text("guidance", text, inputs.MAX_TEXT_CHARS, required=True)
    event = _scanned(system.gateway, e.RunGuided(by=caller.id, text=text, withdraws_calls=True))
    with system.database.read() as connection:
        require_run(system.gateway, connection, caller, run_id)
    system.access.require(caller, "control every run")
    kernel = system.kernel

    def add(tx: RunTransaction) -> list[str]:
        """Add an operator's guidance to one run, and return the ids of the delegated runs that it is waiting for."""
        run, agent = tx.run, kernel.snapshot(tx).agent
        if run.id == run_id:
            system.access.require_clearance(caller, run.classification, "This run")
            _paused(run)
        elif run.ending:
            return []
        if (agent.flow or agent.team) and run.id == run_id:
            raise Conflict(
                "No model steers a flow or a team, so none would read this. "
                "Guide one of its children, give the result of a waiting call, or kill the run.",
                code="guidance_unread",
            )
        if agent.flow or agent.team:
            raise Conflict(
                f"This run waits for {run.id}, a flow or a team, which would go on without reading the guidance. "
                "Kill that run first, or let it finish.",
                code="guidance_unread",
            )
        is_repeated = any(tx.real(unread).partition(": ")[2] == text for unread in run.prompt.notes[-1:])
        if not (is_repeated and run.prompt.has_unread_guidance):
            tx.append(event, caller.actor)
        return [call.child for call in run.calls_at("delegated") if call.child]

    def commit(transaction: Transaction) -> None:
        pending = [run_id]
        while pending:
            pending.extend(system.recorder.within(transaction, pending.pop(), add))

    system.database.write_urgently(commit)
    return get_run(system, caller, run_id)


def supply_result(system: System, caller: User, run_id: str, call_id: str, result: Json) -> RunView:
    """Give a paused run's unsent call a result that an operator wrote. The tool is not called."""
    tool = _tool_of(system, caller, run_id, call_id)
    event = _scanned(
        system.gateway, e.CallSupplied(call=call_id, by=caller.id, result=inputs.json_value("result", result)), tool
    )

    def supply(tx: RunTransaction) -> e.Event:
        call = _call(_paused(tx.run), call_id)
        if call.outcome_unknown or call.stage not in ("ready", "approval"):
            message = f"{call_id} is not waiting to be sent, so its result cannot be supplied."
            raise Conflict(message, code="call_not_waiting")
        if call.purpose == "approval":
            message = f"{call_id} asks for an approval, which only an approver can give."
            raise Conflict(message, code="approval_required")
        if tool:
            tx.classify(tool.classification, call.id, caller.actor)
        return event

    return _steer(system, caller, run_id, supply)


def give_answer(system: System, caller: User, run_id: str, output: Json) -> RunView:
    """End a paused run with an answer that an operator wrote."""
    output, kernel = inputs.json_value("answer", output), system.kernel
    event = _scanned(system.gateway, e.RunEnded(status="succeeded", reason="taken_over", output=output, by=caller.id))

    def answer(tx: RunTransaction) -> e.Event:
        run = _paused(tx.run)
        if run.is_busy or any(call.outcome_unknown or call.waits_for == "in_doubt" for call in run.open_calls.values()):
            message = "A call is in flight or in doubt. Wait for it, or resolve it, before answering."
            raise Conflict(message, code="request_in_flight")
        validator = kernel.snapshot(tx).agent.answer.validator
        if validator and (problems := validator.problems(output)):
            message = f"The answer does not fit the agent's schema: {'; '.join(problems)}."
            raise InvalidRequest(message, code="invalid_answer")
        return event

    return _steer(system, caller, run_id, answer)


def resolve_doubt(
    system: System,
    caller: User,
    run_id: str,
    call_id: str,
    resolution: Literal["happened", "not_happened", "retry"],
    *,
    attempt: int | None = None,
    result: Json = None,
    comment: str = "",
    force: bool = False,
    errors_are_refusals: bool = False,
) -> RunView:
    """Record whether a call with an unknown outcome took effect, or have it sent again.

    `force` overrides the warning that the request may still arrive. With `errors_are_refusals`, the MCP tool's later
    errors in this tenant count as plain failures, not as unknown outcomes.
    """
    if errors_are_refusals and resolution != "not_happened":
        message = "A refused call did not happen. Resolve it so, or leave the tool's errors unmarked."
        raise InvalidRequest(message, code="conflicting_options")
    result, comment = inputs.json_value("result", result), inputs.text("comment", comment)
    tool = _tool_of(system, caller, run_id, call_id) if errors_are_refusals or result is not None else None
    if errors_are_refusals:
        require_second_person(system.database, caller)
    event = e.CallResolved(call=call_id, resolution=resolution, by=caller.id, comment=comment, result=result)
    event = _scanned(system.gateway, event, tool)

    def resolve(tx: RunTransaction) -> e.Event:
        run = tx.run
        call = _call(run, call_id)
        if call.stage != "in_doubt":
            message = f"{call_id} is not in doubt. Read the run again: it may just have been resolved."
            raise Conflict(message, code="not_in_doubt")
        if attempt not in (None, call.attempts):
            message = f"The doubt is now about attempt {call.attempts} of {call_id}. Read the run again."
            raise Conflict(message, code="changed_meanwhile")
        if resolution == "retry":
            _unfinished(run)
        doubt = Doubt.of(run, call)
        if errors_are_refusals:
            if not (doubt.is_tool_error and tool and (pin := pin_of(tool))):
                message = f"{call_id} is not in doubt over an MCP tool's own error, so there is nothing to mark."
                raise Conflict(message, code="not_in_doubt")
            mark = RefusalsMarked(tool=tool.name, pin=pin, by=caller.id, run=run.id, call=call.id)
            system.gateway.administer(tx.transaction, caller, mark)
            return event  # the tool has answered, so its request is not on its way any more
        until = doubt.may_land_until
        risky = resolution != "happened" and tx.now < until
        if risky and not force:
            raise Conflict(
                f"The request may still be on its way, and take effect, until {stamp(until)[:19]}Z. "
                "Wait until then, or repeat this with force if you know that it cannot.",
                code="request_in_flight",
            )
        return event.model_copy(update={"forced": risky})

    return _steer(system, caller, run_id, resolve)


def _steer(
    system: System,
    caller: User,
    run_id: str,
    decide: Callable[[RunTransaction], e.Event | None],
    *,
    owner_may: bool = False,
    without_clearance: bool = False,
) -> RunView:
    """Check the caller's permission, and append to the run the event that `decide` returns, if any.

    `owner_may` lets the requester act without being an operator. `without_clearance` also admits a caller who is not
    cleared to read the run.
    """
    with system.database.read() as connection:
        require_run(system.gateway, connection, caller, run_id)

    def steer(tx: RunTransaction) -> Run:
        if not (owner_may and tx.run.user.actor == caller.actor):
            system.access.require(caller, "control every run")
        if not without_clearance:
            system.access.require_clearance(caller, tx.run.classification, "This run")
        if event := decide(tx):
            tx.append(event, caller.actor)
        return tx.run

    run = system.database.write_urgently(lambda transaction: system.recorder.within(transaction, run_id, steer))
    # What its children made of this was recorded after this run had been saved.
    return get_run(system, caller, run_id) if run.calls_at("delegated") else show_run(system, caller, run)


def _scanned(gateway: Gateway, event: E, tool: Tool | None = None) -> E:
    """Return an event with its sensitive values marked for masking. Call it before opening the transaction.

    A result that an operator supplies for `tool` is scanned by that tool's masking settings.
    """
    scanner = gateway.scanner
    return scanner.scan_event(event, tool.result.mask, tool.name) if tool else scanner.scan_event(event)


def _tool_of(system: System, caller: User, run_id: str, call_id: str) -> Tool | None:
    run = read_run(system.gateway, caller, run_id)
    system.access.require(caller, "control every run")
    return system.workspace.tools.get(_call(run, call_id).tool)


def _operates(access: Access, caller: User) -> bool:
    return access.permits(caller, "control every run")


def _unfinished(run: Run) -> Run:
    if run.ending:
        raise Conflict(f"This run has already ended as {run.status}. Start a new one.", code="run_ended")
    return run


def _paused(run: Run) -> Run:
    if not _unfinished(run).halted:
        raise Conflict("Only a paused run can be taken over. Pause it first.", code="run_not_paused")
    return run


def _call(run: Run, call_id: str) -> Call:
    if call_id not in run.calls:
        message = f"This run has no call {call_id[:80]!r}. {suggest(call_id, run.open_calls)}"
        raise NotFound(message, code="call_not_found")
    return run.calls[call_id]
