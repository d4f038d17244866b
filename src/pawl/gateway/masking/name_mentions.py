"""Telling whether one word of a known name refers to the person, or is an ordinary word that is spelt the same."""

import re

from pawl.gateway.masking.detection.vocabulary import GRAMMAR, ORGANISATIONS, is_ordinary

_ORDINARY = frozenset(
    """
    ace amber angel april archer art ash august autumn baker ball banks bar barber bass beach bean bear bell berry
    bill bird bishop black block blue bob bond book booth box branch brand bridge bridges bright brook brooks brown
    buck bud buddy bull burns bush butler call camp candy carol carpenter carry cash castle chambers chance chapel
    charity chase check cherry child chip christian church city clay clerk cliff close coffee cook cooper cotton
    council cox cross crystal daily daisy dale dawn day dean diamond doctor doe don dot drew driver duke early earl
    east english fair faith farmer fay fern fields first fish fisher flint flood flowers ford forest foster fox frank
    free french frost gale gardener gates gay gene german ginger glass glen gold golden good grace grant graves gray
    green grey grove guy hale hall hammer hand hardy hare harmony hart hazel head heath heather hill holder holly
    honey hood hope house hunt hunter iris ivy jack jade jan jay jordan joy judge june king knight lake lamb lance
    lane large law lee light lily link little lock london long lord love low lucky main major man mark marks marsh
    mason max may mercy merry miles miller mills min money moon moss nick noble north olive page paris park parks pat
    patience pay pearl penny pepper person pierce pike pine pool pope porter post potter power powers press prince
    quick rain ray read reed rice rich ring river rivers rob robin rock rod rose row ruby run rush rusty sage sands
    sandy say second seller sharp shepherd shop short silver singer sky small smart snow son song soon south spring
    star steel sterling stone storm street strong sue summer summers sun sunny swift tailor tan temple ton top tower
    town true turner van victor violet wade walker wall ward waters way weeks wells west white wild will win winter
    winters wise wolf wood woods worth young
    安全 成功 春天 东方 发展 飞跃 高兴 光明 国家 国庆 和平 欢迎 建国 建设 健康 开心 理想 黎明 美丽 明天 平安 胜利 未来
    文化 文明 文静 希望 小时 新年 幸福 阳光 永远 勇敢 志愿 智慧 中华 自然
    """.split()  # noqa: SIM905
)
"""Names that also have an ordinary meaning. The detector takes these for names where it has a cue."""

_MONTHS = ("jan", "march", "april", "may", "june", "july", "august")
_AFTER_A_TITLE = re.compile(r"\b(?:mr|mrs|ms|mx|dr|prof|herr|frau|mme)\.?\s\Z", re.IGNORECASE)
_AFTER_A_CUE = re.compile(
    r"\b(?:miss|dear|hi|hello|hey|thanks|regards|ask|tell|call|email|thank|contact|remind|cc|with|named?),?\s\Z",
    re.IGNORECASE,
)
_AFTER_A_PREPOSITION = re.compile(r"\b(?:to|from|for|by)\s\Z")
_BEFORE_A_CUE = re.compile(
    r"['’]s\b|\s(?:said|says|wrote|writes|asked|asks|called|told|wants|wanted|replied|sent|paid|ordered|lives|agreed"
    r"|confirmed|complained|phoned|has|had|is|was|will|would)\b"
)
_BEFORE_A_CHINESE_CUE = re.compile(
    r"先生|女士|小姐|太太|夫人|老师|医生|律师|教授|博士|经理|主任|老板|师傅|同学|阿姨|总(?![是共计额数和部])"
)
_AFTER_A_CHINESE_CUE = re.compile(r"[老小]\Z")
_LOOK_BACK = 12


def refers_to_person(text: str, start: int, end: int, *, beside_a_name: bool) -> bool:
    """Judge a word of a known name by what surrounds it. `beside_a_name` says that another such word is next to it."""
    word, before = text[start:end], text[max(0, start - _LOOK_BACK) : start]
    lowered = word.lower()
    if word.upper() == lowered:  # a script without capitals
        if len(word) == 1:
            return bool(_BEFORE_A_CHINESE_CUE.match(text, end) or _AFTER_A_CHINESE_CUE.search(before))
        return word not in _ORDINARY or bool(_BEFORE_A_CHINESE_CUE.match(text, end))
    if _AFTER_A_TITLE.search(before):
        return True
    is_doubtful = lowered in _ORDINARY or lowered in ORGANISATIONS or is_ordinary(word)
    if not is_doubtful and len(word) >= (3 if word.istitle() else 4):
        return True
    if not word[0].isupper():
        return False
    if lowered in GRAMMAR or lowered in ("he", "do"):
        return beside_a_name
    if beside_a_name or _BEFORE_A_CUE.match(text, end):
        return lowered not in _MONTHS or beside_a_name or not re.search(r"\b(?:in|of|last|this|next)\s\Z", before)
    if text.startswith(" as ", end):
        return False
    return bool(_AFTER_A_CUE.search(before) or (lowered not in _MONTHS and _AFTER_A_PREPOSITION.search(before)))
