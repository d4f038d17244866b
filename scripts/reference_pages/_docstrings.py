"""Reading the docstrings of fields from the source, for models that do not keep them at run time."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from pydantic import BaseModel


def field_docstring(model: type[BaseModel], name: str) -> str:
    """Return the docstring below a field, in the model's class or the nearest base that has one."""
    for cls in model.__mro__:
        if cls.__module__.startswith("pawl.") and (text := _in_module(cls.__module__).get((cls.__name__, name))):
            return text
    return ""


@cache
def _in_module(module: str) -> dict[tuple[str, str], str]:
    found = {}
    for cls in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(cls, ast.ClassDef):
            for pair in pairwise(cls.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[cls.name, name] = text
    return found
