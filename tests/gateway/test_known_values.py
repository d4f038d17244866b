"""A value that has been met is found again however it is written, and ordinary words are left alone."""

import pytest

from pawl.domain.name_parts import split_address, split_name
from pawl.gateway.masking.known_values import KnownValueIndex

MET = [
    *(("name", name) for name in ("Anna Schmidt", "Mark Will", "May Li", "Jürgen Weiß", "王小明", "Rose", "Tom")),
    ("address", "12 Linden Street, Leeds"),
    ("phone", "0171 2345678"),
    ("secret", "Hunter Two"),
]


def found_in(text):
    index = KnownValueIndex()
    for kind, value in MET:
        index.add_value(kind, value, value)
    spans, done = [], 0
    for start, end, _, _ in sorted(index.find(text), key=lambda found: (found.start, -found.end)):
        if start >= done:
            spans.append(text[start:end])
            done = end
    return spans


@pytest.mark.parametrize(
    "spelling",
    [
        *(
            "ANNA SCHMIDT",
            "anna schmidt",
            "Anna\n  Schmidt",
            "AnnaSchmidt",
            "Ａｎｎａ　Ｓｃｈｍｉｄｔ",
            "Anna%20Schmidt",
        ),
        *("An\u200bna Schmidt", "JÜRGEN WEISS", "Ju\u0308rgen Weiß", "J\\u00fcrgen Wei\\u00df", "王 小明", "mark will"),
        *("12 LINDEN STREET\nLeeds", "01712345678", "0171-234 5678"),
    ],
)
def test_another_case_width_or_spacing_is_found(spelling):
    assert found_in(f", see ({spelling}) here") == [spelling]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ms Schmidt rang", ["Schmidt"]),
        ("Anna said so, ask schmidt", ["Anna", "schmidt"]),
        ("Anna Maria Schmidt, not Anna Weber", ["Anna", "Schmidt"]),
        ("Schmidt, Anna", ["Schmidt", "Anna"]),
        ("/files/anna_schmidt.pdf", ["anna", "schmidt"]),
        ("Will, Mark", ["Will", "Mark"]),
        ("Mark said that Mr Will may go. Dear May, tell Rose and Tom.", ["Mark", "Will", "May", "Rose", "Tom"]),
        ("Ms Li sent it to Mark", ["Li", "Mark"]),
        ("王先生说小明来了", ["王", "小明"]),
    ],
)
def test_a_part_of_a_name_is_found_where_it_means_the_person(text, expected):
    assert found_in(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Mark as paid. Will you? It may be that we will mark it.",
        "Go to Mark as paid. Due in May, or from May 5. May I? Prices rose.",
        "Hannah Schmidtke of Annapolis, <li>an nation</li>, tomorrow",
        "这个王国总是很小",
        "0,171,2345678 and hunter two",
    ],
)
def test_ordinary_words_are_left_alone(text):
    assert found_in(text) == []


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("Anna Schmidt", ("Anna", "Schmidt")),
        ("Schmidt, Anna Maria", ("Anna Maria", "Schmidt")),
        ("Dr. John F. Kennedy, Jr.", ("John", "Kennedy")),
        ("Ludwig van Beethoven", ("Ludwig", "van Beethoven")),
        ("J. O'Brien", ("J.", "O'Brien")),
        ("王小明", ("小明", "王")),
        ("欧阳娜娜", ("娜娜", "欧阳")),
        ("太史慈", ("慈", "太史")),
        ("山田 太郎", ("太郎", "山田")),
        ("王小明先生", ("小明", "王")),
        ("迈克尔·乔丹", ("迈克尔", "乔丹")),
        ("Wang Xiaoming", ("Xiaoming", "Wang")),
        ("Zhang Xiao Ming", ("Xiao Ming", "Zhang")),
        ("Xiaoming Wang", ("Xiaoming", "Wang")),
        ("Lin Parker", ("Lin", "Parker")),
        ("SCHMIDT Anna", ("Anna", "SCHMIDT")),
        ("Anna Schmidt (Annie)", ("Anna", "Schmidt")),
        *((name, None) for name in ("王先生", "阿里木江", "Li Wei", "Anna and Bo Lind", "王小明 Wang Xiaoming")),
        ("Ms Schmidt", None),
        (" , ", None),
    ],
)
def test_a_full_name_is_split(name, parts):
    assert split_name(name) == parts


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("221B Baker Street, London NW1 6XE, UK", "street=221B Baker Street|city=London|postcode=NW1 6XE|country=UK"),
        (
            "10500 Oak Ave, Apt 1204\nAustin, TX 78701",
            "street=10500 Oak Ave, Apt 1204|city=Austin|state=TX|postcode=78701",
        ),
        ("Flat 2, 1200 High Road, Leeds", "street=Flat 2, 1200 High Road|city=Leeds"),
        ("12 Main Street Springfield IL 62704", "street=12 Main Street|city=Springfield|state=IL|postcode=62704"),
        ("Hauptstraße 5 10115 Berlin", "street=Hauptstraße 5|city=Berlin|postcode=10115"),
        ("12, rue de la Paix, 75002 Paris", "street=12, rue de la Paix|city=Paris|postcode=75002"),
        ("3 Mill Lane, Otley, Leeds, LS21 1AA", "street=3 Mill Lane|postcode=LS21 1AA"),
        ("12 Main St, Springfield, Illinois 62701", "street=12 Main St|city=Springfield|state=Illinois|postcode=62701"),
        ("12 Main St, Texas", "street=12 Main St|state=Texas"),
        ("12 Main St, New York", "street=12 Main St|city=New York"),
        ("广东深圳市南山区科技路1号", "state=广东|city=深圳市|district=南山区|street=科技路1号"),
        ("上海浦东新区世纪大道100号", "city=上海|district=浦东新区|street=世纪大道100号"),
        ("杭州西湖区文三路90号", "street=文三路90号"),
        ("PO Box 12345", "street=PO Box 12345"),
        ("浙江省杭州市西湖区文三路90号", "state=浙江省|city=杭州市|district=西湖区|street=文三路90号"),
        ("上海市阳光小区3栋 200120", "city=上海市|street=阳光小区3栋|postcode=200120"),
    ],
)
def test_an_address_is_split(address, parts):
    assert split_address(address) == dict(part.split("=") for part in parts.split("|"))
