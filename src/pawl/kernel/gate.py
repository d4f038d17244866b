"""The one gate. Every attempt at every call passes it, in the transaction that records its intent."""

from dataclasses import dataclass
from functools import partial
from zoneinfo import ZoneInfo

from pawl.domain.classification import exceeds
from pawl.domain.events import ApprovalRequested, CallAdded, CallDecided, CallStarted, Reading, ValuesRevealed
from pawl.domain.placeholders import Values, parse_token, tokens_in, unrestricted_values
from pawl.domain.run import Call, Run
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import JsonObject, same_json
from pawl.kernel import approvals, delegation
from pawl.kernel.arguments import Refused, as_sent, complete, language_of, require_usable_tokens
from pawl.kernel.external_policy import ExternalPolicyDecision, ExternalPolicyQuery
from pawl.kernel.facts import CallFacts
from pawl.kernel.grounding import grounded
from pawl.kernel.model_requests import first_cleared_model
from pawl.kernel.protocols import KernelTransaction
from pawl.kernel.rechecks import take_readings
from pawl.kernel.results import sandbox_inputs
from pawl.kernel.switches import supervision
from pawl.policies.facts import Charge, document
from pawl.policies.policy import Policy, Ruling
from pawl.workspace.agents import Agent
from pawl.workspace.model import Version, Workspace
from pawl.workspace.tools import Tool

REPEATED_CALL = "The run for another message of this chat has this same call, so it is not made twice."


@dataclass(frozen=True)
class Judgement:
    decision: CallDecided
    request: ApprovalRequested | None = None
    charges: tuple[Charge, ...] = ()
    masked_totals: tuple[str, ...] = ()
    """The rules whose charges are masked values."""


class Gate:
    def __init__(self, workspace: Workspace, policy: Policy) -> None:
        self.policy = policy
        self.workspace = workspace
        self.version = Version.of(workspace)
        """Of those two. A reload replaces it last, and calls are admitted only while it is the one in force."""
        self._zone = ZoneInfo(workspace.settings.timezone)

    def admit(
        self, tx: KernelTransaction, agent: Agent, call: Call, external_decision: ExternalPolicyDecision | None = None
    ) -> ExternalPolicyQuery | None:
        """Deny the call, put it to people, or record the intent to send it. Or say what has to be asked first."""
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
            ruling = ruling.with_opinion(external_decision.answer, call.tool)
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
        """Nothing is appended. A consultant has its say, and facts are read, when the edited call is admitted."""
        workspace, policy = self.workspace, self.policy
        facts = self._facts(workspace, tx, agent, call, requested)
        if isinstance(facts, CallDecided):
            return Judgement(facts)
        readings = call.approval.readings if call.approval else ()
        return self._conclude(workspace, tx, facts, requested, policy.judge(facts), policy.version, readings)

    def _facts(
        self, workspace: Workspace, tx: KernelTransaction, agent: Agent, call: Call, requested: JsonObject
    ) -> CallFacts | CallDecided:
        """Or the denial of a call that whitelist, roles, class, tokens or schema keep from getting to policy."""
        user = tx.requester()
        try:
            tool = _permitted_tool(workspace, tx.run, agent, user, call)
            _require_cleared(workspace, tx, user, tool)
            if tool.agent:
                delegation.require_room(workspace, tx, agent, call)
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
        """From what policy asks for, and the votes as they stand now."""
        call, arguments, tool = facts.call, facts.arguments, facts.definition
        version = workspace.tool_snapshots[tool.name].version
        decision, reason, request = ruling.decision, tx.mask(ruling.reason), None
        rules = ruling.rules
        if decision != "deny":
            supervising = supervision(tx, call, tool)
            needs = approvals.requirements_of((*rules, *supervising), tx.now)
            if supervising and decision == "allow":
                rules, reason = (*rules, *supervising), supervising[0].reason or ""
            terms = approvals.Terms(arguments, version, readings)
            request = approvals.approval_needed(tx, call, terms, needs, reason if needs else "")
            decision, reason = ("approve", request.reason) if request else ("allow", "" if needs else reason)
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
            reveal=tuple(name for name in tool.reveal if tokens_in(arguments.get(name))),
            normalize=tuple(name for name in tool.normalize if tokens_in(arguments.get(name))),
            language=language if (language := language_of(tool)) and tokens_in(arguments) else None,
            unrestricted=_kinds_of(_given_freely(workspace, tx, tool, arguments)),
            roles=None if facts.user.roles == tx.run.user.roles else facts.user.roles,
            totals=_recordable_totals(facts, ruling),
            closed_totals=tuple(trial.rule.id for trial in ruling.trials if trial.is_closed),
            shadow_rules=tuple(trial.rule.id for trial in ruling.shadows),
            shadow_decision=None if shadowed == ruling.decision else shadowed,
        )
        charges = tuple(charge for trial in ruling.trials if (charge := trial.reservation))
        masked = tuple(trial.rule.id for trial in ruling.trials if trial.charge and facts.sums_masked_value(trial.rule))
        return Judgement(decided, request, charges, masked)

    def without_bound(self, call: Call, arguments: JsonObject) -> JsonObject:
        """What of a permitted call's arguments the model may see."""
        return {name: value for name, value in arguments.items() if name not in self.workspace.tools[call.tool].hidden}


