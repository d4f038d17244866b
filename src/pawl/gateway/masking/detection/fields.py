"""What the name of a field or column says about its value, given the record that it is part of."""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from pawl.gateway.masking.detection.cues import words_of
from pawl.gateway.masking.detection.latin import without_accents
from pawl.gateway.masking.detection.passwords import secrecy

MAX_LABEL = 64


class Certainty(Enum):
    SURE = "any value of the right shape"
    LIKELY = "a value that looks the part"
    POSSIBLE = "a value that could hardly be anything else"


class Field(NamedTuple):
    words: str
    """Its name as words in lower case."""
    kind: str = ""
    """`name`, `address` or `secret`, if the whole value may be one."""
    certainty: Certainty = Certainty.SURE


class Cell(NamedTuple):
    """Where the value of a field lies in a text."""

    start: int
    end: int
    label: str
    is_delimited: bool = True
    """If not, the value may end before `end`, and the sentence go on."""


_PEOPLE = (
    "person|people|customer|client|contact|patient|employee|staff|applicant|candidate|guest|passenger|travell?er"
    "|student"
    "|member|subscriber|recipient|receiver|sender|addressee|consignee|buyer|payee|payer|beneficiary|(?:card|account"
    "|policy) ?holder|holder|owner|manager|supervisor|author|assignee|reporter|requester|approver|reviewer|attendee"
    "|participant|cust|emp|doctor|physician|spouse|mother|father|guardian|next of kin|signatory|user|kunde"
    "|(?:sales ?)?rep|sales ?person"
)
_CHINESE_PEOPLE = "客户|客戶|顾客|用户|员工|患者|会员|学生|乘客|买家|司机|作者"
_PERSON = rf"(?:\b(?:{_PEOPLE})s?|{_CHINESE_PEOPLE})"
_DELIVERY = r"\b(?:shipping|billing|delivery|mailing|ship(?= ?name)|(?:ship|bill|sold|deliver) ?to)"
_NOT_A_STREET = (
    r"\b(?:e ?mail|mail|ip|ipv[46]|inet|mac|hardware|wallet|contract|token|server|host|remote|local|peer|proxy|gateway"
    r"|network|bind|listen|web|url|memory|base|return|reply|cell|bitcoin|eth)"
)
# The first pattern that matches the end of a field's name decides.
_RULES = [
    (re.compile(rf"(?:{pattern})\Z"), kind, certainty)
    for pattern, kind, certainty in (
        (r"\buser ?names?|客[户戶]名[称稱]", "name", Certainty.LIKELY),
        (
            r"\b(?:(?:first|last|given|family|middle|maiden|full|legal|real|birth|sur|fore|nick) ?names?|[fl]name"
            rf"|vorname|nachname|familienname|prenom|nom de famille|apellidos?|cognome|name on card|name (?:first"
            rf"|last))"
            rf"|(?:{_PERSON}(?:'s)?"
            rf"|{_DELIVERY}) ?(?:names?|nm)|\bname of (?:the )?{_PERSON}|姓名|^[姓名]|姓氏|户名|(?:{_CHINESE_PEOPLE}"
            rf"|人)名[称字]?"
            r"|(?:收件|收货|寄件|发件|联系|聯絡|申请|负责|经办|持卡|投保|收款|付款|审批|报销|法定代表)人",
            "name",
            Certainty.SURE,
        ),
        (
            rf"{_PERSON}|\b(?:(?:ship|bill|sold|deliver) ?to|(?:creat|updat|modifi|approv|reject|review|submitt"
            r"|request|report|sign|assign|open|clos|receiv|plac|handl)ed (?:by|to)|driver name|attn)|名字"
            r"|^personal name",
            "name",
            Certainty.LIKELY,
        ),
        (
            r"^(?:names?|driver|from|to|cc|nom|nombre|nome)|\b(?:display ?|(?:where|and|or|set) )name",
            "name",
            Certainty.POSSIBLE,
        ),
        (
            rf"{_NOT_A_STREET} ?addr(?:ess)?(?:es)?|(?:邮箱|邮件|ip|mac|网络|链接|网站|下载|接口|服务器?|钱包) ?地址",
            "",
            Certainty.SURE,
        ),
        (
            r"\b(?:street(?: ?(?:name|address|line|number))?|addr(?:ess)? ?line|house ?(?:number|no)|stras+e"
            r"|hausnummer)"
            r"|门牌号?|详细地址",
            "address",
            Certainty.SURE,
        ),
        (
            r"\b(?:addr|address(?:es)?|residence|adres|adresse|anschrift|direccion|indirizzo|endereco)|[a-z]adresse"
            r"|地址|住址|住所",
            "address",
            Certainty.LIKELY,
        ),
    )
]

