import base64
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import pytest
import sqlalchemy as sa
import trustme
from joserfc.jwk import ECKey, OctKey, OKPKey, RSAKey
from pydantic import ValidationError

from pawl.audit.journal import read_entries
from pawl.domain.errors import Forbidden, NotFound, Unauthenticated, Unavailable
from pawl.domain.values import utc_now
from pawl.features.access import service as access
from pawl.features.audit.verification import verify_journal
from pawl.gateway import tables
from pawl.gateway.identity import provider as discovery
from pawl.gateway.identity.authentication import roles_held
from pawl.gateway.identity.sign_ins import forget_sign_ins
from pawl.workspace.model import WorkspaceError
from pawl.workspace.sections.access import Oidc
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.oidc_provider import DISCOVERY, Issuer, RealProvider, oidc_settings
from tests.support.tool_server import ToolServer, hang, hold, reply


@pytest.fixture
def issuer(request):
    bench = request.getfixturevalue("bench" if "bench" in request.fixturenames else "sqlite_bench")
    with Issuer(lambda: utc_now() + bench.ahead) as issuer:
        bench.settings["oidc"] = oidc_settings(issuer.url)
        yield issuer


def who(bench, token):
    return bench.system.gateway.authenticate(token)


def refused(bench, token, words, error=Unauthenticated):
    with pytest.raises(error, match=words):
        who(bench, token)


def held(bench, user):
    system = bench.system
    with system.database.read() as connection:
        return roles_held(connection, system.access, user.tenant, user.actor, user.id, system.journal.clock())


def recorded(bench):
    with bench.system.database.read() as connection:
        return [entry.type for entry in read_entries(connection, "admin:default") if entry.type.startswith("user.")]


def encoded(value):
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def test_a_real_provider_signs_people_in_goes_down_and_rotates_its_key(sqlite_bench):
    bench = sqlite_bench
    with RealProvider() as provider:
        bench.settings["oidc"] = oidc_settings(provider.url)
        old = provider.sign_in("1", email="Ann@corp.test", groups=["staff"])
        assert (who(bench, old).id, who(bench, old).roles) == ("ann@corp.test", ("user",))
        assert bench.run(say("Done."), user=who(bench, old)).status == "succeeded"
        refused(bench, provider.sign_in("1", client="other", email="ann@corp.test"), "another audience")

        provider.stop()
        assert who(bench, old).id == "ann@corp.test"
        new = provider.start().sign_in("2", email="bo@corp.test", groups=["finance"])
        bench.pass_time(seconds=11)

        assert who(bench, new).roles == ("approver",)
        refused(bench, old, "not signed by")


def test_forged_and_odd_tokens_are_refused(sqlite_bench, issuer):
    now, token, stranger = issuer.claims()["iat"], issuer.token, ECKey.generate_key(auto_kid=True)
    header, payload, signature = token().split(".")
    public_as_secret = OctKey.import_key(issuer.key.as_dict(private=False)["x"])
    offered = {"jwk": stranger.as_dict(private=False), "jku": f"{issuer.url}/offered"}
    cases = {
        "private key": [
            f"{encoded({'alg': 'none'})}.{payload}.",
            token(key=public_as_secret, header={"alg": "HS256", "kid": issuer.key.kid}),
        ],
        "not signed by": [
            f"{header}.{encoded(issuer.claims('ann', ['it']))}.{signature}",
            f"{header}.{payload}.",
            f"{encoded({'alg': 'RS256', 'kid': issuer.key.kid})}.{payload}.{signature}",
            f"{encoded({'alg': 'ES256', 'kid': [], 'crit': 7})}.{payload}.{signature}",
            token(key=stranger, header={"kid": issuer.key.kid}),
            token(key=stranger, header=offered),
        ],
        "neither a key": ["", "a.b.c", "令牌", f"{encoded([])}.{payload}.", f"{header}.{encoded([])}.", "x" * 40_000],
        "another issuer": [token(iss=issuer.url + "/"), token(iss=None), token(iss=[issuer.url])],
        "another audience": [token(aud="pawl2"), token(aud=None), token(aud=[{}])],
        "expired": [token(exp=now - 31)],
        "not valid yet": [token(nbf=now + 600), token(iat=now + 600)],
        "lacks a sound": [token(exp=None), token(exp="never"), token(exp=1e300), token(iat=None), token(sub=None)],
        "not verified": [token(email_verified=False), token(email_verified="false")],
        "no text in 'email'": [token(email=None), token(email=["ann"])],
        "cannot name a user": [token(email="LOCAL:root"), token(email="a b"), token(email="\u212aim@corp.test")],
    }
    for words, tokens in cases.items():
        for each in tokens:
            refused(sqlite_bench, each, words)

    assert (recorded(sqlite_bench), issuer.sent("/offered")) == ([], [])
    assert who(sqlite_bench, token(aud=["other", "pawl"], nbf=now + 20, email_verified=True)).id == "ann@corp.test"


