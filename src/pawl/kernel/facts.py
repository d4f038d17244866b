"""What policy is told about a call. It comes from the run's state alone, so a replay can work it out again."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property

from pawl.domain.placeholders import Values, lost_fields, restore
from pawl.domain.run import Call, Run
from pawl.domain.tools import Effect
from pawl.domain.trees import root_of
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject
from pawl.kernel.arguments import as_judged
from pawl.kernel.provenance import Provenance
from pawl.policies.facts import BRIEF_RUN, Charge, squashed
from pawl.workspace.rules import Rule
from pawl.workspace.tools import Tool

_MASKED = ("args", "results", "run")


@dataclass
class CallFacts:
    """The `Facts` of one call of a run. They are cached, so they hold only while the run does not change."""

    run: Run
    call: Call
    definition: Tool
    arguments: JsonObject
    """Masked, with defaults and bound arguments."""
    user: User
    """The requester, with the roles that they still hold."""
    values: Values
    now: datetime
    """The time in the workspace's zone."""
    spent: Callable[[Charge], Decimal]
    _variables: JsonObject = field(default_factory=dict)
    _lost: dict[str, set[str]] = field(default_factory=dict)

    @property
    def agent(self) -> str:
        return self.run.created.agent

    @property
    def callers(self) -> tuple[str, ...]:
        return self.run.callers

    @property
    def tool(self) -> str:
        return self.call.tool

    @property
    def effect(self) -> Effect:
        return self.definition.effect

    @cached_property
    def provenance(self) -> Provenance:
        return Provenance(self.run, self.values)

    def variable(self, name: str) -> Json:
        """Return one of the variables that a rule can read, with real values in place of placeholders."""
        if name not in self._variables:
            value = self._as_recorded(name)
            if name in _MASKED:
                self._lost[name] = lost_fields(value, self.values, name)
                value = (
                    as_judged(self.definition, value, self.values) if name == "args" else restore(value, self.values)
                )
            self._variables[name] = value
        return self._variables[name]

    def lost(self, name: str) -> Collection[str]:
        """Name the fields of a variable whose values were blocked or erased."""
        self.variable(name)
        return self._lost.get(name, ())

    @property
    def trusted(self) -> Callable[[Json], bool]:
        return self.provenance.trusted

    def normal(self, text: str) -> str:
        """Return the normal form of a text that is one of the run's masked values, or else the text itself."""
        return next(
            (squashed(value.normal) for value in self.values.values() if squashed(str(value.typed)) == text), text
        )

    def sums_masked_value(self, rule: Rule) -> bool:
        """Tell whether the rule adds up a masked field, whose value its total would give away."""
        return bool(rule.total and rule.total.amount.names(self._masked_fields))

    @cached_property
    def _masked_fields(self) -> set[str]:
        return lost_fields([self.arguments, self.run.results], {})

    def _as_recorded(self, name: str) -> Json:
        run = self.run
        match name:
            case "user":
                return self.user.model_dump(mode="json", exclude={"actor"})
            case "run":
                return self._as_recorded(BRIEF_RUN) | {"calls": self._history()}
            case _ if name == BRIEF_RUN:
                labels = {"classification": run.classification, "tainted": run.tainted, "callers": list(run.callers)}
                # The top run's id, or each child would get a total per run of its own.
                return {"id": root_of(run.id), "steps": len(run.steps), "tokens": run.usage.tokens, **labels}
            case "now":
                return self.now
        return {"args": self.arguments, "tool": self.tool, "agent": self.agent, "results": run.results}[name]

    def _history(self) -> list[JsonObject]:
        return [
            {"tool": call.tool, "args": call.arguments, "status": call.verdict or "pending", "result": call.result}
            for call in self.run.calls.values()
            if call is not self.call and (call.stage != "ready" or call.started or call.approval)
            if not (call.is_recheck or (call.verdict == "error" and call.inherited_outage))  # retries are not listed
        ]
