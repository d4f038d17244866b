"""The normal forms of names and street addresses, which do not depend on letter case or spacing."""

import re
import unicodedata

from pawl.detection.plain import lower
from pawl.detection.vocabulary import PARTICLES

_BESIDE_CHINESE = re.compile(r" (?=[^\0-\u2e7f])(?![가-힣])|(?<=[^\0-\u2e7f])(?<![가-힣]) ")
_LINE_BREAK_OR_COMMA = re.compile(r"[,，\n][\s,，>]*")
# What `str.title` gets wrong: particles and ordinals, codes and abbreviations, and McKay.
_LOWER = frozenset(particle.title() for particle in PARTICLES)
_UPPER = frozenset(("Po", "Apo", "Fpo", "Dpo", "Psc", "Ne", "Nw", "Se", "Sw", "Us", "Usa", "Uk", "Ii", "Iii", "Iv"))
_DIGIT = re.compile("[0-9]")
_LATIN_IN_CHINESE = re.compile(r"[A-Za-z]++(?= ?[^\0-\u2e7f])")
_ORDINAL = re.compile(r"\d+(?:St|Nd|Rd|Th),?")
_IRISH_OR_POSSESSIVE = re.compile(r"(?<=\bMc)[a-z]|'S\b")
_STATE = re.compile(r" (?:[A-Z][a-z]|Nsw|Qld|Vic)(?= (?:\d{4,5}|[A-Z]\d[A-Z])\b)")


def normal_name(written: str) -> str:
    """`Anna van der Berg`, from `ANNA  VAN DER BERG`."""
    return _capitalised(written.replace(".", ". ").replace(",", ", "))


def normal_address(written: str) -> str:
    """On one line: `221B Baker Street, London NW1 6XE`."""
    line = _LINE_BREAK_OR_COMMA.sub(", ", written).replace("\r", "")
    return _STATE.sub(lambda state: state[0].upper(), _capitalised(line).replace(" ,", ","))


def _capitalised(written: str) -> str:
    if not written.isascii():
        written = lower(unicodedata.normalize("NFC", written)).replace("\u2019", "'")
    words = written.title().split()
    for index, word in enumerate(words):
        if word in _LOWER:
            words[index] = word.lower() if 0 < index < len(words) - 1 else word
        elif word in _UPPER or (not word.isalpha() and _DIGIT.search(word)):
            words[index] = word.lower() if _ORDINAL.fullmatch(word) else word.upper()
    line = " ".join(words)
    if "Mc" in line or "'S" in line:
        line = _IRISH_OR_POSSESSIVE.sub(lambda match: match[0].swapcase(), line)
    return (
        line if line.isascii() else _BESIDE_CHINESE.sub("", _LATIN_IN_CHINESE.sub(lambda match: match[0].upper(), line))
    )
