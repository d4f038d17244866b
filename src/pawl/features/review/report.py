"""The periodic report: what happened in a tenant, and how far its record can be relied on. It quotes no run."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from importlib import resources
from itertools import groupby
from operator import attrgetter
from typing import Generic, NamedTuple, Self, TypeVar, get_args
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from markupsafe import Markup

from pawl.audit.chain import Entry
from pawl.audit.event_store import EventQuery
from pawl.audit.events import AuditRead
from pawl.audit.journal import Journal
from pawl.audit.run_store import RunQuery
from pawl.audit.statistics import count_by_tool, outcomes_between
from pawl.console.language import Language
from pawl.console.rendering import environment
from pawl.domain.approvals import roles_asked
from pawl.domain.classification import Classification, up_to
from pawl.domain.errors import InvalidRequest
from pawl.domain.events import ApprovalEdited, ApprovalEscalated, ApprovalRequested, ApprovalVoted, RunEnded
from pawl.domain.run import ENDED
from pawl.domain.switches import Switch
from pawl.domain.users import KERNEL, User
from pawl.domain.values import Frozen, stamp
from pawl.features.audit import verification as assurance
from pawl.features.baselines.queries import alerts_between
from pawl.features.overview.service import Figures, figures_of
from pawl.features.review import queries
from pawl.features.review.config import Haste, ReviewSettings
from pawl.features.review.events import ReportFiled, Verdict
from pawl.features.review.periods import Calendar, Period
from pawl.features.review.service import Review, Sample, read_reviews, read_samples
from pawl.gateway.identity.access import Access
from pawl.gateway.inputs import parse_moment
from pawl.runtime import switch_store
from pawl.runtime.system import System
from pawl.workspace.settings import Settings

T = TypeVar("T")

LISTED = 100
MAX_DAYS = 3660
_BY_THE_DAY = timedelta(days=45)
_TYPES = [kind.type for kind in (ApprovalRequested, ApprovalEscalated, ApprovalEdited, ApprovalVoted)]
_BURST = 3
"""How many votes in quick succession by one approver make them count as hasty. Two may have been read together."""


class Listed(Frozen, Generic[T]):
    """The start of a long list, with its full length."""

    items: list[T]
    """The first hundred items of a list that is too long for the report to show whole."""
    count: int


class Activity(Frozen):
    """How many of an agent's runs ended in each way, and the tokens that they used."""

    agent: str
    succeeded: int = 0
    failed: int = 0
    killed: int = 0
    tokens: int = 0


class Denials(Frozen):
    agent: str
    tool: str | None
    """The tool's name. Null if the model wrote an invalid one, or the reader is not cleared for the runs."""
    calls: int
    runs: int


class ReportedAlert(Frozen):
    id: str
    agent: str
    summary: str
    raised_at: datetime
    acknowledged_by: str | None
    recovered_at: datetime | None


class Approver(Frozen):
    """How one approver voted in a period, and how quickly."""

    user: str
    votes: int
    approved: int
    """How many tool calls this approver approved without editing their arguments."""
    edited: int
    rejected: int
    quick: int
    """How many of this approver's approvals came within `review.haste.within` of the request, or in a rapid series."""
    median_seconds: float
    """The median time that the approver took to vote."""
    flagged: bool
    """Whether this person approved so many calls so quickly that they pass the thresholds in `review.haste`."""


