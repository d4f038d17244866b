"""Numbers are read and written without a change of value."""

import json
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.domain.values import InexactNumber, plain_digits, protect_numbers, read_json, read_result_json

NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,24})(\.[0-9]{1,22})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(NUMBERS)
def test_a_number_keeps_its_value_or_is_refused(text):
    try:
        number = read_json(text)
    except InexactNumber:
        assert len(Decimal(text).as_tuple().digits) > 15 or abs(Decimal(text).adjusted()) > 300
    else:
        assert Decimal(json.dumps(number)) == Decimal(plain_digits(number)) == Decimal(text)
        assert "e" not in plain_digits(number)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("1834567890123456789.0", 1834567890123456789),
        ("1.834567890123456789e18", 1834567890123456789),
        ("12345678901234567.89", "12345678901234567.89"),
        ("1.123456789012345678", "1.123456789012345678"),
        ("1e999", "1e999"),
        ("59.899999999999999", 59.9),
        ('"a \\" 1.123456789012345678"', 'a " 1.123456789012345678'),
    ],
)
def test_a_result_keeps_every_digit_whichever_parser_reads_it(text, read):
    assert read_result_json(f"[{text}]") == json.loads(protect_numbers(f"[{text}]".encode())) == [read]
