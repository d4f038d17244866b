"""Facts for a call that is only described, made by the same code that makes them at the gate."""

from datetime import datetime
from zoneinfo import ZoneInfo

from pawl.domain.classification import highest
from pawl.domain.events import Requirement
from pawl.domain.paths import cover_all, covered, parse_paths
from pawl.domain.tokens import escape, map_texts
from pawl.domain.tools import names_of
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, utc_now
from pawl.gateway.delimiting import Prose
from pawl.gateway.people.access import Access
from pawl.gateway.people.roster import follow, named_alike
from pawl.gateway.provenance import Trust
from pawl.kernel.approvals import followed, requirements_of
from pawl.kernel.arguments import Refused, as_judged, complete
from pawl.kernel.evaluation import select
from pawl.policies.given import GivenFacts
from pawl.policies.policy import Ruling
from pawl.workspace.agents import Agent
from pawl.workspace.cases import Situation
from pawl.workspace.model import Workspace
from pawl.workspace.sections.directory import Listing, read_directory
from pawl.workspace.tools import Result

_NO_AGENT = Agent(name="agent", instructions="")


def facts_of(situation: Situation, workspace: Workspace, access: Access, tenant: str, now: datetime) -> GivenFacts:
    """For one without misfits. `now` is for one that gives none. Raises `Refused` where the gate would."""
    agent, person = _agent(situation, workspace), situation.user
    roles = access.expand(tenant, person.roles)
    user = User(id=person.id, actor="", tenant=tenant, roles=roles, attributes=person.attributes)
    read = [workspace.tools[name] for name in situation.results if name in workspace.tools]
    judged = {tool.name: tool.result for tool in read}
    results = [(result, judged.get(name, Result())) for name, result in situation.results.items()]
    tainted = agent.public or bool(situation.context) or not all(_is_clean(*each) for each in results)
    fields = [field for result, rules in results for field in covered(result, parse_paths(rules.trusted))]
    run = {
        "id": "run_0",
        "steps": len(results) + 1,
        "tokens": 0,
        "callers": list(situation.callers),
        "classification": situation.classification
        or highest([agent.classification, *(t.classification for t in read)]),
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
    texts = [] if agent.public else [Prose(escape(situation.input), {})]
    trust = Trust(texts, [*fields, *covered(list(situation.trusted), [()])])
    effect = situation.effect or workspace.tools[situation.tool].effect
    return GivenFacts(agent.name, situation.tool, effect, variables, trust, situation.totals, situation.callers)


def asked_in(situation: Situation, ruling: Ruling, workspace: Workspace, tenant: str) -> tuple[Requirement, ...]:
    """No key or token is looked at. The attributes that it gives its user count over the directory's."""
    listing, user = read_directory(workspace.root, workspace.settings.directory), situation.user
    name, given = user.id.lower(), named_alike(user.attributes)
    listing = Listing() if listing.fault and given else listing  # a checkout may well lack the file

    def value_of(person: str, attribute: str) -> str | None:
        return (listing.people.get((tenant, person), {}) | (given if person == name else {})).get(attribute)

    needs = requirements_of(ruling.rules if ruling.decision == "approve" else (), utc_now())
    return followed(needs, lambda route: follow(route, (name,), listing, tenant, value_of))


def _agent(situation: Situation, workspace: Workspace) -> Agent:
    if situation.agent:
        return workspace.agents[situation.agent]
    agents = (agent for _, agent in sorted(workspace.agents.items()))
    return next((agent for agent in agents if names_of(situation.tool).intersection(agent.whitelist)), _NO_AGENT)


def _is_clean(result: Json, rules: Result) -> bool:
    shown = result if rules.select is None else select(result, [path.split(".") for path in rules.select])
    return cover_all(shown, parse_paths(rules.trusted))


def _arguments(situation: Situation, workspace: Workspace, user: User) -> JsonObject:
    if (tool := workspace.tools.get(situation.tool)) is None:
        return situation.args
    arguments = as_judged(tool, complete(tool, user, map_texts(situation.args, escape)), {})
    if problems := tool.validator.problems(arguments):
        raise Refused(f"The arguments are invalid: {'; '.join(problems)}.")
    return arguments


def _local(moment: datetime, workspace: Workspace) -> datetime:
    """At a fixed offset, which is all that CEL can hold."""
    zone = ZoneInfo(workspace.settings.timezone)
    return datetime.fromisoformat(moment.replace(tzinfo=moment.tzinfo or zone).astimezone(zone).isoformat())
