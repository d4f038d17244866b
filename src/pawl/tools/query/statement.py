"""Checks a model's SELECT, and rewrites it so that it can read only the tool's listed tables and columns.

No I/O. Each table is replaced by a selection of its listed columns, and each WITH name by a generated one, so mistaking
a table for a WITH name, or the reverse, exposes nothing. The rest runs as it was written: sqlglot's own rendering would
change what some functions mean.
"""

import logging
import re
from collections.abc import Container, Mapping
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from sqlglot import Dialect, Parser, Token, TokenType, exp
from sqlglot.errors import ParseError, TokenError

from pawl.domain.errors import suggest
from pawl.domain.quoting import MAX_STATEMENT_CHARS
from pawl.domain.sql_quoting import MAX_NODES, TEXT, Statement
from pawl.tools.attempt import CannotSend
from pawl.tools.query.config import Query
from pawl.tools.results import excerpt

Edits: TypeAlias = dict[tuple[int, int], str]
"""Replacement texts, by the first and last position of the span that each replaces."""

OWN_NAME = "pawl_with_"

_MAX_DEPTH = 100
_ONLY_SELECT = "Only one SELECT statement can be run. Nothing can be changed."
_TOO_DEEP = "The statement is nested too deeply. Simplify it."
_ONLY_TABLES = "FROM takes tables and subqueries, not functions. For a series, use WITH RECURSIVE."
_REFUSED: dict[type | tuple[type, ...], str] = {
    (exp.DML, exp.DDL, exp.Command): _ONLY_SELECT,
    exp.Into: "SELECT INTO would make a table. Leave out INTO.",
    exp.Lock: "Rows cannot be locked. Leave out FOR UPDATE or FOR SHARE.",
    (exp.Placeholder, exp.Parameter): "There are no parameters. Write the values out.",
    (exp.Dot, exp.Operator): "Functions, operators and fields cannot be qualified. Use a plain name.",
    exp.ObjectIdentifier: "The catalog cannot be read. Cast to an ordinary type.",
}

_PERCENT = "\0"
"""Stands in for the % of a bound parameter while a statement's other % signs are escaped. NUL is never in SQL."""
_TAKES_ANY_TYPE = re.compile(r"concat(ws)?|is|tuple|row|count|format|jsonb?_(build_.+|object_agg|agg)|jsonb?objectagg")
"""The functions and operators in which PostgreSQL cannot infer a parameter's type."""

# Its warnings quote the statement, which may hold revealed values.
logging.getLogger("sqlglot").setLevel(logging.CRITICAL)

# Functions that compute from their arguments, or read the clock.
_SHARED = """
    abs acos asin atan atan2 avg cast ceil ceiling char_length coalesce concat concat_ws cos count cume_dist
    current_date current_time current_timestamp date degrees dense_rank exists exp first_value floor lag last_value
    lead length ln log log10 lower ltrim max min mod nth_value ntile nullif octet_length percent_rank pi pow power
    radians random rank replace round row_number rtrim sign sin sqrt string_agg substr substring sum tan trim trunc
    upper
"""
_SQLITE = """
    -> ->> char datetime format glob group_concat hex ifnull iif instr json json_array json_array_length json_extract
    json_group_array json_group_object json_object json_type json_valid julianday like log2 printf quote strftime time
    timediff total typeof unicode unixepoch
"""
_POSTGRES = """
    age all any array array_agg array_length array_position array_to_string ascii bool_and bool_or btrim cardinality
    cbrt chr corr covar_pop covar_samp date_bin date_part date_trunc div every extract generate_series greatest
    grouping initcap json_agg json_array_length json_build_array json_build_object json_extract_path
    json_extract_path_text json_object_agg json_typeof jsonb_agg jsonb_array_elements jsonb_array_elements_text
    jsonb_array_length jsonb_build_array jsonb_build_object jsonb_extract_path jsonb_extract_path_text
    jsonb_object_agg jsonb_object_keys jsonb_typeof justify_days justify_hours justify_interval least left lpad
    make_date make_interval make_timestamp md5 mode now overlay percentile_cont percentile_disc position regexp_match
    regexp_replace regr_intercept regr_r2 regr_slope reverse right row row_to_json rpad split_part starts_with stddev
    stddev_pop stddev_samp string_to_array strpos timezone to_char to_date to_json to_jsonb to_number to_timestamp
    translate unnest var_pop var_samp variance width_bucket
"""
# Other words that come before a parenthesis.
_SYNTAX = """
    all and as between both by case char cube decimal distinct else escape except filter for from group having ilike
    in intersect interval is join lateral leading like limit materialized not numeric offset on or over rollup select
    sets then time timestamp to trailing union using values varchar when where zone
"""
_ABOUT_THE_SESSION = re.compile(r"(current_|session_|system_)?user|current_(role|catalog|schema)", re.IGNORECASE)
_OPENS_TEXT_OR_COMMENT = re.compile(r"""--|/\*|['"`\\$]""")


