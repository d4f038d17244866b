"""Taking masked text from one run, or from memory, into another."""

from pawl.domain.placeholders import NAME_AND_ADDRESS, PLACEHOLDER, Finding, Values, parse_placeholder, restore
from pawl.domain.values import Json
from pawl.gateway.masking.scanner import Scanned

_GONE = "(erased)"


def unmask_for_transfer(masked: Json, values: Values) -> Json:
    """Restore real values, each tagged with its kind, so that another run can mask them again.

    The tag gives a value a placeholder there even if it is a name that no detector would find.
    """
    if isinstance(masked, dict):
        return {_unmask_text(key, values): unmask_for_transfer(item, values) for key, item in masked.items()}
    if isinstance(masked, list | tuple):
        return type(masked)(unmask_for_transfer(item, values) for item in masked)
    return _unmask_text(masked, values) if isinstance(masked, str) else masked


def _unmask_text(masked: str, values: Values) -> str:
    text, findings, restricted, done = "", [], set(), 0
    for found in PLACEHOLDER.finditer(masked):
        text += str(restore(masked[done : found.start()], {}))
        if value := values.get(found[0]):
            typed = str(value.typed)
            findings.append(Finding(len(text), len(text) + len(typed), parse_placeholder(found[0]).kind, value.normal))
            if findings[-1].kind in NAME_AND_ADDRESS and not value.unrestricted:
                restricted.add(findings[-1])
        text, done = text + (typed if value else _GONE), found.end()
    text += str(restore(masked[done:], {}))
    if not findings:
        return text
    whole = values[masked].typed if masked in values else ""
    tagged = Scanned.of(text, findings, None if isinstance(whole, str) else whole)
    tagged.restricted = restricted
    return tagged
