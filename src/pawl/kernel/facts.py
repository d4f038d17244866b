"""The data that policy rules read about a tool call, including which of its values come from a trusted source.

All of it comes from the run's state, so a replay can work it out again. The journal records whether the input is
trusted, and which fields of each result are. A value does not become trusted because a model repeats it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from itertools import chain, islice
from typing import Literal, NamedTuple

from pawl.domain.events import Origin
from pawl.domain.paths import covered, parse_paths
from pawl.domain.placeholders import Values, lost_fields, placeholders_in, restore, texts_in
from pawl.domain.run import Call, Run
from pawl.domain.run_ids import root_of
from pawl.domain.tools import Effect
from pawl.domain.users import User
from pawl.domain.values import Json, JsonObject, to_json
from pawl.gateway.masking.word_boundaries import RestoredText, occurrences
from pawl.kernel.arguments import as_judged
from pawl.policies.facts import BRIEF_RUN, Charge, squashed
from pawl.workspace.rules import Rule
from pawl.workspace.tools import Tool

_MASKED = ("args", "results", "run")

MAX_ORIGINS = 40
_JOINED = re.compile(r"[A-Za-z0-9_@-]|\.(?!0+\b)[A-Za-z0-9]")
_SHORTEST_TRACED = 3
"""The fewest characters an argument needs for a substring match in earlier text to count as its origin.

Shorter values occur by chance, so they must match a whole word.
"""


class _Source(NamedTuple):
    kind: Literal["input", "reply", "context", "result", "conversation"]
    masked: Json
    call: Call | None = None


class Trust:
    """A set of trusted texts and result fields. Calling it implements the policy function `trusted(value)`."""

    def __init__(self, texts: Iterable[RestoredText], fields: Iterable[Json]) -> None:
        self._texts = list(texts)
        self._fields = {key for field in fields if field not in (None, "") for key in _keys(field)}

    def __call__(self, value: Json) -> bool:
        """Tell whether a value is trusted.

        A list is trusted if all its items are. A map is never trusted, because a model can choose its keys.
        """
        if isinstance(value, list):
            return all(map(self, value))
        if not isinstance(value, str | int | float):
            return False
        is_field = (isinstance(value, bool), value) in self._fields
        return is_field or any(text.holds(value) for text in self._texts)


class Provenance:
    """Traces where the values in a run came from. It caches, so it is valid only until the run changes."""

    def __init__(self, run: Run, values: Values) -> None:
        self._run = run
        self._values = values

    def trusted(self, value: Json) -> bool:
        """Tell whether a real value comes from the user's own words or from a trusted field of a result."""
        if isinstance(value, list):
            return all(map(self.trusted, value))
        return any(trust(value) for _, trust in self._trusted_sources())

    def trusted_fields(self) -> Iterator[Json]:
        """Yield the masked values of tool results' trusted fields, from this run and the chat's earlier ones."""
        if inherited := self._run.created.inherited:
            yield from inherited.trusted
        for source, _ in self._trusted_calls:
            if source.call and source.call.evaluation:
                yield from covered(source.masked, parse_paths(source.call.evaluation.trusted))

    def origins(self, call: Call, requested: JsonObject, masked: JsonObject, real: JsonObject) -> tuple[Origin, ...]:
        """Return where each value in a call's arguments came from, such as the user's input or a tool's result.

        A trusted source that holds the value is preferred to the place where it first appeared.
        """
        found = []
        for path, placeholder, value in islice(_leaves((), masked, real), MAX_ORIGINS):
            source = next((source for source, trust in self._trusted_sources() if trust(value)), None)
            trusted, name = source is not None, str(path[0])
            if source := source or self._first_mention(placeholder, value):
                tool, step = (source.call.tool, source.call.step) if source.call else (None, None)
                found.append(Origin(path=path, source=source.kind, trusted=trusted, tool=tool, step=step))
            elif name not in requested or (name in call.literal and not call.edited):
                found.append(Origin(path=path, source="workspace"))
            else:
                found.append(
                    Origin(path=path, source="model" if requested[name] == call.proposed.get(name) else "edit")
                )
        return tuple(found)

    @cached_property
    def _inputs(self) -> list[_Source]:
        created = self._run.created
        sources = [_Source("input", created.input), *(_Source("context", text) for text in created.context)]
        return sources + [_Source("conversation", text) for exchange in created.history for text in exchange]

    @cached_property
    def _sources(self) -> list[_Source]:
        calls = [call for call in self._run.calls.values() if _has_visible_outcome(call)]
        metadata = [_Source("result", call.outcome.metadata, call) for call in calls if call.outcome]
        return [*self._inputs, *map(_source_of, calls), *(source for source in metadata if source.masked)]

    def _trusted_sources(self) -> Iterator[tuple[_Source, Trust]]:
        """Yield the run's trusted inputs, then its trusted tool results, which are prepared only when reached."""
        yield from self._trusted_inputs
        yield from self._trusted_calls

    @cached_property
    def _trusted_inputs(self) -> list[tuple[_Source, Trust]]:
        created, trusted = self._run.created, []
        if created.trusted_input:
            typed = created.last_message or created.input
            quoted = placeholders_in(created.inherited.quoted) if created.inherited else set()
            supplied = {placeholder: value for placeholder, value in self._values.items() if placeholder not in quoted}
            trusted.append((_Source("input", typed), Trust([RestoredText(typed, supplied)], ())))
            for asked, _ in created.history:
                trusted.append((_Source("conversation", asked), Trust([RestoredText(asked, self._values)], ())))
        if created.inherited:
            fields = list(created.inherited.trusted)
            trusted.append((_Source("conversation", fields), Trust((), self._fields(fields, ["*"]))))
        return trusted

    @cached_property
    def _trusted_calls(self) -> list[tuple[_Source, Trust]]:
        trusted = []
        for call in self._run.calls.values():
            if call.question and self._run.created.trusted_input and _has_visible_outcome(call):
                source = _source_of(call)
                trusted.append((source, Trust([RestoredText(str(source.masked), self._values)], ())))
            elif call.evaluation and call.evaluation.trusted and call.verdict == "ok" and _has_visible_outcome(call):
                source = _source_of(call)
                trusted.append((source, Trust((), self._fields(source.masked, call.evaluation.trusted))))
        return trusted

    def _fields(self, result: Json, paths: Iterable[str]) -> Iterator[Json]:
        for value in covered(result, parse_paths(paths)):
            if isinstance(value, str) and value in self._values:
                yield from self._values[value]  # as it was typed, and in its normal form
            elif placeholders_in(value) <= self._values.keys():
                yield restore(value, self._values)

    @cached_property
    def _texts(self) -> list[str]:
        real = (restore(source.masked, self._values) for source in self._sources)
        return ["\n".join([*texts_in(each), "" if isinstance(each, str) else to_json(each)]) for each in real]

    def _first_mention(self, placeholder: Json, value: Json) -> _Source | None:
        if value is None or isinstance(value, bool):
            return None
        whole_number = int(value) if isinstance(value, float) and value.is_integer() else value
        spellings = {str(whole_number), str(restore(placeholder, self._values))} - {""}
        texts = list(zip(self._sources, self._texts, strict=True))
        whole = (source for source, text in texts if any(_stands_alone(each, text) for each in spellings))
        pieces = [each for each in spellings if isinstance(value, str) and len(each) >= _SHORTEST_TRACED]
        within = (source for source, text in texts if any(each in text for each in pieces))
        return next(chain(whole, within), None)


