"""Sessions and one-time links, on both stores."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import sqlalchemy as sa

from pawl.audit.journal import read_entries
from pawl.domain.errors import Unauthenticated
from pawl.features.access import service as access
from pawl.features.admin.backup import make_backup
from pawl.features.admin.restore import restore
from pawl.features.audit.verification import verify_journal
from pawl.gateway import tables
from pawl.gateway.identity import sessions
from pawl.gateway.identity.callers import local_user
from tests.support.errors import raises_code


def stored(bench):
    with bench.system.database.read() as connection:
        return connection.execute(sa.select(tables.sessions)).all()


def test_signing_in_and_out_is_recorded_and_no_secret_is(bench):
    system, key = bench.system, bench.key("bo", "approver", tenant="acme")
    secret = sessions.sign_in_with_key(system.gateway, system.settings, f" {key.key}\n")
    assert sessions.user_of(system.gateway, secret) == bench.user("bo", tenant="acme")
    kept = str(stored(bench))
    for _ in range(2):
        sessions.sign_out(system.gateway, secret)

    with raises_code(Unauthenticated, "session_ended"):
        sessions.user_of(system.gateway, secret)
    with system.database.read() as connection:
        _, started, ended = (entry.event() for entry in read_entries(connection, "admin:acme"))
    assert (started.type, started.method, started.key, started.by) == ("session.started", "key", key.id, "bo")
    assert (ended.type, ended.session) == ("session.ended", started.session)
    assert secret not in f"{kept} {started} {ended}"
    assert verify_journal(system, local_user(system.gateway, "acme")).ok


def test_a_session_and_a_link_end_with_their_key(sqlite_bench):
    bench, system = sqlite_bench, sqlite_bench.system
    brief = sessions.sign_in_with_key(
        system.gateway,
        system.settings,
        access.create_key(system.gateway, bench.admin, "cy", ["user"], expires="1h").key,
    )
    key = bench.key("ann").key
    session, link = (
        sessions.sign_in_with_key(system.gateway, system.settings, key),
        sessions.create_link(system.gateway, key),
    )
    bench.revoke("ann")

    with raises_code(Unauthenticated, "invalid_key", match="revoked"):
        sessions.user_of(system.gateway, session)
    with raises_code(Unauthenticated, "invalid_key", match="revoked"):
        sessions.sign_in_with_link(system.gateway, system.settings, link)
    assert sessions.user_of(system.gateway, brief).id == "cy"
    bench.pass_time(hours=1)
    with raises_code(Unauthenticated, "key_expired", match="expired"):
        sessions.user_of(system.gateway, brief)


def test_sessions_and_links_expire_and_are_swept(sqlite_bench):
    bench = sqlite_bench
    bench.settings["console"] = {"session": "1h"}
    system, key = bench.system, bench.key("ann").key
    session, link = (
        sessions.sign_in_with_key(system.gateway, system.settings, key),
        sessions.create_link(system.gateway, key),
    )
    bench.pass_time(minutes=10)
    with raises_code(Unauthenticated, "link_expired"):
        sessions.sign_in_with_link(system.gateway, system.settings, link)
    assert sessions.user_of(system.gateway, session).id == "ann"
    bench.pass_time(minutes=50)
    with raises_code(Unauthenticated, "session_ended"):
        sessions.user_of(system.gateway, session)

    sessions.sign_in_with_key(system.gateway, system.settings, key)
    assert len(stored(bench)) == 1


def test_a_link_is_no_session_and_a_session_is_no_link(sqlite_bench):
    system = sqlite_bench.system
    with raises_code(Unauthenticated, "session_ended"):
        sessions.user_of(system.gateway, link := sessions.create_link(system.gateway, None))
    with raises_code(Unauthenticated, "link_expired"):
        sessions.sign_in_with_link(
            system.gateway, system.settings, sessions.sign_in_with_link(system.gateway, system.settings, link)
        )


def test_of_eight_who_race_for_a_link_one_gets_in(bench):
    link, start = sessions.create_link(bench.system.gateway, None), Barrier(8)

    def race(_):
        start.wait()
        with suppress(Unauthenticated):
            return sessions.sign_in_with_link(bench.system.gateway, bench.system.settings, link)

    with ThreadPoolExecutor(8) as pool:
        [secret] = filter(None, pool.map(race, range(8)))
    assert sessions.user_of(bench.system.gateway, secret) == bench.admin


def test_a_restore_ends_sessions_and_links_even_when_it_keeps_the_keys(sqlite_bench):
    bench, system = sqlite_bench, sqlite_bench.system
    session, link = (
        sessions.sign_in_with_key(system.gateway, system.settings, bench.key("ann").key),
        sessions.create_link(system.gateway, None),
    )
    restore(bench.root, make_backup(system, bench.root.parent / "pawl.backup").path, replace=True, keep_keys=True)

    with raises_code(Unauthenticated, "session_ended"):
        sessions.user_of(system.gateway, session)
    with raises_code(Unauthenticated, "link_expired"):
        sessions.sign_in_with_link(system.gateway, system.settings, link)
