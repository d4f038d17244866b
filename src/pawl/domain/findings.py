"""The contract with a detector: a text goes in, and the personal data and secrets in it come out."""

from typing import NamedTuple

NAME_AND_ADDRESS = ("name", "address")
"""Kept from models and records like any kind, but tools and the requester get them unless the workspace says not."""
BUILT_IN_KINDS = ("email", "phone", "resident_id", "card", "iban", "ssn", "secret", *NAME_AND_ADDRESS)
DERIVED = "derived"
"""The kind of what a SQL statement has computed from values of several kinds."""


class Finding(NamedTuple):
    start: int
    end: int
    """With `start`: `text[start:end]` is the value as it was typed."""
    kind: str
    """Lower case. In upper case it names the value's token."""
    normal: str
    """The same for every way of typing one value, and fit to hand to a service: +8613800138000."""
