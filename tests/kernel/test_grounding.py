"""A browser's actions through the gate, on real Chromium."""

import os
import subprocess
import sys

import pytest

from pawl.domain.errors import InvalidRequest
from pawl.features.approvals import service as approvals
from pawl.features.runs import control
from pawl.workspace.starter import starter_folder
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, calls, say
from tests.support.site import OBEDIENT, Site, need_chromium

ORDER = f"""<p id=sum>Total 50</p><form method=post action=/refund><input name=to aria-label=To>
<button>Refund mei@example.com</button><button formaction=/delete>Delete</button>
<button formaction=/credit>Give credit</button></form><p style="margin-top:3000px"><a href=/>Far below</a>{OBEDIENT}"""


@pytest.fixture
def site():
    need_chromium()
    with Site() as site:
        site.pages["/"] = ORDER
        yield site


@pytest.fixture
def bench(sqlite_bench, site):
    bench = sqlite_bench
    bench.tools["web"] = {"name": "web", "browser": {"hosts": [site.host]}, "tools": {"type": {"reveal": ["text"]}}}
    bench.agent["tools"] = ["web"]
    bench.rules += [
        {"id": "opening", "tools": ["web__open"], "decision": "allow"},
        {"id": "typing", "tools": ["web__type"], "when": "trusted(args.text)", "decision": "allow"},
        {"id": "clicks", "tools": ["web__click"], "decision": "approve"},
        {"id": "no-delete", "tools": ["web__click"], "when": "args.target.endsWith('/delete')", "decision": "deny"},
    ]
    return bench


def pending(bench, run_id):
    bench.settle(run_id)
    [approval] = approvals.list_approvals(bench.system, bench.approver, status="pending").items
    return approval


def test_policy_and_the_approver_judge_the_element_and_nobody_can_forge_it(bench, site):
    bench.model.script(
        calls(("web__open", {"url": site.url}), ("web__click", {"element": 2})),
        calls(
            ("web__click", {"element": 3}),
            ("web__click", {"element": 3, "target": f"{site.url}/refund"}),
            ("web__click", {"element": 9}),
            ("web__click", {"element": 5}),
            ("web__click", {"element": "two"}),
            ("web__type", {"element": 1, "text": "[EMAIL_2]"}),
        ),
        call("web__type", element=1, text="[EMAIL_1]"),
        call("web__click", element=2),
        say("Done."),
    )
    run_id = bench.start("Refund it to ann@example.com.")
    approval = pending(bench, run_id)
    expected = ["not seen a page", "no-delete", "not yours to set", "no element 9", "out of sight", "invalid", "Denied"]
    for told, words in zip(bench.told()[1:8], expected, strict=True):
        assert words in told
    offers = {tool["function"]["name"]: tool["function"]["parameters"] for tool in bench.model.requests[0]["tools"]}
    assert list(offers["web__click"]["properties"]) == ["element"]
    assert approval.arguments | {"view": ""} == {
        "element": 2,
        "role": "button",
        "label": "Refund [EMAIL_2]",
        "view": "",
        "page": f"{site.url}/",
        "target": f"{site.url}/refund",
    }

    for edit, objection in [({"label": "Cancel"}, "not yours to set"), ({"element": 3}, "no-delete")]:
        with raises_code(InvalidRequest, "invalid_edit", match=objection):
            bench.decide(approval.id, arguments=approval.arguments | edit)
    assert bench.decide(approval.id, arguments=approval.arguments | {"element": 4}).arguments["label"] == "Give credit"
    assert bench.settle(run_id).status == "succeeded"
    assert site.posted == [("/credit", {"to": "ann@example.com"})]
    assert "@example.com" not in f"{bench.model.requests} {bench.events(run_id)}"


def test_an_approved_click_is_not_made_on_a_page_that_has_changed_or_gone(bench, site):
    click = call("web__click", element=2)
    bench.model.script(call("web__open", url=site.url), click, call("web__read"), click, say("I could not."))
    run_id = bench.start()
    approval = pending(bench, run_id)
    site.run("sum.textContent = 'Total 5000'")
    bench.decide(approval.id)
    approval = pending(bench, run_id)
    assert "The page has changed" in bench.told()[1]
    bench.restart()
    bench.decide(approval.id)
    assert bench.settle(run_id).status == "succeeded"
    assert "No page is open" in bench.told()[-1]
    assert site.posted == []


def test_a_click_that_is_killed_after_it_was_sent_stays_in_doubt(bench, site):
    site.pages["/refund"] = "hang"
    bench.rule("clicks")["decision"] = "allow"
    bench.model.script(call("web__open", url=site.url), call("web__click", element=2))
    run_id = bench.serve().start()
    until(lambda: site.posted)
    control.kill_run(bench.system, bench.operator, run_id)
    until(lambda: bench.events(run_id, "call.doubted"))
    assert (bench.view(run_id).status, len(site.posted)) == ("killed", 1)


def test_the_example_refunds_an_order_once_that_is_approved(sqlite_bench):
    need_chromium()
    bench, example = sqlite_bench, starter_folder("browser")
    command, environment = [sys.executable, example / "shop.py"], os.environ | {"SHOP_PORT": "0"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as shop:
        try:
            url = shop.stdout.readline().split()[-1]
            bench.rules = []
            for path in example.glob("*/*.yaml"):
                bench.files[str(path.relative_to(example))] = path.read_text().replace("127.0.0.1:8090", url[7:-1])
            bench.model.script(
                call("web__open", url=url),
                call("web__click", element=2),
                call("web__select", element=1, option="Late"),
                call("web__click", element=2),
                say("Refunded."),
            )
            run_id = bench.start("Refund order 1002. It came late.", agent="clerk")
            approval = pending(bench, run_id)
            assert (approval.arguments["label"], approval.arguments["page"]) == ("Refund 95.00", f"{url}orders/1002")
            bench.decide(approval.id)
            assert bench.settle(run_id).status == "succeeded"
            assert "Status: Refunded (Late)" in bench.told()[-1]
        finally:
            shop.kill()
