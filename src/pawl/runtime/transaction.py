"""A transaction on one run, which is the only way to append events to that run."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from pydantic_core import PydanticSerializationError

from pawl.audit.definitions import require_body, store_definitions
from pawl.audit.journal import RunLog
from pawl.audit.run_store import tree_tokens
from pawl.domain.approvals import Voter
from pawl.domain.classification import Classification, exceeds
from pawl.domain.errors import ExpressionError, PawlError
from pawl.domain.events import (
    CallFinished,
    Event,
    Route,
    RunClassified,
    RunCreated,
    StepFailed,
    StepThought,
    ValuesErased,
)
from pawl.domain.placeholders import Values, of_kinds, placeholders_in, restore, unrestricted_values, with_values
from pawl.domain.run import Call
from pawl.domain.run_ids import root_of
from pawl.domain.switches import Switch
from pawl.domain.tools import Artifact
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Json, JsonObject, same_json, storable
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.authentication import roles_held, roles_lent
from pawl.gateway.identity.directory import UserDirectory
from pawl.gateway.masking.masked_fields import ALREADY_MASKED, content_of, with_redacted_reason
from pawl.gateway.masking.masker import Masker
from pawl.gateway.masking.placeholder_transfer import unmask_for_transfer
from pawl.gateway.masking.scanner import Scanner
from pawl.gateway.masking.vault import Vault
from pawl.gateway.masking.vault_keys import KeyFile
from pawl.gateway.quotas import Quotas
from pawl.registry import parts
from pawl.runtime import artifacts
from pawl.runtime.editions import version_in_force
from pawl.runtime.switch_store import active_switches
from pawl.runtime.totals import Totals, require_recount
from pawl.storage.database import Transaction
from pawl.workspace.model import Snapshot, WorkspaceVersion
from pawl.workspace.tools import Tool


@dataclass(frozen=True)
class TransactionServices:
    """The services that all run transactions of a workspace share."""

    access: Access
    quotas: Quotas
    scanner: Scanner
    key_file: KeyFile
    directory: UserDirectory


class RunTransaction:
    """One run, locked in a transaction. What is read cannot change before the appends commit."""

    def __init__(
        self, transaction: Transaction, log: RunLog, services: TransactionServices, masker: Masker | None = None
    ) -> None:
        """Wrap a locked run. Reuse an earlier transaction's `masker` only if nothing else has changed the run since."""
        self.transaction = transaction
        self.log = log
        self.run, self.now = log.run, log.now
        self.appended: list[Event] = []
        self.admitted: dict[str, Tool] = {}
        """For each tool call started in this transaction, by id, the tool definition that policy allowed it under."""
        self.spawned: list[tuple[str, RunCreated]] = []
        """The child runs to create once this run has been saved."""
        self.access = services.access
        self.masker = masker
        self._services = services

    @property
    def epoch(self) -> int:
        return self.log.epoch

    def claim(self) -> None:
        """Become the task that advances this run, so that any earlier task can start no more requests for it."""
        self.log.epoch += 1

    def append(self, event: Event, actor: str = KERNEL, *, only_names: bool = False) -> None:
        """Mask the personal data in an event, and append it to the run.

        Raise `InvalidRequest` if a person typed a kind of data that the agent blocks. `only_names` skips masking for
        text that has only names of agents, tools and the like, so that stopping a run works without the vault.
        """
        outcome = event.outcome if type(event) is CallFinished else None
        if outcome and outcome.labels:
            self.classify(outcome.labels.classification, event.__dict__["call"])
        if type(event) not in ALREADY_MASKED:
            is_typed = actor != KERNEL and type(event) is not ValuesErased
            event = with_redacted_reason(event, self._redact_typed if is_typed else self._services.scanner.redact)
            if content_of(event) and not only_names:
                event = self._masker().mask_event(self.transaction, event, by_person=actor != KERNEL)
        if outcome and outcome.artifacts and isinstance(event, CallFinished):
            keys = self._services.key_file.load(self.transaction.connection)
            outcome = artifacts.sanitize_artifacts(event.outcome, partial(self._masker().redact, self.transaction))
            if (call := self.run.calls[event.call]).unrestricted and not call.child:
                outcome = artifacts.mark_unmasked(outcome, call.unrestricted)
            event = event.model_copy(
                update={"outcome": artifacts.store_artifacts(self.transaction, keys, self.run.id, outcome)}
            )
        started = [call for call in self.run.open_calls.values() if call.started]
        try:
            self.log.append(event, actor)
        except PydanticSerializationError:  # broken Unicode must not cost the record of what happened
            event = event.model_validate(storable(event.model_dump()))
            self.log.append(event, actor)
        self.appended.append(event)
        if type(event) is StepThought:
            self._services.quotas.charge(self.transaction, self.run, event.turn.input_tokens + event.turn.output_tokens)
        elif type(event) is StepFailed:
            self._services.quotas.charge(self.transaction, self.run, sum(event.usage))
        for call in started:
            if not call.counts_towards_totals:
                self.totals.release(call.id)
        if type(event) is CallFinished and _was_wrongly_released(self.run.calls[event.call]):
            require_recount(self.transaction)

    def classify(self, classification: Classification, call_id: str, actor: str = KERNEL) -> None:
        """Raise the run's data classification, before the run sees data of that classification."""
        if exceeds(classification, self.run.classification):
            self.append(RunClassified(classification=classification, call=call_id), actor)

    @property
    def totals(self) -> Totals:
        return Totals(self.transaction, self._services.key_file, self.run, self.now)

    @property
    def values(self) -> Values:
        return self._masker().values

    def real(self, masked: Json) -> Json:
        """Replace placeholders by their real values, for policy and checks. Pass any text made from them to `mask`."""
        return restore(masked, self.values if placeholders_in(masked) else {})

    def compute(self, kinds: Collection[str], function: Callable[[Json], Json], masked: Json) -> Json:
        """Apply a function to data after restoring its placeholders of the given `kinds`. Return the result masked."""
        if not (placeholders := of_kinds(placeholders_in(masked), kinds)):
            return function(masked)
        values = unrestricted_values(
            {placeholder: self.values[placeholder] for placeholder in placeholders & self.values.keys()}, kinds
        )
        real = function(with_values(masked, values))
        with suppress(ExpressionError):
            if same_json(with_values(passed_on := function(masked), values), real):
                return passed_on
        return self._masker().mask_computed(self.transaction, real)

    def carry(self, masked: Json) -> Json:
        """Replace placeholders by their real values, tagged with their kinds, for another run to mask as its own."""
        return unmask_for_transfer(masked, self.values if placeholders_in(masked) else {})

    def with_content(self, artifact: Artifact) -> Artifact | None:
        connection = self.transaction.connection
        content = artifacts.content_of(connection, self._services.key_file.load(connection), self.run.id, artifact)
        return None if content is None else artifact.model_copy(update={"content": content})

    def tokens_in_tree(self) -> dict[str, int]:
        """Return the model tokens used by each run that shares this run's top-level run, by run id."""
        used = tree_tokens(self.transaction.connection, root_of(self.run.id)) | {self.run.id: self.run.usage.tokens}
        return used | {child: 0 for child, _ in self.spawned}

    def mask(self, text: str) -> str:
        masked: str = text and self._masker().mask(self.transaction, text)
        return masked

    def mask_arguments(self, arguments: JsonObject, *, by_person: bool = False) -> JsonObject:
        """Replace the personal data in a tool call's arguments with placeholders.

        Arguments that no person typed can repeat values that the run has masked before, so those are matched first.
        """
        masker = self._masker()
        scanned = self._services.scanner.scan_arguments(arguments if by_person else masker.recognise(arguments))
        masked: JsonObject = masker.mask(self.transaction, scanned, by_person=by_person)
        return masked

    def over_budget(self) -> str | None:
        """Return why a token budget forbids another model request, or None."""
        return self._services.quotas.exhausted(self.transaction, self.run)

    @cached_property
    def switches(self) -> list[Switch]:
        return active_switches(self.transaction.connection)

    def is_in_force(self, version: WorkspaceVersion) -> bool:
        """Tell whether this version of the agents, tools and policy is still the current one."""
        return version_in_force(self.transaction.connection) in (None, version)

    def still_held(self, actor: str, user_id: str, roles: Iterable[str]) -> tuple[str, ...]:
        """Return those of `roles` that the user still has, since a role can be revoked while a run is under way."""
        held = roles_held(self.transaction.connection, self.access, self.run.tenant, actor, user_id, self.now)
        return tuple(role for role in roles if role in held)

    def requester(self) -> User:
        """Return the user who started the run, without the roles that they have lost since."""
        user = self.run.user
        if user.via:
            lent = roles_lent(self.transaction.connection, self.access, user, self.now)
            return user.model_copy(update={"roles": tuple(role for role in user.roles if role in lent)})
        held = self.still_held(user.actor, user.id, user.roles)
        return user if held == user.roles else user.model_copy(update={"roles": held})

    def is_directory_readable(self) -> bool:
        return not self._services.directory.listing.error

    def resolve_route(self, route: Route) -> Route:
        return self._services.directory.follow(self.transaction.connection, route, self.run.user, self.now)

    def voter_identities(self, user: User) -> list[Voter]:
        connection, classification = self.transaction.connection, self.run.classification
        return self._services.directory.voter_identities(connection, self.access, user, self.now, classification)

    def refresh_voter(self, voter: Voter) -> Voter:
        connection = self.transaction.connection
        return self._services.directory.as_of_now(connection, self.access, self.run.tenant, voter, self.now)

    def is_repeat(self, call: Call) -> bool:
        return any(check(self.transaction, self.run, call) for check in parts("repeat_checks"))

    def spawn(self, run_id: str, event: RunCreated, definitions: Iterable[Snapshot]) -> None:
        store_definitions(self.transaction, definitions)
        self.spawned.append((run_id, event))

    def definition(self, version: str) -> str:
        """Return the stored definition of an agent, a tool, a policy or a list of tools."""
        return require_body(self.transaction.connection, version, "definition")

    def _redact_typed(self, reason: str) -> str:
        """Remove personal data from a reason that a person typed.

        Values masked earlier in the run are removed too, if the vault's key is available without waiting.
        """
        reason = self._services.scanner.redact(reason)
        with suppress(PawlError):
            if self._services.key_file.is_at_hand:
                return self._masker().redact(self.transaction, reason)
        return reason

    def _masker(self) -> Masker:
        if self.masker is None:
            vault = Vault(self.transaction.connection, self._services.key_file, self.run.id)
            self.masker = Masker(self._services.scanner, vault, self.run.created)
        return self.masker


def _was_wrongly_released(call: Call) -> bool:
    """Tell whether a call took effect after all, although its amounts were removed from the policy's running sums."""
    was_released = call.started is not None and call.started.reserved and call.verdict not in ("ok", "failed_checks")
    return call.succeeded_late and was_released
