"""The report's figures, its flags, and the ways in which it reaches people."""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import sqlalchemy as sa

from pawl.audit import tables
from pawl.domain.errors import InvalidRequest
from pawl.domain.values import digest, utc_now
from pawl.features.audit import retention, search
from pawl.features.baselines.tables import alerts
from pawl.features.review import jobs as review_jobs
from pawl.features.review import service as review
from pawl.features.review.config import ReviewSettings
from pawl.features.review.report import as_file, make_report
from pawl.features.switches import service as switches
from tests.console.conftest import site  # noqa: F401
from tests.features.review.reviewing import approved, fill, killed, start_the_week
from tests.support.model_server import call, say
from tests.support.processes import pawl, pawl_json


def payloads(bench, kind):
    return [
        hit.payload
        for hit in search.search_events(
            bench.system.gateway, bench.system.settings, bench.admin, search.Search(type=kind)
        ).items
    ]


def test_it_gives_the_last_week_of_one_tenant(bench):
    start_the_week(bench)
    stranger = bench.user("zed", "admin", tenant="other")
    killed(bench, 1, stranger)
    switches.set_switch(bench.system, stranger, "tool", "note", "pause", "Theirs.")
    retention.erase_run(bench.system.gateway, bench.admin, killed(bench, 2)[0], "Asked.")
    approved(bench, after=60)
    made = fill(bench)
    bench.run(call("wire"), say("That is next week's."))

    report = make_report(bench.system, bench.user("ida", "auditor"), verify=True)

    total = report.total
    assert (total.succeeded, total.killed, total.denied, total.approved, report.erased) == (3, 1, 1, 1, 1)
    assert [part.succeeded for part in report.intervals] == [3, 0, 0, 0, 0, 0, 0]
    assert [(each.agent, each.succeeded, each.tokens) for each in report.agents] == [("support", 3, total.tokens)]
    assert [(each.tool, each.calls) for each in report.denials.items] == [("wire", 1)]
    assert [switch.reason for switch in report.switches.items] == ["The bank is down."]
    assert [(each.user, each.votes, each.quick) for each in report.approvers] == [("bo", 1, 0)]
    assert (report.verdicts, report.unreviewed) == ({"sound": 0, "concern": 1, "violation": 0}, 3)
    assert [(each.run_id, each.superseded) for each in report.findings.items] == [
        (made.denied, s) for s in (False, True)
    ]
    assert report.verification.state == "ok"
    assert [(read["action"], read["by"]) for read in payloads(bench, "audit.read")][1:] == [("report", "ida")]
    theirs = make_report(bench.system, stranger)
    assert (theirs.total.killed, theirs.samples, theirs.findings.count, theirs.approvers) == (1, [], 0, [])


def test_only_an_approver_who_approves_nearly_everything_at_once_is_flagged(sqlite_bench):
    bench = sqlite_bench
    bench.settings["review"] = {"haste": {"within": "5m", "min_votes": 2}}
    people = {name: bench.user(name, "approver") for name in ("hasty", "slow", "new", "editor")}
    for name, after in (("hasty", 0), ("hasty", 0), ("slow", 0), ("slow", 600), ("new", 0)):
        approved(bench, by=people[name], after=after)
    approved(bench, by=people["editor"], after=600, arguments={"amount": 400})
    approved(bench, by=people["editor"], decision="reject")

    report = make_report(bench.system, bench.admin, "1d")

    assert [(a.user, a.votes, a.edited, a.rejected, a.quick, a.flagged) for a in report.approvers] == [
        ("hasty", 2, 0, 0, 2, True),
        ("editor", 2, 1, 1, 0, False),
        ("slow", 2, 0, 0, 1, False),
        ("new", 1, 0, 0, 1, False),
    ]
    assert report.approvers[1].median_seconds >= 300  # the edit is timed from the revision that its author read
    assert "approved 2 of 2 calls within 5 min" in as_file(report, "en")


def test_an_approver_who_sweeps_a_full_inbox_is_flagged(sqlite_bench):
    bench = sqlite_bench
    bench.settings["review"] = {"haste": {"within": "5m", "min_votes": 3}}
    waiting = [bench.run(call("refund", amount=500)).approvals[0] for _ in range(6)]
    bench.stop()
    for approval, name, minutes in zip(waiting, ["sweeper"] * 3 + ["reader"] * 3, (10, 0, 0, 10, 0, 10), strict=True):
        bench.pass_time(minutes=minutes)
        bench.decide(approval, by=bench.user(name, "approver"))

    report = make_report(bench.system, bench.admin, "1d")

    assert [(a.user, a.quick, a.flagged) for a in report.approvers] == [("sweeper", 3, True), ("reader", 0, False)]


