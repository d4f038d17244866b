"""Parsing CEL into a tree, by the grammar in the language definition. Protocol buffer messages are left out."""

import math
import re
from fractions import Fraction
from typing import Any, Literal, NamedTuple, NoReturn

from pawl.domain.cel.datatypes import INT_RANGE, UINT_RANGE, Uint, read_double
from pawl.domain.errors import ExpressionError

MAX_CHARS = 4000
MAX_NESTING = 32
"""The deepest nesting of brackets in an expression."""
MAX_DEPTH = 150
"""The greatest depth of a CEL syntax tree, which keeps recursive evaluation from overflowing the stack."""

RELATIONS = ("==", "!=", "<", "<=", ">", ">=", "in")
_PRECEDENCE = {"||": 1, "&&": 2, **dict.fromkeys(RELATIONS, 3), "+": 4, "-": 4, "*": 5, "/": 5, "%": 5}
_CONSTANTS = {"true": True, "false": False, "null": None}
_RESERVED = "as break const continue else for function if import let loop namespace package return var void while"
_TOKEN = re.compile(
    r"""(?P<skip>[\t\n\f\r\ ]+|//[^\n]*)
    |(?P<text>[bB]?(?:[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^'\r\n]*'|"[^"\r\n]*")
        |'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^'\\\r\n])*'|"(?:\\.|[^"\\\r\n])*"))
    |(?P<double>\d*\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)
    |(?P<integer>(?:0x[0-9a-fA-F]+|\d+)[uU]?)
    |(?P<word>[A-Za-z_]\w*)
    |(?P<quoted>`[\w.\-/\ ]+`)
    |(?P<symbol>&&|\|\||[<>=!]=|.)""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"(\\(?:[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2}|.))", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv\\?\"'`", "\a\b\f\n\r\t\v\\?\"'`", strict=True))


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class SyntaxNode(NamedTuple):
    """A node of a CEL expression's syntax tree, which covers the text `source[start:end]`."""

    kind: Literal["literal", "name", "select", "operator", "call", "method", "list", "map", "group"]
    value: Any
    """The syntax node's literal value, or the name of its variable, field, operator or function."""
    children: tuple["SyntaxNode", ...]
    """The node's operands. `x` comes first in `x.f(y)`, a map's keys and values alternate, and `&&` has any number."""
    start: int
    end: int
    depth: int


def tokenize(source: str) -> list[Token]:
    """Split `source` into tokens, without whitespace and comments."""
    found = _TOKEN.finditer(source)
    return [Token(str(each.lastgroup), each[0], each.start()) for each in found if each.lastgroup != "skip"]


def comments(source: str) -> list[str]:
    return [each[0] for each in _TOKEN.finditer(source) if each[0].startswith("//")]


def parse(source: str) -> SyntaxNode:
    """Parse a CEL expression into its syntax tree. Raises `ExpressionError`."""
    if len(source) > MAX_CHARS:
        raise ExpressionError(f"it is longer than {MAX_CHARS} characters. Split it into several rules.")
    return _Parser(source).whole()


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = [*tokenize(source), Token("end", "", len(source))]
        self._at = 0
        self._nesting = -1

    def whole(self) -> SyntaxNode:
        node = self._expression()
        if self._next.kind != "end":
            self._unexpected()
        return node

    def _expression(self) -> SyntaxNode:
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise ExpressionError(f"it is nested more than {MAX_NESTING} levels deep. Simplify it.")
        node, branches = self._binary(1), []
        while self._accept("?"):
            branches.append((node, self._binary(1)))
            self._expect(":")
            node = self._binary(1)
        for condition, then in reversed(branches):
            node = self._node("operator", "?:", [condition, then, node], condition.start)
        self._nesting -= 1
        return node

    def _binary(self, lowest: int) -> SyntaxNode:
        node = self._unary()
        while (precedence := _PRECEDENCE.get(self._next.text, 0)) >= lowest:
            operator = self._take().text
            operands = [node, self._binary(precedence + 1)]
            while operator in ("&&", "||") and self._accept(operator):
                operands.append(self._binary(precedence + 1))
            node = self._node("operator", operator, operands, node.start)
        return node

    def _unary(self) -> SyntaxNode:
        signs: list[Token] = []
        while self._next.text in ("!", "-") and not self._at_negative_number():
            signs.append(self._take())
        node = self._member()
        for sign in reversed(signs):
            node = self._node("operator", "!" if sign.text == "!" else "negate", [node], sign.start)
        return node

    def _at_negative_number(self) -> bool:
        """Tell whether a negative number is next. It is parsed as one literal, or the smallest int would overflow."""
        if self._next.text != "-":
            return False
        following = self._tokens[self._at + 1]
        return following.kind in ("integer", "double") and following.text[-1] not in "uU"

    def _member(self) -> SyntaxNode:
        node = self._primary()
        while True:
            if self._accept("["):
                index = self._expression()
                self._expect("]")
                node = self._node("operator", "[]", [node, index], node.start)
            elif self._accept("."):
                if self._next.kind not in ("word", "quoted") or self._next.text in (*_CONSTANTS, "in"):
                    self._unexpected()
                name = self._take()
                if name.kind == "word" and self._accept("("):
                    node = self._node("method", name.text, [node, *self._items(")")], node.start)
                else:
                    node = self._node("select", name.text.strip("`"), [node], node.start)
            else:
                return node

    def _primary(self) -> SyntaxNode:
        start = self._next.start
        if self._accept("("):
            inner = self._expression()
            self._expect(")")
            return self._node("group", None, [inner], start)
        if self._accept("["):
            return self._node("list", None, self._items("]"), start)
        if self._accept("{"):
            return self._node("map", None, self._items("}"), start)
        if self._next.kind == "word" and self._next.text not in (*_CONSTANTS, "in", *_RESERVED.split()):
            name = self._take().text
            if self._accept("("):
                return self._node("call", name, self._items(")"), start)
            return self._node("name", name, [], start)
        return self._node("literal", self._literal(), [], start)

    def _literal(self) -> Any:
        sign = "-" if self._accept("-") else ""
        token = self._next
        try:
            if token.kind == "text":
                return _text(self._take().text)
            if token.kind == "integer":
                return _integer(sign + self._take().text)
            if token.kind == "double":
                return _double(sign + self._take().text)
        except ValueError as error:
            _refuse(str(error), token)
        if token.text not in _CONSTANTS:
            self._unexpected()
        return _CONSTANTS[self._take().text]

    def _items(self, closing: str) -> list[SyntaxNode]:
        items = []
        while not self._accept(closing):
            items.append(self._expression())
            if closing == "}":
                self._expect(":")
                items.append(self._expression())
            if self._next.text != closing:
                self._expect(",")
                if closing == ")" == self._next.text:  # only lists and maps may end with a comma
                    self._unexpected()
        return items

    def _node(self, kind: Any, value: Any, children: list[SyntaxNode], start: int) -> SyntaxNode:
        """Make a syntax node that spans from `start` to the end of the last token consumed."""
        depth = 1 + max((child.depth for child in children), default=0)
        if depth > MAX_DEPTH:
            raise ExpressionError(f"its operations are nested more than {MAX_DEPTH} levels deep. Simplify it.")
        last = self._tokens[self._at - 1]
        return SyntaxNode(kind, value, tuple(children), start, last.start + len(last.text), depth)

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, text: str) -> bool:
        is_next = self._next.text == text
        self._at += is_next
        return is_next

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            self._unexpected()

    def _unexpected(self) -> NoReturn:
        token = self._next
        if token.text in ("'", '"'):
            _refuse("a quote is never closed", token)
        _refuse("it ends too early" if token.kind == "end" else f"{token.text[:40]!r} is not expected", token)


