from playwright.sync_api import expect

from pawl.console import charts
from tests.support.model_server import call, say


def test_stacks_stand_on_each_other_under_a_round_axis():
    chart = charts.bars([(30, 6), (0, 0)])
    assert chart.ticks == [(0, 100), (10, 75), (20, 50), (30, 25), (40, 0)]
    assert [(mark.y, mark.height) for mark in chart.marks] == [(25, 75), (10, 15)]


def test_a_line_breaks_where_nothing_was_decided():
    chart = charts.durations([(60,), (200,), (None,), (0,)])
    assert [value for value, _ in chart.ticks] == [0, 60, 120, 180, 240]
    assert [(one.interval, other.interval) for one, other in chart.links] == [(0, 1)]
    assert len(chart.marks) == 3


def test_each_sees_their_own_scope_and_an_empty_period_says_so(site):
    site.bench.run(say("Done."))
    operator = site.get("/overview?period=30d", by=site.member("olga", "operator")).text
    other = site.get("/overview", by=site.member("cy")).text
    assert "Every run in this tenant." in operator
    assert "No run finished" not in operator
    assert "The runs that you started." in other
    assert "No run finished" in other
    assert site.get("/overview?period=1y", by=site.member("cy")).status_code == 422


def test_tiles_are_live_and_each_chart_has_its_table(site, visit):
    bench = site.bench
    bench.run(say("Done."))
    page = visit("/overview?period=7d", "olga", "operator")
    outcomes = page.locator(".chart", has_text="Outcomes")
    outcomes.get_by_text("Show as a table").click()
    expect(outcomes.locator("tbody tr")).to_have_count(7)
    assert sum(map(int, outcomes.locator("tbody td").all_inner_texts())) == 1

    bench.run(call("refund", amount=500))
    page.get_by_role("link", name="Waiting for approval 1").click()
    assert page.url.endswith("/console/runs?status=waiting_approval")
