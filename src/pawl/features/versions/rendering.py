"""Showing and comparing an agent's versions as a person would write them: YAML, without defaults."""

import difflib
import io
import json
import math
import sys
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, Node
from ruamel.yaml.representer import SafeRepresenter

from pawl.domain.values import Json, JsonObject
from pawl.workspace.agents import Agent

_CONTEXT = 3
_ONE_LINE = 80
_DURATIONS = ("timeout", "expires")
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def without_defaults(body: str) -> JsonObject:
    """Parse a stored agent and drop its default values. One that does not validate is kept whole."""
    try:
        agent = Agent.model_validate_json(body)
    except ValidationError:
        return dict(json.loads(body))
    return dict(_with_units(agent, agent.model_dump(mode="json", exclude_defaults=True)))


def as_yaml(value: JsonObject) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.Representer, yaml.width, yaml.default_flow_style = _VersionRepresenter, sys.maxsize, False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(value, text)
    return text.getvalue()


def diff(before: str, after: str) -> list[str]:
    """Compare two stored agents as YAML. '…' stands for unchanged lines that are left out."""
    old, new = (as_yaml(without_defaults(body)).removesuffix("\n").split("\n") for body in (before, after))
    lines = list(difflib.unified_diff(old, new, n=_CONTEXT, lineterm=""))[3:]
    return ["…" if line.startswith("@@") else line for line in lines]


def changed_keys(before: str, after: str) -> list[str]:
    old, new = without_defaults(before), without_defaults(after)
    return [key for key in new | old if json.dumps(old.get(key)) != json.dumps(new.get(key))]


def _with_units(value: object, dumped: Json) -> Json:
    """Write an agent's durations with units, as 5m. A tool's argument named `timeout` is left alone."""
    if isinstance(value, tuple):
        return [_with_units(*pair) for pair in zip(value, dumped, strict=True)]
    if not isinstance(value, BaseModel):
        return dumped
    fields = dict(value)
    return {
        key: _duration(item) if key in _DURATIONS else _with_units(fields.get(key), item)
        for key, item in dumped.items()
    }


def _duration(seconds: float) -> str | float:
    whole = (f"{int(seconds // size)}{unit}" for unit, size in _UNITS.items() if not math.fmod(seconds, size))
    return next(whole, seconds)


class _VersionRepresenter(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def text(self, value: str) -> Node:
        is_prose = "\n" in value and value.replace("\n", "").isprintable()
        return self.represent_scalar(
            "tag:yaml.org,2002:str", value, "|" if is_prose else None if value.isprintable() else '"'
        )

    def items(self, value: list[Json]) -> Node:
        is_short = not any(isinstance(item, dict | list) for item in value) and len(str(value)) <= _ONE_LINE
        return self.represent_sequence("tag:yaml.org,2002:seq", value, flow_style=is_short)


_VersionRepresenter.add_representer(str, _VersionRepresenter.text)
_VersionRepresenter.add_representer(list, _VersionRepresenter.items)