class Confined(NamedTuple):
    """A model's statement, rewritten to read only the listed tables and columns."""

    statement: str
    sources: dict[str, str]
    """Maps each table that the statement uses to a SELECT of only the columns that the tool may read."""
    parameters: dict[str, str]
    """The real values that replaced placeholders in the SQL's string literals, by the name of their bound parameter."""
    revealed: Mapping[int, frozenset[str]]
    """The kinds, such as email, of the real values that replaced placeholders, by position in the original SQL."""
    tree: exp.Expr
    tokens: list[Token]


def confine(text: str, query: Query) -> Confined:
    """Check a model's SELECT, and rewrite it to read only allowed tables and columns. Raises `CannotSend`."""
    tokens, tree = _parse(text, query)
    for node in tree.walk():
        _check(node)
    aliases = {_span(alias.this)[0] for alias in tree.find_all(exp.TableAlias) if alias.this}
    check_words(tokens, aliases, query)
    edits, sources = _replace_tables(tree, query)
    revealed = text.revealed if isinstance(text, Statement) else {}
    bindings, parameters = _bind(tokens, tree, revealed, query)
    statement = respell(text, tokens, edits | bindings, query)
    if parameters and query.database == "PostgreSQL":  # to its driver, % begins a parameter
        statement = statement.replace("%", "%%").replace(_PERCENT, "%")
    return Confined(statement, sources, parameters, revealed, tree, tokens)


def selection(table: str, query: Query) -> str:
    columns = ", ".join(quoted(column, query) for column in query.tables[table]) or "*"
    return f"SELECT {columns} FROM {'.'.join(quoted(part, query) for part in table.split('.'))}"


def _parse(text: str, query: Query) -> tuple[list[Token], exp.Expr]:
    if len(text) > MAX_STATEMENT_CHARS or "\0" in text:
        raise CannotSend(f"The statement must be text of up to {MAX_STATEMENT_CHARS:,} characters.")
    dialect = Dialect.get_or_raise(query.language)
    try:
        tokens = dialect.tokenize(text)
        parsed = dialect.parser(max_nodes=MAX_NODES).parse(list(tokens), text)
    except TokenError:
        raise CannotSend("This is not valid SQL: a quote, a bracket or a comment is left open.") from None
    except ParseError as error:
        first = error.errors[0] if error.errors else {}
        problem = re.sub(r"<(class|Token) .*>", "something else", first.get("description") or str(error))
        if problem.startswith("Maximum"):
            raise CannotSend(_TOO_DEEP) from None
        raise CannotSend(excerpt(f"This is not valid SQL near '{first.get('highlight')}': {problem}.")) from None
    except RecursionError:
        raise CannotSend(_TOO_DEEP) from None
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    if len(trees) != 1 or not isinstance(trees[0], exp.Query):
        raise CannotSend(_ONLY_SELECT)
    if any(node.depth > _MAX_DEPTH for node in trees[0].walk()):
        raise CannotSend(_TOO_DEEP)
    return tokens, trees[0]


