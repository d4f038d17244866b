"""How people's names and postal addresses are written, and how each is split into its parts."""

import re
from typing import NamedTuple

# Alternatives for regular expressions, which the detector and erasure share.
TITLES = "mr|mrs|ms|mx|dr|prof|herr|frau"
CHINESE_TITLES = "先生|女士|小姐|太太|夫人"
NAME_SUFFIXES = "jr|sr|ii|iii|iv|phd|md|esq"
DWELLINGS = "apt|apartment|suite|ste|flat"
LETTERED_POSTCODES = r"[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d"
MUNICIPALITIES = "北京|上海|天津|重庆"
PROVINCES = (
    "河北|山西|辽宁|吉林|黑龙江|江苏|浙江|安徽|福建|江西|山东|河南|湖北|湖南|广东|海南|四川|贵州|云南|陕西|甘肃|青海"
    "|内蒙古|广西|西藏|宁夏|新疆"
)

_HAN = re.compile(r"[\u3400-\u9fff]{2,4}")
_TWO_CHARACTER_SURNAME = re.compile(
    "欧阳|歐陽|司马|司馬|上官|诸葛|諸葛|东方|皇甫|尉迟|公孙|慕容|司徒|令狐|长孙|宇文|夏侯|端木|轩辕|南宫|西门|独孤|闻人"
    "|太史|申屠|钟离|拓跋|呼延|澹台|淳于|百里|赫连|万俟"
)
_CHINESE_TITLE = re.compile(rf"(?<=[\u3400-\u9fff])\s*(?:{CHINESE_TITLES}|老师|经理|医生)\s*\Z")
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
_TITLE = re.compile(rf"(?:{TITLES}|miss|professor|sir|dame|rev|mme)\.?", re.IGNORECASE)
_SUFFIX = re.compile(rf"(?:{NAME_SUFFIXES})\.?", re.IGNORECASE)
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
    """Tell whether a name has its last name first, as in "SCHMIDT Anna" and "Wang Xiaoming"."""
    if len(words[0]) > 2 and words[0].isalpha() and words[0].isupper() and not any(map(str.isupper, words[1:])):
        return True
    given = "".join(words[1:]).lower()
    return words[0].lower() in _PINYIN_SURNAMES and _PINYIN_GIVEN_NAME.fullmatch(given) is not None


def _words(text: str) -> list[str]:
    words = re.split(r"[\s·•]+", text)
    return [word for word in words if word and not (_TITLE.fullmatch(word) or _SUFFIX.fullmatch(word))]


# Addresses

_MAX_CHARS = 300
_LONGEST_DISTRICT = 4
_CHINESE_ADDRESS = re.compile(
    rf"(?P<country>中国)?(?P<state>[\u4e00-\u9fff]{{2,7}}?(?:省|自治区)|(?:{PROVINCES})(?=[\u4e00-\u9fff]{{2,4}}市))?"
    rf"(?P<city>[\u4e00-\u9fff]{{2,8}}?(?:市|自治州)|(?:{MUNICIPALITIES})(?=[\u4e00-\u9fff]{{2,3}}区))?"
    r"(?P<district>[\u4e00-\u9fff]{1,6}?(?<![小社园])[区县])?[\s,，]*(?P<street>.*?)"
    r"(?:[\s,，]+(?:邮编[:：]?\s*)?(?P<postcode>\d{6}))?",
    re.DOTALL,
)
_IS_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_POSTCODE = re.compile(
    rf"(?<![\w-])(?:{LETTERED_POSTCODES}|\d{{4}} ?[A-Z]{{2}}(?= \w)"
    r"|(?:[A-Z]{1,2}-)?(?:\d{4,6}(?:-\d{3,4})?|\d\d-\d{3}|\d{3} \d\d))(?![\w-])"
)
_UNIT = re.compile(rf"(?:{DWELLINGS}|unit|floor|room|building|box|postfach)\b|#", re.IGNORECASE)
_END_OF_STREET = re.compile(
    r"\b(?:street|st|road|rd|avenue|ave|boulevard|blvd|lane|drive|way|court|place|square)\b\.? (?![NSEW]{1,2}\b)",
    re.IGNORECASE,
)
_STATE = re.compile(r"(?:^| )([A-Z]{2}|NSW|QLD|VIC|TAS|ACT)$")
_US_STATE = re.compile(
    r"alabama|alaska|arizona|arkansas|california|colorado|connecticut|delaware|florida|georgia|hawaii|idaho|illinois"
    r"|indiana|iowa|kansas|kentucky|louisiana|maine|maryland|massachusetts|michigan|minnesota|mississippi|missouri"
    r"|montana|nebraska|nevada|new (?:hampshire|jersey|mexico)|(?:north|south) (?:carolina|dakota)|ohio|oklahoma|oregon"
    r"|pennsylvania|rhode island|tennessee|texas|utah|vermont|(?:west )?virginia|wisconsin|wyoming"
    r"|(?P<also_a_city>new york|washington)",
    re.IGNORECASE,
)
_COUNTRY = re.compile(
    r"uk|usa?|united (?:kingdom|states(?: of america)?)|england|scotland|wales|ireland|canada|australia|new zealand"
    r"|germany|deutschland|austria|switzerland|france|spain|italy|portugal|(?:the )?netherlands|belgium|poland|sweden"
    r"|norway|denmark|finland|china|japan|india|brazil|mexico",
    re.IGNORECASE,
)


