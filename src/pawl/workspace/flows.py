"""The keys of an agent's `flow`, which is a fixed list of steps, and the templates that fill in their values."""

import re
from collections.abc import Iterator, Sequence, Set
from functools import lru_cache
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from pawl.domain.errors import ExpressionError, suggest
from pawl.domain.expressions import Expression, Scope
from pawl.domain.values import Json, NotJson, storable, to_text
from pawl.workspace.fields import Definition, FieldError, JsonSchema, KeyPath, Literally, Name, OnOrOff, cel_over
from pawl.workspace.rules import Quorum

MAX_STEPS = 200
FLOW_VARIABLES = ("input", "context", "history", "steps", "responses", "user", "today")

_KINDS = ("tool", "model", "agent", "approval", "parallel")
_HOLE = re.compile(r"\{\{(.*?)\}\}(?!\})", re.DOTALL)
_ID = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")


@lru_cache(maxsize=4096)
def compiled(source: str) -> Expression:
    """Compile a CEL expression of a flow. The result is cached."""
    return Expression(source.strip(), FLOW_VARIABLES)


def expressions_in(template: Json) -> Iterator[Expression]:
    """Yield the compiled CEL between double braces anywhere in a template. Raises `ExpressionError`."""
    if isinstance(template, str):
        if "{{" in _HOLE.sub("", template):
            raise ExpressionError("'{{' is never closed. End the expression with '}}'.")
        for expression in map(compiled, _HOLE.findall(template)):
            if "user" in expression.variables:
                raise ExpressionError("'user' is not masked, so only 'when' may read it. A tool can 'bind' to it.")
            yield expression
    elif isinstance(template, dict | list):
        for item in template.values() if isinstance(template, dict) else template:
            yield from expressions_in(item)


def fill_in(template: Json, variables: Scope) -> Json:
    """Replace each `{{ expression }}` in a template by its value. Raises `ExpressionError`.

    A text that consists of one expression becomes that expression's value, whatever its type.
    """
    if isinstance(template, dict):
        return {key: fill_in(item, variables) for key, item in template.items()}
    if isinstance(template, list):
        return [fill_in(item, variables) for item in template]
    if not isinstance(template, str):
        return template
    holes = list(_HOLE.finditer(template))
    if len(holes) == 1 and holes[0][0] == template.strip():
        return _value(holes[0][1], variables)
    return _HOLE.sub(lambda hole: to_text(_value(hole[1], variables)), template)


def _value(source: str, variables: Scope) -> Json:
    try:
        return storable(_in_order(compiled(source).value(variables)))
    except NotJson as error:
        raise ExpressionError(f"its value cannot be used: {error}") from None


def _in_order(value: Json) -> Json:
    """Sort the keys of each nested mapping, so that a filled-in template does not depend on a service's key order."""
    if isinstance(value, dict):
        return {key: _in_order(value[key]) for key in sorted(value, key=str)}
    return [_in_order(item) for item in value] if isinstance(value, list) else value


def _check_template(template: Json) -> Json:
    list(expressions_in(template))
    return template


Template = Annotated[Json, AfterValidator(_check_template)]
TextTemplate = Annotated[str, AfterValidator(_check_template)]


class ModelExample(Definition):
    """A sample prompt with its answer, shown to the model in a flow's `model` step."""

    prompt: str
    """An example prompt."""
    answer: Json = None
    """The right answer to that prompt."""


class ModelStep(Definition):
    """A flow step that sends a prompt to a model, whose reply becomes the step's value. No tools are offered."""

    prompt: TextTemplate
    """The prompt, which is all that the model sees of the run."""
    instructions: str | None = None
    """The system prompt, in place of the agent's `instructions`."""
    json_schema: JsonSchema | None = Field(None, alias="schema")
    """A JSON Schema that the model's reply in this flow step must satisfy. Without one, the reply is plain text."""
    examples: tuple[ModelExample, ...] = ()
    """Example prompts with their answers."""
    name: Name | None = None
    """The name of the model to ask. By default, the agent's."""


