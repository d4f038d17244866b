"""Explaining policy's decision on a recorded or a hypothetical call, rule by rule."""

from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Literal

from pawl.audit.chain import Entry
from pawl.audit.journal import read_entries, replay
from pawl.domain.errors import InvalidRequest, NotFound, suggest
from pawl.domain.events import ApprovalEdited, ApprovalRequested, CallDecided, Decision, Requirement
from pawl.domain.run import Run
from pawl.domain.users import DEFAULT_TENANT, User
from pawl.domain.values import Frozen, JsonObject, utc_now
from pawl.domain.views import RequirementView
from pawl.features.policy.reevaluate import (
    STRICTNESS,
    DecisionHistory,
    PolicyEvaluator,
    RecordedContext,
    is_decided,
    open_evaluator,
    undecidable_rules,
    with_values,
)
from pawl.features.policy.synthetic_calls import asked_in, facts_of
from pawl.gateway import inputs
from pawl.gateway.identity.access import Access
from pawl.gateway.visibility import require_readable
from pawl.kernel.approvals import requirements_of, with_resolved_routes
from pawl.kernel.arguments import Refused
from pawl.kernel.facts import CallFacts
from pawl.policies.facts import UNKNOWN_TOTAL, Charge
from pawl.policies.policy import Ruling
from pawl.policies.trace import RuleAccount, trace_rules
from pawl.runtime.system import System
from pawl.workspace.cases import Situation
from pawl.workspace.documents import ConfigError, Source, YamlDocument
from pawl.workspace.loader import load_offline
from pawl.workspace.model import Workspace
from pawl.workspace.sections.opa import OPA_RULE

Caveat = Literal["refused", "erased", "no_tool", "todays_tool", "short_totals"]


class Recorded(Frozen):
    """One recorded policy decision on a call. A call can have several, as it is evaluated again after an approval."""

    seq: int
    time: datetime
    decision: Decision
    reason: str
    after_approval: bool
    """Whether the call was allowed because approvers had agreed."""


class Explanation(Frozen):
    """Policy's decision on a call, and how each rule contributed to it."""

    tool: str
    agent: str | None = None
    arguments: JsonObject
    """The call's arguments, which are masked for a recorded call."""
    decision: Decision | None = None
    """Policy's decision. Absent if it depends on an erased value, or on a tool whose definition is gone."""
    reason: str = ""
    shadow_decision: Decision | None = None
    """What the policy would decide if shadow (log-only) rules were enforced, where that differs."""
    policy_version: str | None = None
    rules: list[RuleAccount] = []
    asks: list[RequirementView] = []
    """Who must approve the call. For a past call explained under the policy of its time, who was actually asked."""
    caveats: list[Caveat] = []
    """Why the explanation may be incomplete.

    `refused`: the call never reached policy. `erased`: a rule needs an erased value. `no_tool` and `todays_tool`: the
    tool cannot be rebuilt as it was. `short_totals`: calls that may count towards a rule's limit cannot be read.
    """
    run: str | None = None
    call: str | None = None
    recorded: Recorded | None = None
    """Which of the policy's recorded decisions on the call is explained here. Absent for a hypothetical call."""
    judgements: list[Recorded] = []
    """Every recorded decision on the call."""


def explain_situation(system: System, caller: User, described: JsonObject) -> Explanation:
    """Explain how the policy in force would decide a hypothetical tool call, given as the JSON of a `Situation`."""
    system.access.require(caller, "read every run")
    return _explain_described(system.workspace, described, system.access, caller.tenant, system.journal.clock())


def explain_offline(root: Path, described: JsonObject, tenant: str | None) -> Explanation:
    """Explain how the policy would decide a hypothetical tool call, from the workspace's files and with no database."""
    workspace = load_offline(root)
    return _explain_described(
        workspace, described, Access(workspace.settings.roles), tenant or DEFAULT_TENANT, utc_now()
    )


