"""JSON Schemas of the workspace's files, for editors to complete and check them."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from pawl.domain.values import JsonObject
from pawl.features.evals.cases import EvalCase, SetFile
from pawl.workspace.agents import Agent
from pawl.workspace.cases import PolicyCaseFile
from pawl.workspace.rules import PolicyFile, Rule
from pawl.workspace.settings import settings_model
from pawl.workspace.tools import tool_model

_TOOL: Any = tool_model()
_FILES: dict[str, Any] = {
    "pawl": settings_model(),
    "tool": _TOOL | list[_TOOL],
    "agent": Agent | list[Agent],
    "policy": PolicyFile | Rule | list[Rule],
    "policy-test": PolicyCaseFile,
    "golden-set": SetFile | list[EvalCase],
}


class _AsWritten(GenerateJsonSchema):
    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """Return a list's JSON Schema, extended to accept a single string as the YAML loader does."""
        many = super().tuple_schema(schema)
        return {"anyOf": [many, many["items"]]} if many.get("items", {}).get("type") == "string" else many


def editor_schemas() -> dict[str, JsonObject]:
    dialect = {"$schema": GenerateJsonSchema.schema_dialect}
    return {name: dialect | TypeAdapter(kind).json_schema(schema_generator=_AsWritten) for name, kind in _FILES.items()}


def write_editor_schemas(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, schema in editor_schemas().items():
        (folder / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
