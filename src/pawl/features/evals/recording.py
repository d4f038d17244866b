"""Reading a recorded run, and turning its tool results, votes and user replies into a script for simulating it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

import sqlalchemy as sa

from pawl.audit.journal import read_entries, replay
from pawl.audit.run_store import tree_ids
from pawl.domain.errors import Gone, InvalidRequest
from pawl.domain.events import Inherited, RunCreated
from pawl.domain.placeholders import Values, restore
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import root_of
from pawl.domain.switches import SWITCH_RULE
from pawl.domain.tools import Outcome
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, same_json
from pawl.features.evals.scenario import ChosenCall, Scenario, ScriptedCall, calls_in_tree
from pawl.gateway.gateway import Gateway
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.vault import Vault
from pawl.gateway.masking.vault_keys import KeyFile
from pawl.gateway.visibility import require_readable
from pawl.kernel.voting import Ballot

_T = TypeVar("_T")


@dataclass(frozen=True)
class Recording:
    """A recorded run and its children, as read from the journal."""

    runs: dict[str, Run]
    """The masked runs by id, the root run first. A placeholder means the same value in all of them."""
    values: Mapping[str, Values]
    """By run id, the real values behind that run's placeholders. Empty unless read with `real=True`."""

    @property
    def run(self) -> Run:
        return next(iter(self.runs.values()))

    @property
    def calls(self) -> list[ChosenCall]:
        """The tool calls that the agents themselves chose, in order, without Pawl's own, such as fallbacks."""
        return list(calls_in_tree(self.runs, self.values, self.run.id))

    @cached_property
    def supervised(self) -> bool:
        """Whether an operator or an alert had put the agent under supervision, so that a call needed approval."""
        needs = (need for _, call in self.every_call() if call.approval for need in call.approval.requirements)
        return any(need.rule.startswith(SWITCH_RULE) for need in needs)

    def every_call(self) -> Iterator[tuple[Run, Call]]:
        return ((run, call) for run in self.runs.values() for call in run.calls.values())

    def scenario(self) -> Scenario:
        """Build the script that gives a simulated run this run's input, tool results, approval votes and user replies.

        This needs the real values. Each stays tagged with its kind, such as email, so it is masked again as it was.
        """
        created, values = self.run.created, self.values[self.run.id]
        results, votes = _Answers[Outcome](), _Answers[Ballot | Literal["expire"]]()
        replies = _Answers[str]()
        for run, call in self.every_call():
            known = self.values[run.id]
            asked = ScriptedCall(run.created.agent, call.tool, restore(call.arguments, known))
            if call.question is not None and not call.child:
                replies.add(_question(str(restore(call.question, known))), unmask_for_transfer(call.result, known))
            elif outcome := outcome_of(call):
                content = {
                    name: unmask_for_transfer(getattr(outcome, name), known) for name in ("result", "metadata", "error")
                }
                results.add(asked, outcome.model_copy(update=content))
            if call.approval:
                unedited = {name: value for name, value in call.arguments.items() if name not in call.requested}
                first = restore(unedited | call.proposed, known) if call.edited else asked.arguments
                for _ in call.approval.outdated:  # they agreed, and were asked again because the facts had changed
                    votes.add(asked._replace(arguments=first), Ballot("approve"))
                votes.add(asked._replace(arguments=first), _ballot(call, known))
                if call.edited and call.approval.outdated:
                    votes.add(asked, Ballot("approve"))
            elif self.supervised and call.outcome:  # the switch did not reach it then, but a simulation's reaches all
                votes.add(asked, Ballot("approve"))
        carried = {"trusted_input", "tainted_history", "earlier_effects"} if created.history else set()
        return Scenario(
            agent=created.agent,
            input=unmask_for_transfer(created.input, values),
            context=unmask_for_transfer(created.context, values),
            history=unmask_for_transfer(created.history, values),
            user=created.user.id,
            roles=created.user.roles,
            attributes=created.user.attributes,
            tenant=created.user.tenant,
            now=self.run.created_at,
            created=created.model_dump(include={"today", *carried}) | _from_conversation(created, values),
            classification=created.classification if created.history else "public",
            supervised=self.supervised,
            result=results.take,
            vote=votes.take,
            reply=lambda question: replies.take(_question(question)),
        )