class ReviewReport(Frozen):
    """The auditors' report on a tenant for one period: runs, denials, approvals, kill switches, alerts and verdicts."""

    tenant: str
    since: datetime
    until: datetime
    timezone: str
    made_at: datetime
    made_by: str | None
    """The user who asked for the report, or null if the server filed it."""
    total: Figures
    intervals: list[Figures]
    """Run and approval statistics for each day or, in a long period, each month."""
    erased: int
    """The number of the period's runs that have been erased. No other figure counts them."""
    agents: list[Activity]
    denials: Listed[Denials]
    approvers: list[Approver]
    haste: Haste
    switches: Listed[Switch]
    """The kill, pause and supervise switches that were on at any time in the period."""
    alerts: Listed[ReportedAlert]
    samples: list[Sample]
    verdicts: dict[Verdict, int]
    """How many runs auditors currently judge sound, a concern or a violation.

    A verdict given after its run's period was reported counts in the period in which it was given.
    """
    findings: Listed[Review]
    """The period's verdicts in which auditors found a concern or a violation, including those since replaced."""
    unreviewed: int
    """The number of sampled runs, from any period, that wait for a verdict."""
    seal: assurance.Seal
    unsealed: int
    """How many of the period's events are not yet covered by a signed root of the audit log's Merkle tree."""
    verification: assurance.Verification | None
    """The last verification of the audit log, or null if this process has made none."""

    @property
    def last_moment(self) -> datetime:
        return self.until - timedelta(microseconds=1)

    @property
    def by_month(self) -> bool:
        return self.until - self.since > _BY_THE_DAY

    @property
    def file_name(self) -> str:
        first, last = (moment.astimezone(ZoneInfo(self.timezone)).date() for moment in (self.since, self.last_moment))
        return f"{self.tenant}-{first}-to-{last}.html"

    def without_notes(self) -> Self:
        """Return the report without free text, for a file that access control and erasure cannot reach."""
        findings = [review.model_copy(update={"note": None}) for review in self.findings.items]
        switches = [switch.model_copy(update={"reason": ""}) for switch in self.switches.items]
        return self.model_copy(
            update={
                "findings": self.findings.model_copy(update={"items": findings}),
                "switches": self.switches.model_copy(update={"items": switches}),
            }
        )


def make_report(
    system: System, caller: User, since: str | None = None, until: str | None = None, *, verify: bool = False
) -> ReviewReport:
    """Report on a period, by default the last finished one. The request is recorded before anything is read."""
    system.access.require(caller, "read the audit log")
    period = _period(system.journal, system.settings, since, until)
    event = AuditRead(action="report", query={"since": stamp(period.since), "until": stamp(period.until)}, by=caller.id)
    system.database.write(lambda transaction: system.gateway.administer(transaction, caller, event))
    if verify:
        await_verification(system, caller)
    return gather(system, caller, period)


def await_verification(system: System, caller: User) -> None:
    verification: assurance.Verification | None = assurance.start_verification(system, caller)
    while verification and verification.state == "running":
        time.sleep(0.02)
        verification = assurance.last_verification(system, caller)


def gather(system: System, caller: User, period: Period) -> ReviewReport:
    """Collect the report on a period. It does not record that the report was read."""
    tenant, settings, now = caller.tenant, system.settings, system.journal.clock()
    since, until = map(stamp, period)
    seal, verification = assurance.get_seal(system, caller), assurance.last_verification(system, caller)
    sampled = queries.samples_overlapping(tenant, since, until)
    with system.database.read() as connection:
        judged = _reviews_of(system.access, connection, caller, period)
        standing = Counter(review.verdict for review in judged if not review.superseded)
        total, *intervals = _tally(connection, tenant, period, ZoneInfo(settings.timezone))
        return ReviewReport(
            tenant=tenant,
            **period._asdict(),
            timezone=settings.timezone,
            made_at=now,
            made_by=None if caller.actor == KERNEL else caller.id,
            total=total,
            intervals=intervals,
            erased=EventQuery(tenant, [RunEnded.type], since=since, until=until, erased=True).count(connection),
            agents=_agents(connection, tenant, period),
            denials=_listed(_denials(connection, tenant, period, system.access.clearance(caller))),
            approvers=read_approvers(connection, tenant, period, settings.of(ReviewSettings).review.haste),
            haste=settings.of(ReviewSettings).review.haste,
            switches=_listed(switch_store.switches_during(connection, tenant, *period)),
            alerts=_listed([ReportedAlert(**row._mapping) for row in alerts_between(connection, tenant, *period)]),
            samples=read_samples(connection, sampled),
            verdicts={verdict: standing[verdict] for verdict in get_args(Verdict)},
            findings=_listed([review for review in judged if review.verdict != "sound"]),
            unreviewed=queries.count_waiting(connection, tenant),
            seal=seal,
            unsealed=EventQuery(tenant, since=since, until=until, unsealed=True).count(connection),
            verification=verification,
        )


