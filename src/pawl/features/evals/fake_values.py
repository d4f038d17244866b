"""Made-up values for a run's placeholders, of the same kinds, so that a case is masked as its run was."""

import re
from collections.abc import Callable

from stdnum import iban, luhn
from stdnum.cn import ric

from pawl.domain.placeholders import Value, parse_placeholder
from pawl.workspace.model import Workspace

_AREA_CODES = (202, 212, 213, 312, 415, 503, 617, 702, 713, 808)
_NAME_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")
_DIGITS_AS_LETTERS = str.maketrans("0123456789", "jabcdefghi")
_CHINESE_LETTERS = "赵甲乙钱丙丁孙戊己李庚辛周壬癸吴子丑郑寅卯冯辰巳陈午未褚申酉卫戌亥"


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


def stand_in(
    placeholder: str, real: Value | None, workspace: Workspace, name_words: dict[str, str] | None = None
) -> Value:
    """The same for every spelling of a value. Of `real` it keeps its shape, and what the workspace spells out.

    `name_words` collects what each word of a name has become, so that a full name and its parts still agree.
    """
    kind, number, _ = parse_placeholder(placeholder)
    typed, is_number = str(real.typed) if real else "", real is not None and not isinstance(real.typed, str)
    patterns = " ".join(own.pattern for own in workspace.settings.masking.patterns if own.kind == kind)
    if kind == "email":
        domain = typed.rpartition("@")[2].lower()
        named = "." in domain and re.search(
            rf"(?<![\w.-]){re.escape(domain)}(?![\w.-])", workspace.policy_snapshot.body
        )
        text = f"made.up.{number}@{domain if named else 'example.com'}"
    elif kind == "name" and kind in workspace.unrestricted and real and real.unrestricted and _NAME_WORD.search(typed):
        text = _made_up_name(typed, {} if name_words is None else name_words, workspace)
    elif kind == "address" and not (is_number or patterns):
        text = f"{number} Example Street"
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


def _made_up_name(real: str, name_words: dict[str, str], workspace: Workspace) -> str:
    """Replace a name word by word, unless a rule or a tool's schema spells it out."""
    spelt_out = [workspace.policy_snapshot.body, *(each.body for each in workspace.tool_snapshots.values())]
    if any(re.search(rf"""['"]{re.escape(real)}\\?['"]""", body) for body in spelt_out):
        return real

    def made_up(word: re.Match[str]) -> str:
        number = str(len(name_words) + 1)
        if word[0].upper() == word[0].lower():
            return name_words.setdefault(word[0], _CHINESE_LETTERS[len(name_words) % len(_CHINESE_LETTERS)])
        return name_words.setdefault(word[0].casefold(), f"Madeup{number.translate(_DIGITS_AS_LETTERS)}")

    return _NAME_WORD.sub(made_up, real)


def _shaped_like(real: str, patterns: str, number: int) -> str:
    def letters(word: re.Match[str]) -> str:
        is_literal = re.search(rf"(?:\\b|(?<![^\W\d_])(?<![\\\[-])){word[0]}(?![^\W\d_]|\]|-[^\W\d_]\])", patterns)
        return word[0] if is_literal else "".join("X" if letter.isupper() else "x" for letter in word[0])

    digits = iter(str(number).zfill(sum(map(str.isdecimal, real))))
    return re.sub(r"\d", lambda _: next(digits), re.sub(r"[^\W\d_]+", letters, real))
