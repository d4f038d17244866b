import pytest

from pawl.console import charts
from tests.console.conftest import Site
from tests.features.baselines.habits import show_a_shift
from tests.support.processes import pawl
from tests.support.refusals import refusal


@pytest.fixture
def site(sqlite_bench):
    site = Site(sqlite_bench)
    yield site
    site.close()


def test_a_point_outside_its_band_is_marked_and_small_figures_get_a_round_axis():
    chart = charts.banded([(0.02, 0.01, 0.03), (None, None, None), (0.04, 0.01, 0.03), (0.04, None, None)])

    assert [round(value, 2) for value, _ in chart.ticks] == [0, 0.01, 0.02, 0.03, 0.04]
    assert [(mark.interval, mark.series) for mark in chart.marks] == [(0, 0), (2, 1), (3, 0)]
    assert [(band.y, band.height) for band in chart.bands] == [(25, 50), (25, 50)]


def test_an_alert_is_read_and_answered_by_those_who_may_in_the_api_the_console_and_the_cli(site):
    *_, chart, _, page = paths = show_a_shift(site.bench)
    olga, aud, zed = (("olga", "operator"), ("aud", "auditor"), ("zed", "operator"))
    stranger = site.headers(*zed, tenant="other")

    [alert] = site.send("GET", "/v1/alerts?status=open&agent=support", by=site.headers(*aud)).json()["items"]
    assert refusal(site.send("GET", "/v1/alerts")) == (403, "permission_denied")
    assert site.send("GET", "/v1/alerts", by=stranger).json() == {"items": [], "next": None}
    assert refusal(site.send("POST", f"/v1{page}/acknowledge", by=stranger)) == (404, "alert_not_found")
    assert refusal(site.send("POST", f"/v1{page}/acknowledge", by=site.headers(*aud))) == (403, "permission_denied")
    assert refusal(site.send("PUT", f"/v1{chart}/pin", by=site.headers(*aud), json={"since": "7d"})) == (
        403,
        "permission_denied",
    )
    assert site.send("GET", f"/v1{chart}", by=stranger).json()["trends"] == []

    listed, charted, told, detailed = (site.get(path, by=site.member(*aud)).text for path in paths)
    assert "Learning a new version" in listed
    assert all(part in charted for part in ('class="band"', "Shifted up", "point dashed"))
    assert page in told
    assert all(part in detailed for part in ("Steps per task rose from", "The prompt", alert["examples"][0]))

    site.post(f"{page}/acknowledge", by=site.member(*olga), reason="<b>Meant</b>")
    site.post(f"{chart}/pin", by=site.member(*olga), since="7d")
    assert "&lt;b&gt;Meant" in site.get(page, by=site.member(*aud)).text
    assert "No alert is open" in site.get("/alerts", by=site.member(*aud)).text
    assert "pinned by olga from 80 runs" in pawl(site.bench.root, "baselines", "support").stdout
    assert "The prompt changed" in pawl(site.bench.root, "alerts", alert["id"]).stdout