def _check(node: exp.Expr) -> None:
    for kind, reason in _REFUSED.items():
        if isinstance(node, kind):
            raise CannotSend(reason)
    if isinstance(node, exp.DataType) and node.this == exp.DataType.Type.USERDEFINED:
        raise CannotSend("That type cannot be used. Cast to an ordinary one, such as text.")
    if isinstance(node, exp.In) and node.args.get("field"):
        raise CannotSend("IN takes a list or a SELECT, in parentheses.")
    is_source = isinstance(node.parent, exp.From | exp.Join | exp.Lateral) and node.arg_key == "this"
    if is_source and not isinstance(node, exp.Table | exp.Subquery | exp.Values | exp.Lateral):
        raise CannotSend(_ONLY_TABLES)
    if isinstance(node, exp.Table):
        if not isinstance(node.this, exp.Identifier):
            raise CannotSend(_ONLY_TABLES)
        if {key for key, value in node.args.items() if value} - {"this", "db", "catalog", "alias", "joins"}:
            raise CannotSend("Give a table only its name and an alias.")


def _replace_tables(tree: exp.Expr, query: Query) -> tuple[Edits, dict[str, str]]:
    ctes = list(tree.find_all(exp.CTE))
    own_names = {id(cte): f"{OWN_NAME}{number}" for number, cte in enumerate(ctes)}
    edits = {_span(cte.args["alias"].this): f"{own_names[id(cte)]} " for cte in ctes}
    sources = {}
    for table in tree.find_all(exp.Table):
        if cte := cte_named_by(table, query):
            source = own_names[id(cte)]
        else:
            listed = listed_name(table, query)
            sources[listed] = selection(listed, query)
            source = f"({sources[listed]})"
        name = quoted(table.name if table.this.quoted else table.name.lower(), query)
        edits[_span(table.parts[0])[0], _span(table.this)[1]] = f"{source} " if table.alias else f"{source} AS {name} "
    for column in tree.find_all(exp.Column):
        if column.db:  # what was sales.orders.total is now the alias's
            edits[_span(column.parts[0])[0], _span(column.args["table"])[0] - 1] = ""
    return edits, sources


def _bind(tokens: list[Token], tree: exp.Expr, revealed: Container[int], query: Query) -> tuple[Edits, dict[str, str]]:
    """Replace each string literal that holds an unmasked value with a bound parameter, where SQL allows one."""
    literals = {node.meta.get("start"): node for node in tree.find_all(exp.Literal, exp.RawString)}
    edits: Edits = {}
    names: dict[tuple[str, bool], str] = {}
    for before, token in pairwise(tokens):
        is_typed = before.token_type in Parser.TYPE_TOKENS  # as in DATE '2026-01-31'
        if token.start not in revealed or token.token_type not in TEXT or token.start not in literals or is_typed:
            continue
        user = literals[token.start].parent
        function = user.name.lower() if isinstance(user, exp.Anonymous) else user.key if user else ""
        needs_type = bool(_TAKES_ANY_TYPE.fullmatch(function))
        # Equal strings share a parameter, or an expression would not be the same one in GROUP BY.
        name = names.setdefault((token.text, needs_type), f"value_{len(names) + 1}")
        parameter = f":{name}" if query.database == "SQLite" else f"{_PERCENT}({name})s"
        edits[token.start, token.end] = f"CAST({parameter} AS text) " if needs_type else f"{parameter} "
    return edits, {name: text for (text, _), name in names.items()}


def _span(name: exp.Expr | None) -> tuple[int, int]:
    """Return the positions of a name's first and last characters in the statement."""
    if name is None or "start" not in name.meta:
        raise CannotSend("A table or an alias has a name that cannot be checked. Use a plain one.")
    return name.meta["start"], name.meta["end"]


