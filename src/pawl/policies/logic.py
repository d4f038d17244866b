"""A condition as &&, || and ! over parts that are not looked into."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

_PIECE = re.compile(
    r"""//[^\n]*|[bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|'''(?:\\.|.)*?'''|\"\"\"(?:\\.|.)*?\"\"\"|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|&&|\|\||[<>=!]=|\w+|\S""",
    re.DOTALL,
)
_OPERATORS = {"==", "!=", "<", "<=", ">", ">=", "in", "+", "-", "*", "/", "%"}
_OPPOSITES = {"!=": "==", ">": "<=", ">=": "<"}


@dataclass(frozen=True)
class Compound:
    operator: Literal["&&", "||", "!"]
    operands: tuple["Formula", ...]


Formula: TypeAlias = Compound | str
"""A string is a part: CEL, spaced in one way, so that equal parts are equal strings."""


def parse(condition: str) -> Formula:
    """Of valid CEL."""
    return _formula([piece for piece in _PIECE.findall(condition) if not piece.startswith("//")])


def parts(formula: Formula) -> Iterator[str]:
    if isinstance(formula, str):
        yield formula
    else:
        for operand in formula.operands:
            yield from parts(operand)


def holds(formula: Formula, truths: Mapping[str, bool]) -> bool:
    if isinstance(formula, str):
        return truths[formula]
    values = (holds(operand, truths) for operand in formula.operands)
    return all(values) if formula.operator == "&&" else any(values) == (formula.operator == "||")


def negated(part: str) -> str:
    """In the words that a person would use."""
    pieces, opposite = _PIECE.findall(part), {positive: negative for negative, positive in _OPPOSITES.items()}
    operators = [at for at in _outermost(pieces) if pieces[at] in {*_OPERATORS, "?"}]
    if len(operators) == 1 and pieces[operators[0]] in opposite:
        pieces[operators[0]] = opposite[pieces[operators[0]]]
        return _spaced(pieces)
    return f"!({part})" if operators else f"!{part}"


def _formula(pieces: list[str]) -> Formula:
    outermost = _outermost(pieces)
    words = [pieces[at] for at in outermost]
    if "?" in words:
        return _spaced(pieces)
    for operator in ("||", "&&"):
        if cuts := [at for at in outermost if pieces[at] == operator]:
            spans = zip([-1, *cuts], [*cuts, len(pieces)], strict=True)
            return Compound(operator, tuple(_formula(pieces[start + 1 : end]) for start, end in spans))
    if words == ["(", ")"]:
        return _formula(pieces[1:-1])
    operators = [at for at in outermost if pieces[at] in _OPERATORS]
    if pieces[0] == "!" and not operators:
        return Compound("!", (_formula(pieces[1:]),))
    if len(operators) == 1 and (opposite := _OPPOSITES.get(pieces[at := operators[0]])):
        return Compound("!", (_spaced([*pieces[:at], opposite, *pieces[at + 1 :]]),))
    return _spaced(pieces)


def _outermost(pieces: list[str]) -> list[int]:
    """The places of the pieces that no bracket encloses."""
    places, depth = [], 0
    for at, piece in enumerate(pieces):
        depth -= piece in (")", "]", "}")
        if depth == 0:
            places.append(at)
        depth += piece in ("(", "[", "{")
    return places


def _spaced(pieces: list[str]) -> str:
    between = {*_OPERATORS, "&&", "||", "?", ":"}
    return "".join(f" {piece} " if piece in between else ", " if piece == "," else piece for piece in pieces).strip()
