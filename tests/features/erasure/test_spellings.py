"""Finding the spellings of a value that is known, and sparing other people's."""

import json
import random
from urllib.parse import quote

import pytest

from pawl.features.erasure.spellings import KeywordFilter, KnownValue, normalize

SAME = {
    "Anna Schmidt": [
        *(
            "ANNA SCHMIDT",
            "anna  schmidt",
            "Anna\nSchmidt",
            "Anna\u00a0Schmidt",
            "Ａｎｎａ　Ｓｃｈｍｉｄｔ",
            "An\u200bna Schmidt",
        ),
        *(
            "Schmidt, Anna",
            "for SCHMIDT Anna today",
            "AnnaSchmidt",
            "invoiceAnnaSchmidtMarch.pdf",
            "anna.schmidt@x.test",
        ),
        *("Anna M. Schmidt", "Anna Maria Schmidt", "7;Anna;Schmidt;Berlin", '"Anna","Schmidt"', "Anna Schmidt's order"),
        *("?q=Anna%20Schmidt", "q=Anna+Schmidt", "Anna&nbsp;Schmidt", r"Anna\\nSchmidt", "请联系Anna Schmidt女士"),
        *("First name: Anna\nLast name: Schmidt", '{"first_name": "Anna", "last_name": "Schmidt"}', "Ánna Schmidt"),
        *("<firstName>Anna</firstName><lastName>Schmidt</lastName>", "A n n a  S c h m i d t"),
    ],
    "Dr. Jürgen K. Müller": [
        "Juergen Mueller",
        "JURGEN MULLER",
        "Ju\u0308rgen Mu\u0308ller",
        "J%C3%BCrgen%20M%C3%BCller",
    ],
    "Anna Maria Schmidt": ["Anna Schmidt", "Schmidt, Anna", "Anna M. Schmidt"],
    "Schmidt, Anna Maria": ["Anna Schmidt", "Anna Maria Schmidt", "SCHMIDT, Anna Maria"],
    "John Smith Jr.": ["John Smith", "John R. R. Smith", "John R.R. Smith"],
    "Eva Berg": ["Eva van den Berg", "Eva Maria von Berg"],
    "Am Markt 3, 10115 Berlin": ["Am Markt 3", "am Markt 3, Berlin", "Am Markt 3, 10117 Berlin"],
    "1 Broadway, New York, NY 10004": ["1 Broadway, New York", "1 Broadway, Manhattan, NY 10004"],
    "10 Oak Ave, Apt 4, Austin, TX 78701": ["10 Oak Avenue", "10 Oak Ave., Apartment 4"],
    "Juergen Mueller": ["Jürgen Müller", r"J\u00fcrgen M\u00fcller"],
    "Seán O'Brien": ["Sean O’Brien", "SEAN OBRIEN", "Sean O&#39;Brien", "O'Brien, Sean"],
    "Nina Weiß": [r"C:\nina weiss\cv.pdf"],
    "Иван Петров": ["ИВАН ПЕТРОВ", "Петров Иван"],
    "Νίκος Παπάς": ["ΝΙΚΟΣ ΠΑΠΑΣ"],
    "राहुल शर्मा": ["ग्राहक राहुल  शर्मा है"],
    "Zhang Wei": ["Wei Zhang", "ZhangWei"],
    "张伟先生": ["客户张伟要求退款", "张 伟", "张　伟", r"\u5f20\u4f1f", "%E5%BC%A0%E4%BC%9F", "姓：张，名：伟"],
    "Anna@Example.test": ["ANNA@EXAMPLE.TEST", "<anna@example.test>.", "anna%40example.test", "anna+shop@example.test"],
    "li@example.test": ["li at example dot test", "邮箱li＠example。test"],
    "+49 171 2345678": ["0171 2345678", "0171/234 56 78", "004917 12345678", "491712345678", "+49 (0)171 234-5678"],
    "0171 2345678": ["+49 171 2345678", "tel:+491712345678", "491712345678", "０１７１２３４５６７８", "0171.2345678"],
    "138 0013 8000": ["+8613800138000", "8613800138000", "13800138000.0", "手机13800138000。", "7,13800138000,5"],
    "8613800138000": ["138-0013-8000"],
    "(415) 555-2671": ["+1 415 555 2671", "14155552671", "415.555.2671", "%28415%29%20555-2671"],
    "+7 912 345 67 89": ["89123456789"],
    "+39 06 1234 5678": ["0612345678"],
    "06 1234 5678": ["+390612345678"],
    "4111 1111 1111 1111": ["4111111111111111", "4111-1111-1111-1111"],
    "48213": ["customer no. 48213.", "K48213"],
    "DE89 3704 0044 0532 0130 00": ["de89370400440532013000"],
    "11010519491231002X": ["110105 19491231 002x"],
    "Hauptstraße 5, 10115 Berlin": ["HAUPTSTRASSE 5\n10115 BERLIN", "Hauptstr. 5", "in der Haupt-Strasse 5 wohnt"],
    "Flat 4, 221B Baker Street, London NW1 6XE": ["221b baker st.", "221 B Baker St, Flat 4"],
    "12 rue de Rivoli, 75001 Paris": ["12, rue de Rivoli"],
    "北京市朝阳区建国路88号3号楼502室": ["建国路 88 号 3 号楼 502 室", "朝阳区建国路８８号３号楼５０２室"],
}
OTHER = {
    "Anna Schmidt": [
        "Johanna Schmidt",
        "Anna Schmidtke",
        "Anna and Schmidt",
        "Bob Schmidt, Anna Meier",
        "Anna",
        "Schmidt",
    ],
    "Wang Xiao Ming": ["Wang Ming"],
    "10 Oak Ave, Apt 4, Austin, TX 78701": ["10 Oak Ave, Apt 45", "10 Oak Ave., Dallas, TX 75201"],
    "Flat 4, Rose Cottage, York YO1 7HH": ["Flat 4"],
    "Hauptstraße 5, 50667 Köln": ["Hauptstraße 5, 80331 München", "Hauptstr. 5\n10115 Berlin"],
    "Ian": ["I an", "Brian", "Italian"],
    "Michael Novak": ["Michal Novak"],
    "张伟": ["张先生", "王伟", "伟张"],
    "anna@example.test": ["hanna@example.test", "maria.anna@example.test", "anna@example.testing", "anna@other.test"],
    "0171 2345678": ["0171 2345679", "0171 23456789", "0172 2345678", "990171234567"],
    "+49 171 2345678": ["+441712345678"],
    "2345678": ["23456.78", "0.2345678", "12345678", "2345678.50"],
    "48213": ["482.13", "148213", "48 213"],
    "Hauptstraße 5, 10115 Berlin": ["Hauptstraße 55", "Hauptstraße 5a", "Nebenstraße 5, 10115 Berlin", "10115 Berlin"],
    "5 Main Street, Springfield": ["15 Main Street", "Main Street, Springfield"],
    "北京市朝阳区建国路88号3号楼502室": ["北京市朝阳区建国路88号3号楼503室", "北京市朝阳区"],
    "12": ["12 Main Street", "112"],
}


