"""With default settings, a real server gives a name and an address to tools and the requester, and to nothing else."""

import base64
import json

from pawl.features.audit.evidence import export_journal
from tests.features.notifications.test_mailing import smtp
from tests.proof.test_planted_values import stored_bytes
from tests.support.bench import until
from tests.support.collector import Collector
from tests.support.model_server import call, say
from tests.support.processes import Served
from tests.support.siem import HttpSiem
from tests.support.staff import employ
from tests.support.tool_server import reply

NAME, STREET = "Ione Quokka", "17 Wombat Lane"
CARELESS_TOOL = """
import logging

def careless(who: str) -> str:
    logging.getLogger("crm").warning("looking up %s", who.upper())
    raise KeyError(who)
"""


def test_no_name_or_address_reaches_a_model_a_log_a_span_a_siem_a_webhook_a_mail_or_the_database(sqlite_bench):
    bench = employ(sqlite_bench, who="manager")
    bench.agent["tools"].append("careless")
    bench.files["tools/careless.py"] = CARELESS_TOOL
    bench.files["tools/careless.yaml"] = {"name": "careless", "effect": "read", "python": "tools/careless.py:careless"}
    bench.service.on("/lookup", reply({"customer_name": NAME, "street": STREET, "note": "quokka rang twice"}))
    bench.service.on("/refund", reply(f"no account for {NAME.lower()} at {STREET.upper()}", 422))
    bench.model.script(
        call("lookup"),
        call("careless", who="[NAME_1]"),
        call("refund", amount=500, to="[NAME_1], [ADDRESS_1]"),
        say("Sorry, [NAME_1.first] of [ADDRESS_1]."),
    )
    with Collector() as collector, HttpSiem() as siem, smtp("none") as mailbox:
        secret = "whsec_" + base64.b64encode(bytes(32)).decode()
        bench.settings |= {
            "telemetry": {"otlp": {"url": collector.url, "content": "restricted"}},
            "siem": [{"name": "soc", "http": {"url": siem.url}, "content": "restricted", "names": True}],
            "webhooks": [{"name": "hook", "url": f"{bench.service.url}/hook", "secret": secret}],
            "mail": {"host": "127.0.0.1", "port": mailbox.port, "sender": "pawl@corp.test", "security": "none"},
            "console": {"url": "https://pawl.corp.test"},
        }
        keys = bench.key("ann").key, bench.key("bo", "approver").key
        with Served(bench.write()) as server, server.client(keys[0]) as ann, server.client(keys[1]) as bo:
            run = ann.start_run("support", "Refund order 7.").id
            [approval] = until(lambda: ann.get_run(run).approvals)
            mailbox.told(1)
            bo.decide(approval, "approve", comment=f"Spoke to {NAME}.")
            answer = until(lambda: ann.get_run(run).output)
            until(lambda: "run.finished" in str(bench.sent("hook")) and "run.ended" in str(siem.records))
            until(lambda: collector.named("invoke_agent support"))
            exits = {
                "model": (json.dumps(bench.model.requests), "[NAME_1]"),
                "log": (server.log, "looking up [NAME]"),
                "spans": (str([request.body for request in collector.requests]), "[NAME_1]"),
                "siem": (str(siem.records), "[ADDRESS_1]"),
                "webhooks": (str(bench.sent("hook")), "approval.waiting"),
                "mail": (mailbox.received[0][1].as_string(), "waiting for approval"),
                "export": (str(list(export_journal(bench.system, bench.admin))), "[NAME_1]"),
                "database": (stored_bytes(bench.system).decode("latin-1"), "[NAME_1]"),
            }

    assert (answer, bench.sent("refund")[0]["to"]) == (f"Sorry, Ione of {STREET}.", f"{NAME}, {STREET}")
    for name, (content, expected) in exits.items():
        leaked = [word for word in ("quokka", "wombat") if word in content.lower()]
        assert (name, expected in content, leaked) == (name, True, [])
