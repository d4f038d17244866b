"""Taking masked text from one run, or from memory, into another."""

import re

from pawl.domain.findings import NAME_AND_ADDRESS, Finding
from pawl.domain.placeholders import PLACEHOLDER, Values, parse_placeholder, restore
from pawl.domain.values import Json
from pawl.gateway.masking.scanner import Scanned

_GONE = "(erased)"


def unmask_for_transfer(masked: Json, values: Values) -> Json:
    """With real values, each still marked as what it is.

    So wherever it is recorded next, it gets that place's tokens, even for a name that no detector would find.
    """
    if isinstance(masked, dict):
        return {_carry_text(key, values): unmask_for_transfer(item, values) for key, item in masked.items()}
    if isinstance(masked, list | tuple):
        return type(masked)(unmask_for_transfer(item, values) for item in masked)
    return _carry_text(masked, values) if isinstance(masked, str) else masked


def _carry_text(masked: str, values: Values) -> str:
    text, findings, restricted, done = "", [], set(), 0
    for token in PLACEHOLDER.finditer(masked):
        text += _between(masked, done, token)
        if value := values.get(token[0]):
            typed = str(value.typed)
            findings.append(Finding(len(text), len(text) + len(typed), parse_placeholder(token[0]).kind, value.normal))
            if findings[-1].kind in NAME_AND_ADDRESS and not value.unrestricted:
                restricted.add(findings[-1])
        text, done = text + (typed if value else _GONE), token.end()
    text += _between(masked, done, None)
    if not findings:
        return text
    whole = values[masked].typed if masked in values else ""
    carried = Scanned.of(text, findings, None if isinstance(whole, str) else whole)
    carried.restricted = restricted
    return carried


def _between(masked: str, start: int, token: re.Match[str] | None) -> str:
    return str(restore(masked[start : token.start() if token else None], {}))