def _reviews_of(access: Access, connection: sa.Connection, caller: User, period: Period) -> list[Review]:
    """Return the auditors' verdicts that belong in a period's report. Each belongs in exactly one.

    A verdict counts in the period in which its run ended or, if that period's report was already filed, in the period
    in which the verdict was given.
    """
    recent = queries.reviews_since(caller.tenant, period.since)
    ends = EventQuery(caller.tenant, [RunEnded.type], among=queries.reviewed_runs(recent))
    ended_at = {entry.stream: entry.moment for entry in ends.iterate(connection)}
    filings = EventQuery(caller.tenant, [ReportFiled.type]).entries(connection)
    filed = [(entry.moment, entry.read(ReportFiled).until) for entry in filings]

    def counted_at(review: Review) -> datetime:
        ended = ended_at.get(review.run_id, review.reviewed_at)
        is_late = any(filed_at <= review.reviewed_at and ended < until for filed_at, until in filed)
        return review.reviewed_at if is_late else ended

    found = read_reviews(access, connection, caller, recent)
    return [review for review in found if period.since <= counted_at(review) < period.until]


def _period(journal: Journal, settings: Settings, since: str | None, until: str | None) -> Period:
    now, calendar = journal.clock(), Calendar.of(settings)
    if not since:
        if until:
            raise InvalidRequest("The period has an end and no start. Give 'since' too.", code="value_required")
        return calendar.before(now)
    start = parse_moment(since, now, calendar.zone)
    end = min(parse_moment(until, now, calendar.zone, end=True), now) if until else now
    if start >= end:
        message = f"The period from {stamp(start)} until {stamp(end)} is empty. Start it earlier."
        raise InvalidRequest(message, code="empty_period")
    if (end - start).days > MAX_DAYS or start.year < 1970:
        raise InvalidRequest("A report covers at most ten years, from 1970 on. Start it later.", code="out_of_range")
    return Period(start, end)


def _listed(items: list[T]) -> Listed[T]:
    return Listed(items=items[:LISTED], count=len(items))


def _tally(connection: sa.Connection, tenant: str, period: Period, zone: ZoneInfo) -> list[Figures]:
    """Return run and approval statistics for a whole period, followed by those for each of its days or months."""
    spans = list(Calendar("day" if period.until - period.since <= _BY_THE_DAY else "month", zone).split(*period))
    parts = outcomes_between(connection, tenant, None, [stamp(period.since), *(stamp(span.until) for span in spans)])
    all_counts = sum((counts for counts, _ in parts), Counter[str]())
    all_waits = [ms for _, waits in parts for ms in waits]
    each = (figures_of(*span, *part) for span, part in zip(spans, parts, strict=True))
    return [figures_of(*period, all_counts, all_waits), *each]


def _agents(connection: sa.Connection, tenant: str, period: Period) -> list[Activity]:
    ended = RunQuery(tenant, statuses=ENDED, ended_between=(stamp(period.since), stamp(period.until)))
    counts: dict[str, Counter[str]] = {}
    for (name, status), count, tokens in ended.totals_by(connection, "agent", "status"):
        counts.setdefault(name, Counter()).update({status: count, "tokens": tokens})
    return [Activity(agent=name, **counts[name]) for name in sorted(counts)]


def _denials(connection: sa.Connection, tenant: str, period: Period, clearance: Classification) -> list[Denials]:
    """Count denied calls by agent and tool. A model wrote the tool names, so runs above `clearance` hide them."""
    denied = EventQuery(tenant, decision="deny", since=stamp(period.since), until=stamp(period.until))
    return [Denials(**each._asdict()) for each in count_by_tool(connection, denied, up_to(clearance))]


