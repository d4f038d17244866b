"""The normal forms of names and street addresses, which do not depend on letter case or spacing."""

import re
import unicodedata

from pawl.detection.plain import lower
from pawl.detection.vocabulary import PARTICLES

_WORD = re.compile(r"[^\W_]+")
_BESIDE_CHINESE = re.compile(r" (?=[^\0-\u2e7f])(?![가-힣])|(?<=[^\0-\u2e7f])(?<![가-힣]) ")
_LINE_BREAK_OR_COMMA = re.compile(r"[,，\n][\s,，>]*")
_CODE = re.compile(r"(?!\d+(?:st|nd|rd|th)\Z).*\d.*|po|[afd]po|psc|[ns][ew]|usa?|uk|ii|iii|iv")
_STATE = re.compile(r"\b(?:[A-Z][a-z]|Nsw|Qld|Vic)(?= (?:\d{4,5}|[A-Z]\d[A-Z])\b)")


def normal_name(written: str) -> str:
    """`Anna van der Berg`, from `ANNA  VAN DER BERG`."""
    return _capitalised(re.sub(r"([.,])(?=\w)", r"\1 ", written))


def normal_address(written: str) -> str:
    """On one line: `221B Baker Street, London NW1 6XE`."""
    line = ", ".join(filter(None, map(str.strip, _LINE_BREAK_OR_COMMA.split(written))))
    return _STATE.sub(lambda state: state[0].upper(), _capitalised(line))


def _capitalised(written: str) -> str:
    spaced = " ".join(lower(unicodedata.normalize("NFC", written)).replace("\u2019", "'").split())
    capitalised = _WORD.sub(_capitalise, spaced)
    return capitalised if capitalised.isascii() else _BESIDE_CHINESE.sub("", capitalised)


def _capitalise(match: re.Match[str]) -> str:
    word, text = match[0], match.string
    if _CODE.fullmatch(word) or word[-1] > "\u2e7f" or word[0] > "\u2e7f":
        return word.upper()
    if match.start() and (
        (word in PARTICLES and text.startswith(" ", match.end())) or (word == "s" and text[match.start() - 1] == "'")
    ):
        return word
    return "Mc" + word[2:].capitalize() if word.startswith("mc") else word.capitalize()
