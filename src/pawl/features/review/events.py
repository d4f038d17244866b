"""The events of sampling runs, reviewing them and filing reports."""

from datetime import datetime
from typing import Literal, TypeAlias

from pawl.audit.admin_events import AdminEvent, RowChange
from pawl.audit.chain import Entry
from pawl.audit.projections import spaced
from pawl.domain.values import stamp
from pawl.features.review import tables

Verdict: TypeAlias = Literal["sound", "concern", "violation"]


Ground: TypeAlias = Literal["random", "outlier", "doubt", "takeover", "edit", "denial", "rejection"]


class SampleDrawn(AdminEvent):
    """A period's runs were sampled for review. A `sample.picked` for each run follows in the same commit."""

    type = "sample.drawn"
    table = tables.draws
    sample: str
    since: datetime
    until: datetime
    population: int
    """How many runs finished in the period, from which the sample for auditors was picked."""
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.sample,
            tenant=entry.tenant,
            population=self.population,
            since=stamp(self.since),
            until=stamp(self.until),
            drawn_at=entry.time,
        )


class RunPicked(AdminEvent):
    """A run was picked for the auditors' sample."""

    type = "sample.picked"
    table = tables.picks
    sample: str
    run: str
    grounds: tuple[Ground, ...]
    outlier: str = ""
    """If the run was picked for review as an outlier, how it differs from its agent's other runs."""

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.run,
            tenant=entry.tenant,
            sample=self.sample,
            outlier=self.outlier,
            grounds=spaced(list(self.grounds)),
        )


class RunReviewed(AdminEvent):
    """An auditor gave a verdict on a run, replacing earlier ones. The comment is in the run's `review.noted` event."""

    type = "review.recorded"
    table = tables.reviews
    review: str
    run: str
    verdict: Verdict
    by: str

    def project(self, entry: Entry) -> RowChange:
        return RowChange.insert(
            id=self.review,
            tenant=entry.tenant,
            run_id=self.run,
            seq=entry.seq,
            verdict=self.verdict,
            reviewed_by=self.by,
            reviewed_at=entry.time,
        )


class ReportFiled(AdminEvent):
    """A server wrote the auditors' report on a period to the configured folder."""

    type = "report.filed"
    since: datetime
    until: datetime
    file: str
    digest: str
    """The SHA-256 of the report's HTML file."""
