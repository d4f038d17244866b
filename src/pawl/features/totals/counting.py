"""Working out from the journal how much each past tool call adds towards the policy's cumulative limits."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cache, partial

import sqlalchemy as sa

from pawl.audit.admin_events import admin_stream
from pawl.audit.event_store import EventQuery
from pawl.audit.events import Restored
from pawl.audit.journal import read_entries
from pawl.audit.run_store import RunQuery
from pawl.domain.events import CallDecided, CallFinished, CallStarted, RunCreated
from pawl.domain.fold import begin, fold
from pawl.domain.run import UNFINISHED, Run
from pawl.domain.run_ids import root_of
from pawl.domain.tools import names_of
from pawl.features.policy.reevaluate import RecordedContext
from pawl.features.totals.renames import CallLabels, Renames, relabelled
from pawl.gateway.masking.vault_keys import VaultKeys
from pawl.kernel.facts import CallFacts
from pawl.policies.policy import Policy, RuleResult
from pawl.runtime.totals import RESTORE, RunningTotal, TotalEntry, party_meter, shared_meter, window_start
from pawl.workspace.model import Workspace


class CallCounter:
    """Works out how much each of a tenant's past tool calls adds towards some rules' cumulative limits.

    A call that may count, and whose amount cannot be worked out, gives an entry of the kind `unknown`. A call also
    counts under each name and effect that its tool and agent have had since, or will have in the `upcoming` workspace.
    """

    def __init__(
        self,
        context: RecordedContext,
        keys: VaultKeys,
        tenant: str,
        totals: Sequence[RunningTotal],
        now: datetime,
        upcoming: Workspace | None = None,
    ) -> None:
        self._context, self._connection, self._keys, self._tenant = context, context.connection, keys, tenant
        self._totals = {total.rule.id: total for total in totals}
        self._policy = Policy([total.rule_for_past_calls for total in totals], "")
        self._starts = {total.id: window_start(now, total.seconds) for total in totals}
        any_per_run = any(total.total.is_per_run for total in totals)
        self.unfinished = unfinished_runs(self._connection, tenant) if any_per_run else {}
        oldest_run = min(self.unfinished.values(), default="~")
        starts = (max(self._starts[total.id], oldest_run if total.total.is_per_run else "") for total in totals)
        self._earliest = min(starts, default="~")
        self._renames = Renames(self._connection, self._earliest, upcoming)
        self.heads: dict[str, int] = {}
        """How many events each run had when its calls were added up, by run id, to detect new ones."""
        self.partly_erased: set[str] = set()
        """The runs whose amounts may be unknowable, as their payloads, values or a tool's definition are gone."""

    def runs_with_calls(self, since: str = "") -> set[str]:
        """Return the ids of the runs that started a tool call which may count towards one of the cumulative limits."""
        rows = EventQuery(self._tenant, [CallStarted.type], since=max(since, self._earliest)).tools(self._connection)
        interested = cache(self._totals_about)
        return {run_id for run_id, tool in rows if any(self._matters(total, run_id) for total in interested(tool))}

    def count_run(self, run_id: str) -> list[TotalEntry]:
        """Return the amounts that one run's tool calls add towards the rules' cumulative limits, from its events."""
        events = read_entries(self._connection, run_id)
        self.heads[run_id] = len(events)
        if any(event.payload is None for event in events):
            self.partly_erased.add(run_id)
            starts = [event for event in events if event.type == CallStarted.type]
            found = [self._unknown(t, run_id, f"#{e.seq}", e.time) for t in self._totals.values() for e in starts]
            return [entry for entry in found if entry]
        values, created = self._context.values([run_id])[run_id], events[0].event()
        assert isinstance(created, RunCreated)
        if values.gone:
            self.partly_erased.add(run_id)
        run = begin(run_id, created, events[0].moment)
        judged: dict[str, list[tuple[RuleResult, bool]] | None] = {}
        reserved: dict[str, list[TotalEntry]] = {}
        last = max((each.seq for each in events if each.type in (CallStarted.type, CallFinished.type)), default=0)
        for recorded in events[1:]:
            if recorded.seq > last and run.open_calls.keys().isdisjoint(reserved):
                break  # nothing later can add an amount or give one back
            event = recorded.event()
            if isinstance(event, CallDecided) and event.decision == "allow" and self._totals_about(event.tool):
                facts = self._context.facts(run, event, recorded.moment, values, lambda _: Decimal(0))
                judged[event.call] = self._try_rules(facts, recorded.time) if facts else None
            elif isinstance(event, CallStarted) and event.call in judged:
                own = self._entries(run, event, recorded.time, judged[event.call])
                reserved[event.call] = list({each.key: each for each in own}.values())
            fold(run, event, recorded.moment, recorded.actor)
        return [entry for call, own in reserved.items() if run.calls[call].counts_towards_totals for entry in own]

    def count_restores(self) -> list[TotalEntry]:
        """Return an "amount unknown" entry for each restore from backup within a cumulative limit's time window.

        The calls made after the backup are lost, and may have counted towards the limit.
        """
        stream, found = admin_stream(self._tenant), []
        for restore in EventQuery(self._tenant, [Restored.type]).entries(self._connection):
            for total in self._totals.values():
                runs = [top for top, began in self.unfinished.items() if began < restore.time]
                for run_id in runs if total.total.is_per_run else [stream]:
                    found.append(self._unknown(total, run_id, f"{RESTORE} {restore.seq}", restore.time))
        return [entry for entry in found if entry]

    def _try_rules(self, facts: CallFacts, time: str) -> list[tuple[RuleResult, bool]]:
        """Apply the rules with cumulative limits to a past call, under each name its tool and agent have had since.

        Each result is paired with whether the rule adds up a masked value, in which case the sum must not be shown.
        """
        later = self._renames.later_labels(CallLabels(facts.agent, facts.callers, facts.tool, facts.effect), time)
        trials = [*self._policy.judge(facts).results]
        trials += [trial for labels in later for trial in self._policy.judge(relabelled(facts, labels)).results]
        return [(trial, facts.sums_masked_value(trial.rule)) for trial in trials]

    def _entries(
        self, run: Run, started: CallStarted, time: str, trials: list[tuple[RuleResult, bool]] | None
    ) -> Iterator[TotalEntry]:
        """Yield what a call attempt adds towards cumulative limits. `trials` is None if its tool is not known."""
        unknown = partial(self._unknown, run_id=run.id, call=started.call, time=time)
        if trials is None:
            self.partly_erased.add(run.id)
            rules = self._policy.covering(run.created.agent, run.calls[started.call].tool, started.effect, run.callers)
            yield from filter(None, (unknown(self._totals[rule.id]) for rule in rules))
        for trial, is_masked in trials or ():
            total, charge = self._totals[trial.rule.id], trial.charge
            if trial.error and (entry := unknown(total)):
                yield entry
            elif charge and self._is_within(total, run.id, time):
                meter = party_meter(self._keys, self._tenant, total.id, charge.parties)
                yield TotalEntry(
                    run.id, started.call, meter, self._tenant, time, "call", total.id, charge.parts, is_masked
                )

    def _unknown(self, total: RunningTotal, run_id: str, call: str, time: str) -> TotalEntry | None:
        if not self._is_within(total, run_id, time):
            return None
        meter = shared_meter(self._keys, self._tenant, total.id, root_of(run_id) if total.total.is_per_run else None)
        return TotalEntry(run_id, call, meter, self._tenant, time, "unknown", total.id)

    def _is_within(self, total: RunningTotal, run_id: str, time: str) -> bool:
        return time > self._starts[total.id] and self._matters(total, run_id)

    def _matters(self, total: RunningTotal, run_id: str) -> bool:
        return not total.total.is_per_run or root_of(run_id) in self.unfinished

    def _totals_about(self, tool: str | None) -> list[RunningTotal]:
        """Return the cumulative limits that may cover a tool's calls. For an erased call (None), all may."""
        names = {name for each in self._renames.names_of_tool(tool) for name in names_of(each)} if tool else set()
        filters = ((total, total.rule_for_past_calls.tools) for total in self._totals.values())
        return [total for total, tools in filters if not (tool and tools) or not names.isdisjoint(tools)]


def unfinished_runs(connection: sa.Connection, tenant: str) -> dict[str, str]:
    """Return when each unfinished top-level run began, by id. Only these can still reach a per-run cumulative limit."""
    unfinished = RunQuery(tenant, statuses=UNFINISHED).records(connection)
    return {run.id: run.created_at for run in unfinished if run.id == root_of(run.id)}