_WRAPPER = re.compile(
    r"value|values|data|items|results|records|rows|list|entries|attributes|properties|fields|nodes?|edges"
)
_RECORD_ID = re.compile(r"[A-Za-z]?\d+|[A-Za-z]{1,4}[-_]\w*\d{2}\w*|[0-9a-f-]{24,36}")
_NAME_PART = re.compile(r"first|last|given|family|middle|full|formatted|text")
_ADDRESS_PART = re.compile(
    r"lines?|number|building|house|unit|apt|apartment|suite|flat|formatted|full|text|detail|街道"
)
_POSTCODE = re.compile(r"(?:.* )?(?:zip(?: ?code)?|post(?:al)? ?code|plz)|邮编|邮政编码")
_ABOUT_A_PERSON = re.compile(rf"(?:{_PERSON}|{_DELIVERY})(?: (?:info|details|data|list|profile|record)s?|信息|列表)?\Z")
_RESULT_ABOUT_A_PERSON = re.compile(rf"{_PERSON}(?: (?:by|info|details|profile|lookup|search)\b.*)? result\Z")
_ABOUT_A_THING = re.compile(
    r"(?:\b(?:product|line item|article|brand|categor(?:y|ie)|tool|function|file|folder|cit(?:y|ie)|countr(?:y|ie)"
    r"|region"
    r"|state|compan(?:y|ie)|organi[sz]ation|org|vendor|supplier|merchant|store|shop|branch(?:e)?|warehouse|office|hotel"
    r"|team|group|department|project|plan|tag|label|model|service|agent|app|repo|package|column|table|event|carrier)s?"
    r"|商品|产品|公司|城市|文件|门店|部门)\Z"
)
_PERSONAL_DETAIL = re.compile(
    r"^(?:(?:customer|contact|user|employee|patient|home|work|personal|primary|mobile|cell) )?(?:e ?mail(?: address)?"
    r"|(?:tele)?phone(?: number)?"
    r"|mobile|tel|telefon|dob|date of birth|birth ?(?:day|date)"
    r"|gender|sex|ssn|passport|nationality|salary|job title|hire date|surname|last ?name|iban)\Z|手机|电话|邮箱|性别"
    r"|年龄|身份证|生日"
)
_HINT_OF_A_PERSON = re.compile(
    rf"{_PERSON} ?(?:id|no|number|编号)\Z|\b(?:age|department|dept|manager|role|user ?name)\Z|部门"
)
_COMPANY_DETAIL = re.compile(r"\b(?:industry|vat(?: id| number)?|duns|opening hours|employees|founded|cuisine)\Z")
_CONTACT_DETAIL = re.compile(r"addr|street|line|zip|post|mail|phone")
_CHARGE = re.compile(r"\b(?:cost|price|rate|fee|amount)\Z")
_DETAIL_OF_A_THING = re.compile(
    r"\b(?:sku|ean|isbn|price|stock|quantity|qty|brand|category|product id|size|path|mime ?type|extension|version"
    r"|parameters|arguments|schema|population|latitude|lat|capacity)\Z|价格|单价|库存|数量|规格|品牌"
)


@lru_cache(maxsize=4096)
def field_named(label: str) -> Field:
    """`label` has at most `MAX_LABEL` characters."""
    words = words_of(label)
    if secrecy(words):
        return Field(words, "secret")
    plain = _plain(label)
    return next((Field(words, kind, sure) for rule, kind, sure in _RULES if rule.search(plain)), Field(words))


def labels_of(parent: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    """A label for each field of a record that is found under `parent`.

    Most fields keep their own name. One that means little alone gets a name that says what it is here: `name` beside
    `email` becomes `person name`, and `line1` under `address` becomes `street`.
    """
    is_small = len(keys) <= 64 and len("".join(keys)) <= 2000
    return (_cached_labels if is_small else _labels)(parent[-MAX_LABEL:], keys)


def _labels(parent: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    keys = tuple(key[-MAX_LABEL:] for key in keys)
    names, above = [_plain(key) for key in keys], _plain(parent)
    outer = field_named(parent)
    is_address = outer.kind == "address" or bool(re.search(rf"{_DELIVERY}\Z", above))
    has_street = any(field_named(key).kind == "address" for key in keys)
    has_postcode = any(map(_POSTCODE.fullmatch, names))

    def label(key: str, name: str) -> str:
        if name in ("name", "display name", "displayname", "nom", "nombre", "nome"):
            return _label_of_name(key, above, names, is_address=is_address or has_street)
        if _WRAPPER.fullmatch(name) or _RECORD_ID.fullmatch(key):
            return parent or key
        if outer.kind == "name" and "name" in above and _NAME_PART.fullmatch(name):
            return "person name"
        if (is_address and _ADDRESS_PART.fullmatch(name)) or (has_postcode and name == "line"):
            return "street"
        if _POSTCODE.fullmatch(name) and (has_street or "line" in names):
            return "street"
        return f"{parent} number" if parent and name in ("number", "no") else key

    return tuple(map(label, keys, names))


_cached_labels = lru_cache(maxsize=1024)(_labels)


def _label_of_name(key: str, parent: str, siblings: list[str], *, is_address: bool) -> str:
    def beside(detail: re.Pattern[str]) -> bool:
        return any(map(detail.search, siblings))

    if _ABOUT_A_THING.search(parent) or beside(_COMPANY_DETAIL):
        return "thing name"
    if beside(_CHARGE) and re.search(rf"{_DELIVERY}\Z", parent) and not beside(_CONTACT_DETAIL):  # a way to ship
        return "thing name"
    if _ABOUT_A_PERSON.search(parent) or beside(_PERSONAL_DETAIL):
        return "person name"
    if beside(_DETAIL_OF_A_THING):
        return "thing name"
    is_likely = is_address or beside(_HINT_OF_A_PERSON) or _RESULT_ABOUT_A_PERSON.search(parent)
    return "personal name" if is_likely else key


@lru_cache(maxsize=4096)
def _plain(label: str) -> str:
    """Return the words of a field's name, without accents, a note in brackets or a sign that it is required."""
    return words_of(re.sub(r" ?[(（].*|[*:：]+", "", without_accents(label))).strip()