def _refuse(cause: str, token: Token) -> NoReturn:
    raise ExpressionError(f"not valid CEL: {cause}, at character {token.start + 1}. Write it like: args.amount <= 100")


def _integer(written: str) -> int:
    digits = written.rstrip("uU")
    number = int(digits, 16 if "x" in digits else 10)
    if number not in (INT_RANGE if digits == written else UINT_RANGE):
        raise ValueError("a whole number has more than 64 bits")
    return number if digits == written else Uint(number)


def _double(written: str) -> float | Fraction:
    if math.isinf(float(written)):
        raise ValueError("a number is too large")
    return read_double(written)


def _text(written: str) -> str | bytes:
    """Read a string or bytes literal, with its prefix and quotes."""
    quoted = written.lstrip("bBrR")
    prefix = written[: -len(quoted)].lower()
    quotes = 3 if len(quoted) >= 6 and quoted[:3] in ("'''", '"""') else 1
    body, is_bytes = quoted[quotes:-quotes], "b" in prefix
    pieces = [body] if "r" in prefix else _ESCAPE.split(body)
    encoded = b"".join(_unescape(piece, is_bytes) if at % 2 else piece.encode() for at, piece in enumerate(pieces))
    return encoded if is_bytes else encoded.decode()


def _unescape(escape: str, is_bytes: bool) -> bytes:
    letter = escape[1]
    if letter in _ESCAPED:
        return _ESCAPED[letter].encode()
    if len(escape) == 2 or (is_bytes and letter == "U"):
        raise ValueError(f"{escape} is not an escape. For a pattern, put r before the quote, as in r'\\d+'")
    code = int(escape[1:], 8) if letter.isdigit() else int(escape[2:], 16)
    if code > 0x10FFFF or 0xD800 <= code <= 0xDFFF:
        raise ValueError(f"{escape} is not a character")
    return bytes([code]) if is_bytes and letter != "u" else chr(code).encode()
