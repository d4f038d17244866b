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
        """Return the running total that `charge` adds to, leaving out this call's own amount."""

    def reserve(self, call_id: str, charges: Iterable[Charge], masked_rules: Collection[str]) -> None:
        """Add the amounts of a call that is about to start to the rules' running totals."""

    def release(self, call_id: str) -> None:
        """Remove a call's amounts from every running total."""


class KernelTransaction(Protocol):
    """Access to one run within one transaction. Nothing read through it can change before its events commit."""

    run: Run
    """The run's state, including every event appended so far."""
    now: datetime
    access: Access
    admitted: dict[str, Tool]
    """The tool definition that each call started in this transaction was checked against, keyed by call id."""

    # The journal

    def append(self, event: Event, actor: str = ...) -> None:
        """Mask an event, record it and apply it to `run`."""

    def classify(self, classification: Classification, call_id: str) -> None:
        """Raise the run's classification to that of the data which a call is about to bring in."""

    def spawn(self, run_id: str, event: RunCreated, definitions: Iterable[Snapshot]) -> None:
        """Create a child run in this transaction, and store the definitions that its first event names."""

    def definition(self, version: str) -> str:
        """Return the stored JSON of an agent or a list of tool specifications."""

    # Masked values

    @property
    def values(self) -> Values:
        """The real value behind each of the run's placeholders."""

    def real(self, masked: Json) -> Json:
        """Replace placeholders with real values, for policy and checks."""

    def compute(self, kinds: Collection[str], function: Callable[[Json], Json], masked: Json) -> Json:
        """Apply a function to data with the real values of `kinds`, such as names, put back. Mask the result."""

    def carry(self, masked: Json) -> Json:
        """Restore real values, each tagged with its kind, so that another run can mask them again."""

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
        """Return the model tokens that each run in this run's tree has used."""

    def over_budget(self) -> str | None:
        """Return the reason if a token quota forbids another request to a model."""

    def is_in_force(self, version: WorkspaceVersion) -> bool:
        """Tell whether this version of the agents, tools and policy is still the current one."""

    def is_repeat(self, call: Call) -> bool:
        """Tell whether an overlapping run of the same chat has made this call, or is waiting to."""

    # People

    def requester(self) -> User:
        """Return the user who started the run, without the roles that they have lost since."""

    def is_directory_readable(self) -> bool:
        """Tell whether the user directory's file can be read."""

    def resolve_route(self, route: Route) -> Route:
        """Look up the approver or the attribute value that an approval route gives for the run's requester."""

    def voter_identities(self, user: User) -> list[Voter]:
        """List the identities a user may vote under: their own, then each absent person whose deputy they are."""

    def refresh_voter(self, voter: Voter) -> Voter:
        """Return someone who has voted, with the roles and attributes that they still have."""
