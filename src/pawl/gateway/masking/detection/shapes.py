"""What the readers of numbers share."""

import re

GAP = r"(?:[ \xa0]?-{1,2}[ \xa0]?|[ \xa0]{1,2}|\.)"
"""Between two groups of digits."""
END = r"(?![0-9a-z]|[.-][0-9])"
"""Not the beginning of a longer code, or of a decimal."""

_NOT_DIGITS = re.compile(r"[^0-9]+")


def shape(pattern: str) -> re.Pattern[str]:
    """In `pattern`, a space stands for a gap."""
    return re.compile(pattern.replace(" ", GAP), re.ASCII)


def digits_of(written: str) -> str:
    return written if written.isdigit() else _NOT_DIGITS.sub("", written)
