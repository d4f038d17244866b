"""Showing people the values behind placeholders. Each reveal is recorded in its run before anything is shown."""

from collections.abc import Sequence, Set
from contextlib import suppress
from datetime import timedelta
from typing import Literal

from pawl.domain.errors import Forbidden, Gone, InvalidRequest, NotFound, PawlError
from pawl.domain.events import ValuesRevealed
from pawl.domain.placeholders import (
    NAME_AND_ADDRESS,
    PLACEHOLDER,
    Values,
    of_kinds,
    parse_placeholder,
    placeholders_in,
    plain_placeholder,
    restore,
    unrestricted_values,
)
from pawl.domain.run import Run
from pawl.domain.users import User
from pawl.domain.values import Frozen, JsonObject
from pawl.domain.views import ApprovalView, Progress, RunView
from pawl.gateway import inputs
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.vault import MAX_VALUES, Vault, open_values
from pawl.gateway.visibility import require_readable, voter_for
from pawl.runtime import switch_store
from pawl.runtime.recorder import Recorder
from pawl.runtime.system import System
from pawl.runtime.transaction import RunTransaction
from pawl.storage.database import Database

REVEAL_WINDOW = timedelta(minutes=15)
"""How long after a user is shown real values that showing them again goes unrecorded, since clients poll."""

_FOR_THE_CALLER = ("input", "conversation", "output", "question", "detail")
_FOR_THE_APPROVER = ("input", "reason")


class Revealed(Frozen):
    values: JsonObject
    """The real values, by placeholder."""


def show_run(system: System, caller: User, run: Run) -> RunView:
    """Return a run as the API shows it to `caller`.

    The user who started the run gets the real values that they may see. Everyone else gets placeholders.
    """
    view = RunView.of(run)
    if not system.access.clears(caller, run.classification):
        return view.withhold()
    if view.switch and system.access.permits(caller, "read every run"):
        view = view.model_copy(update={"detail": _reason_for(system.database, view.switch)})
    if caller.actor != run.user.actor:
        return view
    masked = {name: getattr(view, name) for name in _FOR_THE_CALLER}
    progress = view.progress and view.progress.model_dump()
    values = callers_values(system, caller, run, placeholders_in([masked, progress]))
    shown = {name: _as_text(name, value) for name, value in restore(masked, values).items()}
    left = placeholders_in([view.output, view.question]) - values.keys() - run.placeholders.erased
    hidden = sorted(left - _visible(system, caller, run, left))
    restored = progress and Progress.model_validate(restore(progress, values))
    return view.model_copy(update=shown | {"progress": restored, "hidden": hidden})


def _reason_for(database: Database, switch_id: str) -> str:
    with database.read() as connection:
        found = switch_store.switches_with(connection, id=switch_id)
    return found[0].reason if found else ""


def record_echo(tx: RunTransaction) -> None:
    """Record that the user who starts a run may be shown the masked values in their own input.

    It is written in the transaction that creates the run.
    """
    created = tx.run.created
    if placeholders := placeholders_in([created.input, created.conversation]):
        echo = ValuesRevealed(tokens=tuple(sorted(placeholders)), to="caller", by=created.user.signature)
        tx.append(echo, created.user.actor)


def callers_values(system: System, caller: User, run: Run, placeholders: Set[str]) -> Values:
    """Return the values behind placeholders that the run's requester may see, and record that they were shown."""
    theirs = _visible(system, caller, run, placeholders)
    with suppress(PawlError):  # with a full disk or without the vault's key, the run can still be read and stopped
        return _reveal_values(system.gateway, system.recorder, caller, run, theirs, "caller")
    return {}


def show_approval(system: System, caller: User, run: Run, approval_id: str) -> ApprovalView:
    """Return an approval request as the API shows it. Its approvers see the real values that the tool would be sent."""
    approval = run.approvals[approval_id]
    view = ApprovalView.of(run, approval)
    if not system.access.clears(caller, run.classification):
        return view.withhold()
    deciding = approval.status == "pending" and voter_for(system.gateway, caller, run, approval)
    if not (deciding or caller.actor in approval.votes):
        return view
    revealed = placeholders_in([approval.arguments.get(name) for name in run.calls[approval.call].reveal])
    placeholders = {each for each in placeholders_in(approval.arguments) if each in revealed or run.is_open(each)}
    texts = {name: getattr(view, name) for name in _FOR_THE_APPROVER}
    facts = [{"value": fact.value, "before": fact.before} for fact in view.facts]
    comments = [vote.comment for vote in view.votes]
    read = placeholders_in([approval.arguments, texts, facts, comments])
    try:
        placeholders |= _unrestricted(system, run, read)
        values = _reveal_values(system.gateway, system.recorder, caller, run, placeholders, "approver")
    except PawlError:
        if caller.actor not in approval.votes:  # nobody is asked to approve what they cannot see
            raise
        return view
    shown = {
        "arguments": run.shown_to_approver(approval, values),
        **{name: str(restore(text, values)) for name, text in texts.items()},
        "facts": [fact.model_copy(update=restore(each, values)) for fact, each in zip(view.facts, facts, strict=True)],
        "votes": [vote.model_copy(update={"comment": str(restore(vote.comment, values))}) for vote in view.votes],
    }
    return view.model_copy(update=shown)


