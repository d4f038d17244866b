import asyncio

from pawl.domain.errors import PawlError
from pawl.features.siem.config import SiemSettings
from pawl.features.siem.jobs import SiemExporter
from tests.support.errors import raises_code
from tests.support.ports import free_port


def test_it_shows_a_failure_and_lets_only_an_admin_send_again(site):
    bench = site.bench
    bench.settings["siem"] = [{"name": "soc", "http": {"url": f"http://127.0.0.1:{free_port()}/?token=hunter2"}}]
    operator, admin = site.member("olga", "operator"), site.member("root", "admin")
    destination = bench.system.settings.of(SiemSettings).siem[0]
    with raises_code(PawlError, "not_delivered"):
        asyncio.run(SiemExporter(bench.system.journal, bench.system.root, destination).catch_up())

    page = site.get("/siem", by=operator).text
    assert ("could not be reached" in page, "hunter2" in page, "/siem/resend" in page) == (True, False, False)
    assert site.get("/siem", by=site.member("ann")).status_code == 403
    attempts = ((operator, "2h"), (admin, "soon"), (admin, "2h"))
    answers = [site.post("/siem/resend", by=who, name="soc", since=since).status_code for who, since in attempts]
    assert answers == [403, 422, 303]
