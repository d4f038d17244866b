"""Who may see the page that a browser's action waits on. It is not masked."""

import re

from tests.support.model_server import call
from tests.support.site import Site, need_chromium


def test_the_approver_gets_the_screenshot_and_the_requester_does_not(site):
    need_chromium()
    bench = site.bench
    with Site() as shop:
        shop.pages["/"] = "<button>Refund mei@example.com</button>"
        bench.tools["web"] = {"name": "web", "browser": {"hosts": [shop.host]}}
        bench.agent["tools"] = ["web"]
        bench.rules.append({"id": "opening", "tools": ["web__open"], "decision": "allow"})
        bench.rules.append({"id": "clicks", "tools": ["web__click"], "decision": "approve"})
        run = bench.run(call("web__open", url=shop.url), call("web__click", element=1))
    approver, requester, approval = site.member("bo", "approver"), site.member("ann"), f"/approvals/{run.approvals[0]}"

    [address] = re.findall(r'<img src="/console(/runs/[^"]+)"', site.get(approval, by=approver).text)
    picture = site.get(address, by=approver)

    assert (picture.headers["Content-Type"], picture.content[:2]) == ("image/jpeg", b"\xff\xd8")
    assert [event["by"] for event in bench.events(run.id, "values.revealed")] == ["bo"]
    assert '<img src="/console/runs' not in site.get(approval, by=requester).text
    assert site.get(address, by=requester).status_code == 403
    assert site.send("GET", f"/v1{address}", by=site.headers("ann")).status_code == 403
    assert site.get(address, by=site.member("bo", "approver", tenant="globex")).status_code == 404
