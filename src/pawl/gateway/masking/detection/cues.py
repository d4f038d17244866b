"""What the words before a number, or the name of its field, say that it is."""

import re
from functools import lru_cache
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, MatchKind

OTHER = "other"
"""The topic of orders, amounts and all else that is not personal."""

_REACH = 48
_WORDS = {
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
_TOPICS = {word: topic for topic, words in _WORDS.items() for word in words.split("|")}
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
    topic: str = ""
    direct: bool = False
    """Nothing but the likes of 'number is:' stands between the word and the value."""


NO_CUE = Cue()
_DIRECT = {topic: Cue(topic, direct=True) for topic in _WORDS}


@lru_cache(maxsize=4096)
def words_of(name: str) -> str:
    """'home phone', from homePhone, HOME_PHONE or home_phone2."""
    return _WORD_BREAK.sub(" ", name).lower().encode(errors="replace").decode().rstrip("0123456789 ")


def cue_before(lowered: str, position: int, label: str, floor: int = 0) -> Cue:
    """The nearest cue. A field's name counts as if it were written in front of the text, which begins at `floor`."""
    if position == floor:
        return cue_of_label(label)
    is_far = position - floor >= _REACH
    return _last_cue(lowered[position - _REACH : position] if is_far else f"{label}: {lowered[floor:position]}")


@lru_cache(maxsize=4096)
def cue_of_label(label: str) -> Cue:
    """What a field's name says about a value that fills the field."""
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
