"""Evaluations in the console and over the API."""

from contextlib import closing

from tests.console.conftest import Site
from tests.features.evals.golden import fill


def test_an_operator_reads_scores_failures_and_what_got_worse(sqlite_bench):
    first, second = fill(sqlite_bench)
    with closing(Site(sqlite_bench)) as site:
        olga = site.member("olga", "operator")
        listing, page = (site.get(path, by=olga).text for path in ("/evaluations", f"/evaluations/{second}"))
        refused = site.get(f"/evaluations/{second}", by=site.member("ann"))
        key = {"Authorization": f"Bearer {sqlite_bench.key('olga').key}"}
        compared = site.send("GET", f"/v1/evaluations/{second}/comparison?before={first}", by=key).json()

    assert listing.index(second) < listing.index("33.3%") < listing.index(first) < listing.index("66.7%")
    for said in ("A &lt;b&gt;small", "It did not call lookup.", "Known from the reference", "-33.3 points"):
        assert said in page
    assert (refused.status_code, compared["worse"]) == (403, ["A <b>small</b> refund"])