class _Vote(NamedTuple):
    by: str
    time: datetime
    decision: str
    """What the approver did with the tool call: approve, edit or reject."""
    seconds: float


def read_approvers(connection: sa.Connection, tenant: str, period: Period, haste: Haste) -> list[Approver]:
    """Summarise each approver's votes in a period, flagged ones first. Confirming one's own call is left out."""
    voted = EventQuery(tenant, [ApprovalVoted.type], since=stamp(period.since), until=stamp(period.until)).stream_ids()
    requesters = {run.id: run.actor for run in RunQuery(tenant, among=voted).records(connection)}
    entries = EventQuery(tenant, _TYPES, among=voted).iterate(connection)
    by_user: dict[str, list[_Vote]] = defaultdict(list)
    for run_id, of_run in groupby(entries, key=attrgetter("stream")):
        if run_id not in requesters:  # it has been erased
            continue
        for vote in _votes(of_run, requesters[run_id]):
            if period.since <= vote.time < period.until:
                by_user[vote.by].append(vote)
    approvers = (_summary(user, cast, haste) for user, cast in by_user.items())
    return sorted(approvers, key=lambda approver: (not approver.flagged, -approver.votes, approver.user))


def _votes(entries: Iterable[Entry], requester: str) -> Iterator[_Vote]:
    """Yield a run's votes, each with its delay since the voter was last asked about that revision of the approval."""
    asked: dict[tuple[str, int], dict[str, datetime]] = defaultdict(dict)
    asked_anew: dict[tuple[str, int, str], datetime] = {}
    revisions: dict[str, int] = {}
    editing: set[str] = set()
    for entry in entries:
        event, time = entry.event(), entry.moment
        if isinstance(event, ApprovalRequested):
            revisions[event.approval] = event.revision
            asked_anew |= {(event.approval, event.revision, actor): time for actor in event.lapsed_votes}
        match event:
            case ApprovalRequested() | ApprovalEscalated():
                for role in (role for need in event.requirements for role in roles_asked(need)):
                    asked[event.approval, revisions[event.approval]].setdefault(role, time)
            case ApprovalEdited():
                editing.add(event.approval)
            case ApprovalVoted():
                # An edit makes a revision and votes on it in one commit. What its author read is the one before.
                edited = event.approval in editing
                editing.discard(event.approval)
                read = (event.approval, event.revision - edited)
                since = [when for role, when in asked[read].items() if role in event.roles]
                if since and entry.actor != requester:
                    seconds = max(0, (time - asked_anew.get((*read, entry.actor), min(since))).total_seconds())
                    yield _Vote(event.by, time, "edit" if edited else event.decision, seconds)


def _bursts(votes: list[_Vote], gap: float) -> list[list[_Vote]]:
    """Group votes so that each came within `gap` seconds of the one before."""
    bursts: list[list[_Vote]] = []
    for vote in sorted(votes, key=lambda vote: vote.time):
        if not bursts or (vote.time - bursts[-1][-1].time).total_seconds() > gap:
            bursts.append([])
        bursts[-1].append(vote)
    return bursts


def _summary(user: str, votes: list[_Vote], haste: Haste) -> Approver:
    decisions = [vote.decision for vote in votes]
    quick = sum(
        vote.decision == "approve" and (vote.seconds <= haste.within or len(burst) >= _BURST)
        for burst in _bursts(votes, haste.within)
        for vote in burst
    )
    return Approver(
        user=user,
        votes=len(votes),
        approved=decisions.count("approve"),
        edited=decisions.count("edit"),
        rejected=decisions.count("reject"),
        quick=quick,
        median_seconds=statistics.median(vote.seconds for vote in votes),
        flagged=len(votes) >= haste.min_votes and quick / len(votes) >= haste.share,
    )


def as_file(report: ReviewReport, language: Language) -> str:
    """Return the report as one HTML document, which loads nothing else and has no script."""
    style = Markup((resources.files("pawl.features.review") / "static" / "report.css").read_text("utf-8"))
    return environment(language, report.timezone).get_template("report.html").render(report=report, style=style)
