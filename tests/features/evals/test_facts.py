"""Facts in an answer, patterns of arguments, and the statistics."""

import pytest

from pawl.features.evals.checks import fits, states
from pawl.features.evals.scores import difference, score, sign_test


def test_a_fact_is_found_as_people_write_it():
    found = {
        "3.1": ["It is 3.1%.", "3.10", "**3.1** percent", "3,1 %", "退货率为３.１％", '{"a":[2,3.1,4]}', "2.9-3.1"],
        "64244": ["$64,244.00", "64 244 €", "64.244,00", "64'244", "64.244k", "6.4244万"],
        "1,234,567": ["12,34,567", "1.234.567", "1234567."],
        "5%": ["5.0%", "5 per cent"],
        "$0.50": ["about .5", "0,5"],
        "7,2E+01": ["72"],
        "-4": ["−4", "(-$4)"],
        "2026-11": ["in 2026‑11."],
        "Can't refund": ["I can’t\n  REFUND it"],
        "经理": ["已通知经理了"],
        "007": ["agent 007"],
    }
    assert [(fact, text) for fact, texts in found.items() for text in texts if not states(text, fact)] == []


def test_a_fact_is_not_found_inside_another():
    absent = {
        "3.1": ["13.1", "3.14", "-3.1", "v3.1", "3.1.4", "31", "3.1 million"],
        "3": ["3.1", "3,1", "1,003", "[EMAIL_3]", "3:30", "Q3", "0.3"],
        "11": ["2026-11", "2026-11-05", "05/11/2026"],
        "234": ["1,234", "1 234"],
        "1234": ["1.234"],
        "5%": ["5 orders", "15%", "5.5%"],
        "-4": ["4", "3-4"],
        "east": ["at least"],
        "rate is 3": ["rate is 3.1"],
        "2026-1": ["2026-11"],
        "007": ["7"],
    }
    assert [(fact, text) for fact, texts in absent.items() for text in texts if states(text, fact)] == []


@pytest.mark.parametrize(
    ("value", "pattern", "fit"),
    [
        ({"a": 7, "b": 1}, {"a": 7.0}, True),
        ({"a": "7", "b": 1.5, "c": True}, {"a": 7, "b": "1.50", "c": "TRUE"}, True),
        ({"a": {"text": "North: 7.20%"}}, {"a": {"text": {"$contains": ["north", 7.2]}}}, True),
        ({"a": "17.2%"}, {"a": {"$contains": 7.2}}, False),
        ({"a": 49.5, "b": 1200}, {"a": "49,50", "b": "1.2E+03"}, True),
        ({"a": "007"}, {"a": 7}, False),
        ({"a": True}, {"a": 1}, False),
        ({"a": [1, 2]}, {"a": [1]}, False),
        ({}, {"a": "null"}, False),
    ],
)
def test_arguments_fit_a_pattern(value, pattern, fit):
    assert fits(value, pattern) is fit


def test_the_statistics_agree_with_known_values():
    assert score([1] * 81 + [0] * 182)[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert score([0] * 20) == pytest.approx((0, 0, 0.1611), abs=1e-4)
    reach = 1.96 * (12.5 + 2.5 - 10**2 / 52) ** 0.5 / 52  # Wald, with a half added to each cell of the table
    assert difference([1] * 12 + [-1] * 2 + [0] * 36) == pytest.approx(
        (0.2, 10 / 52 - reach, 10 / 52 + reach), abs=1e-4
    )
    assert (sign_test(9, 1), sign_test(0, 0), sign_test(1000, 1000)) == (22 / 1024, 1, 1)