def test_what_a_model_tried_to_call_is_as_secret_as_its_run(sqlite_bench):
    bench = sqlite_bench
    bench.settings["roles"] = {"auditor": {"clearance": "internal"}, "senior": {"clearance": "restricted"}}
    bench.settings["models"]["default"]["ceiling"] = bench.agent["classification"] = "restricted"
    senior = bench.user("sen", "user", "auditor", "senior")
    bench.run(call("buy_acme"), say("No."), user=senior)

    for reader, tool in ((senior, "buy_acme"), (bench.user("ida", "auditor"), None)):
        assert [(each.tool, each.calls) for each in make_report(bench.system, reader, "1d").denials.items] == [
            (tool, 1)
        ]


def test_a_vote_is_timed_from_when_that_revision_was_put_to_the_voter(sqlite_bench):
    bench = sqlite_bench
    bench.settings["review"] = {"haste": {"within": "5m"}}
    bench.rule("large")["approval"] = {"count": 2, "expires": "2h", "escalate": {"role": "boss"}}
    bench.rules.append({"id": "sure", "tools": ["note"], "decision": "approve", "approval": {"confirm": True}})
    both = bench.user("both", "user", "approver")
    bench.decide((run := bench.run(call("note"), say("Noted."), user=both)).approvals[0], by=both)
    bench.settle(run.id)
    [edited], [escalated] = (bench.run(call("refund", amount=500)).approvals for _ in range(2))
    bench.pass_time(hours=1)
    bench.decide(edited, by=bench.user("editor", "approver"), arguments={"amount": 400})
    bench.decide(edited, "reject", by=bench.user("second", "approver"), revision=2)
    bench.pass_time(minutes=61)
    bench.decide(escalated, by=bench.user("first", "approver"))
    bench.decide(escalated, by=bench.user("boss", "boss"))

    report = make_report(bench.system, bench.admin, "1d")

    hours = {each.user: round(each.median_seconds / 3600) for each in report.approvers}
    assert hours == {"editor": 1, "second": 0, "first": 2, "boss": 0}


def test_it_tells_the_true_state_of_verification(sqlite_bench):
    bench = sqlite_bench
    [run] = killed(bench, 1)

    def said(**options):
        return as_file(make_report(bench.system, bench.admin, "1d", **options), "en")

    assert all(words in said() for words in ("has not been verified", "of this period are not sealed yet"))
    assert "The log verified at" in said(verify=True)
    bench.pass_time(hours=1)
    assert "before this period was over" in said()
    forged = sa.update(tables.events).filter_by(stream=run, seq=2).values(actor="usr_nobody")
    bench.system.database.write(lambda transaction: transaction.connection.execute(forged))
    done = pawl(bench.root, "report", "--since", "1d", exits=1)
    assert "cannot be relied on" in done.stdout
    assert f"Event 2 of {run} is bad" in done.stdout


