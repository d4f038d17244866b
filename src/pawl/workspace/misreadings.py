"""Finding the places where YAML would silently read something other than what its author wrote.

No message quotes the value, which may be a password.
"""

import re
from collections import Counter
from collections.abc import Iterator

from ruamel.yaml import MappingNode, Node, ScalarNode, SequenceNode

from pawl.domain.cel.syntax import comments, tokenize
from pawl.domain.values import survives_parsing
from pawl.workspace.fields import KeyPath

_TAG = "tag:yaml.org,2002:"
_PROPERTIES = re.compile(r"(?:[&!]\S*\s*)*")
_HARMLESS_TAG = re.compile(r"!!(?:str|int|float|bool|null|timestamp)")
_ANCHOR = re.compile(r"&[\w.-]+")
_ORDINARY_NUMBER = re.compile(
    r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+(?:[eE][-+]?[0-9]+)?|[eE][-+][0-9]+)?|[-+]?\.[0-9]+"
    r"|\+[0-9]|\+(?:0|[1-9][0-9]*)\.[0-9]{1,2}|[1-9]e[0-9]|[-+]?[1-9][0-9]{0,2}(?:_[0-9]{3})*_[0-9]00"
)
"""Spellings that are surely numbers, and not codes or phone numbers. They include +5, +0.25, 1e6 and 10_000."""
_QUANTITY = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*(?:_[0-9]+)*)(?:\.[0-9_]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_QUANTITY_KEY = re.compile(
    r"above|amount|steps|multipleOf|temperature|top_p|(?:m(?:ax|in)|exclusiveM)\w*|\w*tokens\w*|\w+_(?:chars|[km]ib|size)"
    r"|context|count|retries|runs|requests|seed|timeout|tolerance"
)
_EXPRESSION_KEYS = ("when", "that", "sum", "per", "happened", "not_happened", "refused_when")
_PROSE_KEYS = ("reason", "message", "description", "instructions", "input", "task", "answer")
_TEXT_KEYS = frozenset(
    {*_PROSE_KEYS, "title", "prompt", "thought", "rubric", "asks", "replies", "error", "result", "words"}
    | {"enum", "const", "default", "examples", "pattern", "command", "password", "secret", "client_secret"}
)
_USERS_OWN_KEYS = frozenset(
    {"arguments", "args", "results", "body", "headers", "env", "attributes", "extra_body", "value"}
    | {"facts", "forbidden_facts", "answer"}
)
"""The YAML keys, such as `arguments`, below which users choose the keys, so that any value may be free text."""
_PATTERN_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\[bP]")
_QUOTE_IT = "Put the whole value in quotes"
_CUT = f"YAML reads the rest of the line from ' #' as a comment. {_QUOTE_IT}, or put two spaces before a comment."


def find_misreading(root: Node, text: str) -> tuple[int, str] | None:
    """Return the line and explanation of the first value that YAML would read differently from how it looks."""
    uses: Counter[int] = Counter()
    numbers = {id(each) for each in _listed_in_schemas(root, "integer", "number")}
    for node, path in list(_walk(root, (), uses)):
        if problem := _problem(node, path, text, is_aliased=uses[id(node)] > 1, is_number=id(node) in numbers):
            return node.start_mark.line + 1, problem
        for key, value in node.value if isinstance(node, MappingNode) else ():
            if isinstance(key, ScalarNode) and _kind(value) == "null" and (problem := _why_empty(key, path, text)):
                return key.start_mark.line + 1, problem
    return None


def keep_declared_text(root: Node) -> None:
    """In each JSON Schema of `type: string`, mark the values that it lists as text, so that 0123 stays "0123"."""
    for value in _listed_in_schemas(root, "string"):
        if _kind(value) in ("int", "float", "bool"):
            value.tag = _TAG + "str"


def _listed_in_schemas(root: Node, *types: str) -> Iterator[Node]:
    """Yield the values of `enum`, `const` and `default` in each JSON Schema that has one of these types."""
    for node, path in _walk(root, (), Counter()):
        is_schema = path[-2:-1] == ("properties",) or path[-1:] in (("items",), ("schema",))
        if not (is_schema and isinstance(node, MappingNode)):
            continue
        keywords = {key.value: value for key, value in node.value if isinstance(key, ScalarNode)}
        if "type" in keywords and keywords["type"].value in types:
            for given in (keywords[name] for name in ("enum", "const", "default") if name in keywords):
                yield from given.value if isinstance(given, SequenceNode) else [given]


def _walk(node: Node, path: KeyPath, uses: Counter[int]) -> Iterator[tuple[Node, KeyPath]]:
    """Yield each YAML value once, however many aliases refer to it, and count the references in `uses`."""
    uses[id(node)] += 1
    if uses[id(node)] > 1:
        return
    yield node, path
    if isinstance(node, SequenceNode):
        for index, item in enumerate(node.value):
            yield from _walk(item, (*path, index), uses)
    elif isinstance(node, MappingNode):
        for key, value in node.value:
            if isinstance(key, ScalarNode):  # any other key is refused later, with better advice
                yield from _walk(value, (*path, key.value), uses)


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix(_TAG)


def _problem(node: Node, path: KeyPath, text: str, *, is_aliased: bool, is_number: bool) -> str | None:
    if not isinstance(node, ScalarNode):
        return None
    start, end = node.start_mark.index, node.end_mark.index
    found = _PROPERTIES.match(text, start, end)
    properties = found[0].split() if found else []
    if any(each.startswith("!") and not _HARMLESS_TAG.fullmatch(each) for each in properties):
        return f"YAML reads what starts with '!' as a tag. {_QUOTE_IT}."
    key, written = str(path[-1]) if path else "", text[start:end]
    # Agents share their instructions by an anchor, and restoring a version of one may remove the last alias.
    is_meant = is_aliased or node.style is not None or key == "instructions"
    if not is_meant and any(_is_stray_anchor(each, key, node.value) for each in properties):
        return f"YAML reads a word that starts with '&' as an anchor, and leaves it out. {_QUOTE_IT}."
    if _kind(node) in ("int", "float"):
        return _misread_number(node.value, is_quantity=is_number or bool(_QUANTITY_KEY.fullmatch(key)))
    if _kind(node) == "bool" and node.value.lower() not in ("true", "false") and _may_be_text(path):
        return "YAML 1.1 reads NO as false, and ON as true. Put it in quotes, or write true or false."
    if node.style is None and node.value and _kind(node) == "str" and _is_cut(key, text[end : end + 4]):
        return None if _is_complete(path, node.value) else _CUT
    if node.style == '"' and (key == "pattern" or "matches(" in written) and _PATTERN_ESCAPE.search(written):
        return r"between double quotes, YAML turns \b and \P into control characters. Double the backslash."
    if key in _EXPRESSION_KEYS and "\n" in written and any(each not in written for each in comments(node.value)):
        return "YAML joins these lines, so the // comment would hide those after it. Start the value with '|'."
    return None


def _is_stray_anchor(written: str, key: str, value: str) -> bool:
    """Tell whether YAML took the start of a value for an anchor by mistake, as in `&secret` or `&more is needed`."""
    rest = r"[a-z]+( |$)" if key in _TEXT_KEYS else r"[a-z]+ "
    continues = key not in _EXPRESSION_KEYS and re.match(rest, value) is not None
    return written.startswith("&") and (continues or not value or not _ANCHOR.fullmatch(written))


def _misread_number(written: str, *, is_quantity: bool) -> str | None:
    """Explain why a value such as 0123, +4930123 or 12E45 is unsafe to read as a number, or return None.

    Under a key that always holds a quantity, such as `above`, more spellings are accepted.
    """
    if not (_QUANTITY if is_quantity else _ORDINARY_NUMBER).fullmatch(written):
        return (
            "YAML reads this as a number, and would change how it is written. Put it in quotes, or write plain digits."
        )
    if not written.lstrip("+-").isdigit() and not survives_parsing(written):
        return "this number has too many digits to keep exactly. Use at most 15, or put it in quotes."
    return None


def _is_cut(key: str, following: str) -> bool:
    """Tell whether a YAML comment looks like the rest of the value before it, as in `see ticket #42`."""
    return bool(re.match(r" #(?:[^\s#]| [0-9])" if key in _PROSE_KEYS else r" #[^\s#]", following))


def _is_complete(path: KeyPath, value: str) -> bool:
    """Tell whether a YAML value is clearly complete, so that a # after it is a comment and not cut-off text.

    That is so for a one-word setting, a `${VARIABLE}`, and a CEL expression with no open quote.
    """
    if path and path[-1] in _EXPRESSION_KEYS and not _may_be_text(path):
        return not any(token.text in ("'", '"') for token in tokenize(value))
    if re.fullmatch(r"(?:\w+ )?\$\{\S+\}", value) and not _TEXT_KEYS.intersection(path[-1:]):
        return True
    return " " not in value and not _may_be_text(path)


def _may_be_text(path: KeyPath) -> bool:
    """Tell whether the YAML key at `path` holds free text, such as a description, which YAML could silently misread.

    Other keys are validated, so a misreading there gives an error anyway.
    """
    keys = [key for key in path if isinstance(key, str)]
    is_schema = "properties" in keys[:-2]  # there, `body` is only the name of a parameter
    return not keys or keys[-1] in _TEXT_KEYS or not (is_schema or _USERS_OWN_KEYS.isdisjoint(keys))


def _why_empty(key: ScalarNode, path: KeyPath, text: str) -> str | None:
    """Explain why a YAML key has no value, if a comma between braces or a # seems to have cut its text short.

    Return None if the key seems to be empty on purpose.
    """
    following = text[key.end_mark.index :].partition("\n")[0].lstrip()
    if not following.startswith(":"):
        return f"between braces, YAML ends a value at a comma, and reads the rest as a key. {_QUOTE_IT}."
    return _CUT if _is_cut(key.value, following[1:]) and _may_be_text((*path, key.value)) else None
