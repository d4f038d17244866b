"""The gate: the permission, schema, policy and approval checks on every attempt at a tool call.

They run in the same transaction that records the attempt's start.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from zoneinfo import ZoneInfo

from pawl.domain.classification import exceeds
from pawl.domain.events import ApprovalRequested, CallAdded, CallDecided, CallStarted, Reading, ValuesRevealed
from pawl.domain.placeholders import Values, parse_placeholder, placeholders_in, unrestricted_values
from pawl.domain.run import Call, Run
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import JsonObject, same_json
from pawl.gateway.identity.access import Access
from pawl.kernel import approvals, delegation
from pawl.kernel.arguments import Refused, as_sent, complete, grounded, invalid_arguments, require_usable_placeholders
from pawl.kernel.facts import CallFacts
from pawl.kernel.model_requests import first_cleared_model
from pawl.kernel.moves import ExternalPolicyDecision, ExternalPolicyQuery
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.rechecks import take_readings
from pawl.kernel.results import sandbox_inputs
from pawl.kernel.switches import supervision
from pawl.policies.facts import Charge, document
from pawl.policies.policy import Policy, Ruling
from pawl.workspace.agents import Agent
from pawl.workspace.model import Workspace, WorkspaceVersion
from pawl.workspace.settings import Model
from pawl.workspace.tools import Tool

REPEATED_CALL = "The run for another message of this chat has this same call, so it is not made twice."


@dataclass(frozen=True)
class Judgement:
    """The result of checking a tool call (allow, deny or ask approvers), as events that are not recorded yet."""

    decision: CallDecided
    request: ApprovalRequested | None = None
    charges: tuple[Charge, ...] = ()
    masked_totals: tuple[str, ...] = ()
    """The ids of the rules that limit a sum over calls, where this call's amount comes from a masked field."""


