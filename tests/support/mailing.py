"""A bench whose agent can also send mail, to addresses that it knows only as tokens."""

from tests.support.bench import schema

EMAIL, OTHER, CARD = "ops@corp.test", "boss@corp.test", "4111 1111 1111 1111"


def mailing(bench, decision="allow"):
    addresses = {"type": "array", "items": {"type": "string", "format": "email"}}
    bench.add_tool("mail", "send", schema(to=addresses, text="string"), reveal=["to"])
    bench.rules.append({"id": "mail", "tools": ["mail"], "decision": decision})
    return bench


def prompt(bench, request=-1):
    """The task, as the model got it."""
    return bench.model.requests[request]["messages"][1]["content"]