def _rechecked(
    tx: KernelTransaction, facts: CallFacts, ruling: Ruling, policy: Policy
) -> tuple[Reading, ...] | CallAdded | CallDecided:
    """The facts that its rules ask for, the read that has to come first, or the denial for want of them.

    That denial is the gate's and names no policy, or a replay would take it for a change of the rules.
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


def _permitted_tool(workspace: Workspace, run: Run, agent: Agent, user: User, call: Call) -> Tool:
    # A fallback, lookup or recheck is named by a file, not chosen by the model, so no whitelist applies.
    if call.tool not in run.created.tools and not call.serves:
        offered = ", ".join(run.created.tools) or "none"
        raise Refused(f"'{call.tool[:100]}' is not one of your tools. Your tools are: {offered}.")
    tool = workspace.tools.get(call.tool)
    if tool is None:
        why = workspace.held.get(call.tool) or workspace.unavailable.get(call.tool.partition("__")[0])
        raise Refused(f"The tool '{call.tool}' is held. {why}" if why else f"The tool '{call.tool}' has been removed.")
    if call.serves and tool.effect != "read":
        raise Refused(f"The tool '{call.tool}' is no longer a read.")
    if _relies_on_repeating(call) and not tool.repeatable:
        raise Refused(f"The tool '{call.tool}' is no longer safe to repeat, so this call is not sent again.")
    if not user.holds_any(agent.roles) or not tool.permits(user):
        raise Refused(f"The user does not hold a role that may use '{call.tool}'.")
    _require_still_granted(workspace, run, user, call)
    return tool


def _relies_on_repeating(call: Call) -> bool:
    """Whether Pawl scheduled this attempt only because the tool was a read, or idempotent, at the last one."""
    if not (call.not_before and call.started and call.started.repeatable):  # an operator's retry has no `not_before`
        return False
    return call.outcome_unknown or not call.sent_effect


def _require_still_granted(workspace: Workspace, run: Run, user: User, call: Call) -> None:
    """A run keeps the agent that it began with, but not a tool or a role that the agent has lost since."""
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


def _require_cleared(workspace: Workspace, tx: KernelTransaction, user: User, tool: Tool) -> None:
    """A result that neither the model nor the user may be shown would only cost them the run."""
    if not exceeds(tool.classification, tx.run.classification):
        return
    about = f"The results of '{tool.name}' are {tool.classification}"
    if not tx.access.clears(user, tool.classification):
        raise Refused(f"{about}, and the user is not cleared for that.")
    if not first_cleared_model(workspace.settings.models, tx.run.model, tool.classification):
        raise Refused(f"{about}, which is above the ceiling of this run's model and of its fallbacks.")


def _require_sendable(workspace: Workspace, tx: KernelTransaction, tool: Tool, arguments: JsonObject) -> None:
    values = tx.values
    open_values = {**tx.run.open_values(values, ()), **_given_freely(workspace, tx, tool, arguments)}
    if not (tool.agent or tool.memory):  # those two are handed values that stay masked
        # Code can compare a placeholder with those in its input files, so there it means something.
        understood = tokens_in(sandbox_inputs(tx.run, tool, workspace.tools)) if tool.sandbox else ()
        require_usable_tokens(tool, arguments, values, {*open_values, *understood}, workspace.kinds)
    if problems := tool.validator.masked_problems(as_sent(tool, arguments, values, open_values), arguments):
        raise Refused(f"The arguments are invalid: {'; '.join(problems)}.")


def _given_freely(workspace: Workspace, tx: KernelTransaction, tool: Tool, arguments: JsonObject) -> Values:
    """Select the values in a call, and in a sandbox's input files, that its tool gets without `reveal`."""
    if not (values := tx.values):
        return {}
    tokens = tokens_in([arguments, sandbox_inputs(tx.run, tool, workspace.tools)] if tool.sandbox else arguments)
    sent = {token: values[token] for token in tokens if token in values}
    if tool.knowledge:  # the index is Pawl's own, and the embedding model is not sent the values
        return sent
    if not any(value.unrestricted for value in sent.values()):
        return {}
    return unrestricted_values(sent, workspace.unrestricted_for_tools(tx.run.created))


def _kinds_of(values: Values) -> tuple[str, ...]:
    return tuple(sorted({parse_token(token).kind for token in values}))


def _recordable_totals(facts: CallFacts, ruling: Ruling) -> dict[str, float]:
    """Give what each total would come to, unless it is unknown or would show a masked value."""
    return {
        trial.rule.id: float(trial.total)
        for trial in ruling.trials
        if trial.total is not None and not trial.is_closed and not facts.sums_masked_value(trial.rule)
    }


def _start(
    workspace: Workspace, tx: KernelTransaction, call: Call, tool: Tool, judgement: Judgement, child: str | None
) -> None:
    tx.classify(tool.classification, call.id)
    revealed = tokens_in([call.arguments[name] for name in call.reveal])
    if call.unrestricted and not (child or tool.memory):  # those two keep values masked
        revealed.update(_given_freely(workspace, tx, tool, call.arguments))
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
