"""An expression gives CEL's value or an error, with exact arithmetic. benchmarks/cel has the conformance cases."""

from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.domain import expressions
from pawl.domain.errors import ExpressionError
from pawl.domain.expressions import Expression, scope

NOW = datetime(2027, 3, 27, 18, 30, tzinfo=ZoneInfo("Europe/Berlin"))
CENTS = st.integers(-(10**12), 10**12).map(lambda cents: Decimal(cents) / 100)


def value(source, **args):
    return Expression(source, ["args", "now"]).value(scope({"args": args, "now": NOW}))


@pytest.mark.parametrize(
    ("source", "x", "expected"),
    [
        ("duration(args.x) > duration('2h')", "2h30m", True),
        ("string(duration(args.x))", "-1.5h", "-5400s"),
        ("duration(args.x).getMinutes()", "1h30m", 90),
        ("timestamp(args.x).getHours()", "2027-03-01T10:00:00-10:00", 20),
        ("timestamp(args.x).getHours('Asia/Shanghai')", "2027-03-01T10:00:00-10:00", 4),
        ("timestamp(args.x).getDate('-10:00')", "2027-03-02T01:00:00Z", 1),
        ("string(timestamp(args.x))", "2027-03-01T10:00:00.000000001+01:00", "2027-03-01T09:00:00.000000001Z"),
        ("[now.getHours(), now.getHours('UTC'), (now + duration('24h')).getHours()]", None, [18, 17, 19]),
        ("now == timestamp(args.x)", "2027-03-27T17:30:00Z", True),
        (r"args.x.matches(r'\bdrop\b')", "请drop表", True),
        (r"args.x.matches(r'^\d+$')", "１２３", False),
        (r"args.x.matches(r'^\p{Han}.$')", "张三", True),
        ("args.x.matches('^a$')", "a\n", False),
        ("[size(args.x), size(bytes(args.x)), args.x.substring(1)]", "张三", [2, 6, "三"]),
        ("[args.x == 1, args.x in [1], [args.x] == [1], [args.x, 1].distinct()]", True, [False] * 3 + [[True, 1]]),
        ("[args.x == 1, args.x in [1], args.x in {1: 0}, [5, 6][args.x]]", 1.0, [True, True, True, 6]),
        ("[args.x / 2, args.x % 2, args.x / 2.0]", -7, [-3, -1, -3.5]),
        ("args.missing > 1 && args.x", False, False),
        ("args.x.exists(n, 1 / n == 1)", [0, 1], True),
        ("args.x.map(args, args > 1, args * 2)", [1, 2], [4]),
        ("has(args.x.`content-type`) && type(args.x) == map", {"content-type": None}, True),
        (r"""'\x41\101\u00e9' + r'\n' + '''it's''' // a comment""", None, "AAé\\nit's"),
    ],
)
def test_it_gives_the_value_that_cel_specifies(source, x, expected):
    assert repr(value(source, x=x)) == repr(expected)