@pytest.mark.filterwarnings("ignore::joserfc.errors.SecurityWarning")
def test_each_family_of_keys_works_and_unfit_keys_are_passed_over(sqlite_bench, issuer):
    rsa, weak = (RSAKey.generate_key(bits, auto_kid=True) for bits in (2048, 1024))
    edwards, leaked = OKPKey.generate_key(auto_kid=True), ECKey.generate_key(auto_kid=True)
    public = [key.as_dict(private=False) for key in (rsa, weak, edwards)]
    issuer.publish(7, {"kty": "RSA"}, {"kty": "new"}, leaked.as_dict(private=True), *public)

    for key, algorithm in ((rsa, "RS256"), (rsa, "PS384"), (edwards, "Ed25519"), (edwards, "EdDSA")):
        assert who(sqlite_bench, issuer.token(key=key, header={"alg": algorithm})).roles == ("user",)
    refused(sqlite_bench, issuer.token(key=weak, header={"alg": "RS256"}), "not signed by")
    refused(sqlite_bench, issuer.token(key=leaked), "not signed by")


def test_junk_cannot_hammer_the_provider_and_a_withdrawn_key_stops_working(sqlite_bench, issuer):
    good = issuer.token()
    for _ in range(20):
        refused(sqlite_bench, issuer.token(key=ECKey.generate_key(auto_kid=True)), "not signed by")
    assert len(issuer.sent("/jwks")) == 1

    issuer.rotate()
    assert who(sqlite_bench, good).id == "ann@corp.test"
    sqlite_bench.pass_time(minutes=5)
    refused(sqlite_bench, good, "not signed by")


def test_while_the_provider_is_down_known_keys_work_for_a_day_and_the_rest_is_unavailable(sqlite_bench, issuer):
    bench = sqlite_bench
    who(bench, issuer.token())
    issuer.on(DISCOVERY, reply({}, 500))
    bench.pass_time(hours=23)

    assert who(bench, issuer.token()).id == "ann@corp.test"
    refused(bench, issuer.token(key=ECKey.generate_key(auto_kid=True)), "answered 500", Unavailable)
    bench.pass_time(hours=2)
    refused(bench, issuer.token(), "answered 500", Unavailable)
    assert bench.requester.id == "ann"
    issuer.describe()
    bench.pass_time(seconds=11)
    assert who(bench, issuer.token()).id == "ann@corp.test"


def test_a_provider_that_hangs_holds_only_a_few_threads(sqlite_bench, issuer):
    gateway, answer = sqlite_bench.system.gateway, threading.Event()
    issuer.on("/jwks", hold(answer, reply({"keys": [issuer.key.as_dict(private=False)]})))
    with ThreadPoolExecutor(24) as pool:
        attempts = [pool.submit(gateway.authenticate, issuer.token()) for _ in range(24)]
        assert {type(attempt.exception()) for attempt in islice(as_completed(attempts), 8)} == {Unavailable}
        answer.set()

    assert sum(not attempt.exception() for attempt in attempts) == 16


