"""What a field's name, a column's heading or the words before a number say about a value.

A *label* is the name of the field that holds a value, made more specific by the record around it.
"""

import re
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, MatchKind

from pawl.gateway.masking.detection.text_forms import without_accents

MAX_LABEL = 64


class Certainty(Enum):
    """How strongly a field's name suggests personal data. The weaker it is, the more a value must look personal."""

    SURE = "any value of the right shape"
    LIKELY = "a value that looks the part"
    POSSIBLE = "a value that could hardly be anything else"


class FieldHint(NamedTuple):
    """The kind of personal data that a field's name suggests, and how strongly."""

    words: str
    """The field's name, as words in lower case."""
    kind: str = ""
    """`name`, `address` or `secret` if the field's whole value may be of that kind, or else empty."""
    certainty: Certainty = Certainty.SURE


class LabelledSpan(NamedTuple):
    """The position of a field's value in a text, with the field's label."""

    start: int
    end: int
    label: str
    is_delimited: bool = True
    """Whether the field's value surely runs to `end`, as a quoted one does. If not, the span may include prose."""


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
def field_named(label: str) -> FieldHint:
    """Return the kind of personal data, if any, that a field's name (of at most `MAX_LABEL` characters) suggests."""
    words = words_of(label)
    if secrecy(words):
        return FieldHint(words, "secret")
    plain = _plain(label)
    return next((FieldHint(words, kind, sure) for rule, kind, sure in _RULES if rule.search(plain)), FieldHint(words))