def split_address(address: str) -> dict[str, str]:
    """Split an address into street, district, city, state, postcode and country, leaving out unclear parts."""
    if len(address) > _MAX_CHARS:
        return {}
    chinese = _CHINESE_ADDRESS.fullmatch(address.strip()) if _IS_CHINESE.match(address) else None
    parts = chinese.groupdict() if chinese else _split_western(address)
    if chinese and not parts["city"] and len(parts["district"] or "") > _LONGEST_DISTRICT:
        del parts["district"]  # it begins with a city, as in 杭州西湖区, and nothing tells where that ends
    return {name: text for name, text in parts.items() if text}


def _split_western(address: str) -> dict[str, str]:
    lines = [line.strip() for line in re.split(r"[,\n]", address) if line.strip()]
    parts = {"country": lines.pop()} if len(lines) > 1 and _COUNTRY.fullmatch(lines[-1]) else {}
    if len(lines) == 1:
        lines = _as_two_lines(lines[0])
    street, places = lines[:1], list[str]()
    for line in lines[1:]:
        is_of_street = _UNIT.match(line) or _is_number(street[-1])
        postcode = None if is_of_street or _END_OF_STREET.search(f"{line} ") else _POSTCODE.search(line)
        if postcode:
            parts["postcode"], line = postcode[0], " ".join(line.replace(postcode[0], " ").split())
        if is_of_street or any(map(str.isdigit, line)):
            street, places = [*street, *places, line], []
        elif line:
            places.append(line)
    if places and (state := _STATE.search(places[-1])) and (state.start() or len(places) > 1):
        parts["state"] = state[1]
        places[-1:] = filter(None, [places[-1][: state.start()]])
    elif places and (state := _US_STATE.fullmatch(places[-1])) and (len(places) > 1 or not state["also_a_city"]):
        parts["state"] = places.pop()
    # Of several names, nothing tells a district and its city from a city and its county.
    if len(places) == 1:
        parts["city"] = places[0]
    return parts | {"street": ", ".join(street)}


def _as_two_lines(line: str) -> list[str]:
    """Split an address without commas into the street and the rest, if a postcode shows that there is a rest."""
    postcodes = [found for found in _POSTCODE.finditer(line) if len(line[: found.start()].split()) > 1]
    if not postcodes or _UNIT.search(line):
        return [line]
    street = _END_OF_STREET.search(line, 0, postcodes[-1].start())
    cut = street.end() if street else postcodes[-1].start()
    return [line[:cut].strip(), line[cut:]] if any(map(str.isdigit, line[:cut])) else [line]


def _is_number(line: str) -> bool:
    return line[:-1].isdigit() or line.isdigit()
