"""All that a release offers to programs and files, as documents, and what a later one may not do to them."""

import inspect
from typing import Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel

import pawl
from pawl.api.app import create_app
from pawl.cli.main import app
from pawl.domain.events import event_types
from pawl.features.admin.editor_schemas import editor_schemas


def documents(system):
    """By the name of its file."""
    return {
        "openapi.json": create_app(system).openapi(),
        "cli.json": dict(_commands(typer.main.get_command(app), "pawl")),
        "python.json": dict(each for name in pawl.__all__ for each in _members(name, getattr(pawl, name))),
        "files.json": editor_schemas(),
        "events.json": {name: kind.model_json_schema() for name, kind in sorted(event_types().items())},
    }


def _commands(command, path):
    """Each as a JSON Schema, so that one comparison serves them all. An argument is known by its place."""
    arguments = [each for each in command.params if not each.opts[0].startswith("-")]
    inputs = {str(place): each for place, each in enumerate(arguments, 1)}
    inputs |= {
        flag: each for each in command.params if each not in arguments for flag in each.opts + each.secondary_opts
    }
    required = [name for name, each in inputs.items() if each.required]
    yield path, _taking({name: _choices(each.type_descriptor.annotation) for name, each in inputs.items()}, required)
    for name, below in getattr(command, "commands", {}).items():
        yield from _commands(below, f"{path} {name}")


def _choices(annotation):
    return {"enum": list(get_args(annotation))} if get_origin(annotation) is Literal else {}


def _members(name, value):
    if issubclass(value, BaseModel):
        yield name, _taking({field: {} for field in [*value.model_fields, *value.model_computed_fields]})
        return
    methods = {key: each for key, each in inspect.getmembers(value, inspect.isfunction) if not key.startswith("_")}
    for title, function in {name: value, **{f"{name}.{key}": each for key, each in methods.items()}}.items():
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        places = {
            each.name: {"const": place} if each.kind < each.KEYWORD_ONLY else {}
            for place, each in enumerate(parameters)
        }
        plain = (each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        yield title, _taking(places, [each.name for each in plain if each.default is each.empty])


def _taking(properties, required=()):
    return {"properties": properties, "required": sorted(required)}


def breaks(old, new, *, defaults_are_fixed=False):
    """What `new` takes away from `old`, or newly demands."""
    before, after = set(_facts(old, old, ())), set(_facts(new, new, ()))
    places = {fact[:-1] for fact in before if fact[-1] == "exists"}
    lost = (
        fact
        for fact in before - after
        if fact[-1] != "required" and not _is_bound(fact) and (defaults_are_fixed or not _is_default(fact))
    )
    had = {fact[:-1]: fact[-1] for fact in before}
    demanded = (fact for fact in after - before if fact[:-2] in places and _is_demand(fact, had.get(fact[:-1])))
    return sorted([*(f"lost: {' '.join(fact)}" for fact in lost), *(f"demands: {' '.join(fact)}" for fact in demanded)])


def _is_default(fact):
    return fact[-2:-1] == ("default",) and fact[-1] != "exists"


def _is_bound(fact):
    return len(fact) > 1 and fact[-2] in _BOUNDS and fact[-1] != "exists"


def _is_demand(fact, was):
    """Of a reader, that it copes with a null. Of a writer, another field, or a narrower choice of values."""
    if "responses" in fact:
        return fact[-2:] == ("type", "'null'")
    if _is_bound(fact):
        return was is None or _BOUNDS[fact[-2]] * (float(was) - float(fact[-1])) > 0
    return fact[-1] == "required" or (fact[-2] == "enum" and was is None)


_BOUNDS = dict.fromkeys(("maximum", "exclusiveMaximum", "maxLength", "maxItems"), 1)
_BOUNDS |= dict.fromkeys(("minimum", "exclusiveMinimum", "minLength", "minItems"), -1)
_PROSE = {
    "description",
    "summary",
    "title",
    "examples",
    "tags",
    "operationId",
    "info",
    "$defs",
    "components",
    "$schema",
}


def _facts(node, root, path, within=()):
    """References are followed, so that renaming a class breaks nothing."""
    yield (*path, "exists")
    root = node if "$defs" in node else root
    if (reference := node.get("$ref")) and reference not in within:
        target = root
        for step in reference.split("/")[1:]:
            target = target[step]
        yield from _facts(target, root, path, (*within, reference))
    for key, value in node.items():
        if key in ("properties", "paths") and isinstance(value, dict):
            for name, part in value.items():
                yield from _facts(part if isinstance(part, dict) else {}, root, (*path, name), within)
        elif key == "parameters" and isinstance(value, list):
            for each in value:
                yield from _facts(each["schema"], root, (*path, f"{each['in']}:{each['name']}"), within)
                yield from [(*path, f"{each['in']}:{each['name']}", "required")] * each["required"]
        elif key in ("anyOf", "oneOf", "allOf"):
            for each in value:
                yield from _facts(each, root, path, within)
        elif key == "required" and isinstance(value, list):
            yield from ((*path, name, "required") for name in value)
        elif key in ("enum", "const", "type", "default", *_BOUNDS):
            each = value if key == "enum" else [value]
            yield from ((*path, "enum" if key == "const" else key, repr(item)) for item in each)
        elif isinstance(value, dict) and key not in _PROSE:
            yield from _facts(value, root, (*path, key), within)
