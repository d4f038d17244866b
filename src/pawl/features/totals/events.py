"""The events of recomputing, or entering by hand, the amounts used of the policy's cumulative limits."""

from pawl.audit.admin_events import AdminEvent


class TotalCounted(AdminEvent):
    """Past calls were added up for a new or changed rule's cumulative limit, before the rule came into force."""

    type = "total.counted"
    rule: str
    total: str
    calls: int
    unknown: int = 0
    """How many past amounts could not be worked out. With any, the rule treats its cumulative limit as exceeded."""


class TotalEntered(AdminEvent):
    """An operator entered the amount that lost or erased calls had added towards a rule's cumulative limit."""

    type = "total.entered"
    typed_fields = ("party", "reason")
    unredacted_fields = ("party",)
    rule: str
    total: str
    amount: str
    """The amount that the operator says the uncounted calls added towards the limit, as an exact decimal."""
    party: tuple[str, ...] = ()
    """The group, such as one customer, that the amount is for: the values of the rule's `per`, redacted.

    If empty, it counts for every group, and the limit is no longer treated as exceeded.
    """
    meters: tuple[str, ...]
    spent_at: str
    """Where the entered amount falls in the limit's time window: at the last call with an unknown amount."""
    reason: str
    by: str