def test_discovery_goes_only_where_the_workspace_allows(sqlite_bench, issuer, monkeypatch):
    bench = sqlite_bench

    def fails(words):
        bench.pass_time(seconds=11)
        refused(bench, issuer.token(), words, Unavailable)

    with ToolServer() as other:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.setenv("no_proxy", "")
        other.on("/jwks", reply({"keys": [issuer.key.as_dict(private=False)]}))
        for address in (f"{other.url}/jwks", "/jwks", None, issuer.url.replace("//", "//user@")):
            issuer.describe(jwks_uri=address)
            fails("oidc.hosts")
        issuer.describe(issuer=other.url)
        fails("another name")
        issuer.on(DISCOVERY, reply({}, 302, {"Location": other.url}), reply(b" " * 2**20), reply(b"[" * 9999), hang())
        for words in ("no redirect", "more than 512 KiB", "JSON object"):
            fails(words)
        with monkeypatch.context() as patch:
            patch.setattr(discovery, "FETCH_SECONDS", 0.1)
            fails("did not answer within")
        assert other.requests == []

        bench.stop()
        issuer.describe(jwks_uri=f"{other.url}/jwks")
        bench.settings["oidc"]["hosts"] = other.url.removeprefix("http://")
        assert who(bench, issuer.token()).id == "ann@corp.test"


def test_a_private_ca_is_trusted_only_when_it_is_named(sqlite_bench):
    ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    sqlite_bench.files["ca.pem"] = ca.cert_pem.bytes().decode()
    with Issuer(tls=tls) as issuer:
        for ca_file, words in ((None, "not trusted"), ("missing.pem", "PEM file")):
            sqlite_bench.settings["oidc"] = oidc_settings(issuer.url, ca_file=ca_file)
            refused(sqlite_bench, issuer.token(), words, Unavailable)
            sqlite_bench.stop()
        sqlite_bench.settings["oidc"]["ca_file"] = "ca.pem"

        assert who(sqlite_bench, issuer.token()).id == "ann@corp.test"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"issuer": "http://sso.corp.test"}, "Use https"),
        ({"issuer": "http://127.0.0.1.corp.test"}, "Use https"),
        ({"issuer": "https://sso.corp.test/?realm=1"}, "only a host"),
        ({"audience": []}, "at least 1"),
        ({"hosts": ["https://keys.corp.test"]}, "not a host"),
        ({"tenant": "acme", "tenant_from": {"claim": "org", "map": ["acme"]}}, "no fallback"),
    ],
)
def test_unsafe_settings_are_faults(change, words):
    with pytest.raises(ValidationError, match=words):
        Oidc.model_validate(oidc_settings("https://sso.corp.test") | change)


def test_a_faulty_section_refuses_every_token_and_leaves_keys_working(sqlite_bench, issuer):
    sqlite_bench.settings["oidc"]["tenant_frm"] = {"claim": "org", "map": ["acme"]}

    refused(sqlite_bench, issuer.token(), "pawl check")
    assert sqlite_bench.operator.id == "olga"
    with pytest.raises(WorkspaceError):
        sqlite_bench.serve()


def test_claims_give_only_the_roles_and_tenants_that_are_mapped(sqlite_bench, issuer):
    sqlite_bench.settings["oidc"] |= {
        "roles": {"claim": "realm_access.roles", "map": {"staff": ["user", "support"]}},
        "tenant_from": {"claim": "https://corp.test/org.id", "map": {"7": "acme", "8": "other"}},
        "attributes": {"account": "account", "desk": "desk"},
    }

    def token(org, roles=("staff", "admin")):
        return issuer.token(realm_access={"roles": roles}, account=42, **{"https://corp.test/org": {"id": org}})

    for org in (None, "default", "acme", [7, 8]):
        refused(sqlite_bench, token(org), "tenant of this workspace", Forbidden)
    refused(sqlite_bench, token(7, ["admin", "not staff"]), "no role", Forbidden)
    user = who(sqlite_bench, token(7))

    assert (user.tenant, user.roles, user.attributes) == ("acme", ("support", "user"), {"account": "42"})
    assert who(sqlite_bench, token(8)).actor != user.actor