class Gate:
    """Decides whether a call is denied, needs approval or may start."""

    def __init__(self, workspace: Workspace, policy: Policy) -> None:
        self.policy = policy
        self.workspace = workspace
        self.version = WorkspaceVersion.of(workspace)
        """The version of the agents, tools and policy that this gate checks calls against.

        A reload updates this field last. Calls start only while the database names this version as current.
        """
        self._zone = ZoneInfo(workspace.settings.timezone)

    def admit(
        self, tx: KernelTransaction, agent: Agent, call: Call, external_decision: ExternalPolicyDecision | None = None
    ) -> ExternalPolicyQuery | None:
        """Check a tool call, and record its denial, its start, a request for approval or a read of data for approvers.

        If the external policy server has to be asked first, record nothing and return the query for it.
        """
        workspace, policy = self.workspace, self.policy
        facts = self._facts(workspace, tx, agent, call, call.requested)
        if isinstance(facts, CallDecided):
            tx.append(facts)
            return None
        ruling = policy.judge(facts)
        if policy.consultant and ruling.decision != "deny":
            policy_query = ExternalPolicyQuery(call.id, policy.consultant, document(facts), tx.now)
            if not (external_decision and external_decision.answers(policy_query)):
                return policy_query
            ruling = ruling.with_external_answer(external_decision.answer, call.tool)
        readings = _rechecked(tx, facts, ruling, policy)
        if isinstance(readings, CallAdded | CallDecided):
            tx.append(readings)
            return None
        judgement = self._conclude(workspace, tx, facts, call.requested, ruling, policy.version, readings)
        tx.append(judgement.decision)
        if judgement.request:
            tx.append(judgement.request)
        elif judgement.decision.decision == "allow":
            child = delegation.spawn(workspace, tx, agent, facts.user, call) if facts.definition.agent else None
            _start(workspace, tx, call, facts.definition, judgement, child)
        return None

    def judge_edit(self, tx: KernelTransaction, agent: Agent, call: Call, requested: JsonObject) -> Judgement:
        """Evaluate a call with an approver's edited arguments, and record nothing.

        The external policy is asked, and approval facts are read again, only when the edited call is about to start.
        """
        workspace, policy = self.workspace, self.policy
        facts = self._facts(workspace, tx, agent, call, requested)
        if isinstance(facts, CallDecided):
            return Judgement(facts)
        readings = call.approval.readings if call.approval else ()
        return self._conclude(workspace, tx, facts, requested, policy.judge(facts), policy.version, readings)

    def _facts(
        self, workspace: Workspace, tx: KernelTransaction, agent: Agent, call: Call, requested: JsonObject
    ) -> CallFacts | CallDecided:
        """Collect what policy rules read about a tool call, or a denial if it fails a permission or schema check."""
        user = tx.requester()
        try:
            tool = _permitted_tool(workspace, tx.run, agent, user, call)
            if exceeds(tool.classification, tx.run.classification):
                require_cleared_user(tx.access, user, tool)
                require_cleared_model(workspace.settings.models, tx.run.model, tool, "this run's")
            if tool.agent:
                delegation.require_may_delegate(workspace, tx, agent, call)
            arguments = grounded(tx.run, call, tool, complete(tool, user, requested))
            _require_sendable(workspace, tx, tool, arguments)
            if tx.run.created.conversation_key and tool.effect != "read" and not call.started and tx.is_repeat(call):
                raise Refused(REPEATED_CALL)
        except Refused as refusal:
            return CallDecided(call=call.id, tool=call.tool, decision="deny", reason=str(refusal))
        spent = partial(tx.totals.spent, call.id)
        return CallFacts(tx.run, call, tool, arguments, user, tx.values, tx.now.astimezone(self._zone), spent)

    def _conclude(
        self,
        workspace: Workspace,
        tx: KernelTransaction,
        facts: CallFacts,
        requested: JsonObject,
        ruling: Ruling,
        policy_version: str,
        readings: tuple[Reading, ...],
    ) -> Judgement:
        """Decide a tool call from policy's ruling, the votes so far and any operator's order to approve writes."""
        call, arguments, tool = facts.call, facts.arguments, facts.definition
        version = workspace.tool_snapshots[tool.name].version
        decision, reason, request = ruling.decision, tx.mask(ruling.reason), None
        rules = ruling.rules
        if decision != "deny":
            supervising = supervision(tx, call, tool)
            needs = approvals.requirements_of((*rules, *supervising), tx.now)
            if supervising and decision == "allow":
                rules, reason = (*rules, *supervising), supervising[0].reason or ""
            terms = approvals.ApprovalTerms(arguments, version, readings)
            request = approvals.approval_needed(tx, call, terms, needs, reason if needs else "")
            if request:
                decision, reason = "approve", request.reason
            else:
                decision, reason = "allow", "" if needs else reason
        if request:
            origins = facts.provenance.origins(call, requested, arguments, facts.variable("args"))
            origins = tuple(origin for origin in origins if origin.path[0] not in tool.supplied)
            request = request.model_copy(update={"origins": origins})
        shadowed = ruling.if_enforced(tool.name) if ruling.shadows else ruling.decision
        decided = CallDecided(
            call=call.id,
            tool=tool.name,
            decision=decision,
            reason=reason,
            rules=tuple(rule.id for rule in rules),
            policy_version=policy_version,
            tool_version=version,
            arguments=None if same_json(arguments, call.arguments) else arguments,
            reveal=tuple(name for name in tool.reveal if placeholders_in(arguments.get(name))),
            normalize=tuple(name for name in tool.normalize if placeholders_in(arguments.get(name))),
            language=language if (language := tool.config.language) and placeholders_in(arguments) else None,
            unrestricted=_kinds_of(_unrestricted_in_call(workspace, tx, tool, arguments)),
            roles=None if facts.user.roles == tx.run.user.roles else facts.user.roles,
            totals=_recordable_totals(facts, ruling),
            closed_totals=tuple(trial.rule.id for trial in ruling.results if trial.is_closed),
            shadow_rules=tuple(trial.rule.id for trial in ruling.shadows),
            shadow_decision=None if shadowed == ruling.decision else shadowed,
        )
        charges = tuple(charge for trial in ruling.results if (charge := trial.reservation))
        masked = tuple(
            trial.rule.id for trial in ruling.results if trial.charge and facts.sums_masked_value(trial.rule)
        )
        return Judgement(decided, request, charges, masked)

    def without_bound(self, call: Call, arguments: JsonObject) -> JsonObject:
        """Return the arguments without those that Pawl fills in and the model may not see."""
        return {name: value for name, value in arguments.items() if name not in self.workspace.tools[call.tool].hidden}


