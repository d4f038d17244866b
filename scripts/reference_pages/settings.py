"""settings.md: every key of a workspace's files, from the models that validate them."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import SkipJsonSchema

from pawl.features.evals import cases as eval_cases
from pawl.workspace import cases as policy_cases
from pawl.workspace.agents import Agent
from pawl.workspace.flows import FlowStep
from pawl.workspace.rules import Quorum, Rule
from pawl.workspace.settings import settings_model
from pawl.workspace.tools import tool_model
from scripts.reference_pages._markdown import anchor, one_line, table
from scripts.reference_pages._types import describe_default, describe_type, nested_models

_INTRODUCTION = """\
# Settings

This page lists every key of a workspace's files. An unknown key is an error. `pawl check` validates the files, and
writes the same descriptions to `.pawl/schemas/` as JSON Schemas for your editor.
"""
_TYPES = """\
## Types

| Type | How it is written |
|---|---|
| name | Up to 64 letters, digits, `_`, `-` and `.` |
| duration | `500ms`, `10s`, `5m`, `4h`, `30d` or `1h 30m`. A bare number is seconds |
| rate | An amount and a window: `600/m`, `100/hour` or `5000000/30d` |
| kind of data | A name in lower case for a kind of masked value, such as `email` or `staff_id` |
| class | A class of data. From low to high: `public`, `internal`, `confidential` or `restricted` |
| CEL | An expression in the Common Expression Language: see [Policies](../policies.md) |
| template | Any value. Text in it may hold CEL between double braces: `{{ steps.order.total }}` |
| secret | Text that Pawl never shows. Write it as `${NAME}` or `${file:PATH}` |
| list | `[a, b]`. A list of one name or text can usually be written as that item alone |
| section | A mapping with the keys that the link leads to |
| section or boolean | The section, or `true` for its defaults, or `false` to turn the feature off |

Outside policy tests and golden sets, `${NAME}` in a value is replaced by an environment variable, `${NAME:-default}`
has a default, and `${file:PATH}` is replaced by a file's text. `$${NAME}` is the text itself. A relative path starts at
the workspace. A blank default means that the key is unset or empty.
"""


@dataclass(frozen=True)
class Chapter:
    """One kind of file, or a structure that several kinds share."""

    title: str
    label: str
    """The start of the headings below it, which keeps an agent's `review` apart from that of pawl.yaml."""
    model: type[BaseModel]
    introduction: str


CHAPTERS = [
    Chapter("pawl.yaml", "", settings_model(), "The workspace's settings. Every key is optional."),
    Chapter(
        "Tools",
        "Tool ",
        tool_model(),
        "A file in `tools/` holds one tool or a list of them. Each tool has exactly one of the keys from `http` to "
        "`memory`, which says what kind it is. In a result, decimals become numbers (or text, if too long), dates "
        "become ISO 8601, UUIDs text and bytes base64.",
    ),
    Chapter("Agents", "Agent ", Agent, "A file in `agents/` holds one agent or a list of them."),
    Chapter("Flow steps", "Step ", FlowStep, f"An agent's `flow` is a list of steps. {FlowStep.__doc__}"),
    Chapter("Policy rules", "Rule ", Rule, f"A file in `policies/` lists its rules under `rules`. {Rule.__doc__}"),
    Chapter("Approval", "Approval ", Quorum, "These keys say who must approve a call, a plan or a step of a flow."),
    Chapter(
        "Policy tests", "Test ", policy_cases.PolicyCase, "A file `policies/*.test.yaml` lists its tests under `cases`."
    ),
    Chapter(
        "Evaluation cases",
        "Case ",
        eval_cases.EvalCase,
        "A case of a golden set is a task, with what the agent has to do for it.",
    ),
    Chapter(
        "Golden sets",
        "Set ",
        eval_cases.SetFile,
        "A file in `evals/` is one set, or just a list of cases. CSV and JSON Lines files of the same name add cases.",
    ),
]


def render() -> str:
    headings = {chapter.model: chapter.title for chapter in CHAPTERS}
    nested = [list(_add_headings(chapter.model, chapter.label, "", headings)) for chapter in CHAPTERS]
    titles = [*(chapter.title for chapter in CHAPTERS), "Types"]
    parts = [_INTRODUCTION, "\n".join(f"- [{title}]({anchor(title)})" for title in titles)]
    for chapter, models in zip(CHAPTERS, nested, strict=True):
        parts += [f"## {chapter.title}", chapter.introduction, _keys_table(chapter.model, headings)]
        for model in models:
            parts += [f"### {headings[model]}", one_line(model.__doc__), _keys_table(model, headings)]
    return "\n\n".join(part.strip() for part in [*parts, _TYPES])


def keys_of(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the keys that a file may set, the required ones first. The sections of pawl.yaml are sorted."""
    keys = {
        field.alias or name: field
        for name, field in model.model_fields.items()
        if not any(isinstance(item, SkipJsonSchema) for item in field.metadata)
    }
    if model is settings_model():
        return dict(sorted(keys.items()))
    return dict(sorted(keys.items(), key=lambda item: not item[1].is_required()))


def description_of(field: FieldInfo) -> str:
    """Return a key's own description, or else the first paragraph about the structure that it holds."""
    if field.description:
        return field.description
    model, _ = next(nested_models(field.annotation), (None, ""))
    return (model.__doc__ or "").partition("\n\n")[0] if model else ""


def _add_headings(
    model: type[BaseModel], label: str, path: str, headings: dict[type[BaseModel], str]
) -> Iterator[type[BaseModel]]:
    """Yield the structures below a model that have no heading yet, naming each for the first path that leads to it."""
    for key, field in keys_of(model).items():
        for inner, suffix in nested_models(field.annotation):
            if inner not in headings:
                headings[inner] = f"{label}`{path}{key}{suffix}`"
                yield inner
                yield from _add_headings(inner, label, f"{path}{key}{suffix}.", headings)


def _keys_table(model: type[BaseModel], headings: dict[type[BaseModel], str]) -> str:
    keys = keys_of(model)
    for chapter in CHAPTERS:
        if chapter.model is not model and issubclass(chapter.model, model):
            names = ", ".join(f"`{key}`" for key in keys)
            return f"These are described under [{chapter.title}]({anchor(chapter.title)}): {names}."

    def link(inner: type[BaseModel]) -> str:
        return f"[section]({anchor(headings[inner])})"

    rows = (
        [f"`{key}`", describe_type(field.rebuild_annotation(), link), describe_default(field), description_of(field)]
        for key, field in keys.items()
    )
    return table(["Key", "Type", "Default", "Description"], rows)
