"""Which values an admin has given, and what content holds of them."""

import pytest

from pawl.domain.errors import InvalidRequest
from pawl.domain.placeholders import Value
from pawl.features.erasure.given_values import checked_values, is_only_a_heading, values_on_lines
from pawl.features.erasure.matching import Person
from tests.support.errors import raises_code

ANNA = Person(["Anna Schmidt"])


@pytest.mark.parametrize(
    "content",
    [
        "id,first,tier,last\n7,Anna,gold,Schmidt\n",
        '"Schmidt";"gold";"Anna"',
        "| Anna | gold | Schmidt |",
        "[('Anna', 7, 'Schmidt')]",
        "<tr><td>Anna</td><td>7</td><td>Schmidt</td></tr>",
        {"body": '{"first": "Anna", "id": 7, "last": "Schmidt"}'},
        "Vorname: Anna\nGeboren: 1980\nNachname: Schmidt",
        "<first>Anna</first><id>7</id><last>Schmidt</last>",
        "/find?first=Anna&id=7&last=Schmidt",
        {"first": "Anna Maria", "last": "Schmidt"},
        {"who": "Anna Maria Luise Schmidt"},
        {"annaschmidt": 3},
        {"who": "Anna (Annie) Schmidt"},
        'anna "annie" schmidt',
        "Anna “Annie” Schmidt",
    ],
)
def test_a_name_is_found_in_the_fields_of_one_record(content):
    assert ANNA.inputs_in(content) == {0}


@pytest.mark.parametrize(
    "content",
    [
        "7,Anna,gold,Meier\n8,Bob,gold,Schmidt",
        '[{"first": "Anna", "last": "Meier"}, {"nick": "Bob", "family": "Schmidt"}]',
        '[["Anna","Meier"],["Bob","Schmidt"]]',
        "Vorname: Anna\nNachname: Meier\nVorname: Bob\nNachname: Schmidt",
        "Invite Anna, Bob, Schmidt and me",
        {"first": "Anna Meier", "last": "Schmidt"},
        "Anna called Bob Schmidt",
    ],
)
def test_the_fields_of_two_people_are_not_joined(content):
    assert ANNA.inputs_in(content) == set()


@pytest.mark.parametrize(
    ("name", "text", "is_in_the_clear"),
    [
        ("Mark Green", "green shoes", False),
        ("Laura May", "Delivered in May", False),
        ("Iban Etxeberria", "Pay to [IBAN_1]", False),
        ("Anna Schmidt", "Passed to Anna Weber", False),
        ("Anna Schmidt", "Passed to Peter Schmidt", False),
        ("Anna Schmidt", "schmidt_invoice.pdf", True),
        ("Mark Green", "Mr Green called", True),
        ("王小明", "小明不在", True),
    ],
)
def test_a_word_of_a_masked_name_takes_the_whole_run_only_if_it_refers_to_the_person(name, text, is_in_the_clear):
    verdict = Person([name]).examine(["[NAME_1]", text], {"[NAME_1]": Value(name, name)})

    assert verdict == ({0}, {"[NAME_1]"}, is_in_the_clear)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ('"anna@example.test";;', "anna@example.test"),
        ("<mailto:anna@example.test>", "anna@example.test"),
        ("E-Mail: anna@example.test.", "anna@example.test"),
        ('="01712345678"', "01712345678"),
        ("Tel. +49 171 2345678 (mobile)", "+49 171 2345678"),
        ("(415) 555-2671", "(415) 555-2671"),
        ("1. Anna Schmidt", "Anna Schmidt"),
        ("- anna@example.test", "anna@example.test"),
        ("姓名：张伟", "张伟"),
        ('"Schmidt, Anna",', "Schmidt, Anna"),
        ("1 Main St, Austin, TX, 78701-1234", "1 Main St, Austin, TX, 78701-1234"),
        ("DE89 3704 0044 0532 0130 00", "DE89 3704 0044 0532 0130 00"),
        ("p@ss;word", "p@ss;word"),
        ("IBAN DE89 3704 0044 0532 0130 00", "DE89 3704 0044 0532 0130 00"),
        ("SSN 123-45-6789", "123-45-6789"),
        ("Passport no. C01X00T47", "C01X00T47"),
        ("Hauptstraße 5; 10115 Berlin", "Hauptstraße 5, 10115 Berlin"),
        ("10 Oak Ave\r\nAustin, TX 78701", "10 Oak Ave, Austin, TX 78701"),
        ("Flat 2; 10 Downing St; London SW1A 2AA", "Flat 2, 10 Downing St, London SW1A 2AA"),
        ("Victoria House, 10 Oak Rd, Leeds", "Victoria House, 10 Oak Rd, Leeds"),
        ("Juan Bravo, 38, 28006 Madrid", "Juan Bravo, 38, 28006 Madrid"),
    ],
)
def test_quotes_labels_and_remarks_are_not_part_of_a_value(typed, meant):
    assert checked_values([typed]) == [meant]


