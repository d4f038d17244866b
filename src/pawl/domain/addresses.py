"""Splitting a postal address into the fields that forms ask for."""

import re

_MAX_CHARS = 300
_LONGEST_DISTRICT = 4
_PROVINCES = (
    "河北|山西|辽宁|吉林|黑龙江|江苏|浙江|安徽|福建|江西|山东|河南|湖北|湖南|广东|海南|四川|贵州|云南|陕西|甘肃|青海"
    "|内蒙古|广西|西藏|宁夏|新疆"
)
_CHINESE = re.compile(
    rf"(?P<country>中国)?(?P<state>[\u4e00-\u9fff]{{2,7}}?(?:省|自治区)|(?:{_PROVINCES})(?=[\u4e00-\u9fff]{{2,4}}市))?"
    r"(?P<city>[\u4e00-\u9fff]{2,8}?(?:市|自治州)|(?:北京|上海|天津|重庆)(?=[\u4e00-\u9fff]{2,3}区))?"
    r"(?P<district>[\u4e00-\u9fff]{1,6}?(?<![小社园])[区县])?[\s,，]*(?P<street>.*?)"
    r"(?:[\s,，]+(?:邮编[:：]?\s*)?(?P<postcode>\d{6}))?",
    re.DOTALL,
)
_IS_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_POSTCODE = re.compile(
    r"(?<![\w-])(?:[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z]{2}|[A-Z]\d[A-Z] ?\d[A-Z]\d|\d{4} ?[A-Z]{2}(?= \w)"
    r"|(?:[A-Z]{1,2}-)?(?:\d{4,6}(?:-\d{3,4})?|\d\d-\d{3}|\d{3} \d\d))(?![\w-])"
)
_UNIT = re.compile(r"(?:apt|apartment|suite|ste|flat|unit|floor|room|building|box|postfach)\b|#", re.IGNORECASE)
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
    """Give the street, district, city, state, postcode and country, as far as an address plainly has them."""
    if len(address) > _MAX_CHARS:
        return {}
    chinese = _CHINESE.fullmatch(address.strip()) if _IS_CHINESE.match(address) else None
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
    """Cut an address without commas where its street ends, if a postcode shows that more follows."""
    postcodes = [found for found in _POSTCODE.finditer(line) if len(line[: found.start()].split()) > 1]
    if not postcodes or _UNIT.search(line):
        return [line]
    street = _END_OF_STREET.search(line, 0, postcodes[-1].start())
    cut = street.end() if street else postcodes[-1].start()
    return [line[:cut].strip(), line[cut:]] if any(map(str.isdigit, line[:cut])) else [line]


def _is_number(line: str) -> bool:
    return line[:-1].isdigit() or line.isdigit()
