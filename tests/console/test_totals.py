"""An operator finds a closed limit and reopens it, in the console, over HTTP and from the shell."""

from tests.features.totals.test_recounting import daily, erase_a_refund
from tests.support.processes import pawl, pawl_json


def test_from_a_closed_limit_to_its_figure(site):
    bench = site.bench
    erase_a_refund(bench, 100)
    daily(bench, per="user")
    bench.write()
    site.send("POST", "/v1/policy/reload", by=site.headers("root", "admin"))
    olga, auditor = site.member("olga", "operator"), site.member("al", "auditor")

    assert "One call is erased" in site.get("/policy/totals", by=auditor).text
    assert "Enter the figure" not in site.get("/policy/totals", by=auditor).text
    assert "pawl totals enter cap AMOUNT" in pawl(bench.root, "totals", "list", exits=1).stdout
    assert pawl_json(bench.root, "totals", "enter", "cap", "100", "--for", "Ann", "--reason", "The bank.")["closed"]
    site.post("/policy/totals/cap", by=olga, amount="0.50", party="", reason="The bank.")

    [total] = site.send("GET", "/v1/totals", by=site.headers("olga", "operator")).json()["items"]
    assert (total["closed"], total["spent"], total["entered"]) == (False, "100.5", "0.5")
    assert "A new figure replaces that one" in site.get("/policy/totals", by=olga).text