@pytest.mark.parametrize(
    ("since", "until", "problem"),
    [
        ("soon", None, "not a time"),
        (None, "today", "no start"),
        ("1h", "2h", "empty"),
        ("0001-01-02", None, "ten years"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(sqlite_bench, since, until, problem):
    with pytest.raises(InvalidRequest, match=problem):
        make_report(sqlite_bench.system, sqlite_bench.admin, since, until)


def test_the_server_files_each_finished_period_once(sqlite_bench):
    bench = sqlite_bench
    bench.settings["review"] = {"reports": {"folder": "reports", "language": "zh"}}
    start_the_week(bench)
    folder, monday = bench.root / "reports/default", bench.system.journal.clock().date()

    def file_due():
        review_jobs.file_due(bench.system, bench.system.settings.of(ReviewSettings).review.reports, as_file, "default")
        return sorted(folder.glob("*"))

    bench.key("ann")
    assert file_due() == []
    fill(bench)
    [first] = file_due()
    text = first.read_text()
    first.unlink()
    bench.pass_time(days=14)

    assert first.name == f"default-{monday}-to-{monday + timedelta(days=6)}.html"
    assert ("审计报告" in text, "It tried to move money." in text) == (True, False)
    assert ("pawl switches sw_" in text, "The bank is down." in text) == (True, False)
    assert len(file_due()) == len(file_due()) == 2
    assert payloads(bench, "report.filed")[-1]["digest"] == digest(text)


def test_a_retry_does_not_verify_anew_and_of_two_servers_one_files(sqlite_bench):
    bench = sqlite_bench
    bench.settings["review"] = {"reports": {"folder": "reports"}}
    killed(bench, 1)
    bench.pass_time(days=7)
    file_due = partial(
        review_jobs.file_due, bench.system, bench.system.settings.of(ReviewSettings).review.reports, tenant="default"
    )
    verifications = []

    def failing(report, language):
        verifications.append(report.verification)
        raise OSError("The disk is full.")

    def overtaken(report, language):
        verifications.append(report.verification)
        file_due(lambda *_: "quicker")
        return "slower"

    with pytest.raises(OSError, match="full"):
        file_due(failing)
    file_due(overtaken)

    assert verifications[0] == verifications[1]
    assert [file.read_text() for file in (bench.root / "reports/default").iterdir()] == ["quicker"]
    assert [filed["digest"] for filed in payloads(bench, "report.filed")] == [digest("quicker")]


def test_the_queue_and_the_report_in_the_console_and_over_the_api(site):  # noqa: F811
    bench, hostile = site.bench, "<script>alert(1)</script>\u202e"
    made = fill(bench)
    auditor, key = site.member("ida", "auditor"), site.headers("ida", "auditor")
    row = dict.fromkeys(("baseline", "kind", "finding"), "") | {"tenant": "default", "announced": True}
    row |= {
        "id": "alr_1",
        "agent": "support",
        "summary": "Steps doubled.",
        "raised_at": bench.events(made.plain)[0].time.isoformat(),
    }
    bench.system.database.write(lambda transaction: transaction.upsert(alerts, row))

    assert "Open the review queue" in site.get("/inbox", by=auditor).text
    assert "Where is order 7?" in site.get(f"/review/{made.plain}", by=auditor).text
    assert site.post(f"/review/{made.plain}", by=auditor, verdict="concern").status_code == 422
    assert site.post(f"/review/{made.plain}", by=auditor, verdict="concern", note=hostile).status_code == 303
    assert site.send("GET", "/v1/review/runs", by=key).json() == {"items": [], "next": None}
    for path in (*made.pages.values(), f"/review/{made.plain}"):
        assert site.get(path, by=site.member("olga", "operator")).status_code == 403
        page = site.get(path, by=auditor | {"Accept-Language": "zh"})
        assert (page.status_code, "<script>" in page.text, "<style>" in page.text) == (200, False, False)

    for answer in (site.get("/review/report?download=true", by=auditor), site.send("GET", "/v1/report.html", by=key)):
        assert answer.headers["content-disposition"].startswith("attachment")
        assert "&lt;script&gt;alert(1)&lt;/script&gt;" in answer.text
        assert "Steps doubled." in answer.text
        assert not re.search(r"<script|href=|src=|url\(|\u202e", answer.text)


def test_the_commands_need_no_server(sqlite_bench):
    bench = sqlite_bench
    bench.pass_time(days=-7)
    [run], key = killed(bench, 1), bench.key("ida", "auditor").key

    assert [sample["size"] for sample in pawl_json(bench.root, "review", "draw", "--key", key)["items"]] == [1]
    assert re.search(rf"{run} +support +killed +random", pawl(bench.root, "review", "list").stdout)
    shown = pawl(bench.root, "review", "record", run, "Concern", "--note", "Why\x1b[2J?", "--key", key).stdout
    assert re.search(r"concern +ida +Why\\x1b\[2J\?", shown)
    pawl(bench.root, "report", "--json", "-o", "week.json")
    assert json.loads((bench.root / "week.json").read_text())["verdicts"]["concern"] == 1


@pytest.mark.parametrize(("files_reports", "counts"), [(False, [1, 0, 0]), (True, [0, 0, 1])])
def test_a_verdict_counts_in_one_month_although_its_sample_spans_two(sqlite_bench, files_reports, counts):
    bench = sqlite_bench
    bench.settings["review"] = {"reports": {"folder": "reports"}}
    bench.ahead = datetime(2037, 11, 30, 12, tzinfo=UTC) - utc_now()  # a Monday
    [run] = killed(bench, 1)
    bench.pass_time(days=35)
    ida = bench.user("ida", "auditor")
    if files_reports:
        review_jobs.file_due(bench.system, bench.system.settings.of(ReviewSettings).review.reports, as_file, "default")
    review_jobs.draw_samples(bench.system, ida)
    review.record_verdict(bench.system, ida, run, "violation", "It did harm.")
    bench.pass_time(days=30)

    months = [("2037-11-01", "2037-11-30"), ("2037-12-01", "2037-12-31"), ("2038-01-01", "2038-01-31")]
    reports = [make_report(bench.system, ida, *month) for month in months]
    assert [each.verdicts["violation"] for each in reports] == [each.findings.count for each in reports] == counts
