"""A manager names a deputy, who then decides a call whose facts have changed."""

import re

from tests.support.staff import ask, employ
from tests.support.tool_server import reply


def shown(response):
    return re.sub(r"</?bdi[^>]*>", "", response.text)


def test_from_naming_a_deputy_to_their_vote(site):
    bench = employ(site.bench, who="manager")
    bench.rule("large")["recheck"] = {"tool": "lookup", "fields": "status"}
    bench.service.on("/lookup", reply({"status": "paid"}), reply({"status": "<b>sent</b>"}))
    run_id, approval = ask(bench)
    bench.decide(approval)
    bench.settle(run_id)
    bo, cy = site.member("bo"), site.member("cy")

    assert 'href="/console/cover"' in site.get("/inbox", by=bo).text
    site.post("/cover", by=bo, deputy="cy", until="today")
    assert "/withdraw" in site.get("/cover", by=cy).text
    page = shown(site.get(f"/approvals/{approval}", by=cy))
    for text in ("Only bo, the requester", "in place of bo", "<del>paid</del>", "<ins>&lt;b&gt;sent&lt;/b&gt;</ins>"):
        assert text in page
    assert "/edit" not in page
    site.post(f"/approvals/{approval}/decision", by=cy, decision="approve", revision="2")

    assert bench.settle(run_id).status == "succeeded"
    assert "cy, for bo approved" in shown(site.get(f"/runs/{run_id}", by=cy))
