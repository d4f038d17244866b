"""The events of counting the totals that rules limit."""

from pawl.audit.admin_events import AdminEvent


class TotalCounted(AdminEvent):
    """A new or changed rule's running total was computed from past calls, before the rule came into force."""

    type = "total.counted"
    rule: str
    total: str
    calls: int
    unknown: int = 0
    """How many amounts could not be known. With any, the rule treats its limit as exceeded."""


class TotalEntered(AdminEvent):
    """An operator stated how much was spent in the calls that Pawl could not count."""

    type = "total.entered"
    typed_fields = ("party", "reason")
    unredacted_fields = ("party",)
    rule: str
    total: str
    amount: str
    """The amount that was spent, as an exact decimal."""
    party: tuple[str, ...] = ()
    """Whose total this is: the values of the rule's `per`, redacted. If empty, everyone's, and the limit reopens."""
    meters: tuple[str, ...]
    spent_at: str
    """The time from which the amount counts: that of the last call that could not be counted."""
    reason: str
    by: str