def pairs(table):
    return [(value, text) for value, texts in table.items() for text in texts]


def is_found(value, text):
    """As a search does it: the filter reads stored JSON, and the pattern reads the text."""
    known = KnownValue(value)
    quick = KeywordFilter([known])
    return quick.passes(quick.keywords_in(json.dumps(text, ensure_ascii=False))) and known.occurs_in(normalize(text))


@pytest.mark.parametrize(("value", "text"), pairs(SAME))
def test_a_spelling_is_found(value, text):
    assert is_found(value, text)


@pytest.mark.parametrize(("value", "text"), pairs(OTHER))
def test_someone_elses_value_is_spared(value, text):
    assert not KnownValue(value).occurs_in(normalize(text))


def test_every_value_finds_itself_however_it_is_escaped():
    draw = random.Random(18)
    pieces = [*"aeouäßİKςé张ハ한0179@.+-'(/ ", "st", "Street", "ue", "Mr", "\u0301", "½", "ǅ"]
    for _ in range(100):
        value = "".join(draw.choices(pieces, k=draw.randint(3, 12))).strip()
        if KnownValue(value).is_distinctive:
            for text in (value, json.dumps(value), quote(value)):
                assert is_found(value, f"see: {text} !"), (value, text)


def test_the_fields_of_a_record_can_hold_a_value_between_them():
    name, address = KnownValue("Anna Schmidt"), KnownValue("Hauptstraße 5, 10115 Berlin")

    assert name.is_split_over(["7", "ANNA", "gold", "Schmidt"])
    assert KnownValue("欧阳娜娜").is_split_over(["娜娜", "欧阳"])
    assert address.is_split_over(["Hauptstr.", "5"])
    assert not name.is_split_over(["Anna Meier", "Schmidt"])
    assert not address.is_split_over(["10115", "Berlin"])


def test_the_parts_of_a_name():
    name = KnownValue("Will Schmidt")

    assert all(map(name.is_part, ["Mr Schmidt", "W. Schmidt", "WILL"]))
    assert not any(map(name.is_part, ["Bob Schmidt", "Mr", "W"]))
    assert all(any(name.parts_in(text)) for text in ("Dear Will,", "?q=schmidt"))
    assert not any(name.parts_in("It will arrive. [NAME_1]"))
    assert name.without("SCHMIDT, Will asked. Will said so", "x") == "x asked. x said so"
