"""Files from a real sandbox: who gets them, how they are served, and that they go when the run or its values do."""

import sqlalchemy as sa

from pawl.domain.errors import Forbidden, Gone
from pawl.features.audit import retention
from pawl.features.erasure.masked_values import erase_values
from pawl.features.masking import key_rotation
from pawl.features.runs.service import open_artifact
from pawl.runtime import tables
from tests.api.conftest import api  # noqa: F401
from tests.support.errors import raises_code
from tests.support.mailing import EMAIL
from tests.support.model_server import call, say
from tests.support.processes import pawl
from tests.support.sandbox import need_bubblewrap

PAGE = "<script>alert('[EMAIL_1]')</script>"


def produce(bench, name="报告.html", **keys):
    need_bubblewrap()
    bench.tools["python"] = {"name": "python", "effect": "read", "sandbox": {}} | (keys or {"accept_tokens": ["code"]})
    bench.agent["tools"].append("python")
    run = bench.run(call("python", code=f"open({name!r}, 'w').write({PAGE!r})"), say("Done."), task=f"For {EMAIL}.")
    return run.id, run.artifacts[0]


def stored(bench):
    with bench.system.database.read() as connection:
        return connection.scalars(sa.select(tables.artifacts.c.sealed)).all()


def test_a_file_is_served_as_a_download_whatever_it_claims_to_be(api, tmp_path):  # noqa: F811
    run_id, file = produce(api.bench)
    response = api.send("GET", f"/v1/runs/{run_id}/artifacts/{file.id}")

    assert (response.text, file.name, file.unmasked) == (PAGE, "报告.html", False)
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%E6%8A%A5%E5%91%8A.html"
    assert api.client("ann").artifact(run_id, file.id) == PAGE.encode()

    pawl(api.bench.root, "artifacts", run_id, file.id, "--output", tmp_path / "saved")
    assert (tmp_path / "saved").read_text() == PAGE


def test_content_is_encrypted_survives_a_rotation_and_is_erased_with_its_run(bench):
    run_id, file = produce(bench)
    [before] = stored(bench)
    key_rotation.rotate_key(bench.system)

    assert b"script" not in before
    assert stored(bench) != [before]
    assert open_artifact(bench.system, bench.requester, run_id, file.id).content == PAGE.encode()

    retention.erase_run(bench.system.gateway, bench.admin, run_id, "Asked for.")
    assert stored(bench) == []


def test_a_file_that_may_show_values_is_a_reveal_and_goes_when_they_are_erased(sqlite_bench):
    bench = sqlite_bench
    bench.settings["roles"] = {"privacy": {"reveals": "all", "inherits": ["auditor"]}}
    run_id, file = produce(bench, reveal=["code"])
    officer = bench.user("pia", "privacy")
    for reader in (bench.requester, bench.admin):
        with raises_code(Forbidden, "reveal_not_allowed", match="may show masked values"):
            open_artifact(bench.system, reader, run_id, file.id)

    for _ in range(2):
        assert EMAIL.encode() in open_artifact(bench.system, officer, run_id, file.id).content
    assert [each.get("by") for each in bench.events(run_id, "values.revealed") if each.get("artifact")] == ["pia"]

    erase_values(bench.system, bench.admin, "Asked for.", values=[EMAIL])
    with raises_code(Gone, "artifact_unreadable", match="erased"):
        open_artifact(bench.system, officer, run_id, file.id)