def test_nobody_approves_their_own_run_by_a_token_a_change_of_case_or_a_new_name(sqlite_bench, issuer):
    bench = sqlite_bench
    run = bench.run(call("refund", amount=500), user=bench.user("ann@corp.test"))
    for email in ("ANN@corp.test", "renamed@corp.test"):
        with raises_code(Forbidden, "own_request", match="someone else"):
            bench.decide(run.approvals[0], by=who(bench, issuer.token("ann", ["finance"], email=email)))


@pytest.mark.parametrize("blocked", [False, True])
def test_a_run_outlives_its_token_unless_the_user_is_blocked(bench, issuer, blocked):
    run = bench.run(call("refund", amount=500), say("Done."), user=who(bench, issuer.token()))
    bench.pass_time(hours=2)
    if blocked:
        access.block_user(bench.system.gateway, bench.admin, "Ann@corp.test")
    bench.decide(run.approvals[0], by=who(bench, issuer.token("bo", ["finance"])))
    until(lambda: bench.view(run.id).status == "succeeded")

    assert bench.sent("refund") == ([] if blocked else [{"amount": 500}])
    assert verify_journal(bench.system, bench.admin).ok


def test_roles_are_recorded_once_renewed_by_use_and_lapse_without_it(bench, issuer):
    with ThreadPoolExecutor(6) as pool:
        [actor] = {user.actor for user in pool.map(bench.system.gateway.authenticate, [issuer.token()] * 6)}
    bench.pass_time(minutes=10)
    user = who(bench, issuer.token())
    assert (user.actor, recorded(bench)) == (actor, ["user.linked", "user.seen"])

    bench.pass_time(days=6)
    who(bench, issuer.token())
    bench.pass_time(days=6)
    assert held(bench, user) == ("user",)
    bench.pass_time(days=2)
    assert held(bench, user) == ()


def test_an_older_token_brings_back_no_role(bench, issuer):
    now = issuer.claims()["iat"]
    first, second, third, fourth = (
        issuer.token("ann", groups, iat=now - age)
        for groups, age in ((["staff"], 40), (["staff", "it"], 30), (["staff"], 20), ([], 10))
    )
    user = who(bench, first)
    who(bench, third)

    assert who(bench, second).roles == held(bench, user) == ("user",)
    refused(bench, fourth, "no role", Forbidden)
    refused(bench, third, "withdrawn")
    assert held(bench, user) == ()


@pytest.mark.parametrize("everyone", [[], ["user"]])
@pytest.mark.parametrize(
    ("claim", "instead", "words"),
    [
        ("realm_access.roles", {}, "no claim 'realm_access.roles'"),
        ("realm_access.roles", {"realm_access": {"roles": {"finance": {}}}}, "'realm_access.roles' is not a text"),
        ("groups", {}, "no claim 'groups'"),
        ("groups", {"_claim_names": {"groups": "src1"}}, "left the claim 'groups' out"),
        ("groups", {"hasgroups": True}, "left the claim 'groups' out"),
    ],
)
def test_a_token_without_the_claim_for_roles_withdraws_none(sqlite_bench, issuer, everyone, claim, instead, words):
    bench = sqlite_bench
    bench.settings["oidc"]["roles"] |= {"claim": claim, "everyone": everyone}
    user = who(bench, issuer.token("ann", ["staff", "finance"], realm_access={"roles": ["staff", "finance"]}))
    bench.pass_time(seconds=2)

    refused(bench, issuer.token("ann", None, **instead), words, Forbidden)
    assert (held(bench, user), recorded(bench)) == (("approver", "user"), ["user.linked", "user.seen"])


def waiting(bench):
    return [
        each for view in access.list_users(bench.system.gateway, bench.admin).items for each in view.waiting_accounts
    ]


