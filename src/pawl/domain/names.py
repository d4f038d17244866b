"""Splitting a person's full name into a first and a last name."""

import re
from typing import NamedTuple

_HAN = re.compile(r"[\u3400-\u9fff]{2,4}")
_TWO_CHARACTER_SURNAME = re.compile(
    "欧阳|歐陽|司马|司馬|上官|诸葛|諸葛|东方|皇甫|尉迟|公孙|慕容|司徒|令狐|长孙|宇文|夏侯|端木|轩辕|南宫|西门|独孤|闻人"
)
_TITLE = re.compile(r"(?:mr|mrs|ms|mx|miss|dr|prof|professor|sir|dame|rev|herr|frau|mme)\.?", re.IGNORECASE)
_SUFFIX = re.compile(r"(?:jr|sr|ii|iii|iv|phd|md|esq)\.?", re.IGNORECASE)
_PARTICLE = re.compile(r"v[ao]n|de[lnr]?|della|d[aiu]|dos|l[ae]|te[nr]|zu|bin|al|el|st\.?", re.IGNORECASE)
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+|[A-Z]")


class NameParts(NamedTuple):
    first: str
    last: str


def split_name(name: str) -> NameParts | None:
    """Split a full name, or return None if it has only one part.

    The last name comes first in Chinese characters and before a comma, and otherwise last. Middle names go with the
    first name. Titles, suffixes and middle initials are left out.
    """
    if _HAN.fullmatch(joined := "".join(name.split())):
        length = 2 if len(joined) > 2 and _TWO_CHARACTER_SURNAME.match(joined) else 1
        return NameParts(joined[length:], joined[:length])
    sides = [words for side in re.split("[,，]", name) if (words := _words(side))]
    if len(sides) == 2:
        last, first = sides
    elif len(sides) == 1 and len(words := sides[0]) > 1:
        at = next((at for at in range(1, len(words)) if _PARTICLE.fullmatch(words[at])), len(words) - 1)
        first, last = words[:at], words[at:]
    else:
        return None
    return NameParts(" ".join([word for word in first if not _INITIALS.fullmatch(word)] or first), " ".join(last))


def name_words(name: str) -> list[str]:
    """List the words of a name by which a text may refer to the person: no titles, particles or initials."""
    if _HAN.fullmatch("".join(name.split())) and (parts := split_name(name)):
        return list(parts)
    words = _words(re.sub("[,，]", " ", name))
    if len(words) > 1:
        words = [word for word in words if not (word.islower() and _PARTICLE.fullmatch(word))]
    pieces = (piece for word in words for piece in (word, *word.split("-")))
    return list(dict.fromkeys(piece for piece in pieces if piece and not _INITIALS.fullmatch(piece)))


def _words(text: str) -> list[str]:
    words = re.split(r"[\s·•]+", text)
    return [word for word in words if word and not (_TITLE.fullmatch(word) or _SUFFIX.fullmatch(word))]