class FlowStep(Definition):
    """One step of a flow. It has exactly one of `tool`, `agent`, `model`, `approval` and `parallel`."""

    id: str
    """The step's name. Later steps read its value as `steps.ID`, and an HTTP tool's response
    headers, in lower case, as `responses.ID.headers`."""
    when: Annotated[str, Literally, cel_over(*FLOW_VARIABLES)] | None = None
    """A condition over input, context, history, steps, responses, user and today. If it is false,
    the step is skipped and has no value."""
    tool: Name | None = None
    """A tool to call with `arguments`, from the agent's `tools`. Policy judges the call as usual."""
    agent: Name | None = None
    """An agent from `delegates` to run on the task in `arguments.task`. Its answer is the step's value."""
    model: ModelStep | None = None
    approval: Annotated[Quorum | None, OnOrOff] = None
    """Who must approve before the flow goes on. They are shown this step's `arguments`, and cannot edit them.

    A later tool call that needs approval under policy still needs its own.
    """
    parallel: Annotated[tuple[tuple["FlowStep", ...], ...], Field(min_length=1)] | None = None
    """Branches that run side by side, each a list of steps. The flow goes on when all have ended."""
    arguments: dict[str, Template] = {}
    """The tool's arguments, the agent's `task`, or whatever an approver is to see."""
    optional: bool = False
    """Whether the flow goes on without the step's value if the step fails, is denied or is rejected."""

    @property
    def expressions(self) -> Iterator[tuple[Expression, str]]:
        """Yield each CEL expression in the step, with the key that holds it."""
        if self.when:
            yield compiled(self.when), "when"
        yield from ((each, "arguments") for each in expressions_in(self.arguments))
        yield from ((each, "model") for each in expressions_in(self.model.prompt if self.model else None))

    @model_validator(mode="before")
    @classmethod
    def _explain_usual_slips(cls, keys: Json) -> Json:
        given = keys if isinstance(keys, dict) else {}
        if isinstance(when := given.get("when"), str) and when.lstrip().startswith("{{"):
            raise FieldError("this is CEL already. Leave the braces out.", "when")
        if isinstance(given.get("model"), str):
            raise FieldError("write model: {prompt: ...}, and add name: ... to choose the model.", "model")
        if "task" in given:
            raise FieldError("this is an argument. Write arguments: {task: ...}.", "task")
        if isinstance(branches := given.get("parallel"), list) and any(isinstance(each, dict) for each in branches):
            raise FieldError("each branch is a list of steps, even of one. Write - [{id: ...}].", "parallel")
        return keys

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if not _ID.fullmatch(self.id):
            raise FieldError("CEL could not name this. Use letters, digits and '_', like check_stock.", "id")
        if sum(getattr(self, kind) is not None for kind in _KINDS) != 1:
            raise ValueError(f"a step needs one of {', '.join(map(repr, _KINDS))}. Give exactly one.")
        if "when" in self.model_fields_set and self.when is None:
            raise FieldError("this is blank. Fill it in, or remove the key to take the step always.", "when")
        if (self.model or self.parallel) and (self.arguments or self.optional):
            key = "arguments" if self.arguments else "optional"
            raise FieldError("only a tool, an agent or an approval has this. Remove it.", key)
        if self.agent and self.arguments.keys() != {"task"}:
            raise FieldError("an agent takes a task and nothing else. Write arguments: {task: ...}.", "arguments")
        return self


def walk(steps: Sequence[FlowStep], path: KeyPath = ("flow",)) -> Iterator[tuple[FlowStep, KeyPath]]:
    """Yield every step of a flow with its key path, including the steps of parallel branches."""
    for index, step in enumerate(steps):
        yield step, (*path, index)
        for number, branch in enumerate(step.parallel or ()):
            yield from walk(branch, (*path, index, "parallel", number))


def unconditional(steps: Sequence[FlowStep]) -> Iterator[FlowStep]:
    """Yield the steps that no `when` can skip, neither their own nor that of a `parallel` around them."""
    for step in steps:
        if not step.when:
            yield step
            for branch in step.parallel or ():
                yield from unconditional(branch)


def check_flow(steps: Sequence[FlowStep], answer: Json) -> None:
    """Raise `FieldError` if a flow uses a step's id twice, or reads a step's value before that step has ended."""
    seen: set[str] = set()
    for step, path in walk(steps):
        if step.id in seen:
            raise FieldError(f"there are two steps '{step.id}'. Rename one.", *path, "id")
        seen.add(step.id)
    if len(seen) > MAX_STEPS:
        raise FieldError(f"it has more than {MAX_STEPS} steps. Move some into agents of their own.", "flow")
    known = _check_uses(steps, set(), ("flow",))
    for expression in expressions_in(answer):
        _require_known(expression, known, ("answer", "value"))


def _check_uses(steps: Sequence[FlowStep], before: Set[str], path: KeyPath) -> set[str]:
    """Raise `FieldError` if a flow step reads the value of a step that has not ended before it.

    `before` has the ids of the steps that ended earlier. Return it with the ids of these steps added.
    """
    known = set(before)
    for index, step in enumerate(steps):
        for expression, key in step.expressions:
            _require_known(expression, known, (*path, index, key))
        branches = enumerate(step.parallel or ())
        known = known.union(*[_check_uses(each, known, (*path, index, "parallel", n)) for n, each in branches])
        if not step.parallel:
            known.add(step.id)
    return known


def _require_known(expression: Expression, known: Set[str], path: KeyPath) -> None:
    for name in sorted(field for owner, field in expression.reads if field and owner in ("steps", "responses")):
        if name not in known:
            raise FieldError(f"no step '{name}' is sure to have ended by here. {suggest(name, known)}", *path)
