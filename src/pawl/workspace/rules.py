"""The keys of policies/*.yaml: rules that allow a call, deny it or ask a person."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from pawl.domain.expressions import Expression
from pawl.domain.tools import Effect, names_of
from pawl.domain.values import JsonObject
from pawl.workspace.fields import Count, Definition, Duration, FieldError, Literally, Lower, Name, OneOrMany, cel_over
from pawl.workspace.sections.directory import Attribute

RULE_VARIABLES = ("args", "tool", "agent", "user", "run", "results", "now")
RULE_FUNCTIONS = ("trusted",)

RuleCel = Annotated[str, Literally, cel_over(*RULE_VARIABLES, functions=RULE_FUNCTIONS)]

_PARTIES = {"run": "run.id", "user": "user.id"}

# An empty list is refused: it could mean "every call" or "no call", and a wrong guess opens the gate.
Filter = Annotated[tuple[Name, ...], Field(min_length=1), OneOrMany]


class Escalation(Definition):
    """Asks a further role when an approval expires, instead of denying the call. Votes already cast still count."""

    role: Name
    """The further role whose holders are asked to decide once the approval has expired."""
    expires: Duration = 86400.0
    """How much longer people have to decide after the approval is escalated to the further role."""


class Reminder(Definition):
    """Reminds approvers who have not yet decided. A bare interval, such as `4h`, is short for `every: 4h`."""

    every: Annotated[Duration, Field(ge=60)]
    """The time between reminders."""
    times: Annotated[int, Field(ge=1, le=20)] = 3
    """The most reminders to send about one approval. The count starts again when approvers are asked anew."""


def _check_chain(chain: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+){0,4}", chain):
        raise ValueError(f"'{chain}' is not up to five attributes. Write it like manager, or manager.manager.")
    return chain


_Interval = BeforeValidator(lambda value: {"every": value} if isinstance(value, str | int | float) else value)


class Quorum(Definition):
    """Who must approve a call, a plan or a step of a flow."""

    role: Name = "approver"
    """The role whose holders are asked to approve."""
    count: Count = 1
    """How many different people must approve. The requester is never one of them."""
    confirm: bool = False
    """Whether to ask the requester to confirm their own action, instead of asking a role."""
    expires: Duration = 86400.0
    """How long approvers have to decide. After that the call is denied, unless it is escalated to another role."""
    escalate: Escalation | None = None
    who: Annotated[Attribute, AfterValidator(_check_chain)] | None = None
    """An attribute of the requester that names the only person to ask for approval, like `manager.manager`."""
    same: Attribute | None = None
    """An attribute, such as `department`, that approvers must have in common with the requester."""
    fallback: Name | None = None
    """The role to ask for approval if the filters `who` or `same` leave nobody. Without it, nobody can approve."""
    remind: Annotated[Reminder | None, _Interval] = None

    @model_validator(mode="after")
    def _asks_one_party(self) -> Self:
        if self.confirm and (self.model_fields_set & {"role", "count"} or self.who or self.same):
            raise ValueError("'confirm' asks the requester alone. To ask a role too, write a second rule.")
        if self.who and self.same:
            raise FieldError("'who' names the person already. To ask both, write a second rule.", "same")
        if self.who and self.count > 1:
            raise FieldError("'who' names one person. To ask more, write a rule for each.", "count")
        if self.fallback and not (self.who or self.same):
            raise FieldError("there is nothing to fall back from. Add 'who' or 'same', or use 'role'.", "fallback")
        if self.remind and self.remind.every >= max(self.expires, self.escalate.expires if self.escalate else 0):
            raise FieldError("it would expire before the first reminder. Remind sooner, or raise 'expires'.", "remind")
        for key in ("who", "same"):
            if key in self.model_fields_set and not getattr(self, key):
                raise FieldError("this is blank. Fill it in, or remove the key to ask the whole role.", key)
        return self

    @model_serializer(mode="wrap")
    def _as_a_file_may_say_it(self, serialize: SerializerFunctionWrapHandler) -> JsonObject:
        unsaid = {"role", "count"} if self.confirm else set()
        unsaid |= {key for key in ("who", "same") if getattr(self, key) is None}
        return {key: value for key, value in serialize(self).items() if key not in unsaid}


class Recheck(Definition):
    """A read-only call that checks that the facts behind an approval, such as a balance, have not changed.

    Approvers see its result, and it is repeated just before the approved call starts. It needs no whitelist entry, uses
    no cache or fallback, is hidden from the model, and is valid for a minute.
    """

    tool: Name
    """The read-only tool that fetches the facts which approvers see. Its effect must be `read`."""
    arguments: dict[str, Annotated[str, BeforeValidator(str), Literally, cel_over("args")]] = {}
    """The arguments of the read-only call, each as a CEL expression over `args`, those of the call to approve."""
    fields: Annotated[tuple[str, ...], Field(min_length=1), OneOrMany]
    """The fields of the read's result that must not change between approval and the call, as dotted paths.

    `*` is the whole result, and a missing field reads as null. If one has changed, people are asked again, and after
    three such rounds the call is denied.
    """


class Total(Definition):
    """A limit on a sum or a count over tool calls, such as the amount refunded per day.

    It covers all the calls that pass the rule's filters and its condition.
    """

    sum: Annotated[RuleCel, BeforeValidator(str)] = "1"
    """What each call adds, such as `args.amount`. By default, calls are counted. A negative amount
    denies the call. Sums are exact to twelve decimal places."""
    per: Annotated[tuple[RuleCel, ...], OneOrMany] = ()
    """What to keep separate sums for: each `run`, `user` or `agent`, or each value of CEL such as `args.payee`.

    Case, spaces and punctuation in an argument are ignored. By default, the tenant has one total.
    """
    within: Duration | None = None
    """The sliding time window over which calls are added up, such as `24h`. Only a total per run may omit it."""
    above: Annotated[float, Field(ge=0)]
    """The limit on the sum or count of calls. The rule matches a call that would bring the total above it."""

    @cached_property
    def amount(self) -> Expression:
        return _compile(self.sum)

    @cached_property
    def parties(self) -> list[Expression]:
        """Return the compiled `per` expressions, whose values, such as a payee, select the sum that a call adds to."""
        return [_compile(_PARTIES.get(party.strip(), party)) for party in self.per]

    @cached_property
    def is_per_run(self) -> bool:
        return any(party.source == _PARTIES["run"] for party in self.parties)

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if self.within is None and "run" not in self.per:
            raise ValueError("this total would grow for ever. Add a window, like within: 24h, or per: run.")
        return self


def _compile(source: str) -> Expression:
    return Expression(source, RULE_VARIABLES, RULE_FUNCTIONS)


class Rule(Definition):
    """A policy rule. It matches a call that passes its filters and its condition, and exceeds its `total`, if any."""

    id: Name
    """The rule's name, which is unique across all files. Each decision records the ids that matched."""
    decision: Annotated[Literal["allow", "approve", "deny"], Lower]
    """What happens to a matching call. Among the rules that match, `deny` beats `approve`, which
    beats `allow`."""
    tools: Filter | None = None
    """The tools to which the rule applies. By default, all."""
    agents: Filter | None = None
    """The agents to which the rule applies. By default, all."""
    effects: Annotated[tuple[Annotated[Effect, Lower], ...], Field(min_length=1), OneOrMany] | None = None
    """The effects of the tools to which the rule applies, such as `read` or `write`. By default, all."""
    when: RuleCel | None = None
    """A CEL condition that a call must meet for the rule to match.

    It can read args, tool, agent, user, run, results and now, and can call `trusted(value)`.
    """
    total: Total | None = None
    approval: Quorum | None = None
    """Who must approve a call that matches the rule. By default one holder of the role `approver`, within a day."""
    recheck: Recheck | None = None
    reason: str | None = None
    """Why the rule exists. It is shown to the model, the approver and the auditor."""
    shadow: bool = False
    """Whether the rule is only evaluated and recorded, and decides nothing."""

    @cached_property
    def condition(self) -> Expression | None:
        return _compile(self.when) if self.when else None

    @property
    def expressions(self) -> list[Expression]:
        counting = [self.total.amount, *self.total.parties] if self.total else []
        return [self.condition, *counting] if self.condition else counting

    def covers(self, agent: str, tool: str, effect: Effect) -> bool:
        """Tell whether a call by this agent, to this tool and with this effect, passes the rule's filters."""
        return not self.stopped_by(agent, tool, effect)

    def stopped_by(self, agent: str, tool: str, effect: Effect) -> dict[str, tuple[str, ...]]:
        """Return the rule's filters that this agent, tool or effect fails, each with the values that it allows."""
        filters = (
            ("agents", self.agents, {agent}),
            ("tools", self.tools, names_of(tool)),
            ("effects", self.effects, {effect}),
        )
        return {key: allowed for key, allowed, names in filters if allowed is not None and names.isdisjoint(allowed)}

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        for key in ("approval", "recheck"):
            if getattr(self, key) and self.decision != "approve":
                raise FieldError("nobody is asked unless the decision is 'approve'. Change one of them.", key)
        if self.total and self.decision == "allow":
            raise FieldError(
                "a total says what happens above it. Use 'approve' or 'deny', beside a rule that allows.", "total"
            )
        for key in ("tools", "agents", "effects", "when", "total"):
            if key in self.model_fields_set and not getattr(self, key):
                raise FieldError("this is blank. Fill it in, or remove the key to match every call.", key)
        return self


class PolicyFile(Definition):
    """A file of rules."""

    rules: tuple[Rule, ...]
    """The policy rules that this file defines."""