def _rechecked(
    tx: KernelTransaction, facts: CallFacts, ruling: Ruling, policy: Policy
) -> tuple[Reading, ...] | CallAdded | CallDecided:
    """Return the data that a call's approval rules want read from tools, such as an order's status.

    If a read is still needed, return the event that adds it. If one failed, return a denial, which names no policy
    version, or a replay would mistake it for a change of the rules.
    """
    approval = facts.call.approval
    if ruling.decision == "deny" or (ruling.decision == "allow" and not approval):
        return ()
    # A rule that has asked keeps its recheck as it keeps its quorum, also once it no longer matches.
    asking = {rule.id for rule in ruling.rules} | {need.rule for need in (approval.requirements if approval else ())}
    try:
        if facts.call.is_recheck:
            raise Refused("A read that itself needs approval cannot check another call's facts.")
        return take_readings(tx, facts, (rule for rule in policy.rules if rule.id in asking))
    except Refused as refusal:
        return CallDecided(call=facts.call.id, tool=facts.tool, decision="deny", reason=str(refusal))


def _require_sendable(workspace: Workspace, tx: KernelTransaction, tool: Tool, arguments: JsonObject) -> None:
    """Refuse arguments that hold an unusable placeholder or do not fit the tool's schema."""
    values = tx.values
    open_values = {**tx.run.open_values(values, ()), **_unrestricted_in_call(workspace, tx, tool, arguments)}
    if not tool.agent and tool.config.masked_values != "kept":  # a child run and memory keep values masked
        # Code can compare a placeholder with those in its input files, so there it means something.
        understood = placeholders_in(sandbox_inputs(tx.run, tool, workspace.tools)) if tool.config.input_tools else ()
        require_usable_placeholders(tool, arguments, values, {*open_values, *understood}, workspace.kinds)
    if problems := tool.validator.masked_problems(as_sent(tool, arguments, values, open_values), arguments):
        raise invalid_arguments(problems)


def _unrestricted_in_call(workspace: Workspace, tx: KernelTransaction, tool: Tool, arguments: JsonObject) -> Values:
    """Select the masked values, such as names, in a call or its sandbox files that any tool may receive."""
    if not (values := tx.values):
        return {}
    inputs = sandbox_inputs(tx.run, tool, workspace.tools) if tool.config.input_tools else None
    placeholders = placeholders_in([arguments, inputs] if inputs else arguments)
    sent = {placeholder: values[placeholder] for placeholder in placeholders if placeholder in values}
    if tool.config.masked_values == "tagged":
        return sent
    if not any(value.unrestricted for value in sent.values()):
        return {}
    return unrestricted_values(sent, workspace.unrestricted_for_tools(tx.run.created))


def _kinds_of(values: Values) -> tuple[str, ...]:
    return tuple(sorted({parse_placeholder(placeholder).kind for placeholder in values}))


def _recordable_totals(facts: CallFacts, ruling: Ruling) -> dict[str, float]:
    """Return, by rule id, the sums that rules limit, including this call. Omit those unknown or of a masked field."""
    return {
        trial.rule.id: float(trial.total)
        for trial in ruling.results
        if trial.total is not None and not trial.is_closed and not facts.sums_masked_value(trial.rule)
    }


def _start(
    workspace: Workspace, tx: KernelTransaction, call: Call, tool: Tool, judgement: Judgement, child: str | None
) -> None:
    """Record the values revealed to the tool, add the call to rules' running totals, and record its start."""
    tx.classify(tool.classification, call.id)
    revealed = placeholders_in([call.arguments[name] for name in call.reveal])
    stays_masked = child or tool.config.masked_values == "kept"  # in a child run and in memory
    if call.unrestricted and not stays_masked:
        revealed.update(_unrestricted_in_call(workspace, tx, tool, call.arguments))
    if revealed:
        tx.append(ValuesRevealed(tokens=tuple(sorted(revealed)), to="tool", call=call.id))
    if call.started:  # this attempt takes the place of the last
        tx.totals.release(call.id)
    if judgement.charges:
        tx.totals.reserve(call.id, judgement.charges, judgement.masked_totals)
    intent = CallStarted(
        call=call.id,
        attempt=call.attempts + 1,
        effect=tool.effect,
        repeatable=tool.repeatable and not child,
        timeout=tool.deadline,
        approval=call.approval and call.approval.id,
        reserved=bool(judgement.charges),
        child=child,
    )
    tx.append(intent)
    tx.admitted[call.id] = tool


