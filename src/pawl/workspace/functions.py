"""Python tools: importing the function, and reading its schema from its signature."""

import ast
import importlib
import inspect
import os
import sys
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from pawl.domain.errors import PawlError, suggest
from pawl.domain.tools import ToolContext
from pawl.domain.values import Json, JsonObject, digest, to_json, whole


class FunctionError(ValueError):
    """A Python tool's reference does not lead to a function that can be a tool."""


@dataclass(frozen=True)
class ToolFunction:
    """The function behind a Python tool, with what is needed to describe and call it."""

    call: Callable[..., Any]
    arguments: type[pydantic.BaseModel]
    """A pydantic model that converts a call's JSON arguments to the function's annotated types.

    Each field's alias is the name of a parameter.
    """
    context_parameters: tuple[str, ...]
    source_digest: str
    """The digest of the file that defines the function, so that changed code is a changed tool."""

    @property
    def description(self) -> str:
        return inspect.getdoc(self.call) or ""

    @property
    def parameters(self) -> JsonObject:
        schema = self.arguments.model_json_schema(schema_generator=_Untitled)
        schema.pop("title", None)
        return schema

    def keywords(self, arguments: JsonObject, context: ToolContext) -> dict[str, Any]:
        """Convert a call's JSON arguments to the function's keyword arguments. Raises `ValueError`."""
        values = self.arguments.model_validate_json(to_json(arguments))  # a strict model takes dates only from JSON
        if large := {number for number in _large_numbers(arguments) if isinstance(number, int)}:
            floats = {number for number in _large_numbers(values.model_dump()) if isinstance(number, float)}
            if any(float(number) in floats and whole(float(number)) != number for number in large):
                raise ValueError("a number has more digits than a parameter of type float can hold")
        fields = self.arguments.model_fields
        keywords = {str(field.alias): getattr(values, name) for name, field in fields.items()}
        return keywords | dict.fromkeys(self.context_parameters, context)


def _large_numbers(value: Json) -> Iterator[int | float]:
    """Find the numbers that are too large for a float to hold every digit."""
    if isinstance(value, int | float) and abs(value) >= 2**53:
        yield value
    elif isinstance(value, dict | list | tuple | set):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _large_numbers(item)


class _Untitled(GenerateJsonSchema):
    """Generates JSON Schema without titles, which only repeat the names and cost tokens at every step."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def load_function(root: Path, reference: str, source: str | None = None) -> ToolFunction:
    """Import a Python tool's function, named as `file.py:function` or `package.module:function`.

    This runs the module's code. If `source` is given, that text is run in place of the file's.
    """
    where, _, name = reference.rpartition(":")
    if not where:
        raise FunctionError(f"'{reference}' names no function. Write it like tools/billing.py:refund.")
    if source is None and where.endswith(".py") and not (root / where).is_file():
        raise FunctionError(f"there is no file {where}. Paths start at the workspace.")
    try:
        module = _import_file(root / where, source) if where.endswith(".py") else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        raise FunctionError(f"importing {where} failed with {type(error).__name__}: {error}. Fix it.") from None
    call: Any = getattr(module, name, None)
    defined = inspect.unwrap(call)
    if not (inspect.isfunction(defined) or inspect.ismethod(defined)):
        functions = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise FunctionError(f"{where} has no function '{name}'. {suggest(name, functions)}")
    if inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call):
        raise FunctionError(f"'{name}' is a generator, so calling it would do nothing. Return a list instead.")
    try:
        file = Path(defined.__code__.co_filename)
        if file != root / where:
            source = _imported_source(file)
        elif source is None:
            source = _read_source(file)
        return _describe(call, source)
    except FunctionError:
        raise
    except Exception as error:  # annotations are code too, and can fail in any way
        cause = str(error).partition("\n")[0].rstrip(".")
        raise FunctionError(f"the types of '{name}' have no JSON Schema: {cause}. Use simpler types.") from None


def _read_source(file: Path) -> str:
    return file.read_bytes().decode(errors="replace") if file.is_file() else ""


_imported_source = cache(_read_source)
"""A cached reader of a Python tool's source, so that its version matches the code imported, not later edits."""


def _import_file(path: Path, text: str | None) -> ModuleType:
    source = path.read_bytes() if text is None else text
    name = "pawl_tool_" + digest(f"{os.path.normpath(path)}{source!r}")[:16]
    if name not in sys.modules:  # tools that share a file share its state
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _describe(call: Callable[..., Any], source: str) -> ToolFunction:
    hints = typing.get_type_hints(call, include_extras=True)
    fields: dict[str, Any] = {}
    context_parameters = []
    for name, parameter in inspect.signature(call).parameters.items():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise FunctionError(f"parameter '{parameter}' cannot be passed by name. Make it a plain parameter.")
        if name not in hints:
            raise FunctionError(f"parameter '{name}' has no type. Annotate it, like '{name}: str'.")
        if hints[name] in (ToolContext, ToolContext | None):
            context_parameters.append(name)
            continue
        # An alias, because a parameter may share its name with a method of BaseModel.
        annotation = typing.Annotated[hints[name], pydantic.Field(alias=name)]  # type: ignore[valid-type]
        fields[f"p{len(fields)}"] = (annotation, ... if parameter.default is parameter.empty else parameter.default)
    arguments = pydantic.create_model("Arguments", **fields)
    arguments.model_json_schema()  # fails now for a type that JSON cannot describe
    return ToolFunction(call, arguments, tuple(context_parameters), digest(source))


def outline(where: str, source: str, name: str) -> ToolFunction:
    """Describe a Python tool by parsing its file, without running it. Raises `FunctionError`.

    The result has the function's docstring and parameter names, and raises if it is called.
    """
    try:
        module = ast.parse(source, where)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise FunctionError(f"{where} is not valid Python: {error}. Fix it.") from None
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if name not in functions:
        problem = f"{where} has no 'def {name}' of its own, and code that nobody has accepted is not run to find one"
        raise FunctionError(f"{problem}. {suggest(name, functions)}")

    def refuse(**_: object) -> None:
        raise PawlError(f"The code in {where} has not been accepted.")

    refuse.__doc__ = ast.get_docstring(functions[name])
    signature = functions[name].args
    asked = [each.arg for each in (*signature.args, *signature.kwonlyargs) if not _is_context(each)]
    fields: dict[str, Any] = {f"p{i}": (Annotated[Any, pydantic.Field(alias=arg)], None) for i, arg in enumerate(asked)}
    return ToolFunction(refuse, pydantic.create_model("Arguments", **fields), (), digest(source))


def _is_context(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and "ToolContext" in ast.unparse(parameter.annotation)
