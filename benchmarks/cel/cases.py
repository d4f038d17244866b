"""Reading the conformance cases of google/cel-spec, which are protocol buffers in text format."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.text_format import Tokenizer

from pawl.domain.cel.datatypes import Uint

ERROR = object()
"""Stands for any error, whether expected or given."""

_NEEDS_MORE = {"check_only", "container", "disable_macros", "unknown", "any_unknowns"}

Message = dict[str, list[Any]]


class NeedsMessages(Exception):
    """The case binds or expects a protocol buffer message."""


@dataclass(frozen=True)
class Case:
    name: str
    source: str
    variables: dict[str, Any]
    expected: Any


def read_cases(folder: Path) -> Iterator[Case | None]:
    """Yield each case, or None for one that needs messages, a container or a type checker."""
    for path in sorted(folder.glob("*.textproto")):
        # The format has the escape \?, which Python's reader of it lacks.
        text = re.sub(r"(\\\\)|\\(\?)", r"\1\2", path.read_text())
        for section in _message(Tokenizer(text.split("\n")))["section"]:
            for test in section["test"]:
                name = "/".join([path.stem, *(each["name"][0].decode() for each in (section, test))])
                try:
                    yield None if _NEEDS_MORE & test.keys() else _case(name, test)
                except NeedsMessages:
                    yield None


def _case(name: str, test: Message) -> Case:
    variables = {each["key"][0].decode(): _value(each["value"][0]["value"][0]) for each in test["bindings"]}
    results = test["value"] or [result for typed in test["typed_result"] for result in typed["result"]]
    fails = test["eval_error"] or test["any_eval_errors"]
    source = test["expr"][0].decode()
    if results and "type_value" in results[0]:  # each evaluator has its own objects for types
        return Case(name, f"({source}) == {_value(results[0])}", variables, True)
    return Case(name, source, variables, ERROR if fails else _value(results[0]) if results else True)


def _value(message: Message) -> Any:
    [(kind, [held])] = message.items()
    match kind.removesuffix("_value"):
        case "null":
            return None
        case "bool":
            return held in ("true", "True")
        case "int64":
            return int(held, 0)
        case "uint64":
            return Uint(held, 0)
        case "double":
            return float(held)
        case "string" | "type":
            return held.decode()
        case "bytes":
            return held
        case "list":
            return [_value(item) for item in held["values"]]
        case "map":
            return {_value(entry["key"][0]): _value(entry["value"][0]) for entry in held["entries"]}
    raise NeedsMessages


def _message(tokens: Tokenizer) -> Message:
    """Read fields without a schema. Quoted values are bytes, and other scalars stay as they were written."""
    fields: Message = defaultdict(list)
    while not (tokens.AtEnd() or tokens.TryConsume("}")):
        name = _take(tokens)
        while name.startswith("[") and not name.endswith("]"):
            name += _take(tokens)
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                fields[name].append(_field(tokens))
                tokens.TryConsume(",")
        else:
            fields[name].append(_field(tokens))
        tokens.TryConsume(",")
    return fields


def _field(tokens: Tokenizer) -> Any:
    if tokens.TryConsume("{"):
        return _message(tokens)
    return tokens.ConsumeByteString() if tokens.token[0] in "'\"" else _take(tokens)


def _take(tokens: Tokenizer) -> str:
    token = tokens.token
    tokens.NextToken()
    return token
