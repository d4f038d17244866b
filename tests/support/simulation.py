"""The real kernel and fold on one run that is held in memory, with no database, socket or thread.

    sim = Simulation(agent={"limits": {"max_steps": 1}})
    assert sim.play(call("lookup"), ok()) == [like("call.evaluated"), like("run.ended", reason="step_limit")]

The default workspace has the agent `support` with the tools `lookup` (a read), `refund` (a write: up to 100 is allowed,
more needs an approver) and `note` (an idempotent write). Nothing is masked, and children are recorded but not run.
"""

import functools
import json
import tempfile
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

from pawl.domain import events as e
from pawl.domain.approvals import Voter
from pawl.domain.classification import exceeds
from pawl.domain.fold import begin, fold
from pawl.domain.models import ProposedCall, Turn
from pawl.domain.placeholders import restore
from pawl.domain.switches import Switch
from pawl.domain.tools import Outcome
from pawl.domain.users import KERNEL, User
from pawl.gateway.identity.access import Access
from pawl.kernel.loop import Kernel
from pawl.kernel.run_creation import first_event, today_in, usable_tool_specs
from pawl.kernel.strategies.selection import prompt_for
from pawl.kernel.transcript import Transcript
from pawl.kernel.voting import Ballot, vote
from pawl.policies.policy import Policy
from pawl.workspace.loader import load_workspace

START = datetime(2026, 12, 1, 9, tzinfo=UTC)
ANN = User(id="ann", actor="actor-ann", tenant="default", roles=("user",))
BO = User(id="bo", actor="actor-bo", tenant="default", roles=("approver",))
CY = User(id="cy", actor="actor-cy", tenant="default", roles=("approver",))

_MODEL = {"base_url": "http://model.test/v1", "model": "scripted"}
_TOOLS = {
    "lookup": {"effect": "read", "parameters": {"type": "object", "properties": {"order": {"type": "integer"}}}},
    "refund": {
        "effect": "write",
        "parameters": {"type": "object", "properties": {"amount": {"type": "number"}, "to": {"type": "string"}}},
    },
    "note": {"effect": "write", "idempotent": True, "parameters": {"type": "object", "properties": {"text": {}}}},
}
_RULES = {
    "others": {"when": "tool != 'refund'", "decision": "allow"},
    "small": {"tools": ["refund"], "when": "args.amount <= 100", "decision": "allow"},
    "large": {"tools": ["refund"], "when": "args.amount > 100", "decision": "approve"},
}


def workspace_with(*, agent=None, agents=None, tools=None, rules=None, models=None, settings=None):
    """Load the default workspace with more keys merged in, by name. A definition given as None is left out."""

    def merged(defaults, changes, base):
        named = {name: {} for name in defaults} | (changes or {})
        return {name: base(name) | defaults.get(name, {}) | keys for name, keys in named.items() if keys is not None}

    tools = merged(_TOOLS, tools, lambda name: {"name": name, "http": {"method": "POST", "url": "http://api.test/"}})
    support = {"support": {"tools": list(tools)} | (agent or {})}
    agents = merged(support, agents, lambda name: {"name": name, "instructions": "Help.", "description": name})
    models = merged({"default": {}}, models, lambda _: _MODEL)
    files = {
        "pawl.yaml": {"version": 1, "models": models, "outages": False} | (settings or {}),
        "tools/all.yaml": list(tools.values()),
        "policies/rules.yaml": {"rules": list(merged(_RULES, rules, lambda name: {"id": name}).values())},
        **{f"agents/{name}.yaml": keys for name, keys in agents.items()},
    }
    return _load(json.dumps(files))


@functools.cache
def _load(files):
    with tempfile.TemporaryDirectory() as root:
        for name, content in json.loads(files).items():
            Path(root, name).parent.mkdir(exist_ok=True)
            Path(root, name).write_text(json.dumps(content))
        return load_workspace(Path(root))


class MemoryTotals:
    """Implements `RunningTotals`, without windows."""

    def __init__(self):
        self.reserved = {}

    def spent(self, call_id, charge):
        others = (each for call, charges in self.reserved.items() if call != call_id for each in charges)
        shared = (each for each in others if (each.measure, each.parties) == (charge.measure, charge.parties))
        return sum((each.amount for each in shared), Decimal())

    def reserve(self, call_id, charges, masked_rules):
        self.reserved[call_id] = charges

    def release(self, call_id):
        self.reserved.pop(call_id, None)


class MemoryTransaction:
    """Implements `KernelTransaction`. A test sets the attributes to stand for the world outside the run."""

    def __init__(self, created, definitions, access):
        self.now, self.access = START, access
        self.run = begin("run_1", created, START)
        self.events, self.admitted, self.children = [], {}, {}
        self.totals = MemoryTotals()
        self.values, self.switches = {}, []
        self.lost_roles = set()
        """The actors who have lost all their roles."""
        self.other_runs = {}
        """The tokens that the other runs of the tree have used."""
        self.quota_refusal = None
        self.repeats = False
        self.is_current = True
        self._definitions = {each.version: each.body for each in definitions}

    def append(self, event, actor=KERNEL):
        assert len(self.events) < 1000, "the kernel is looping"
        fold(self.run, event, self.now, actor)
        self.events.append(event)

    def classify(self, classification, call_id):
        if exceeds(classification, self.run.classification):
            self.append(e.RunClassified(classification=classification, call=call_id))

    def spawn(self, run_id, event, definitions):
        self.children[run_id] = event

    def definition(self, version):
        return self._definitions[version]

    def real(self, masked):
        return restore(masked, self.values)

    def compute(self, kinds, function, masked):
        return function(masked)

    def carry(self, masked):
        return masked

    def mask(self, text):
        return text

    def mask_arguments(self, arguments, *, by_person=False):
        return arguments

    def tokens_in_tree(self):
        return {self.run.id: self.run.usage.tokens} | dict.fromkeys(self.children, 0) | self.other_runs

    def over_budget(self):
        return self.quota_refusal

    def is_in_force(self, version):
        return self.is_current

    def is_repeat(self, call):
        return self.repeats

    def requester(self):
        user = self.run.user
        return user.model_copy(update={"roles": ()}) if user.actor in self.lost_roles else user

    def is_directory_readable(self):
        return True

    def resolve_route(self, route):
        return route.model_copy(update={"problem": "unknown"})

    def voter_identities(self, user):
        return [Voter(user.actor, user.id, user.roles)]

    def refresh_voter(self, voter):
        return replace(voter, roles=()) if voter.actor in self.lost_roles else voter


