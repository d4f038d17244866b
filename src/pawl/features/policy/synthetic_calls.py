"""Building the input to policy for a hypothetical call, with the same code that real calls use."""

from datetime import datetime
from zoneinfo import ZoneInfo

from pawl.domain.classification import Classification, exceeds, highest
from pawl.domain.events import Requirement
from pawl.domain.paths import cover_all, covered, parse_paths
from pawl.domain.placeholders import escape, map_texts
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, utc_now
from pawl.gateway.identity.access import Access
from pawl.gateway.identity.directory import follow, named_alike
from pawl.gateway.masking.word_boundaries import RestoredText
from pawl.kernel import gate
from pawl.kernel.approvals import requirements_of, with_resolved_routes
from pawl.kernel.arguments import Refused, as_judged, complete, invalid_arguments
from pawl.kernel.delegation import require_no_cycle
from pawl.kernel.facts import Trust
from pawl.kernel.results import selected
from pawl.policies.facts import GivenFacts
from pawl.policies.policy import Ruling
from pawl.workspace.agents import Agent
from pawl.workspace.cases import PolicyCase, Situation
from pawl.workspace.model import Workspace
from pawl.workspace.sections.directory import DirectoryData, read_directory
from pawl.workspace.tools import Result

_NO_AGENT = Agent(name="agent", instructions="")


def facts_of(situation: Situation, workspace: Workspace, access: Access, tenant: str, now: datetime) -> GivenFacts:
    """Build the input to policy for a hypothetical call. Raises `Refused` if a real call would not reach policy."""
    person = situation.user
    roles = access.expand(tenant, person.roles)
    user = User(id=person.id, actor="", tenant=tenant, roles=roles, attributes=person.attributes)
    agent = _agent(situation, workspace, user)
    read = [workspace.tools[name] for name in situation.results if name in workspace.tools]
    judged = {tool.name: tool.result for tool in read}
    results = [(result, judged.get(name, Result())) for name, result in situation.results.items()]
    tainted = agent.public or bool(situation.context) or not all(_is_clean(*each) for each in results)
    fields = [field for result, rules in results for field in covered(result, parse_paths(rules.trusted))]
    classification = situation.classification or highest([agent.classification, *(t.classification for t in read)])
    _require_permitted(situation, workspace, access, agent, user, classification)
    run = {
        "id": "run_0",
        "steps": len(results) + 1,
        "tokens": 0,
        "callers": list(situation.callers),
        "classification": classification,
        "tainted": tainted if situation.tainted is None else situation.tainted,
        "calls": [{"tool": name, "args": {}, "status": "ok", "result": got} for name, got in situation.results.items()],
    }
    variables = {
        "args": _arguments(situation, workspace, user),
        "user": user.model_dump(mode="json", exclude={"actor"}),
        "run": run,
        "results": situation.results,
        "now": _local(datetime.fromisoformat(situation.now) if situation.now else now, workspace),
    }
    texts = [] if agent.public else [RestoredText(escape(situation.input), {})]
    trust = Trust(texts, [*fields, *covered(list(situation.trusted), [()])])
    effect = situation.effect or workspace.tools[situation.tool].effect
    return GivenFacts(agent.name, situation.tool, effect, variables, trust, situation.totals, situation.callers)


def asked_in(situation: Situation, ruling: Ruling, workspace: Workspace, tenant: str) -> tuple[Requirement, ...]:
    """Return who would have to approve a hypothetical call. Its user's attributes override the user directory's."""
    listing, user = read_directory(workspace.root, workspace.settings.directory), situation.user
    name, given = user.id.lower(), named_alike(user.attributes)
    listing = DirectoryData() if listing.error and given else listing  # a checkout may well lack the file

    def value_of(person: str, attribute: str) -> str | None:
        return (listing.people.get((tenant, person), {}) | (given if person == name else {})).get(attribute)

    needs = requirements_of(ruling.rules if ruling.decision == "approve" else (), utc_now())
    return with_resolved_routes(needs, lambda route: follow(route, (name,), listing, tenant, value_of))


def _agent(situation: Situation, workspace: Workspace, user: User) -> Agent:
    """Choose the agent that makes a hypothetical call: the one named, or else the first that has the tool.

    An agent that the call's user may start is preferred.
    """
    if situation.agent:
        return workspace.agents[situation.agent]
    having = [agent for _, agent in sorted(workspace.agents.items()) if _has(agent, situation.tool)]
    startable = [agent for agent in having if _names_a_user(situation) and user.holds_any(agent.roles)]
    return (startable or having or [_NO_AGENT])[0]


def _has(agent: Agent, tool: str) -> bool:
    return not names_of(tool).isdisjoint(agent.whitelist)


def _names_a_user(situation: Situation) -> bool:
    """Tell whether a hypothetical call names a specific user. A test case without `user` is about anyone."""
    return not isinstance(situation, PolicyCase) or "user" in situation.model_fields_set


def _require_permitted(
    situation: Situation, workspace: Workspace, access: Access, agent: Agent, user: User, classification: Classification
) -> None:
    """Raise for a call that would be denied before policy is asked. A tool that is not defined is exempt."""
    name = situation.tool
    if why := workspace.held.get(name):
        raise gate.held_refusal(name, why)
    if (tool := workspace.tools.get(name)) is None:
        return
    if not _has(agent, name) and (situation.agent or not _serves_another(workspace, name)):
        whose = f"the agent '{agent.name}'" if situation.agent else "any agent"
        raise Refused(f"'{name}' is not on the whitelist of {whose}.")
    has_user, is_real_agent = _names_a_user(situation), agent is not _NO_AGENT
    if has_user:
        gate.require_role(user, agent if is_real_agent else None, tool)
    if exceeds(tool.classification, classification):
        if has_user:
            gate.require_cleared_user(access, user, tool)
        models = workspace.settings.models
        if is_real_agent and agent.model in models:
            gate.require_cleared_model(models, agent.model, tool, "the agent's")
    if tool.agent:
        require_no_cycle(name, (*situation.callers, agent.name))
    chain = [workspace.agents.get(each) for each in (*situation.callers, agent.name)]
    if tool.agent and any(each and len(chain) - at > each.limits.max_depth for at, each in enumerate(chain)):
        raise Refused("Delegation may go no deeper.")


def _serves_another(workspace: Workspace, name: str) -> bool:
    """Tell whether Pawl itself calls the tool, as a fallback or to check another call, and so needs no whitelist."""
    tools = workspace.tools.values()
    helpers = [*(tool.lookup for tool in tools), *(rule.recheck for rule in workspace.rules)]
    return any(tool.fallback == name for tool in tools) or any(each and each.tool == name for each in helpers)


def _is_clean(result: Json, rules: Result) -> bool:
    return cover_all(selected(result, rules), parse_paths(rules.trusted))


def _arguments(situation: Situation, workspace: Workspace, user: User) -> JsonObject:
    if (tool := workspace.tools.get(situation.tool)) is None:
        return situation.args
    arguments = as_judged(tool, complete(tool, user, map_texts(situation.args, escape)), {})
    if problems := tool.validator.problems(arguments):
        raise invalid_arguments(problems)
    return arguments


def _local(moment: datetime, workspace: Workspace) -> datetime:
    zone = ZoneInfo(workspace.settings.timezone)
    return moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone)