def _explain_described(
    workspace: Workspace, described: JsonObject, access: Access, tenant: str, now: datetime
) -> Explanation:
    errors: list[ConfigError] = []
    source = Source(YamlDocument("", inputs.json_value("call", described)), ())
    if situation := source.parse(Situation, errors):
        errors += [source.error(message, *path) for message, path in situation.mismatches(workspace)]
    if errors or situation is None:
        raise InvalidRequest("\n".join(fault.message for fault in errors), code="invalid_workspace")
    about = Explanation(tool=situation.tool, agent=situation.agent, arguments=situation.args)
    try:
        facts = facts_of(situation, workspace, access, tenant, now)
    except Refused as refusal:
        return about.model_copy(update={"decision": "deny", "reason": str(refusal), "caveats": ["refused"]})
    with open_evaluator(workspace) as evaluator:
        ruling = evaluator(facts)
    found = {
        "agent": facts.agent,
        "arguments": facts.variable("args"),
        "rules": trace_rules(evaluator.policy, facts, ruling),
        "asks": list(map(RequirementView.of, asked_in(situation, ruling, workspace, tenant))),
    }
    return about.model_copy(update=found | _result(evaluator, ruling, facts.tool))


def explain_call(
    system: System, caller: User, run_id: str, call_id: str, *, seq: int | None = None, current: bool = False
) -> Explanation:
    """Explain the policy's decision on a past tool call, under the rules of that time or the `current` ones.

    A call can be decided several times, and `seq` picks the decision's event. By default it is the first of the
    strictest.
    """
    with system.database.read() as connection:
        require_readable(system.gateway, connection, caller, run_id)
        system.access.require(caller, "read every run")
        entries = read_entries(connection, run_id)
        judgements = _judgements(entries, run_id, call_id)
        recorded = _choose(judgements, seq)
        decided, run = entries[recorded.seq - 1].event(), replay(entries[: recorded.seq - 1])
        assert isinstance(decided, CallDecided)
        about = Explanation(
            tool=decided.tool,
            agent=run.created.agent,
            arguments=run.calls[call_id].arguments if decided.arguments is None else decided.arguments,
            run=run_id,
            call=call_id,
            recorded=recorded,
            judgements=judgements,
        )
        if decided.policy_version is None:
            return about.model_copy(update={"decision": "deny", "reason": decided.reason, "caveats": ["refused"]})
        context = RecordedContext(system, connection)
        with open_evaluator(system.workspace if current else context.policy(decided.policy_version)) as evaluator:
            history = (
                DecisionHistory(context, evaluator, caller.tenant, system.access.clearance(caller)) if current else None
            )
            is_edit = entries[recorded.seq - 2].type == ApprovalEdited.type
            about = about.model_copy(
                update=_reevaluate(context, evaluator, history, run, decided, recorded, is_edit=is_edit)
            )
        matched = {account.rule for account in about.rules if account.outcome == "matched" and not account.shadow}
        if current and about.decision == "approve":
            now, directory = system.journal.clock(), system.gateway.directory
            needs = requirements_of((rule for rule in evaluator.policy.rules if rule.id in matched), now)
            needs = with_resolved_routes(needs, lambda route: directory.follow(connection, route, run.user, now))
        else:
            needs = () if current else _asked_then(entries[recorded.seq :])
        return about.model_copy(update={"asks": list(map(RequirementView.of, needs))})


def _asked_then(later: list[Entry]) -> tuple[Requirement, ...]:
    """Return who was asked to approve a call, if the first of the events after its decision is an approval request."""
    event = later[0].event() if later else None
    return event.requirements if isinstance(event, ApprovalRequested) else ()


