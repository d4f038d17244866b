"""The rules of docs/architecture.md that import-linter cannot express."""

import ast
import dataclasses
import pkgutil
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

import pawl
from pawl import registry

SOURCE = Path(pawl.__file__).parent
MODULES = {
    path.relative_to(SOURCE).as_posix(): ast.parse(path.read_text())
    for path in sorted(SOURCE.rglob("*.py"))
    if "starters" not in path.parts
}
STANDARD_FILES = ("api", "cli", "pages", "events", "tables", "jobs")


def declared_names(feature):
    """Return every "module:attribute" that a feature declares."""
    kinds = {field.name for field in dataclasses.fields(feature)} - {"package", "help_groups", "stop_routes", "jobs"}
    return [*(name for kind in kinds for name in getattr(feature, kind)), *(job.function for job in feature.jobs)]


def test_every_feature_folder_is_in_the_list():
    folders = {f"pawl.features.{path.parent.name}" for path in SOURCE.glob("features/*/__init__.py")}

    assert {feature.package for feature in registry.features()} == folders | {"pawl"}


@pytest.mark.parametrize("feature", registry.features(), ids=lambda feature: feature.package)
def test_a_feature_declares_its_standard_files_and_nothing_that_is_missing(feature):
    names = declared_names(feature)
    for name in names:
        pkgutil.resolve_name(f"{feature.package}.{name}")
    folder = SOURCE.parent / feature.package.replace(".", "/")
    present = {name for name in STANDARD_FILES if (folder / f"{name}.py").exists()}

    assert present <= {name.partition(":")[0] for name in names}


def test_the_kinds_of_part_are_fields_of_a_feature():
    assert set(get_args(registry.PartKind)) <= {field.name for field in dataclasses.fields(registry.Feature)}


def parts_used(function, name):
    """Return the attributes that a function reads from a parameter, or None if it also passes the parameter on."""
    nodes = list(ast.walk(function))
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    reads = [node for node in nodes if isinstance(node, ast.Attribute) and node.value in uses]
    return {node.attr for node in reads} if len(reads) == len(uses) else None


def taking_the_system_for_one_part(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for parameter in node.args.args:
                if parameter.annotation and ast.unparse(parameter.annotation).strip("'") == "System":
                    used = parts_used(node, parameter.arg)
                    if used is not None and len(used) < 2:
                        yield node.name


def test_no_function_takes_the_system_to_reach_one_part():
    """The hooks that a feature declares are exempt, since the runtime hands all of those the same argument."""
    hooks = {name.partition(":")[2] for feature in registry.features() for name in declared_names(feature)}
    found = {
        f"{path}: {name}"
        for path, tree in MODULES.items()
        for name in taking_the_system_for_one_part(tree)
        if name not in hooks
    }

    assert found == set()
    assert list(taking_the_system_for_one_part(ast.parse("def f(system: System): system.database.read()"))) == ["f"]


def test_no_two_public_classes_have_the_same_name():
    names = Counter(
        node.name
        for tree in MODULES.values()
        for node in tree.body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )

    assert [name for name, count in names.items() if count > 1] == []
