"""Splitting a person's full name into a first and a last name."""

import re
from typing import NamedTuple

_HAN = re.compile(r"[\u3400-\u9fff]{2,4}")
_TWO_CHARACTER_SURNAME = re.compile(
    "欧阳|歐陽|司马|司馬|上官|诸葛|諸葛|东方|皇甫|尉迟|公孙|慕容|司徒|令狐|长孙|宇文|夏侯|端木|轩辕|南宫|西门|独孤|闻人"
    "|太史|申屠|钟离|拓跋|呼延|澹台|淳于|百里|赫连|万俟"
)
_CHINESE_TITLE = re.compile(r"(?<=[\u3400-\u9fff])\s*(?:先生|女士|小姐|太太|夫人|老师|经理|医生)\s*\Z")
_PINYIN_SURNAMES = frozenset(
    """
    cai cao chen cheng cui dai deng ding dong du fan fang feng fu gao gu guo han hao he hou hu huang jia jiang jin kong
    lei li liang liao lin liu lu luo ma mao meng pan peng qian qin qiu ren shao shen shi song su sun tan tang tian wan
    wang wei wu xia xiao xie xiong xu xue yan yang yao ye yin yu yuan zeng zhang zhao zheng zhong zhou zhu zou
    """.split()  # noqa: SIM905
)
_PINYIN_GIVEN_NAME = re.compile(
    r"(?:(?:(?:[zcs]h|[bpmfdtnlgkhzcsrwy])(?:[aeo]ng|[ae][ni]?|ao|ou|u(?:ang?|ai|[aino])?)"
    r"|(?:[zcs]h|[zcsr])i|[bpmdtnljqxy]i(?:[ao]ng|a[no]?|ng?|[eu])?|[jqxy]u(?:an|[en])?|bo)-?){1,2}"
)
_NICKNAME = re.compile(r'''\([^()]*\)|（[^（）]*）|"[^"]*"''')
_NOT_ONE_NAME = re.compile(r"[&/\u3400-\u9fff]|\s(?:and|und)\s")
_TITLE = re.compile(r"(?:mr|mrs|ms|mx|miss|dr|prof|professor|sir|dame|rev|herr|frau|mme)\.?", re.IGNORECASE)
_SUFFIX = re.compile(r"(?:jr|sr|ii|iii|iv|phd|md|esq)\.?", re.IGNORECASE)
_PARTICLE = re.compile(r"v[ao]n|de[lnr]?|della|d[aiu]|dos|l[ae]|te[nr]|zu|bin|al|el|st\.?", re.IGNORECASE)
_INITIALS = re.compile(r"(?:[^\W\d_]\.)+|[A-Z]")


class NameParts(NamedTuple):
    first: str
    last: str


def split_name(name: str) -> NameParts | None:
    """Split a full name, or return None if it has only one part or its parts cannot be told apart.

    The last name comes first in Chinese characters and before a comma, and otherwise mostly last. Middle names go with
    the first name. Titles, suffixes, nicknames in brackets and middle initials are left out.
    """
    name = _CHINESE_TITLE.sub("", _NICKNAME.sub(" ", name))
    if _HAN.fullmatch("".join(name.split())):
        parts = _split_han(name)
        return parts if len(parts.first) <= 2 or len(name.split()) == 2 else None
    if _NOT_ONE_NAME.search(name) and not re.search("[·•]", name):
        return None
    sides = [words for side in re.split("[,，]", name) if (words := _words(side))]
    if len(sides) == 2:
        last, first = sides
    elif len(sides) != 1 or len(words := sides[0]) == 1 or _PINYIN_SURNAMES.issuperset(map(str.lower, words)):
        return None  # a name such as Li Wei is written in either order
    elif _begins_with_last_name(words):
        last, first = words[:1], words[1:]
    else:
        at = next((at for at in range(1, len(words)) if _PARTICLE.fullmatch(words[at])), len(words) - 1)
        first, last = words[:at], words[at:]
    return NameParts(" ".join([word for word in first if not _INITIALS.fullmatch(word)] or first), " ".join(last))


def name_words(name: str) -> list[str]:
    """List the words of a name by which a text may refer to the person: no titles, particles or initials."""
    name = _CHINESE_TITLE.sub("", name)
    if _HAN.fullmatch("".join(name.split())):
        return list(_split_han(name))
    words = _words(re.sub("[,，]", " ", name))
    if len(words) > 1:
        words = [word for word in words if not (word.islower() and _PARTICLE.fullmatch(word))]
    pieces = (piece for word in words for piece in (word, *word.split("-")))
    return list(dict.fromkeys(piece for piece in pieces if piece and not _INITIALS.fullmatch(piece)))


def _split_han(name: str) -> NameParts:
    if len(words := name.split()) == 2:
        return NameParts(words[1], words[0])
    joined = "".join(words)
    length = 2 if len(joined) > 2 and _TWO_CHARACTER_SURNAME.match(joined) else 1
    return NameParts(joined[length:], joined[:length])


def _begins_with_last_name(words: list[str]) -> bool:
    """Recognise the order of "SCHMIDT Anna" and of "Wang Xiaoming"."""
    if len(words[0]) > 2 and words[0].isalpha() and words[0].isupper() and not any(map(str.isupper, words[1:])):
        return True
    given = "".join(words[1:]).lower()
    return words[0].lower() in _PINYIN_SURNAMES and _PINYIN_GIVEN_NAME.fullmatch(given) is not None


def _words(text: str) -> list[str]:
    words = re.split(r"[\s·•]+", text)
    return [word for word in words if word and not (_TITLE.fullmatch(word) or _SUFFIX.fullmatch(word))]