@dataclass
class CallFacts:
    """What policy rules can read about one call of a live run. It caches, so it is valid until the run changes."""

    run: Run
    call: Call
    definition: Tool
    arguments: JsonObject
    """The call's masked arguments, including defaults and those that the tool's file fixes."""
    user: User
    """The user who started the run, with the roles that they still hold."""
    values: Values
    now: datetime
    """The current time, in the workspace's time zone."""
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
        """Return the fields of a rule variable, such as `args`, whose real values were blocked by masking or erased."""
        self.variable(name)
        return self._lost.get(name, ())

    @property
    def trusted(self) -> Callable[[Json], bool]:
        return self.provenance.trusted

    def normal(self, text: str) -> str:
        """Return the standard spelling of a text that is one of the run's masked values, such as a phone number.

        Any other text is returned unchanged.
        """
        return next(
            (squashed(value.normal) for value in self.values.values() if squashed(str(value.typed)) == text), text
        )

    def sums_masked_value(self, rule: Rule) -> bool:
        """Tell whether a rule limits the sum of a masked field, so that recording the sum would leak its value."""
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


def _keys(field: Json) -> list[tuple[bool, Json]]:
    """List the keys under which a trusted result value is indexed, so that 7 matches "7" but `true` is not 1."""
    if isinstance(field, str) and field.isascii() and field.isdigit() and len(field) < 20 and field == str(int(field)):
        return [(False, field), (False, int(field))]
    return [(False, field), (False, str(field))] if type(field) is int else [(isinstance(field, bool), field)]


def _has_visible_outcome(call: Call) -> bool:
    return call.outcome is not None and not call.is_recheck


def _source_of(call: Call) -> _Source:
    said = call.outcome.error if call.outcome and call.outcome.status != "ok" else call.result
    return _Source("reply" if call.question else "result", said, call)


def _stands_alone(spelling: str, text: str) -> bool:
    """Tell whether a value's spelling occurs in a text as a whole word.

    This is looser than `RestoredText`, and far quicker. It only decides which origin approvers are shown for an
    untrusted value.
    """
    return any(
        not _JOINED.match(text[max(0, start - 2) : start][::-1]) and not _JOINED.match(text[end : end + 8])
        for start, end in occurrences(text, spelling)
    )


def _leaves(
    path: tuple[str | int, ...], masked: Json, real: Json
) -> Iterator[tuple[tuple[str | int, ...], Json, Json]]:
    """Yield the path, masked form and real form of each scalar in a call's arguments.

    Paths use the masked keys, because they are recorded in the journal.
    """
    if isinstance(masked, dict):
        for (key, item), real_item in zip(masked.items(), real.values(), strict=True):
            yield from _leaves((*path, key), item, real_item)
    elif isinstance(masked, list):
        for index, (item, real_item) in enumerate(zip(masked, real, strict=True)):
            yield from _leaves((*path, index), item, real_item)
    else:
        yield path, masked, real
