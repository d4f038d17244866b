"""Putting real values in place of the placeholders in a SQL statement that a model wrote.

The result is ordinary SQL in which every value is inside a literal, so rules and approvers read what will run. It also
says where those literals are, and the tool sends them as parameters.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from sqlglot import Dialect, Token, TokenType, exp
from sqlglot.errors import SqlglotError

from pawl.domain.placeholders import PLACEHOLDER, Values, parse_placeholder, restore
from pawl.domain.quoting import MAX_STATEMENT_CHARS, json_strings, restore_escaped, without_sql_escapes

MAX_NODES = 20_000
"""The most syntax nodes that the SQL parser may create. A short statement can otherwise make it try billions."""
TEXT = (TokenType.STRING, TokenType.HEREDOC_STRING)

_NUMBER = re.compile(r"(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?")
_PART_OF_A_PATTERN = (exp.DPipe, exp.Concat, exp.Paren, exp.Lower, exp.Upper, exp.Trim, exp.Cast, exp.Collate)
_LIST_OF_PATTERNS = (exp.Any, exp.All, exp.Array, exp.Tuple)
_REGULAR_EXPRESSIONS = (exp.RegexpLike, exp.RegexpILike, exp.RegexpReplace, exp.SimilarTo)
_ESCAPE_CHARACTERS = "\\!#^|\x1b"


class Statement(str):
    """A SQL statement with real values in place of its placeholders."""

    revealed: Mapping[int, frozenset[str]]
    """For each SQL literal that holds unmasked values, their kinds, such as `email`, keyed by the literal's offset."""

    @classmethod
    def of(cls, text: str, revealed: Mapping[int, frozenset[str]]) -> Self:
        statement = cls(text)
        statement.revealed = revealed
        return statement


class _Edit(NamedTuple):
    start: int
    end: int
    text: str
    kinds: frozenset[str] = frozenset()


def restore_in_sql(masked: str, values: Values, dialect: str, *, normal: bool = False) -> str:
    """Put real values in place of the placeholders in a model's SQL, as literals. Overlong or bad SQL stays masked."""
    if len(masked) > MAX_STATEMENT_CHARS or not any(each in values for each in PLACEHOLDER.findall(masked)):
        return str(restore(masked, {}))
    try:
        return _Restoration(masked, without_sql_escapes(masked, values), dialect, normal).statement()
    except SqlglotError:
        return masked