class Simulation:
    """A run of the agent `support`, advanced up to its first wait. `created` changes its first event."""

    def __init__(self, *, created=None, **definitions):
        self.reload(**definitions)
        workspace = self.kernel.gate.workspace
        access, agent = Access(workspace.settings.roles), workspace.agents["support"]
        specs = usable_tool_specs(workspace, access, ANN, agent)
        event, stored = first_event(workspace, ANN, agent, specs, today_in(workspace, START))
        event = event.model_copy(update={"input": "Refund order 7.", "trusted_input": True} | (created or {}))
        self.tx = MemoryTransaction(event, stored, access)
        self.run = self.tx.run
        self.wait = self.kernel.advance(self.tx)

    def reload(self, **definitions):
        """Put another workspace in force."""
        workspace = workspace_with(**definitions)
        self.kernel = Kernel(workspace, Policy(workspace.rules, workspace.policy_snapshot.version))

    def play(self, *inputs):
        """Feed in each input and advance. Return the events that the kernel recorded in answer to the last.

        A `Turn` is the model's reply, an `Outcome` ends the first call in flight, a `timedelta` passes, an event is
        recorded as it is, and a function is called with this simulation.
        """
        seen = 0
        for given in inputs:
            self._feed(given)
            seen = len(self.tx.events)
            self.wait = self.kernel.advance(self.tx)
        return self.tx.events[seen:]

    @property
    def prompt(self):
        return prompt_for(self.kernel.strategy_context(self.tx), Transcript())

    def _feed(self, given):
        run, tx = self.run, self.tx
        if isinstance(given, Turn):
            assert run.request.in_flight, "the model has not been asked"
            ids = () if run.side_query else run.next_call_ids(len(given.calls))
            tx.append(e.StepThought(step=len(run.steps), turn=given, calls=ids, seconds=0))
        elif isinstance(given, Outcome):
            sent = run.calls_at("running", "delegated")[0]
            tx.append(e.CallFinished(call=sent.id, attempt=sent.attempts, outcome=given))
        elif isinstance(given, timedelta):
            tx.now += given
        elif isinstance(given, e.Event):
            tx.append(given)
        else:
            given(self)


# Inputs


def calls(*proposals, tokens=0):
    return Turn(calls=tuple(ProposedCall(tool=tool, arguments=given) for tool, given in proposals), input_tokens=tokens)


def call(tool, /, **arguments):
    return calls((tool, arguments))


def say(answer):
    return Turn(answer=answer)


def ok(result="Done."):
    return Outcome(status="ok", result=result)


def error(status="failed", **more):
    return Outcome(status=status, error="It broke.", **more)


def model_fails(failure):
    return lambda sim: sim.tx.append(e.StepFailed(step=len(sim.run.steps), failure=failure, error="It broke."))


def votes(user=BO, decision="approve", **ballot):
    """A vote on the run's latest approval."""

    def cast(sim):
        approval = list(sim.run.approvals.values())[-1]
        vote(sim.tx, sim.kernel, approval, user, Ballot(decision, approval.revision, **ballot))

    return cast


def world(**attributes):
    """A change outside the run, to attributes of `MemoryTransaction`."""
    return lambda sim: vars(sim.tx).update(attributes)


def switch(mode, scope="all", target=None):
    on = Switch(id="sw_1", tenant="default", scope=scope, target=target, mode=mode, reason="", set_by="o", set_at=START)
    return world(switches=[on])


def reloaded(**definitions):
    return lambda sim: sim.reload(**definitions)


# Expectations


class Containing:
    """Equal to any text that holds the given one."""

    def __init__(self, part):
        self.part = part

    def __eq__(self, text):
        return isinstance(text, str) and self.part in text

    def __repr__(self):
        return f"Containing({self.part!r})"


class _Like:
    def __init__(self, kind, fields):
        self.kind, self.fields = kind, fields

    def __eq__(self, event):
        return event.type == self.kind and all(value == getattr(event, name) for name, value in self.fields.items())

    def __repr__(self):
        return f"like({self.kind!r}, {self.fields})"


def like(kind, /, **fields):
    """Return something that equals any event of this type with these fields."""
    return _Like(kind, fields)


ASKED, EVALUATED = like("step.observed"), like("call.evaluated")


def sent(tool, **fields):
    """The events by which the gate lets a call start."""
    return [like("call.decided", tool=tool, decision="allow", **fields), like("call.started")]


def denied(reason, **fields):
    return like("call.decided", decision="deny", reason=Containing(reason), **fields)


def ended(reason, **fields):
    return like("run.ended", reason=reason, **fields)