@pytest.mark.parametrize(
    "row",
    [
        "Anna Schmidt <anna@example.test>",
        "Anna Schmidt;Hauptstraße 5",
        "Anna Schmidt\t48213",
        "Anna Schmidt,0171 2345678",
        "Anna Schmidt +49 171 2345678",
        "Anna Schmidt 0171 2345678",
        "Anna Schmidt, Hauptstraße 5, 10115 Berlin",
        "Anna Schmidt\nHauptstraße 5\n10115 Berlin",
        "48213;Anna Schmidt",
        "Schmidt;Anna;Berlin",
        "48213;Anna Schmidt;Hauptstraße 5;10115 Berlin",
        "Hauptstraße 5;10115 Berlin;0171 2345678",
        "Hauptstraße 5;10115 Berlin;Anna Schmidt",
        "Hauptstraße 5;Anna Schmidt",
        "张伟，13800138000",
        "13800138000,13900139000",
    ],
)
def test_a_row_of_several_values_is_refused(row):
    with raises_code(InvalidRequest, "several_values", match="Value 2 seems to hold several"):
        checked_values(["Anna Schmidt", row])


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        (
            "Anna Schmidt/Hauptstraße 5/10115 Berlin/Germany/;;/48213",
            "Anna Schmidt/Hauptstraße 5, 10115 Berlin, Germany/48213",
        ),
        ("10 Oak Ave,/Apt 4/Austin, TX 78701/Anna Schmidt", "10 Oak Ave, Apt 4, Austin, TX 78701/Anna Schmidt"),
        ("10 Downing St/London/SW1A 2AA", "10 Downing St, London, SW1A 2AA"),
        ("10 Oak Ave/1600 Pennsylvania Ave/Anna Schmidt/0171 2345678", None),
        ("Hauptstraße 5/Anna Schmidt/48213", None),
        ("Hauptstraße 5/Order 48213/4111 1111 1111 1111", None),
        ("Hauptstraße 5/030 12345", None),
        ("10 Oak Ave/1600 Amphitheatre Parkway", None),
    ],
)
def test_the_lines_of_an_address_are_one_value(lines, values):
    assert values_on_lines(lines.split("/")) == (values or lines).split("/")


def test_a_surname_that_is_also_a_heading_counts_only_as_a_name():
    price = Person(["Price"])
    found = ["Ask Mr Price", "John Price", "Price, John", "the price", "Unit Price", ["Item", "Price"], "Price: 20"]

    assert not is_only_a_heading("Price")
    assert [content for content in found if price.inputs_in(content)] == found[:3]
    values = {"[NAME_1]": Value("Quilla Price", "quilla price")}
    assert price.examine("[NAME_1] asks for the price", values) == ({0}, {"[NAME_1]"}, False)


@pytest.mark.parametrize("position", [7990, 8000, 9988, 16001])
def test_a_long_text_is_matched_as_if_it_were_read_whole(position):
    assert ANNA.inputs_in(" " * position + "Anna Schmidt") == {0}
    assert ANNA.inputs_in(" " * position + "Anna Schmidtke" + " " * 9000) == set()
    assert ANNA.inputs_in(" " * (position - 3) + "Johanna Schmidt") == set()


def test_a_megabyte_of_backslashes_is_searched():
    assert ANNA.inputs_in("\\" * 10**6 + " Anna Schmidt") == {0}