class _Restoration:
    def __init__(self, masked: str, values: Values, dialect: str, normal: bool) -> None:
        self._values, self._normal = values, normal
        self._is_sqlite, self._dialect = dialect == "sqlite", Dialect.get_or_raise(dialect)
        self._bare: set[int] = set()
        """The offsets in the SQL of the placeholders that the model wrote without quotes."""
        self._text = self._with_literals(masked)
        self._tokens = self._dialect.tokenize(self._text)
        self._escape_clauses: dict[int, str] = {}
        """The `ESCAPE` characters to add after the SQL's LIKE patterns, keyed by the offset where each ends."""

    def statement(self) -> Statement:
        literals = self._literals()
        edits = [self._restored(token, literals.get(token.start)) for token in self._tokens if "[" in token.text]
        edits += [_Edit(end, end, f" ESCAPE '{escape}'") for end, escape in self._escape_clauses.items()]
        text, revealed, done = "", {}, 0
        for start, end, written, kinds in sorted(edits):
            text += self._text[done:start]
            if kinds:
                revealed[len(text) + len(written) - len(written.lstrip(" -"))] = kinds
            text, done = text + written, end
        return Statement.of(text + self._text[done:], revealed)

    def _with_literals(self, masked: str) -> str:
        """Return the SQL with each placeholder that is outside a string literal put in single quotes."""
        tokens = self._dialect.tokenize(masked)
        starts = {token.start for token in tokens if masked[token.start] == "["}
        text, done = "", 0
        for found in PLACEHOLDER.finditer(masked):
            if found.start() in starts and found[0] in self._values:
                text += masked[done : found.start()]
                if re.search(r"[\w'&$]\Z", text[-1:]):  # without a space it could make E'…' or 'a''b'
                    text += " "
                self._bare.add(len(text))
                done = found.end()
                text += f"'{found[0]}' " if masked.startswith("'", done) else f"'{found[0]}'"
        return text + masked[done:]

    def _literals(self) -> dict[int, exp.Expr]:
        with suppress(SqlglotError, RecursionError):  # the tool tells the model what is wrong
            trees = self._dialect.parser(max_nodes=MAX_NODES).parse(list(self._tokens), self._text)
            found = (node for tree in trees if tree for node in tree.find_all(exp.Literal, exp.RawString))
            return {node.meta["start"]: node for node in found if "start" in node.meta}
        return {}

    def _restored(self, token: Token, literal: exp.Expr | None) -> _Edit:
        start, end = token.start, token.end + 1
        known = [placeholder for placeholder in PLACEHOLDER.findall(token.text) if placeholder in self._values]
        kinds = frozenset(parse_placeholder(placeholder).kind for placeholder in known)
        if token.token_type == TokenType.IDENTIFIER:
            name = self._plain(token.text).replace('"', '""')
            return _Edit(start, end, f'"{name}"')
        if token.token_type not in TEXT:
            return _Edit(start, end, self._text[start:end])
        if start in self._bare and (number := self._number(token.text)):
            return _Edit(start, end, number, kinds)
        in_pattern = self._pattern_escape(literal, known) if literal and known else str
        regions = json_strings(token.text) or [(0, len(token.text), in_pattern)]
        content = restore_escaped(token.text, self._values, regions, normal=self._normal)
        return _Edit(start, end, "'" + content.replace("'", "''") + "'", kinds)

    def _plain(self, text: str) -> str:
        return str(restore(text, self._values, normal=self._normal))

    def _number(self, placeholder: str) -> str | None:
        value = restore(placeholder, self._values, normal=self._normal)
        if isinstance(value, str):
            return value if _NUMBER.fullmatch(value) else None
        return f" {value}" if value < 0 else str(value)  # apart from a minus before it, or it would begin a comment

    def _pattern_escape(self, literal: exp.Expr, placeholders: list[str]) -> Callable[[str], str]:
        """Return a function that escapes wildcards in a value, if the literal is part of a pattern such as LIKE's."""
        pattern = literal
        while pattern.parent and isinstance(pattern.parent, (*_PART_OF_A_PATTERN, *_LIST_OF_PATTERNS)):
            pattern = pattern.parent
        match = pattern.parent
        if isinstance(match, exp.Anonymous) and match.name.lower().startswith("regexp_") and pattern.index == 1:
            return _in_regular_expression
        if match is None or pattern.arg_key != "expression":
            return str
        if isinstance(match, _REGULAR_EXPRESSIONS):
            return _in_regular_expression
        if isinstance(match, exp.Glob):
            return lambda value: re.sub(r"[*?\[]", r"[\g<0>]", value)
        escape = self._like_escape(match, placeholders) if isinstance(match, exp.Like | exp.ILike) else ""
        if not escape:
            return str
        return lambda value: "".join(escape + each if each in ("%", "_", escape) else each for each in value)

    def _like_escape(self, like: exp.Expr, placeholders: list[str]) -> str:
        """Return the escape character of a LIKE. In SQLite there is none, so one is added if a value needs it."""
        if isinstance(like.parent, exp.Escape):
            return str(like.parent.expression.name)
        if not self._is_sqlite:
            return "\\"
        if not re.search("[%_]", self._plain(" ".join(placeholders))) or (end := self._end_of(like)) is None:
            return ""
        used = self._plain(" ".join(literal.name for literal in like.expression.find_all(exp.Literal)))
        unused = next((character for character in _ESCAPE_CHARACTERS if character not in used), "\x1b")
        return self._escape_clauses.setdefault(end, unused)

    def _end_of(self, like: exp.Expr) -> int | None:
        """Return the offset in the SQL at which a LIKE's pattern ends, or None for the form `like(pattern, text)`."""
        subject, pattern = (
            [node.meta["start"] for node in side.walk() if "start" in node.meta]
            for side in (like.this, like.expression)
        )
        if subject and subject[0] > pattern[0]:
            return None
        depth = 0
        for token in self._tokens:
            if token.token_type == TokenType.LIKE and token.start < min(pattern):
                depth = 0
            depth += (token.token_type == TokenType.L_PAREN) - (token.token_type == TokenType.R_PAREN)
            if token.start >= max(pattern) and depth == 0:
                return token.end + 1
        return None


def _in_regular_expression(value: str) -> str:
    return re.sub(r"[\\^$.|?*+()\[\]{}%_]", r"\\\g<0>", value)