def _from_conversation(created: RunCreated, values: Values) -> JsonObject:
    """Return the fields of a recorded chat run that say which of its values are trusted, for use in its replay."""
    inherited = created.inherited and Inherited.model_construct(**unmask_for_transfer(dict(created.inherited), values))
    return {"inherited": inherited, "last_message": unmask_for_transfer(created.last_message, values)}


def read_recording(gateway: Gateway, caller: User, run_id: str, *, real: bool = False) -> Recording:
    """Read a root run and its children. `real` adds the unmasked values, which must then be kept from leaking."""
    with gateway.database.read() as connection:
        require_readable(gateway, connection, caller, run_id)
        if run_id != root_of(run_id):
            message = f"{run_id} is a child, which cannot start by itself. Name {root_of(run_id)}."
            raise InvalidRequest(message, code="child_run")
        runs, values = read_tree(connection, gateway.key_file if real else None, run_id)
    for run in runs.values():
        gateway.access.require_clearance(caller, run.classification, f"The run {run.id}")
        if erased := [call.child for call in run.children if call.child not in runs]:
            message = f"The child {erased[0]} was erased, so this run cannot be played again. Choose another."
            raise Gone(message, code="run_erased")
    return Recording(runs, values)


def read_tree(
    connection: sa.Connection, key_file: KeyFile | None, top: str
) -> tuple[dict[str, Run], dict[str, Values]]:
    """Read a run and its descendants, and with a `key_file` their real values too."""
    found = tree_ids(connection, top)
    runs = {run_id: replay(read_entries(connection, run_id)) for run_id in found}
    return runs, {run_id: Vault(connection, key_file, run_id).values if key_file else {} for run_id in found}


def outcome_of(call: Call) -> Outcome | None:
    """Return a tool call's final outcome after any retries, or None if it is not known."""
    outcome = call.outcome
    if outcome is None or call.child or call.stage != "settled":
        return None
    return Outcome(
        status="ok" if outcome.status == "ok" else "failed",
        result=outcome.result,
        metadata=outcome.metadata,
        error=outcome.error,
        artifacts=outcome.artifacts,
        labels=outcome.labels and outcome.labels.model_copy(update={"supplied": None}),
    )


def _ballot(call: Call, values: Values) -> Ballot | Literal["expire"] | None:
    assert call.approval
    if call.approval.status == "approved":
        return Ballot("approve", arguments=restore(call.requested, values) if call.edited else None)
    if call.approval.status == "rejected":
        comment = next(vote.comment for vote in call.approval.votes.values() if vote.decision == "reject")
        return Ballot("reject", comment=unmask_for_transfer(comment, values))
    if call.approval.status == "lapsed" and call.outcome:  # an operator gave the result in its place
        return Ballot("approve")
    if call.approval.status == "lapsed" and call.rechecks:  # they agreed, and then the facts could not be confirmed
        return Ballot("approve")
    return "expire" if call.approval.status == "expired" else None


def _question(text: Json) -> ScriptedCall:
    return ScriptedCall("", "", {"question": text})


class _Answers(list[tuple[ScriptedCall, _T]]):
    """Recorded tool results, votes or user replies, to be handed to a replay of the run.

    Identical requests get their recorded answers in order, and then the last one again.
    """

    def add(self, request: ScriptedCall, answer: _T | None) -> None:
        if answer is not None:
            self.append((request, answer))

    def take(self, request: ScriptedCall) -> _T | None:
        alike = [at for at, (asked, _) in enumerate(self) if _is_same(asked, request)]
        if not alike:
            return None
        return self.pop(alike[0])[1] if alike[1:] else self[alike[0]][1]


def _is_same(one: ScriptedCall, other: ScriptedCall) -> bool:
    return (one.agent, one.tool) == (other.agent, other.tool) and same_json(one.arguments, other.arguments)
