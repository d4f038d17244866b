"""A Python tool as far as it can be told without running its file: its parameters' names, and its docstring."""

import ast
from typing import Annotated, Any

import pydantic

from pawl.domain.errors import PawlError, suggest
from pawl.domain.values import digest
from pawl.workspace.functions import Function, FunctionError


def outline(where: str, source: str, name: str) -> Function:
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
    return Function(refuse, pydantic.create_model("Arguments", **fields), (), digest(source))


def _is_context(parameter: ast.arg) -> bool:
    return parameter.annotation is not None and "ToolContext" in ast.unparse(parameter.annotation)