def labels_of(parent: str, keys: tuple[str, ...]) -> tuple[str, ...]:
    """Return a label for each field of a record that is found under the key `parent`.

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


# The words before a number

OTHER = "other"
"""The `Cue.topic` given by words such as "order" or "amount", which say that the next number is not personal."""

_REACH = 48
_CUE_WORDS = {
    "phone": "phone|telephone|cellphone|tel|mobile|mob|cell|fax|call|dial|sms|whatsapp|wechat|wx|vx|msisdn|landline"
    "|hotline|phonenumber|ph|desk|contact number|contact no|my number|his number|her number|reach me|reach us|reach him"
    "|reach her|reached|text me|ring me|calling|called|answering|telefon|telefonnummer|rufnummer|handy|handynummer"
    "|mobil"
    "|mobilnummer|festnetz|téléphone|tél|portable|teléfono|telefono|móvil|movil|celular|cellulare|telefone|telemóvel"
    "|telefoon|telefoonnummer|mobiel|tlf|puhelin|телефон|тел|携帯|전화|휴대폰|电话|電話|手机|手機|座机|固话|传真|热线"
    "|致电|拨打|联系方式|微信",
    "resident_id": "id card|idcard|id number|id no|identity|resident id|national id|sfz|身份证|身份證|身分證|证件",
    "card": "card|cardno|visa|mastercard|amex|unionpay|maestro|pan|cc|ccn|creditcard|cardnumber|karte|kreditkarte"
    "|kartennummer"
    "|kreditkartennummer|carte|carte bancaire|tarjeta|carta|cartão|карта|карты|カード|카드|卡|银联",
    "ssn": "ssn|ss#|social security|社会安全|社安",
    OTHER: "order|bestellung|bestellnummer|rechnung|rechnungsnummer|commande|facture|pedido|factura|ord|orderid"
    "|orderno|invoice|inv|po|sku|ref|reference|tracking|waybill|shipment|ticket|transaction"
    "|txn|trade|serial|s/n|part|batch|isbn|imei|ean|barcode|amount|total|balance|price|revenue|count|size|bytes"
    "|timestamp|ts|version|build|订单|訂單|单号|單號|运单|快递|发票|發票|流水|编号|序列号"
    "|货号|批次|工单|交易|合同|金额|总额|合计|余额|时间戳|版本",
}
_TOPICS = {word: topic for topic, words in _CUE_WORDS.items() for word in words.split("|")}
_SPELLINGS = list(_TOPICS)
_CUES = AhoCorasick(_SPELLINGS, MatchKind.LeftmostLongest)
_WORD_END = re.compile(r"s?(?![a-z])")
_FILLER = (
    r"""[ \t\xa0:#="'(\[*_/>-]|numbers?|num|no\.?|nr\.?|is|are|was"""
    "|nummer|ist|lautet|est|es|番号|번호|号|號|码|碼|是|为"
)
_LEADS_TO_VALUE = re.compile(rf"s?\.?(?:{_FILLER}|me|us|at|on|\r?\n)*+")
_LEADS_TO_OTHER = re.compile(rf"s?(?:{_FILLER}|ids?|code|of|at|ms|cents)*+")
_SAME_CLAUSE = re.compile(r"[^0-9.,;!?\n。，；！？]*+")
_WORD_BREAK = re.compile(r"[_.\s-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class Cue(NamedTuple):
    """What the words before a number say that it is, such as a phone number or an order number."""

    topic: str = ""
    direct: bool = False
    """Whether only filler such as "number is:" stands between a keyword, such as "phone", and the number."""


NO_CUE = Cue()
_DIRECT = {topic: Cue(topic, direct=True) for topic in _CUE_WORDS}


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """Split an identifier into lower-case words: homePhone and HOME_PHONE2 give "home phone"."""
    return _WORD_BREAK.sub(" ", name).lower().encode(errors="replace").decode().rstrip("0123456789 ")


def cue_before(lowered: str, position: int, label: str, floor: int = 0) -> Cue:
    """Return what kind of number the nearest keyword before `position`, such as "phone", announces.

    The search goes back no further than `floor`, and then tries the field's name, `label`.
    """
    if position == floor:
        return cue_of_label(label)
    is_far = position - floor >= _REACH
    return _last_cue(lowered[position - _REACH : position] if is_far else f"{label}: {lowered[floor:position]}")


@lru_cache(maxsize=4096)
def cue_of_label(label: str) -> Cue:
    """Return what kind of number, such as a phone or order number, a field's name announces."""
    return _last_cue(f"{label}: ")


def _last_cue(before: str) -> Cue:
    for index, start, end in reversed(_CUES.find_matches_as_indexes(before)):
        word = _SPELLINGS[index]
        if word[-1] <= "z" and ((start and "a" <= before[start - 1] <= "z") or not _WORD_END.match(before, end)):
            continue
        topic = _TOPICS[word]
        if (_LEADS_TO_OTHER if topic == OTHER else _LEADS_TO_VALUE).fullmatch(before, end):
            return _DIRECT[topic]
        return Cue(topic) if topic != OTHER and _SAME_CLAUSE.fullmatch(before, end) else NO_CUE
    return NO_CUE


# The names of secrets

CHINESE_SECRETS = "密码|密碼|口令|密钥|秘钥|金鑰|私钥|令牌"
_SURELY_SECRET = re.compile(
    r"(?:pass ?(?:word|wd|phrase|code)s?(?: confirm(?:ation)?| hash)?|pwd|(?:db|smtp|user|admin|mail) pass"
    r"|(?:api|access|secret|private|app|signing|encryption|master|account|subscription) ?keys?"
    r"|(?:client|app|api|webhook|signing|jwt|corp|consumer|key) ?secret"
    r"|(?:access|refresh|auth|api|bearer|session|id|bot|private|security) ?token"
    rf"|{CHINESE_SECRETS})\Z"
)
_LIKELY_SECRET = re.compile(r"(?:^| )(?:secret|token|pass|authorization|cookie)\Z")
_CURSOR = re.compile(r"(?:page|next|prev|previous|continuation|pagination|cursor|sync|idempotency|request) token\Z")


@lru_cache(maxsize=4096)
def secrecy(words: str) -> str:
    """Rate a field's name: "sure" if it holds a secret, "likely" if that depends on the value, or ""."""
    if _SURELY_SECRET.search(words):
        return "sure"
    return "likely" if _LIKELY_SECRET.search(words) and not _CURSOR.search(words) else ""


# The headings of tables

_NOT_IN_A_HEADING = re.compile(r"""@|: |\(['")]|\A(?:TEXT|INTEGER|(?i:varchar.*|character varying.*))\Z""")
_MAX_HEADING_WORDS = 5


def is_header(headings: tuple[str, ...]) -> bool:
    """Tell whether a table row is a header: all its cells are short, and one names a kind of data, such as "phone"."""
    return all(map(_is_heading, headings)) and any(map(is_informative, labels_of("", headings)))


def _is_heading(text: str) -> bool:
    is_data = bool(_NOT_IN_A_HEADING.search(text)) or (text[:1].isdigit() and not text.startswith("20"))
    return len(text) <= 48 and text.count(" ") < _MAX_HEADING_WORDS and not is_data


def is_informative(label: str) -> bool:
    """Tell whether a column's heading says what kind of value is below it."""
    named = field_named(label)
    return bool(named.kind) or cue_of_label(named.words).direct
