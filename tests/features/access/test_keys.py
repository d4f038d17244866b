from datetime import timedelta

from pawl.domain.errors import InvalidRequest, Unauthenticated
from pawl.features.access import service as access
from pawl.features.audit.verification import verify_journal
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json


def make(bench, name="ann", **options):
    return access.create_key(bench.system.gateway, bench.admin, name, ["user"], **options)


def test_an_expired_key_says_so_and_its_roles_stop_counting(bench):
    key = make(bench, expires="1h")
    run = bench.run(call("refund", amount=500), say("Done."), user=bench.system.gateway.authenticate(key.key))
    bench.pass_time(minutes=61)
    bench.decide(run.approvals[0])
    bench.settle(run.id)

    with raises_code(Unauthenticated, "key_expired", match="expired at"):
        bench.system.gateway.authenticate(key.key)
    assert bench.sent("refund") == []
    assert verify_journal(bench.system, bench.admin).ok


def test_a_key_lasts_ninety_days_unless_it_is_told_otherwise(sqlite_bench):
    made = [make(sqlite_bench), make(sqlite_bench, expires="1y"), make(sqlite_bench, expires="Never")]
    sqlite_bench.pass_time(days=9999)

    assert [round((key.expires_at - key.created_at) / timedelta(days=1)) for key in made[:2]] == [90, 365]
    assert sqlite_bench.system.gateway.authenticate(made[2].key).id == "ann"
    for expires in ("", "90", "0d", "-1d", "soon", "999y", "9" * 5000 + "d"):
        with raises_code(InvalidRequest, "invalid_duration", match="like 12h"):
            make(sqlite_bench, expires=expires)


def test_the_commands_show_expiry_quotas_and_who_has_signed_in(sqlite_bench):
    sqlite_bench.settings["quotas"] = [{"per": "tenant", "runs": "7/h"}]
    root = sqlite_bench.write()
    key = pawl_json(root, "keys", "create", "ann", "--role", "user", "--expires", "12h")

    assert key["expires_at"][:19].replace("T", " ") in pawl(root, "keys", "list").stdout
    assert "tenant default runs 0 7 1h" in " ".join(pawl(root, "quotas", "--key", key["key"]).stdout.split())
    assert "pawl users list" in pawl(root, "users", "block", "ann", exits=1).stderr