def reveal(
    system: System, caller: User, run_id: str, placeholders: Sequence[str] | None = None, reason: str = ""
) -> Revealed:
    """Return the real values behind a run's placeholders, and record that the caller saw them.

    Without `placeholders`, it returns every value in the run that the caller may see.
    """
    reason, asked = inputs.text("reason", reason), None if placeholders is None else _checked(placeholders)
    with system.database.read() as connection:
        require_readable(system.gateway, connection, caller, run_id)

    def record(tx: RunTransaction) -> Revealed:
        run, values = tx.run, tx.values
        system.access.require_clearance(caller, run.classification, "This run")
        visible = _visible(system, caller, run, {*values, *(asked or ())}, values)
        for placeholder in asked or ():
            if placeholder not in visible:
                kind = parse_placeholder(placeholder).kind
                raise Forbidden(
                    f"You may not see {placeholder}. If you need it for your work, ask an administrator for access. "
                    f"They can add {kind} to 'reveals' for one of your roles.",
                    code="reveal_not_allowed",
                )
            if placeholder in run.placeholders.erased:
                message = f"The value behind {placeholder} was erased. The run's events say by whom, and why."
                raise Gone(message, code="value_erased")
            if placeholder not in values:
                message = f"This run has no {placeholder}. A placeholder means something only in the run that shows it."
                raise NotFound(message, code="placeholder_not_found")
        shown = asked if asked is not None else [placeholder for placeholder in values if placeholder in visible]
        if shown:
            tx.append(
                ValuesRevealed(tokens=tuple(shown), to="reader", by=caller.signature, reason=reason), caller.actor
            )
        return Revealed(values={placeholder: values[placeholder].typed for placeholder in shown})

    return system.recorder.record(run_id, record).result()


def _visible(system: System, caller: User, run: Run, placeholders: Set[str], values: Values | None = None) -> set[str]:
    """Select the placeholders whose values the caller may see. Passing `values` avoids reading the vault."""
    is_requester, typed = caller.actor == run.user.actor, run.placeholders.supplied.get(caller.actor, ())
    visible = {
        placeholder
        for placeholder in placeholders
        if plain_placeholder(placeholder) in typed
        or (is_requester and run.is_open(placeholder))
        or system.access.reveals(caller, parse_placeholder(placeholder).kind)
    }
    if is_requester:
        with suppress(PawlError):  # without the vault's key, the run can still be read
            visible |= _unrestricted(system, run, placeholders - visible, values)
    return visible


def _unrestricted(system: System, run: Run, placeholders: Set[str], values: Values | None = None) -> set[str]:
    """Return the name and address placeholders that a run's requester and approvers may see without a special role.

    Placeholders of those kinds whose values were erased are included.
    """
    if not (placeholders := of_kinds(placeholders, NAME_AND_ADDRESS)):
        return set()
    kinds = run.created.unrestricted
    if kinds is None:
        kinds = ()
        with suppress(PawlError):  # a faulty workspace must not hide the run
            kinds = system.workspace.unrestricted
    if values is None:
        with system.database.read() as connection:
            values = open_values(connection, system.gateway.key_file, run.id, placeholders)
    return of_kinds(placeholders, kinds) & {*unrestricted_values(values, kinds), *run.placeholders.erased}


def _reveal_values(
    gateway: Gateway,
    recorder: Recorder,
    caller: User,
    run: Run,
    placeholders: Set[str],
    to: Literal["caller", "approver"],
) -> Values:
    """Return the values of these placeholders, first recording a reveal of those not shown to the caller recently."""
    placeholders = placeholders - run.placeholders.erased
    since = gateway.journal.clock() - REVEAL_WINDOW

    def unrecorded(run: Run) -> list[str]:
        shown_at = run.placeholders.revealed
        return sorted(each for each in placeholders if shown_at.get((caller.actor, each), since) <= since)

    def record(tx: RunTransaction) -> Values:
        values = tx.values
        if new := [placeholder for placeholder in unrecorded(tx.run) if placeholder in values]:
            tx.append(ValuesRevealed(tokens=tuple(new), to=to, by=caller.signature), caller.actor)
        return values

    if not placeholders:
        return {}
    if unrecorded(run):
        values = recorder.record(run.id, record).result()
    else:
        with gateway.database.read() as connection:
            values = Vault(connection, gateway.key_file, run.id).values
    return {placeholder: values[placeholder] for placeholder in placeholders if placeholder in values}


def _as_text(name: str, value: object) -> object:
    """Turn a restored text field back into text. One that was a single placeholder may have become a number."""
    return value if name == "output" or value is None else str(value)


def _checked(placeholders: Sequence[str]) -> list[str]:
    if len(placeholders) > MAX_VALUES:
        raise InvalidRequest(f"A run has at most {MAX_VALUES:,} placeholders. Ask for fewer.", code="too_large")
    checked = sorted({f"[{placeholder.strip().strip('[]').upper()}]" for placeholder in placeholders})
    if not all(map(PLACEHOLDER.fullmatch, checked)):
        message = "One of these is not a placeholder. Write each like EMAIL_1 or [EMAIL_1]."
        raise InvalidRequest(message, code="invalid_value")
    return checked
