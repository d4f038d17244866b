"""Made-up values for a run's tokens, of the same kinds, so that a case is masked as its run was."""

import re
from collections.abc import Callable

from stdnum import iban, luhn
from stdnum.cn import ric

from pawl.domain.tokens import Value, parse_token
from pawl.workspace.model import Workspace

_AREA_CODES = (202, 212, 213, 312, 415, 503, 617, 702, 713, 808)


def _card(number: int) -> str:
    return (body := f"400000{number:09}") + luhn.calc_check_digit(body)


def _iban(number: int) -> str:
    return f"GB{iban.calc_check_digits('GB00' + (body := f'TEST{number:014}'))}{body}"


def _resident_id(number: int) -> str:
    return (body := f"110101{1900 + number // 1000}0101{number % 1000:03}") + ric.calc_check_digit(body + "0")


_MAKERS: dict[str, Callable[[int], str]] = {
    "phone": lambda number: f"+1{_AREA_CODES[number // 100 % 10] + number // 1000}55501{number % 100:02}",
    "card": _card,
    "iban": _iban,
    "resident_id": _resident_id,
    "ssn": lambda number: f"899-{99 - number // 9000:02}-{number % 9000 + 1:04}",
    "secret": lambda number: f"sk-MadeUp0For0A0Test0Case0{number:08}",
}


def stand_in(token: str, real: Value | None, workspace: Workspace) -> Value:
    """The same for every spelling of a value. Of `real` it keeps its shape, and what the workspace spells out."""
    kind, number, _ = parse_token(token)
    typed, is_number = str(real.typed) if real else "", real is not None and not isinstance(real.typed, str)
    patterns = " ".join(own.pattern for own in workspace.settings.masking.patterns if own.kind == kind)
    if kind == "email":
        domain = typed.rpartition("@")[2].lower()
        named = "." in domain and re.search(
            rf"(?<![\w.-]){re.escape(domain)}(?![\w.-])", workspace.policy_snapshot.body
        )
        text = f"made.up.{number}@{domain if named else 'example.com'}"
    elif kind == "phone" and is_number:
        text = f"1700000{number:04}"
    elif kind in _MAKERS:
        text = _MAKERS[kind](number)
    elif is_number:
        text = str(10 ** max(len(typed) - 1, 4) + number)
    elif patterns and real:
        text = _shaped_like(typed, patterns, number)
    else:
        text = f"{kind.title()}-{number}"
    return Value(int(text) if is_number and text.isdigit() else text, text)


def _shaped_like(real: str, patterns: str, number: int) -> str:
    def letters(word: re.Match[str]) -> str:
        is_literal = re.search(rf"(?:\\b|(?<![^\W\d_])(?<![\\\[-])){word[0]}(?![^\W\d_]|\]|-[^\W\d_]\])", patterns)
        return word[0] if is_literal else "".join("X" if letter.isupper() else "x" for letter in word[0])

    digits = iter(str(number).zfill(sum(map(str.isdecimal, real))))
    return re.sub(r"\d", lambda _: next(digits), re.sub(r"[^\W\d_]+", letters, real))
