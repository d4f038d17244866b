"""The contract with a detector: a text goes in, and the personal data and secrets in it come out."""

from typing import NamedTuple

NAME_AND_ADDRESS = ("name", "address")
"""The kinds that are masked for models and logs, but that tools and requesters get by default."""
BUILT_IN_KINDS = ("email", "phone", "resident_id", "card", "iban", "ssn", "secret", *NAME_AND_ADDRESS)
DERIVED = "derived"
"""The kind of a value that a SQL statement computed from masked values of several kinds."""


class Finding(NamedTuple):
    """One piece of personal data, or one secret, at `text[start:end]` of a text."""

    start: int
    end: int
    kind: str
    """The kind of value in lower case, such as `email`. In upper case it names the placeholder."""
    normal: str
    """The value in a standard form, such as +8613800138000, however it was typed."""