def cte_named_by(table: exp.Table, query: Query) -> exp.CTE | None:
    """Return the WITH query that a table name refers to, if any.

    Within a WITH, only earlier names are visible, unless it is recursive. SQLite needs no keyword
    for that.
    """
    inner: exp.Expr = table
    while not table.db and (outer := inner.parent):
        visible = outer.ctes if isinstance(outer, exp.Query) and not isinstance(inner, exp.With) else []
        if isinstance(outer, exp.With) and isinstance(inner, exp.CTE):
            shadows = any(name.lower() == table.name.lower() for name in query.tables)
            recursive = outer.recursive or (query.database == "SQLite" and not shadows)
            visible = outer.expressions if recursive else outer.expressions[: inner.index]
        for cte in visible:
            if cte.alias.lower() == table.name.lower():
                return cte
        inner = outer
    return None


def listed_name(table: exp.Table, query: Query) -> str:
    """Return a table's name as spelt in the query tool's `tables`. Raises `CannotSend` if it is not listed there."""
    written = ".".join(part.name for part in table.parts)
    spellings = {name.lower(): name for name in query.tables}
    if query.database == "SQLite":
        spellings |= {f"main.{spelling}": name for spelling, name in spellings.items()}
    if written.lower() not in spellings:
        raise CannotSend(f"The table {excerpt(written)} cannot be read. Use only: {', '.join(query.tables)}.")
    return spellings[written.lower()]


def functions_of(query: Query) -> set[str]:
    usual = f"{_SHARED} {_SQLITE if query.database == 'SQLite' else _POSTGRES}"
    return {*usual.split(), *map(str.lower, query.functions)}


def check_words(tokens: list[Token], aliases: Container[int], query: Query) -> None:
    """Raise `CannotSend` for a function or keyword that is not allowed.

    Whatever precedes a parenthesis is taken for a function, unless an alias starts there.
    """
    functions, syntax = functions_of(query), _SYNTAX.split()
    for token, following in pairwise(tokens):
        if following.token_type != TokenType.L_PAREN or token.start in aliases:
            continue
        is_quoted, name = token.token_type in (TokenType.IDENTIFIER, *TEXT), token.text.lower()
        is_syntax = not is_quoted and (name.split()[-1] in syntax or re.fullmatch(r"[^\w\x80-\U0010ffff]+", name))
        if name not in functions and not is_syntax:
            raise CannotSend(f"The function {excerpt(name)} is not available. {suggest(name, functions)}")
    for token in tokens:
        is_bare = query.database == "PostgreSQL" and token.token_type not in (TokenType.IDENTIFIER, *TEXT)
        if is_bare and (token.token_type == TokenType.TABLE or _ABOUT_THE_SESSION.fullmatch(token.text)):
            raise CannotSend(f"{token.text.upper()} is not available. If it is a name, put it in double quotes.")


def respell(text: str, tokens: list[Token], edits: Edits, query: Query) -> str:
    """Return the SQL with `edits` applied, no comments and plain quoting, so the database splits it as sqlglot did."""
    starting = {start: (end, written) for (start, end), written in edits.items()}
    pieces = []
    code = []
    done = -1
    for token in tokens:
        if token.start <= done or token.token_type == TokenType.SEMICOLON:
            continue
        gap = " " if token.start > done + 1 else ""
        done, written = starting.get(token.start, (token.end, None))
        if written is None and token.token_type in TEXT:
            written = "'" + token.text.replace("'", "''") + "'"
        elif written is None and token.token_type == TokenType.IDENTIFIER:
            written = quoted(token.text, query)
        if written is None:
            pieces.append(gap + text[token.start : done + 1])
            code.append(pieces[-1])
        else:  # set apart from a word, with which it could make E'…' or U&"…"
            if pieces and pieces[-1][-1:] not in "(.":
                gap = " "
            pieces.append(gap + written)
            code.append(" ")
    if _OPENS_TEXT_OR_COMMENT.search("".join(code)):
        raise CannotSend("Write text in plain single quotes, without a prefix, and leave out comments.")
    return "".join(pieces).strip()


def quoted(name: str, query: Query) -> str:
    """Quote an identifier. SQLite gets backticks, since it takes an unknown "name" for a string."""
    mark = "`" if query.database == "SQLite" else '"'
    return mark + name.replace(mark, mark * 2) + mark