@pytest.mark.parametrize(
    ("source", "x"),
    [
        *(("duration(args.x)", text) for text in ("2h 30m", "2h30", "1d", "2h-30m", "2h\n", "", "infh", "9999999h")),
        *(("timestamp(args.x)", text) for text in ("2027-03-01T10:00:00", "2027-02-30T10:00:00Z", "2027-03-01")),
        *(("now.getHours(args.x)", text) for text in ("Mars/Olympus", "../etc/hosts", "localtime", "+25:00")),
        *(("int(args.x)", text) for text in ("1_000", "１２", " 12", "1.5", 1e19, True)),
        *(("double(args.x)", text) for text in ("1_0", "1,5", "1e999")),
        ("'a'.matches(args.x)", "(?=secret)"),
        ("args.x + 1", 2**63 - 1),
        ("args.x + 1", True),
        ("args.x > 1", "secret"),
        ("args.x[-1]", [1]),
        ("{'a': 1}[args.x]", "secret"),
        ("has(args.x.y)", "secret"),
        ("args.x || false", "secret"),
        ("args.x == 1834567890123456768.0", 1834567890123456789),
        ("args.x + 0.01", "12345678901234567.89"),
    ],
)
def test_anything_else_is_an_error_that_repeats_no_value(source, x):
    with pytest.raises(ExpressionError) as raised:
        value(source, x=x)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("[59.90 > 100.10 - 40.20, 59.91 > 100.10 - 40.20, 100 - 40.20]", [False, True, 59.8]),
        ("[0.1, 0.2].sum() == 0.3 && 3 * 19.99 == 59.97 && 100.0 / 3 * 3 == 100", True),
        ("1.0 / 3", 1 / 3),
        ("[round(2.675, 2), round(-2.5), round(1250, -2), 1.005.round(2)]", [2.68, -3.0, 1300.0, 1.01]),
        ("[floor(4.35 * 100), ceil(1.1 * 100), floor(-0.001, 2), ceil(0.001, 2)]", [435.0, 110.0, -0.01, 0.01]),
        ("[int(19.99 * 100), round(150) / 100]", [1999, 1.5]),
        ("string(double('12345678901234567.89') + 0.01)", "12345678901234567.9"),
        ("[args.long > 9, args.long < args.longer, round(args.long, 2)]", [True, True, 9.33]),
    ],
)
def test_money_is_exact(source, expected):
    assert repr(value(source, long="9.33333333333333333333", longer="10.33333333333333333333")) == repr(expected)


@settings(derandomize=True, deadline=None)
@given(CENTS, CENTS, st.integers(0, 99))
def test_arithmetic_agrees_with_decimals(a, b, count):
    result = value("args.a * args.count - args.b", a=float(a), b=float(b), count=count)
    assert Decimal(str(result)) == a * count - b


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from([*"()[]{}.,:?!-+*/<'\"\\`r1u ", "args", "&&", " in ", "has", "size", "1.5", ".all("])))
def test_no_source_raises_anything_but_an_expression_error(pieces):
    try:
        first = value("".join(pieces))
    except ExpressionError:
        return
    assert repr(value(f"({''.join(pieces)}\n)")) == repr(first)


@pytest.mark.parametrize(
    "source", ["1" + "+1" * 1000, "!" * 1000 + "true", "true ? 1 : " * 300 + "1", "args" + ".a" * 999]
)
def test_a_deep_expression_is_refused_at_load(source):
    with pytest.raises(ExpressionError, match="nested"):
        Expression(source, ["args"])


def test_the_deepest_expression_and_long_chains_evaluate():
    assert value("args.x" + " + 1" * 140, x=0) == 140
    assert value(" || ".join(f"args.x=={n}" for n in range(250)), x=249) is True


@pytest.mark.parametrize(
    "body", ["args.x.all(b, true)", "a in args.x", "sum(args.x)", "args.x + args.x", "args.text + string(a)"]
)
def test_the_work_in_a_loop_is_bounded(monkeypatch, body):
    monkeypatch.setattr(expressions, "MAX_STEPS", 1000)
    large = {"x": list(range(40)), "text": "x" * 1000}
    assert value("args.x.all(a, args.x[a] < size(args.x) && 'x' in args)", **large)
    with pytest.raises(ExpressionError, match="more than 1,000 steps"):
        value(f"args.x.map(a, {body})", **large)


def test_distinct_takes_a_long_list_of_any_values():
    rows = [{"id": number} for number in range(30_000)]
    assert value("size(distinct(args.x + args.x))", x=rows) == len(rows)
    kept = value("distinct([1, 1.0, true, 0.3, 0.1 + 0.2, [1], [1.0], {'a': 1}, {'a': true}])")
    assert repr(kept) == repr([1, True, 0.3, [1], {"a": 1}, {"a": True}])


def test_a_long_decimal_that_is_kept_as_text_equals_its_number():
    both = "args.x == 1.123456789012345678 && args.x in [1.123456789012345678] && args.x != 1.123456789012345679"
    assert value(both, x="1.123456789012345678")


@pytest.mark.parametrize(
    ("source", "reads_history"),
    [("run.tainted && 'run' == 'run.calls'", False), ("size(run.calls) > 1", True), ("run['calls'] == []", True)],
)
def test_it_knows_whether_it_needs_the_runs_history(source, reads_history):
    assert Expression(source, ["run"]).reads_history is reads_history
