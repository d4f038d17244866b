"""The normal forms of names and street addresses, which do not depend on letter case or spacing."""

import re
import unicodedata

from pawl.gateway.masking.detection.plain import lower
from pawl.gateway.masking.detection.vocabulary import PARTICLES, word_set

_CHINESE = re.compile(r"[^\0-\u2e7f]")
_BESIDE_CHINESE = re.compile(r" (?=[^\0-\u2e7f])(?![가-힣])|(?<=[^\0-\u2e7f])(?<![가-힣]) ")
_LINE_BREAK_OR_COMMA = re.compile(r"[,，\n][\s,，>]*")
_LATIN_IN_CHINESE = re.compile(r"[A-Za-z]++(?= ?[^\0-\u2e7f])")
# What `str.title` gets wrong: particles, abbreviations, McKay, and letters that are part of a code or name a state.
_RECASED = {
    word.title(): word for word in (*PARTICLES, *word_set("PO APO FPO DPO PSC NE NW SE SW US USA UK II III IV"))
}
_IRISH_OR_POSSESSIVE = re.compile(r"(?<=\bMc)[a-z]|'S\b")
_CODE_OR_STATE = re.compile(
    r"[A-Z](?:(?<=[0-9].)[a-z]++|[a-z]++(?:(?=[0-9])|(?:(?<= ..)|(?<= Nsw| Qld| Vic))(?= (?:\d{4,5}|[A-Z]\d[A-Z])\b)))"
)
_ORDINALS = ("St", "Nd", "Rd", "Th")


def normal_name(written: str) -> str:
    """`Anna van der Berg`, from `ANNA  VAN DER BERG`."""
    return _capitalised(written.replace(".", ". ").replace(",", ", "))


def normal_address(written: str) -> str:
    """Write an address on one line in its usual case: `221B Baker Street, London NW1 6XE`."""
    line = _capitalised(_LINE_BREAK_OR_COMMA.sub(", ", written)).replace(" ,", ",")
    return _CODE_OR_STATE.sub(_in_capitals, line)


def _in_capitals(letters: re.Match[str]) -> str:
    is_ordinal = letters[0] in _ORDINALS and letters.string[letters.start() - 1].isdigit()
    return letters[0].lower() if is_ordinal else letters[0].upper()


def _capitalised(written: str) -> str:
    if not written.isascii():
        written = lower(unicodedata.normalize("NFC", written)).replace("\u2019", "'")
    words = written.title().split()
    if not _RECASED.keys().isdisjoint(words):
        for index, word in enumerate(words):
            if word in _RECASED and (0 < index < len(words) - 1 or _RECASED[word].isupper()):
                words[index] = _RECASED[word]
    line = " ".join(words)
    if "'S" in line or "Mc" in line:
        line = _IRISH_OR_POSSESSIVE.sub(lambda match: match[0].swapcase(), line)
    if line.isascii() or not _CHINESE.search(line):
        return line
    return _BESIDE_CHINESE.sub("", _LATIN_IN_CHINESE.sub(lambda match: match[0].upper(), line))
