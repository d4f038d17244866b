"""Which stretch of time a text names, when today is Tuesday the 15th of December 2026."""

from datetime import date, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.features.memory.periods import mentions

TODAY = date(2026, 12, 15)
NAMED = {
    "2026-11-01 2026-11-30": (
        *("sales in November", "last month", "Nov 2026", "2026-11", "11/2026", "a month ago", "November this year"),
        *("11月的销量", "上个月", "查上月", "十一月份", "2026年11月", "今年11月", "销量2026-11呢"),
    ),
    "2025-11-01 2025-11-30": ("November 2025", "November last year", "去年11月", "2025年十一月"),
    "2026-10-01 2026-10-31": ("October's", "two months ago", "上上个月", "十月", "两个月前", '{"month": "2026-10"}'),
    "2026-07-01 2026-09-30": ("Q3", "2026-Q3", "the third quarter", "last quarter", "第三季度", "上一季度", "看Q3的"),
    "2026-01-01 2026-06-30": ("H1 2026", "the first half of 2026", "今年上半年"),
    "2026-05-01 2026-05-31": ("sales for May", "in may"),
    "2027-01-01 2027-01-31": ("in January", "next month", "下个月"),
    "2026-11-03 2026-11-03": ("2026-11-03", "Nov 3rd", "3 November 2026", "11月3日", "2026-11-03T09:00:00Z"),
    "2026-12-07 2026-12-13": ("last week", "上周", "上个星期"),
    "2026-12-14 2026-12-14": ("yesterday", "昨天"),
    "2026-12-08 2026-12-15": ("the last 7 days", "最近七天"),
    "2026-09-01 2026-11-30": ("from September to November", "9月到11月"),
    "2025-01-01 2025-12-31": ("last year", "in 2025", "2025年", "去年"),
    "": ("May I ask?", "you may go", "a market", "order 2026", "INV-2026-11", "2026-13", "Nov 31", "3个月", "HQ3"),
}


def test_each_way_of_naming_a_period():
    def read(text):
        periods = [each.readings[0] for each in mentions(text, TODAY) if each.readings]
        return " ".join(f"{start} {end - timedelta(days=1)}" for start, end in periods)

    assert {text: read(text) for span, texts in NAMED.items() for text in texts if read(text) != span} == {}


@settings(max_examples=150, deadline=None)
@given(
    st.lists(st.sampled_from([*"0139十两二月年日个前到-/ Q", "2026", "999", "May ", "last ", "years", " ago", "季度"]))
)
def test_whatever_is_found_is_a_period_within_the_text(pieces):
    text = "".join(pieces)

    for start, end, readings in mentions(text, TODAY):
        assert 0 <= start < end <= len(text)
        assert all(period.days > 0 for period in readings)
