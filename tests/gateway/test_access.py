import pytest

from pawl.domain.errors import Forbidden, InvalidRequest, NotFound, Unauthenticated
from pawl.features.access import service as keys
from pawl.gateway.identity.access import Access
from pawl.workspace.settings import Role
from tests.support.errors import raises_code


def test_a_role_inherits_only_in_its_tenants():
    access = Access({"lead": Role(inherits=("operator",), tenants=("acme",))})

    assert (access.expand("acme", ["lead"]), access.expand("other", ["lead"])) == (("lead", "operator"), ("lead",))


def test_an_admin_is_everything_but_an_approver():
    assert Access({}).expand("acme", ["admin"]) == ("admin", "auditor", "operator", "user")


def test_a_user_named_like_a_role_does_not_get_it(sqlite_bench):
    with raises_code(Forbidden, "permission_denied"):
        keys.create_key(sqlite_bench.system.gateway, sqlite_bench.user("admin"), "eve", ["admin"])


def test_a_key_is_stored_only_as_a_hash(sqlite_bench):
    key = sqlite_bench.key("ann")
    sqlite_bench.stop()
    stored = b"".join(path.read_bytes() for path in (sqlite_bench.root / ".pawl").glob("pawl.db*"))

    assert key.id.encode() in stored
    assert key.key.removeprefix("pawl_").encode() not in stored


def test_a_revoked_key_is_refused_and_only_its_own_tenant_can_revoke_it(bench):
    key = bench.key("ann")
    with raises_code(NotFound, "key_not_found"):
        keys.revoke_key(bench.system.gateway, bench.user("root", "admin", tenant="other"), key.id)
    assert bench.system.gateway.authenticate(key.key).id == "ann"
    bench.revoke("ann")

    with raises_code(Unauthenticated, "invalid_key"):
        bench.system.gateway.authenticate(key.key)


@pytest.mark.parametrize("name", ["", "two words", "local:root", "LOCAL:root", "an\u200bn", "x" * 200])
def test_a_name_that_could_pass_for_another_is_refused(sqlite_bench, name):
    with raises_code(InvalidRequest, "invalid_name"):
        sqlite_bench.key(name)


def test_envelopes_hold_no_names(bench):
    run_id = bench.start(user=bench.user("ann@corp.test"))

    assert bench.events(run_id)[0].actor.startswith("usr_")