def _permitted_tool(workspace: Workspace, run: Run, agent: Agent, user: User, call: Call) -> Tool:
    """Return the definition of a call's tool, if the run's whitelist and the user's roles allow it."""
    # A fallback, lookup or recheck is named by a file, not chosen by the model, so no whitelist applies.
    if call.tool not in run.created.tools and not call.serves:
        offered = ", ".join(run.created.tools) or "none"
        raise Refused(f"'{call.tool[:100]}' is not one of your tools. Your tools are: {offered}.")
    tool = workspace.tools.get(call.tool)
    if tool is None:
        why = workspace.held.get(call.tool) or workspace.unavailable.get(call.tool.partition("__")[0])
        raise held_refusal(call.tool, why) if why else Refused(f"The tool '{call.tool}' has been removed.")
    if call.serves and tool.effect != "read":
        raise Refused(f"The tool '{call.tool}' is no longer a read.")
    if _relies_on_repeating(call) and not tool.repeatable:
        raise Refused(f"The tool '{call.tool}' is no longer safe to repeat, so this call is not sent again.")
    require_role(user, agent, tool)
    _require_still_granted(workspace, run, user, call)
    return tool


def held_refusal(name: str, why: str) -> Refused:
    """Return the denial for a tool that is unusable for now, such as an MCP tool whose change awaits an admin."""
    return Refused(f"The tool '{name}' is held. {why}")


def require_role(user: User, agent: Agent | None, tool: Tool) -> None:
    """Refuse a user who lacks a role for the tool, or for the agent if one is given."""
    if (agent and not user.holds_any(agent.roles)) or not tool.permits(user):
        raise Refused(f"The user does not hold a role that may use '{tool.name}'.")


def require_cleared_user(access: Access, user: User, tool: Tool) -> None:
    """Deny a tool whose results the user is not cleared for, as the user would lose access to their own run."""
    if not access.clears(user, tool.classification):
        raise Refused(f"The results of '{tool.name}' are {tool.classification}, and the user is not cleared for that.")


def require_cleared_model(models: Mapping[str, Model], model: str, tool: Tool, whose: str) -> None:
    """Refuse a tool whose results neither the model nor a fallback may see. `whose` names the model's owner."""
    if not first_cleared_model(models, model, tool.classification):
        raise Refused(
            f"The results of '{tool.name}' are {tool.classification}, "
            f"which is above the ceiling of {whose} model and of its fallbacks."
        )


def _relies_on_repeating(call: Call) -> bool:
    """Tell whether a call's pending retry is safe only because its tool was read-only or idempotent when last tried."""
    if not (call.not_before and call.started and call.started.repeatable):  # an operator's retry has no `not_before`
        return False
    return call.outcome_unknown or not call.sent_effect


def _require_still_granted(workspace: Workspace, run: Run, user: User, call: Call) -> None:
    """Deny a call if the agent's current file has dropped the tool or the user's role since the run began."""
    name = run.created.agent
    if (current := workspace.agents.get(name)) is None:
        raise Refused(f"The agent '{name}' has been removed, so it may make no more calls.")
    if workspace.agent_snapshots[name].version == run.created.agent_version:
        return
    if not user.holds_any(current.roles):
        raise Refused(f"The user does not hold a role that may use the agent '{name}' as it is now.")
    is_chosen = call.tool == call.origin.tool and not call.is_lookup
    if is_chosen and names_of(call.tool).isdisjoint(current.whitelist):
        raise Refused(f"'{call.tool}' has been taken from your tools.")