@pytest.mark.parametrize("name", ["ann@corp.test", "ann.lee@corp.test"])
def test_a_second_account_with_a_name_gets_nothing_until_an_admin_says_whose_it_is(bench, issuer, name):
    system, first = bench.system, who(bench, issuer.token("ann", ["staff", "finance"]))
    bench.pass_time(seconds=2)
    second = issuer.token("ann", sub="a-newcomer")
    for _ in range(2):
        refused(bench, second, "another account", Forbidden)
    [account] = waiting(bench)
    refused(bench, second, account, Forbidden)
    assert held(bench, first) == ("approver", "user")
    with raises_code(NotFound, "user_not_found"):
        access.link_account(system.gateway, bench.admin.model_copy(update={"tenant": "other"}), account, name, "Mine.")

    access.link_account(system.gateway, bench.admin, account, name, "Asked HR.")

    user = who(bench, second)
    assert (user.id, user.actor == first.actor, waiting(bench)) == (name, name == first.id, [])
    assert verify_journal(system, bench.admin).ok


def test_after_a_change_of_provider_one_new_account_is_linked_by_name_for_a_while(bench, issuer):
    ann, _ = who(bench, issuer.token("ann")), who(bench, issuer.token("bo"))
    access.change_provider(bench.system.gateway, bench.admin, "Moved.")

    assert who(bench, issuer.token("ann", sub="new")).actor == ann.actor
    refused(bench, issuer.token("ann", sub="third"), "another account", Forbidden)
    bench.pass_time(days=31)
    refused(bench, issuer.token("bo", sub="late"), "another account", Forbidden)


def test_entras_pairwise_subjects_are_one_account(sqlite_bench, issuer):
    bench, ids = sqlite_bench, {"tid": "corp", "oid": "42"}
    ann = who(bench, issuer.token("ann"))  # as linked by a version that knew only `sub`

    assert {who(bench, issuer.token("ann", sub=sub, **ids)).actor for sub in ("id-ann", "console")} == {ann.actor}
    refused(bench, issuer.token("ann", sub="other", tid="corp", oid="43"), "another account", Forbidden)


def test_someone_in_no_group_has_the_roles_of_everyone_though_the_claim_is_left_out(sqlite_bench, issuer):
    sqlite_bench.settings["oidc"]["roles"] |= {"everyone": "user"}
    who(sqlite_bench, issuer.token("bo", ["finance"]))
    sqlite_bench.pass_time(days=8)

    assert [who(sqlite_bench, issuer.token(name, None)).roles for name in ("ann", "ann", "bo")] == [("user",)] * 3


def test_only_the_tenants_admin_blocks_and_unblocks(sqlite_bench, issuer):
    bench, system = sqlite_bench, sqlite_bench.system
    user = who(bench, issuer.token())
    with raises_code(Forbidden, "permission_denied"):
        access.block_user(system.gateway, bench.operator, user.id)
    with raises_code(NotFound, "user_not_found"):
        access.block_user(system.gateway, bench.user("root", "admin", tenant="other"), user.id)
    access.block_user(system.gateway, bench.admin, user.id)
    bench.pass_time(minutes=1)

    refused(bench, issuer.token(), "blocked")
    refused(bench, issuer.token(email="renamed@corp.test"), "blocked")
    refused(bench, issuer.token(sub="another"), "another account", Forbidden)
    assert access.unblock_user(system.gateway, bench.admin, user.id).blocked_at is None
    assert who(bench, issuer.token()) == user


def test_forgotten_roles_return_only_with_a_new_token(bench, issuer):
    token = issuer.token()
    user, admin = who(bench, token), bench.admin
    bench.system.database.write(lambda transaction: forget_sign_ins(bench.system.journal, transaction, admin))

    refused(bench, token, "withdrawn")
    assert held(bench, user) == ()
    bench.pass_time(seconds=2)
    assert who(bench, issuer.token()).roles == held(bench, user) == ("user",)
    assert verify_journal(bench.system, admin).ok


@pytest.mark.parametrize(
    "tampering",
    [sa.update(tables.sign_ins).values(roles=" admin "), sa.delete(tables.subjects)],
    ids=["roles", "subject"],
)
def test_verification_finds_a_changed_record(sqlite_bench, issuer, tampering):
    who(sqlite_bench, issuer.token())
    sqlite_bench.system.database.write(lambda transaction: transaction.connection.execute(tampering))

    assert f"table {tampering.table.name}" in verify_journal(sqlite_bench.system, sqlite_bench.admin).model_dump_json()
