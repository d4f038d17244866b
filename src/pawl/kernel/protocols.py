"""What the kernel needs from the runtime. These protocols are its only way to storage, masking and identity."""

from collections.abc import Callable, Collection, Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Protocol

from pawl.domain.approvals import Voter
from pawl.domain.classification import Classification
from pawl.domain.events import Event, Route, RunCreated
from pawl.domain.placeholders import Values
from pawl.domain.run import Call, Run
from pawl.domain.switches import Switch
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject
from pawl.gateway.identity.access import Access
from pawl.policies.facts import Charge
from pawl.workspace.model import Snapshot, WorkspaceVersion
from pawl.workspace.tools import Tool


class RunningTotals(Protocol):
    """The running totals, such as refunds per day, that policy rules limit, as one run reads and updates them."""

    def spent(self, call_id: str, charge: Charge) -> Decimal:
        """Return the current sum that a rule limits, such as today's refunds to a payee, without this call's amount."""

    def reserve(self, call_id: str, charges: Iterable[Charge], masked_rules: Collection[str]) -> None:
        """Add the amounts of a call that is about to start to the rules' running totals."""

    def release(self, call_id: str) -> None:
        """Remove a tool call's amounts from every sum that policy rules limit, such as refunds per day."""


class KernelTransaction(Protocol):
    """Access to one run within one transaction. Nothing read through it can change before its events commit."""

    run: Run
    """The run's state, including every event appended so far."""
    now: datetime
    access: Access
    admitted: dict[str, Tool]
    """For each call started in this transaction, by id, the tool definition that it was checked against."""

    # The journal

    def append(self, event: Event, actor: str = ...) -> None:
        """Mask the sensitive values in an event, write it to the journal and apply it to the run's state."""

    def classify(self, classification: Classification, call_id: str) -> None:
        """Raise the run's classification to that of the data which a call is about to bring in."""

    def spawn(self, run_id: str, event: RunCreated, definitions: Iterable[Snapshot]) -> None:
        """Create a child run in this transaction, and store the agent and tool definitions that it will use."""

    def definition(self, version: str) -> str:
        """Return the stored JSON of the agent, or the list of tool specifications, that has this version."""

    # Masked values

    @property
    def values(self) -> Values:
        """The real value behind each of the run's placeholders."""

    def real(self, masked: Json) -> Json:
        """Return masked data with its real values, for evaluating policy rules and result checks."""

    def compute(self, kinds: Collection[str], function: Callable[[Json], Json], masked: Json) -> Json:
        """Call a function on data with the values of `kinds`, such as names, unmasked. Return its result masked."""

    def carry(self, masked: Json) -> Json:
        """Unmask data to hand to another run, tagging each real value with its kind so that the run masks it again."""

    def mask(self, text: str) -> str:
        """Replace the sensitive values in a text with placeholders."""

    def mask_arguments(self, arguments: JsonObject, *, by_person: bool = ...) -> JsonObject:
        """Mask a call's arguments, which a person typed or which were computed from real values."""

    # Limits and switches

    @property
    def switches(self) -> Sequence[Switch]:
        """The operators' pause, kill and supervise switches that are turned on."""

    @property
    def totals(self) -> RunningTotals: ...

    def tokens_in_tree(self) -> dict[str, int]:
        """Return the model tokens used by each run under the same top-level run, that one included, keyed by run id."""

    def over_budget(self) -> str | None:
        """Return the reason if a token quota forbids another request to a model."""

    def is_in_force(self, version: WorkspaceVersion) -> bool:
        """Tell whether this version of the agents, tools and policy is still the current one."""

    def is_repeat(self, call: Call) -> bool:
        """Tell whether a concurrent run of the same chat has made an identical tool call, or is waiting to make it."""

    # People

    def requester(self) -> User:
        """Return the user who started the run, without the roles that they have lost since."""

    def is_directory_readable(self) -> bool:
        """Tell whether the user directory's file can be read."""

    def resolve_route(self, route: Route) -> Route:
        """Look up who must approve for this run's user, such as their manager, and return the route with the answer."""

    def voter_identities(self, user: User) -> list[Voter]:
        """List the identities a user may vote under: their own, then each absent person whose deputy they are."""

    def refresh_voter(self, voter: Voter) -> Voter:
        """Return someone who has voted, with the roles and attributes that they still have."""
