"""Drawing samples, and judging their runs."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from pawl.audit.tables import events
from pawl.domain.errors import Conflict, Forbidden, Gone, InvalidRequest, NotFound
from pawl.features.approvals import inbox
from pawl.features.audit import retention, search
from pawl.features.audit.verification import verify_journal
from pawl.features.review import jobs as review_jobs
from pawl.features.review import service as queue
from pawl.features.review.periods import Calendar
from pawl.features.review.sampling import Population
from pawl.features.review.tables import reviews
from pawl.features.runs import control
from pawl.features.runs import service as runs
from pawl.features.runs import service as streaming
from pawl.runtime.background_jobs import in_background
from tests.features.review.reviewing import approved, killed, start_the_week
from tests.support.bench import until
from tests.support.errors import raises_code
from tests.support.model_server import call, say
from tests.support.tool_server import drop, reply


def drawn(bench, auditor=None, **amount):
    """After a week, the sampled runs by id."""
    auditor = auditor or bench.user("ida", "auditor")
    bench.pass_time(**amount or {"days": 7})
    review_jobs.draw_samples(bench.system, auditor)
    return {item.run_id: item for item in queue.list_items(bench.system.gateway, auditor, "all").items}


def test_periods_follow_the_workspaces_clocks():
    berlin, moment = ZoneInfo("Europe/Berlin"), datetime(2026, 3, 29, 22, 30, tzinfo=UTC)  # there it is Monday
    week, month = Calendar("week", berlin).before(moment), Calendar("month", berlin).before(moment, 3)

    assert week == (datetime(2026, 3, 23, tzinfo=berlin), datetime(2026, 3, 30, tzinfo=berlin))
    assert week.until - week.since == timedelta(days=7, hours=-1)
    assert month == (datetime(2025, 12, 1, tzinfo=berlin), datetime(2026, 1, 1, tzinfo=berlin))


def test_each_finished_week_is_drawn_once_for_each_tenant(bench):
    bench.settings["review"] = {"size": 3}
    start_the_week(bench)
    auditor, stranger = bench.user("ida", "auditor"), bench.user("zed", "admin", tenant="other")
    first, theirs = killed(bench, 5), killed(bench, 1, stranger)
    assert review_jobs.draw_samples(bench.system, auditor) == []
    bench.pass_time(days=14)
    third = killed(bench, 2)
    bench.pass_time(days=7)
    killed(bench, 1)

    with ThreadPoolExecutor() as pool:
        attempts = list(pool.map(lambda _: review_jobs.draw_samples(bench.system, auditor), range(3)))

    samples = queue.list_samples(bench.system.gateway, auditor).items
    assert sum(map(len, attempts)) == 2
    assert [(each.population, each.size, each.waiting) for each in samples] == [(2, 2, 2), (5, 3, 3)]
    assert set(third) < set(drawn(bench, seconds=1)) < {*first, *third}
    assert list(drawn(bench, stranger, seconds=1)) == theirs
    with raises_code(NotFound, "run_not_found"):
        queue.record_verdict(bench.system, stranger, third[0], "sound")
    assert verify_journal(bench.system, auditor).ok


def test_every_run_is_as_likely_to_be_picked_at_random(sqlite_bench):
    bench = sqlite_bench
    start_the_week(bench)
    ids = [*killed(bench, 4), bench.run(say("Hello.")).id, bench.run(call("wire"), say("No.")).id]
    period = Calendar.of(bench.system.settings).around(bench.system.journal.clock())

    with bench.system.database.read() as connection:
        population = Population(connection, "default", period)
        orders = [list(population._shuffled()) for _ in range(240)]

    assert all(sorted(order) == sorted(ids) for order in orders)
    counts = Counter(order[0] for order in orders)
    assert sum((counts[run] - 40) ** 2 / 40 for run in ids) < 41  # chi-squared, which chance passes once in 10 million


def test_unusual_runs_are_picked_and_say_why(bench):
    bench.settings["review"] = {"size": 4, "unusual": 1}
    bench.service.on("/refund", drop())
    start_the_week(bench)
    killed(bench, 6)
    doubted = bench.run(call("refund", amount=5), say("Done."))
    control.resolve_doubt(bench.system, bench.operator, doubted.id, doubted.doubts[0].call, "happened")
    bench.settle(doubted.id)
    denied = bench.run(call("wire"), say("No.")).id
    taken = bench.run(call("refund", amount=500)).id
    control.pause_run(bench.system, bench.operator, taken)
    control.give_answer(bench.system, bench.operator, taken, "No refund.")

    items = drawn(bench)

    assert len(items) == 4
    for run, ground in ((doubted.id, "doubt"), (denied, "denial"), (taken, "takeover")):
        assert ground in items[run].grounds
    assert all(item.grounds for item in items.values())


def test_a_later_verdict_supersedes_without_hiding_the_earlier(sqlite_bench):
    bench = sqlite_bench
    start_the_week(bench)
    [run], ida, ivo = killed(bench, 1), bench.user("ida", "auditor"), bench.user("ivo", "auditor")
    drawn(bench)
    assert [inbox.read(bench.system, user).to_review for user in (ida, bench.operator)] == [True, False]

    with raises_code(InvalidRequest, "reason_required", match="needs a note"):
        queue.record_verdict(bench.system, ida, run, "violation", " ")
    for _ in range(2):
        queue.record_verdict(bench.system, ida, run, "violation", "It wrote to mei@example.com.")
    with raises_code(InvalidRequest, "reason_required", match="no longer holds"):
        queue.record_verdict(bench.system, ivo, run, "sound")
    [standing] = queue.get_item(bench.system.gateway, ivo, run).reviews
    for verdict, read in (("sound", None), ("concern", None), ("violation", ""), ("sound", "rev_0")):
        with raises_code(
            Conflict, "changed_meanwhile", match=f"ida has given this run the verdict 'violation'.*{standing.id}"
        ):
            queue.record_verdict(bench.system, ivo, run, verdict, "I saw no other verdict.", read)
    item = queue.record_verdict(bench.system, ivo, run, "sound", "She had asked for it.", standing.id)

    assert [(each.verdict, each.reviewed_by, each.note, each.superseded) for each in item.reviews] == [
        ("sound", "ivo", "She had asked for it.", False),
        ("violation", "ida", "It wrote to [EMAIL].", True),
    ]
    assert (queue.list_items(bench.system.gateway, ida).items, inbox.read(bench.system, ida).to_review) == ([], False)
    hits = search.search_events(
        bench.system.gateway, bench.system.settings, ida, search.Search(type="review.recorded")
    ).items
    assert [(hit.user, hit.payload["verdict"]) for hit in hits] == [("ivo", "sound"), ("ida", "violation")]
    bench.system.database.write(lambda t: t.connection.execute(sa.update(reviews).values(verdict="sound")))
    assert "reviews disagrees with the journal in: verdict" in verify_journal(bench.system, ida).summary


def test_nobody_reviews_a_run_that_they_started_or_approved(sqlite_bench):
    bench = sqlite_bench
    bench.files["agents/lead.yaml"] = {"name": "lead", "instructions": "Lead.", "delegates": ["support"]}
    start_the_week(bench)
    starter, voter = bench.user("sam", "user", "auditor"), bench.user("val", "approver", "auditor")
    replies = call("support", task="Refund."), call("refund", amount=500), say("Done."), say("Done.")
    parent = bench.run(*replies, agent="lead", user=starter)
    with raises_code(Conflict, "run_not_finished", match="only finished runs"):
        queue.record_verdict(bench.system, bench.user("ida", "auditor"), parent.id, "sound")
    bench.decide(parent.approvals[0], by=voter)
    until(lambda: bench.view(parent.id).status == "succeeded")

    assert {run: item.barred for run, item in drawn(bench).items()} == {parent.id: None, f"{parent.id}.1": None}
    for user in (starter, voter):
        assert not inbox.read(bench.system, user).to_review
        for run in (parent.id, f"{parent.id}.1"):
            with raises_code(Forbidden, "own_request", match="another auditor"):
                queue.record_verdict(bench.system, user, run, "sound")
    with raises_code(Forbidden, "permission_denied", match="role auditor"):
        queue.list_items(bench.system.gateway, bench.operator)


def test_runs_that_are_erased_or_above_the_readers_clearance_stay_closed(sqlite_bench):
    bench = sqlite_bench
    bench.settings["roles"] = {"auditor": {"clearance": "internal"}, "senior": {"clearance": "restricted"}}
    bench.settings["models"]["default"]["ceiling"] = bench.agent["classification"] = "restricted"
    start_the_week(bench)
    senior, junior = bench.user("sen", "auditor", "senior"), bench.user("ida", "auditor")
    owner = bench.user("own", "user", "senior")
    early, late, judged = killed(bench, 3, owner)
    secret = bench.run(call("refund", amount="x"), say("No."), user=owner).id
    retention.erase_run(bench.system.gateway, bench.admin, early, "Asked.")
    assert set(drawn(bench)) == {late, judged, secret}
    for run in (secret, judged):
        queue.record_verdict(bench.system, senior, run, "concern", "About the merger.")
    for run in (late, judged):
        retention.erase_run(bench.system.gateway, bench.admin, run, "Asked.")

    def found(user):
        return [
            hit.stream
            for hit in search.search_events(
                bench.system.gateway, bench.system.settings, user, search.Search(type="review.noted")
            ).items
            if hit.payload
        ]

    assert (found(senior), found(junior)) == ([secret], [])
    with bench.system.database.read() as connection:
        assert connection.scalars(sa.select(events.c.stream).where(events.c.payload.contains("merger"))).all() == [
            secret
        ]
    closed, erased = (
        queue.get_item(bench.system.gateway, junior, secret),
        queue.get_item(bench.system.gateway, senior, judged),
    )

    assert (closed.barred, closed.verdict, closed.reviews[0].note, closed.outlier) == ("uncleared", "concern", None, "")
    assert (erased.barred, erased.run, erased.verdict, erased.reviews[0].note) == ("erased", None, "concern", None)
    [sample] = queue.list_samples(bench.system.gateway, senior).items
    assert (sample.reviewed, sample.waiting, sample.erased) == (2, 0, 1)
    with raises_code(Forbidden, "not_cleared", match="cleared"):
        queue.record_verdict(bench.system, junior, secret, "sound", "Fine.")
    with raises_code(Gone, "run_erased"):
        queue.record_verdict(bench.system, senior, late, "sound")
    assert verify_journal(bench.system, senior).ok


def test_a_note_is_for_auditors_and_is_no_activity_of_the_run(bench):
    [run], ida = killed(bench, 1), bench.user("ida", "auditor")
    before = runs.list_runs(bench.system.gateway, ida).items
    bench.pass_time(days=1)

    [review] = queue.record_verdict(bench.system, ida, run, "violation", "Ann tried to cheat.").reviews

    for user, note in ((ida, {"note": "Ann tried to cheat."}), (bench.requester, {}), (bench.operator, {})):
        listed, live = (
            runs.list_events(bench.system, user, run).items,
            streaming.read_update(bench.system, user, run, 0).events,
        )
        assert listed[-1].payload == live[-1].payload == {"review": review.id} | note
    assert runs.list_runs(bench.system.gateway, ida).items == before
    assert verify_journal(bench.system, ida).ok


def test_a_sample_does_not_keep_which_tools_a_run_called(sqlite_bench):
    bench = sqlite_bench
    bench.service.on("/lookup", reply({}, 404))
    start_the_week(bench)
    run = bench.run(call("lookup"), say("It is down.")).id

    assert "had a call to a tool fail" in drawn(bench)[run].outlier


def test_a_process_does_not_wait_for_a_chore_before_it_exits(sqlite_bench):
    sqlite_bench.key("ann")
    threads = []

    async def serve():
        chore = review_jobs.for_each_tenant(
            sqlite_bench.system.database, "it", lambda _: threads.append(threading.current_thread())
        )
        async with in_background(chore):
            await asyncio.to_thread(until, lambda: threads)

    asyncio.run(serve())

    assert threads[0].daemon


def test_the_server_draws_by_itself_and_outlasts_a_failure(sqlite_bench, monkeypatch):
    bench = sqlite_bench
    start_the_week(bench)
    edited, rejected = approved(bench, arguments={"amount": 400}), approved(bench, decision="reject")
    bench.pass_time(days=7)
    auditor, failures = bench.user("ida", "auditor"), [RuntimeError("once")]

    def catch_up(system):
        if failures:
            raise failures.pop()

    async def serve():
        async with in_background(review_jobs.sample_periods(bench.system)):
            return await asyncio.to_thread(until, lambda: queue.list_items(bench.system.gateway, auditor).items)

    monkeypatch.setattr(review_jobs, "PASS_SECONDS", 0.01)
    monkeypatch.setattr(review_jobs, "catch_up", catch_up)

    grounds = {item.run_id: item.grounds for item in asyncio.run(serve())}

    assert (failures, grounds) == ([], {edited: ["random", "edit"], rejected: ["random", "rejection"]})
