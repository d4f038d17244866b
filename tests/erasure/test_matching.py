"""Which values an admin has given, and what content holds of them."""

import pytest

from pawl.domain.errors import InvalidRequest
from pawl.domain.tokens import Value
from pawl.operations.erasure.given_values import checked_values
from pawl.operations.erasure.matching import Person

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
        "张伟，13800138000",
        "13800138000,13900139000",
    ],
)
def test_a_row_of_several_values_is_refused(row):
    with pytest.raises(InvalidRequest, match="Value 2 seems to hold several"):
        checked_values(["Anna Schmidt", row])


@pytest.mark.parametrize("position", [7990, 8000, 9988, 16001])
def test_a_long_text_is_matched_as_if_it_were_read_whole(position):
    assert ANNA.inputs_in(" " * position + "Anna Schmidt") == {0}
    assert ANNA.inputs_in(" " * position + "Anna Schmidtke" + " " * 9000) == set()
    assert ANNA.inputs_in(" " * (position - 3) + "Johanna Schmidt") == set()


def test_a_megabyte_of_backslashes_is_searched():
    assert ANNA.inputs_in("\\" * 10**6 + " Anna Schmidt") == {0}
