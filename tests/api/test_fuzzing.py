"""Requests that Schemathesis draws from the OpenAPI document, valid and not, never get a 5xx.

PAWL_FUZZ_EXAMPLES=200 draws that many for each route, and PAWL_FUZZ_SEED draws others.
"""

import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from pawl.features.notifications import jobs as notifications_jobs
from pawl.features.switches import service as switches
from tests.api.belongings import Belongings, furnish
from tests.api.conftest import Api

EXAMPLES = int(os.environ.get("PAWL_FUZZ_EXAMPLES", "6"))
SEED = int(os.environ.get("PAWL_FUZZ_SEED", "0"))

# Values that a database or a parser chokes on, and that a few random draws would seldom find.
AWKWARD = {str: ["a\0b", "\ud800", "%", "9" * 30, "0001-01-01T00:00:00+23:59"], int: [2**31, 2**63, -(2**63) - 1]}


def real_values(name, things):
    """What a parameter or a field of this name could really be. The fuzzer's own key is never among them."""
    if name in ("run_id", "run", "stream"):
        return [things.run_id, things.asking, things.doubting, things.finished]
    if name == "user":
        return ["ann", things.signed_in]
    words = {"agent": ["support"], "model": ["support"], "target": ["ann", "spare", "note"], "older_than": ["90d"]}
    return words.get(name) or ([things[name]] if name in vars(Belongings) and not name.startswith("_") else [])


def season(values, things, random, *, in_body):
    for name, value in values.items() if isinstance(values, dict) else ():
        awkward = [item for item in AWKWARD.get(type(value), ()) if in_body or item != "\ud800"]
        if (real := real_values(name, things)) and random.random() < 0.75:
            values[name] = random.choice(real)
        elif awkward and random.random() < 0.3:
            values[name] = random.choice(awkward)


def fuzz(api, session, operation, mode, things):
    """The responses, each with its case."""
    answered, fixed = [], {"headers": api.headers("fuzzer", "admin", "approver")}
    if mode is GenerationMode.NEGATIVE:  # any text is a valid id, and the search for an invalid one takes seconds
        if not operation.body and all(item.definition["schema"].get("type") == "string" for item in operation.query):
            return answered
        fixed["path_parameters"] = {item.name: "unknown" for item in operation.path_parameters}

    @seed(SEED)
    @settings(
        max_examples=EXAMPLES if mode is GenerationMode.POSITIVE else EXAMPLES // 2,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(mode, **fixed), st.randoms(use_true_random=True))
    def send(case, random):
        for values in (case.path_parameters, case.query, case.body):
            season(values, things, random, in_body=values is case.body)
        answered.append((case, case.call(api.url, session, fixed["headers"], allow_redirects=False)))

    try:
        send()
    except Unsatisfiable:  # some requests may hold almost anything, so a few draws can fail to find an invalid one
        if mode is not GenerationMode.NEGATIVE:
            raise
    return answered


@pytest.fixture
def api(bench, monkeypatch, tmp_path):
    monkeypatch.setattr(notifications_jobs, "POLL_SECONDS", 0.01)
    monkeypatch.chdir(tmp_path)
    # Schemathesis 4.24's newer generator needs an older jsonschema-rs than Pawl's. None selects its other one.
    monkeypatch.setattr("schemathesis.specs.openapi._hypothesis._canonical_strategy_or_none", lambda *_: None)
    furnish(bench)
    api = Api(bench)
    yield api
    api.close()


# PostgreSQL is the stricter store: it refuses NUL, and numbers that are too large for their column.
@pytest.mark.parametrize("bench", ["sqlite", "postgres"] if EXAMPLES > 6 else ["postgres"], indirect=True)
def test_no_request_is_a_server_error(api):
    document = schemathesis.openapi.from_dict(api.send("GET", "/openapi.json").json())
    bench, things, errors, statuses = api.bench, Belongings(api.bench), {}, {}
    with requests.Session() as session:
        session.trust_env = False
        session.headers["Connection"] = "close"  # drawing a request can take as long as the server keeps one open
        for operation in (result.ok() for result in document.get_all_operations()):
            for mode in GenerationMode:
                for case, response in fuzz(api, session, operation, mode, things):
                    statuses.setdefault(operation.label, []).append(response.status_code)
                    if response.status_code >= 500:
                        errors[operation.label] = ascii((case.path_parameters, case.query, case.body, response.text))
            if operation.method.upper() != "GET":
                for switch in switches.list_switches(bench.system.gateway, bench.admin, limit=200).items:
                    switches.lift_switch(bench.system.gateway, bench.system.recorder, bench.admin, switch.id)
                things = Belongings(bench)

    reached = [label for label, seen in statuses.items() if min(seen) < 300]
    print(f"{sum(map(len, statuses.values()))} requests; {len(reached)} of {len(statuses)} routes answered 2xx")
    assert not errors, "\n".join(f"{label}: {request}" for label, request in errors.items())
    assert len(statuses) == len(list(document.get_all_operations()))
    assert len(reached) > len(statuses) / 2, "most requests were turned away before they reached an operation"
