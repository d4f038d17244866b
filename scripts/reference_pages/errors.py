"""errors.md: every error code, with its HTTP status and its messages, read from the source's syntax tree."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pawl
from pawl.api import problems
from scripts.reference_pages._markdown import one_line

_INTRODUCTION = """\
# Errors

The API answers a failed request with a problem document (RFC 9457), as `application/problem+json`:

```json
{
  "type": "about:blank",
  "title": "Forbidden",
  "status": 403,
  "detail": "root may not act for another user. That takes a role with 'acts_for' in pawl.yaml.",
  "code": "acting_not_allowed"
}
```

`detail` names the cause and the remedy, and may be reworded in any release. `code` is stable, so a program should check
that. The Python client raises `ApiError`, which has the same `status`, `detail` and `code`. A command that was given
`--json` prints `{"error": "…", "code": "…"}`, where the code `os_error` means that the operating system refused.

| Status | Meaning |
|---|---|
| 400, 413, 422 | The request is unreadable, too large or invalid. Change it. |
| 401, 403 | The credential is missing or invalid, or does not permit this. |
| 404, 410 | There is no such thing that the caller may see, or it has been erased. |
| 409 | The thing is not in the state that the request assumes. |
| 424 | The run behind a chat request failed or was killed. The code is the run's `reason`, which is not listed here. |
| 429, 503 | A quota is used up, or something that Pawl needs is down. Try again after `Retry-After`. |
| 500 | Pawl's files, keys or database need an admin. Most of these come from commands, and not from the API. |

## Codes

In the messages, a word in ‹angle quotes› stands for a value.
"""
_SOURCE = Path(pawl.__file__).parent
_MAX_DEPTH = 4
"""How many variables deep to look for the text of a message."""


@dataclass(frozen=True)
class ErrorSite:
    """A place in the source that constructs an error."""

    place: str
    status: int
    code: str | None
    """None if it is computed at run time."""
    messages: tuple[str, ...]
    is_generic: bool = False
    """It has no code but that of `PawlError`, which says nothing of the cause."""


def render() -> str:
    by_code = defaultdict(list)
    for site in error_sites():
        if site.code:
            by_code[site.code].append(site)
    return "\n\n".join([_INTRODUCTION.strip(), *(_section(code, by_code[code]) for code in sorted(by_code))])


def _section(code: str, sites: list[ErrorSite]) -> str:
    statuses = sorted({site.status for site in sites})
    messages = sorted({(site.status, message) for site in sites for message in site.messages})
    lines = [f"- {f'{status}: ' if len(statuses) > 1 else ''}{_escape(message)}" for status, message in messages]
    heading = f"### `{code}` ({', '.join(map(str, statuses))})"
    return "\n".join([heading, "", *(lines or ["The message is composed for each case."])])


def _escape(message: str) -> str:
    """Escape what Markdown would read as markup, outside the message's own code spans."""
    return re.sub(r"`[^`]*`|([*<\[\\])", lambda found: f"\\{found[1]}" if found[1] else found[0], one_line(message))


@cache
def error_sites() -> list[ErrorSite]:
    """Return every construction of a `PawlError`, and every problem document that the API makes without one."""
    modules = {path: ast.parse(path.read_text(encoding="utf-8")) for path in sorted(_SOURCE.rglob("*.py"))}
    classes = _error_classes(list(modules.values()))
    sites = [
        ErrorSite("api/problems.py", status, code, (problems.DETAILS[status],))
        for status, code in problems.CODES.items()
    ]
    for path, module in modules.items():
        for call, scopes in _calls(module, (module,)):
            place = f"{path.relative_to(_SOURCE)}:{call.lineno}"
            name = ast.unparse(call.func).rpartition(".")[2]
            if name == "cls":
                name = next((scope.name for scope in scopes if isinstance(scope, ast.ClassDef)), name)
            if name in classes:
                sites.append(_error_site(place, call, scopes, classes[name]))
            elif name == "problem":
                sites += _problem_site(place, call, scopes)
    return sites


def _error_classes(modules: list[ast.Module]) -> dict[str, list[ast.ClassDef]]:
    """Map the name of `PawlError` and of each subclass to its definition, followed by those of its bases."""
    defined = [node for module in modules for node in module.body if isinstance(node, ast.ClassDef)]
    found = {node.name: [node] for node in defined if node.name == "PawlError"}
    waiting = list(found)
    for base in waiting:
        for node in defined:
            if base in [ast.unparse(each).rpartition(".")[2] for each in node.bases]:
                found[node.name] = [node, *found[base]]
                waiting.append(node.name)
    return found


