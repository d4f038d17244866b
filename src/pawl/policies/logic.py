"""Parses a CEL condition into a Boolean formula of &&, || and !, whose atoms are tests such as `a <= b`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pawl.domain.cel import syntax

_OPERATORS = {*syntax.RELATIONS, "+", "-", "*", "/", "%"}
_OPPOSITES = {"!=": "==", ">": "<=", ">=": "<"}
_NEGATIONS = {positive: negative for negative, positive in _OPPOSITES.items()}


@dataclass(frozen=True)
class Compound:
    operator: Literal["&&", "||", "!"]
    operands: tuple["Formula", ...]


Formula: TypeAlias = Compound | str
"""A Boolean formula. A string is an atom, such as `a <= b`, with normalised spacing so that equal atoms match."""


def parse(condition: str) -> Formula:
    """Turn valid CEL into a Boolean formula. `a > b` becomes the negation of `a <= b`, so that both use one atom."""
    return _formula(syntax.parse(condition), condition)


def split(condition: str) -> tuple[Literal["&&", "||"] | None, list[str]]:
    """Return a CEL condition's outermost operator and its operands' source, or (None, []) unless it is && or ||."""
    node = syntax.parse(condition)
    if node.kind != "operator" or node.value not in ("&&", "||"):
        return None, []
    return node.value, [condition[child.start : child.end] for child in node.children]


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
    if formula.operator == "!":
        return not any(values)
    return all(values) if formula.operator == "&&" else any(values)


def negated(part: str) -> str:
    """Return the negation of a condition as a person would write it, such as `a != b` for `a == b`."""
    node = syntax.parse(part)
    operator = node.value if node.kind == "operator" else None
    if operator in _NEGATIONS:
        return _with_operator(node, _NEGATIONS[operator], part)
    return f"!{part}" if operator in (None, "[]") else f"!({part})"


def _formula(node: syntax.SyntaxNode, source: str) -> Formula:
    if node.kind == "group":
        return _formula(node.children[0], source)
    if node.kind == "operator" and node.value in ("&&", "||", "!"):
        return Compound(node.value, tuple(_formula(child, source) for child in node.children))
    if node.kind == "operator" and node.value in _OPPOSITES:
        return Compound("!", (_with_operator(node, _OPPOSITES[node.value], source),))
    return _spaced(node, source)


def _with_operator(relation: syntax.SyntaxNode, operator: str, source: str) -> str:
    return f" {operator} ".join(_spaced(side, source) for side in relation.children)


def _spaced(node: syntax.SyntaxNode, source: str) -> str:
    between = {*_OPERATORS, "&&", "||", "?", ":"}
    pieces = (token.text for token in syntax.tokenize(source[node.start : node.end]))
    return "".join(f" {piece} " if piece in between else ", " if piece == "," else piece for piece in pieces).strip()