def _judgements(entries: list[Entry], run_id: str, call_id: str) -> list[Recorded]:
    decisions = [(entry, entry.event()) for entry in entries if entry.type == CallDecided.type]
    judged = [(entry, event) for entry, event in decisions if isinstance(event, CallDecided)]
    found: list[Recorded] = []
    for entry, event in ((entry, event) for entry, event in judged if event.call == call_id):
        approved = event.decision == "allow" and any(earlier.decision == "approve" for earlier in found)
        decided = {"decision": event.decision, "reason": event.reason, "after_approval": approved}
        found.append(Recorded(seq=entry.seq, time=entry.moment, **decided))
    if not found:
        advice = suggest(call_id, {event.call for _, event in judged})
        raise NotFound(f"The run {run_id} has no decision on a call {call_id[:80]!r}. {advice}", code="event_not_found")
    return found


def _choose(judgements: list[Recorded], seq: int | None) -> Recorded:
    if chosen := [each for each in judgements if seq in (None, each.seq)]:
        return max(chosen, key=lambda each: STRICTNESS[each.decision])
    known = ", ".join(str(each.seq) for each in judgements)
    raise NotFound(f"Event {seq} is no decision on this call. Choose from: {known}.", code="event_not_found")


def _reevaluate(
    context: RecordedContext,
    evaluator: PolicyEvaluator,
    history: DecisionHistory | None,
    run: Run,
    decided: CallDecided,
    at: Recorded,
    *,
    is_edit: bool,
) -> JsonObject:
    """Apply a policy to a past tool call again, and return the resulting fields of its `Explanation`.

    The sums for rules' cumulative limits are those recorded then, or are recomputed by `history` if it is given.
    """
    policy, values = evaluator.policy, context.values([run.id])[run.id]
    spent = partial(history.totals.spent, (run.id, decided.call), at.time) if history else partial(_spent, decided)
    if (facts := context.facts(run, decided, at.time, values, spent)) is None:
        return {"caveats": ["no_tool"]}
    counting = [rule for rule in policy.covering(facts.agent, facts.tool, facts.effect, facts.callers) if rule.total]
    if history and counting:
        history.count_up_to(run.id, at.seq, at.time)
    ruling = policy.judge(facts) if is_edit else _without_regos_reason(evaluator, facts)
    undecidable = undecidable_rules(policy, facts, ruling, values)
    secret = [rule.id for rule in counting if rule.total and rule.total.amount.names(_masked_fields(facts))]
    caveats: dict[Caveat, bool] = {
        "erased": bool(undecidable),
        "todays_tool": context.tool(decided) is None,
        "short_totals": bool(history and history.totals_are_short),
    }
    return {
        **(
            _result(evaluator, ruling, facts.tool)
            if is_decided(ruling, undecidable)
            else {"policy_version": policy.version}
        ),
        **({"shadow_decision": None} if undecidable else {}),
        "rules": trace_rules(policy, facts, ruling, undecidable, secret),
        "caveats": [caveat for caveat, applies in caveats.items() if applies],
    }


def _spent(decided: CallDecided, charge: Charge) -> Decimal:
    if charge.rule in decided.closed_totals:
        return UNKNOWN_TOTAL
    return Decimal(str(decided.totals.get(charge.rule, charge.amount))) - charge.amount


def _without_regos_reason(evaluator: PolicyEvaluator, facts: CallFacts) -> Ruling:
    """Evaluate a call and drop OPA's reason, since Rego sees real values and may quote them."""
    ruling = evaluator(facts)
    if not ruling.results or (opinion := ruling.results[-1].rule).id != OPA_RULE:
        return ruling
    return evaluator.policy.judge(facts).with_external_answer(opinion.model_copy(update={"reason": None}), facts.tool)


def _masked_fields(facts: CallFacts) -> set[str]:
    """Return the fields of a call's policy input that contain masked values. A sum of one must not be shown."""
    bare = with_values(facts, {})
    return {field for name in ("args", "results", "run") for field in bare.lost(name)}


def _result(evaluator: PolicyEvaluator, ruling: Ruling, tool: str) -> JsonObject:
    shadowed = ruling.if_enforced(tool) if ruling.shadows else ruling.decision
    return {
        "decision": ruling.decision,
        "reason": ruling.reason,
        "shadow_decision": None if shadowed == ruling.decision else shadowed,
        "policy_version": evaluator.policy.version,
    }