def _calls(node: ast.AST, scopes: tuple[ast.AST, ...]) -> Iterator[tuple[ast.Call, tuple[ast.AST, ...]]]:
    """Yield each call below a node, with the functions, classes and module around it, innermost first."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Call):
            yield child, scopes
        is_scope = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        yield from _calls(child, (child, *scopes) if is_scope else scopes)


def _error_site(place: str, call: ast.Call, scopes: tuple[ast.AST, ...], lineage: list[ast.ClassDef]) -> ErrorSite:
    given = next((keyword.value for keyword in call.keywords if keyword.arg == "code"), None)
    code, owner = _class_attribute(lineage, "code")
    if given is not None:
        code = given.value if isinstance(given, ast.Constant) else None
    status, _ = _class_attribute(lineage, "status")
    return ErrorSite(place, status, code, _messages(call, scopes, lineage), given is None and owner == "PawlError")


def _problem_site(place: str, call: ast.Call, scopes: tuple[ast.AST, ...]) -> Iterator[ErrorSite]:
    match call.args:
        case [status, ast.Constant(value=str(code)), *details]:
            number = status.value if isinstance(status, ast.Constant) else 500
            yield ErrorSite(place, int(str(number)), code, _readable(details[:1], scopes))


def _class_attribute(lineage: list[ast.ClassDef], name: str) -> tuple[Any, str]:
    """Return the value of an attribute of an error class, and the name of the class that sets it."""
    return next((ast.literal_eval(value), cls.name) for cls in lineage for value in _assigned(name, cls.body))


def _messages(call: ast.Call, scopes: tuple[ast.AST, ...], lineage: list[ast.ClassDef]) -> tuple[str, ...]:
    """Return what an error says: the call's `message` argument, or else what the class's constructor composes."""
    constructor = next(
        node for cls in lineage for node in cls.body if isinstance(node, ast.FunctionDef) and node.name == "__init__"
    )
    parameters = [parameter.arg for parameter in constructor.args.args[1:]]
    if "message" in parameters:
        position = parameters.index("message")
        return _readable(call.args[position : position + 1], scopes)
    inner = [each for each, _ in _calls(constructor, ()) if ast.unparse(each.func) == "super().__init__"]
    return _readable([each.args[0] for each in inner], (constructor,))


def _readable(expressions: list[ast.expr], scopes: tuple[ast.AST, ...]) -> tuple[str, ...]:
    """Return the texts that some expressions can give, without those that are nothing but values."""
    texts = [text for expression in expressions for text in _texts(expression, scopes, _MAX_DEPTH)]
    return tuple(text for text in texts if re.search(r"\w", re.sub("‹.*?›", "", text)))


def _texts(node: ast.expr, scopes: tuple[ast.AST, ...], depth: int) -> list[str]:
    """Return each text that an expression can give, with a name in angle quotes for each value."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.IfExp():
            return _texts(node.body, scopes, depth) + _texts(node.orelse, scopes, depth)
        case ast.Call(func=ast.Name(id="N_"), args=[text]):
            return _texts(text, scopes, depth)
        case ast.JoinedStr(values=pieces):
            return ["".join(_piece(piece, scopes, depth) for piece in pieces)]
        case ast.BinOp(op=ast.Add()):
            return [_piece(node.left, scopes, depth) + _piece(node.right, scopes, depth)]
        case ast.Name(id=name) if depth:
            for scope in scopes:
                statements = scope.body if isinstance(scope, ast.Module) else list(ast.walk(scope))
                if values := _assigned(name, statements):
                    if name == "message":  # a function may use this name for several errors, each just before it raises
                        values = [value for value in values if value.end_lineno == node.lineno - 1] or values
                    texts = [text for value in values for text in _texts(value, scopes, depth - 1)]
                    return [_placeholder(node) if re.fullmatch("‹[^›]*›", text) else text for text in texts]
    return [_placeholder(node)]


def _piece(node: ast.expr, scopes: tuple[ast.AST, ...], depth: int) -> str:
    """Return one part of a composed message. A part that can be several texts is shown as a value."""
    node = node.value if isinstance(node, ast.FormattedValue) else node
    texts = _texts(node, scopes, depth)
    return texts[0] if len(texts) == 1 else _placeholder(node)


def _assigned(name: str, statements: list[Any]) -> list[ast.expr]:
    return [each.value for each in statements if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == name]


def _placeholder(node: ast.expr) -> str:
    """Name a value after the variable or attribute that it comes from."""
    match node:
        case ast.Attribute(value=ast.Name(id=owner), attr="id" | "name") if owner != "self":
            return f"‹{owner}›"
        case ast.Attribute(attr="strerror"):
            return "‹cause›"
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return f"‹{name.strip('_').lower()}›"
        case ast.Call(func=ast.Name(id="suggest")):
            return "‹suggestion›"
        case ast.Subscript(value=inner) | ast.Call(args=[inner, *_]) | ast.BinOp(left=inner):
            return _placeholder(inner)
        case ast.BoolOp(values=[inner, *_]):
            return _placeholder(inner)
    return "‹…›"
