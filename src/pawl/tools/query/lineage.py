"""Tracing each column of a result back to the table columns that its values come from. No I/O.

It reads sqlglot's syntax tree, and resolves names by the rules of the two databases. sqlglot's own `lineage` cannot be
relied on for masking: it misplaces columns after USING, after a list of column aliases and in SQLite's recursive WITH.
Whatever is not understood here is taken to come from every column of every table in the statement.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from sqlglot import Token, TokenType, exp

from pawl.tools.query.config import Query
from pawl.tools.query.statement import Confined, cte_named_by, listed_name

_MAX_STEPS = 100_000
_POSTGRES_NAME_BYTES = 63
_MAX_BRANCHES = 8
"""The most branches of a CASE that may test a personal column unmasked. More could leak a value digit by digit."""

_WRAPPERS = (exp.Alias, exp.Paren, exp.Filter, exp.Window, exp.Ordered, exp.Collate, exp.IgnoreNulls, exp.RespectNulls)
_CHOOSING = (
    *(exp.Min, exp.Max, exp.Coalesce, exp.Nullif, exp.Greatest, exp.Least, exp.Distinct, exp.Case, exp.If),
    *(exp.FirstValue, exp.LastValue, exp.NthValue, exp.Lag, exp.Lead),
)
"""The expressions that return one of their arguments unchanged."""
_JOINING = (exp.DPipe, exp.Concat, exp.ConcatWs, exp.GroupConcat, exp.ArrayAgg)
_BEFORE_A_KEYWORD = (TokenType.ALIAS, TokenType.DCOLON)


class Alteration(IntEnum):
    """How much a SQL statement has changed a column's value: not at all, joined it with other text, or rewritten it."""

    NONE = 0
    JOINED = 1
    """The value is intact but perhaps part of a longer text, or was only trimmed or measured."""
    ALTERED = 2


class TableColumn(NamedTuple):
    """A column of a table that the query tool may read."""

    table: str
    column: str
    path: tuple[str, ...] = ()
    """The keys that lead to the value, if the column holds JSON."""


class ColumnOrigin(NamedTuple):
    """One source of a result column's values, and what the statement did to it."""

    source: TableColumn | str
    """The table column, or the kind of a masked value that was put into the statement."""
    change: Alteration = Alteration.NONE
    is_tested: bool = False
    """Whether the result depends on the source only through a condition, as in `CASE WHEN email LIKE '%.de' …`."""


Origins: TypeAlias = frozenset[ColumnOrigin]


class _Column(NamedTuple):
    name: str | None
    """The column's name, or None if the database makes one up."""
    origins: Origins


class _From(NamedTuple):
    """The tables and columns that a FROM clause makes visible."""

    tables: list[tuple[str | None, list[_Column]]]
    """Each table's alias and columns."""
    star: list[_Column]
    """The columns that `*` selects."""


_Scope: TypeAlias = Sequence[_From]
"""The FROM clauses that an expression can see, from the innermost query outwards."""


class _Unknown(Exception):
    """The SQL has a construct whose columns cannot be traced to their tables, so any column may be the source."""


def trace(confined: Confined, query: Query, tables: Mapping[str, Sequence[str]], names: Sequence[str]) -> list[Origins]:
    """Return the table columns that each result column's values come from. `names` are the result's column names.

    `tables` holds the columns of the tables in use. A column that only filters or orders rows is not counted.
    """
    tracer = _Tracer(confined, query, tables)
    try:
        columns = tracer.columns_of(confined.tree, [])
    except (_Unknown, RecursionError):
        columns = []
    is_as_traced = len(columns) == len(names) and all(
        column.name is None or column.name.lower() == name.lower() for column, name in zip(columns, names, strict=True)
    )
    if not is_as_traced:
        return [tracer.everything] * len(names)
    overlooked = tracer.overlooked(confined.tokens)
    return [column.origins | overlooked for column in columns]


def selected_constants(confined: Confined) -> frozenset[str]:
    """Return the strings that the statement itself supplies as results, as in `coalesce(name, 'Unknown')`."""

    def is_selected(node: exp.Expr) -> bool:
        while isinstance(outer := node.parent, _WRAPPERS + _CHOOSING) and _is_a_result_of(outer, node):
            node = outer
        return isinstance(outer, exp.Select) and node.arg_key == "expressions"

    strings = (node for node in confined.tree.find_all(exp.Literal) if node.is_string)
    return frozenset(
        node.name for node in strings if node.meta.get("start") not in confined.revealed and is_selected(node)
    )


class _Tracer:
    def __init__(self, confined: Confined, query: Query, tables: Mapping[str, Sequence[str]]) -> None:
        self._tree = confined.tree
        self._revealed = confined.revealed
        self._query = query
        self._is_sqlite = query.database == "SQLite"
        self._tables = {
            table: [_Column(self._folded(name), frozenset({ColumnOrigin(TableColumn(table, name))})) for name in names]
            for table, names in tables.items()
        }
        self._ctes: dict[int, list[_Column]] = {}
        self._met = [column for columns in self._tables.values() for column in columns]
        """Every column of a table or a subquery that has been seen so far."""
        self._steps = 0
        kinds = (ColumnOrigin(kind) for kinds in self._revealed.values() for kind in kinds)
        self.everything = _changed([*_origins_of(self._met), *kinds], Alteration.ALTERED)

    def columns_of(self, node: exp.Expr, scope: _Scope) -> list[_Column]:
        """Return a query's output columns, each with the table columns that its values come from."""
        self._step()
        for cte in node.ctes if isinstance(node, exp.Query) else ():
            self._trace_cte(cte, scope)
        match node:
            case exp.Subquery() | exp.Paren():
                return self.columns_of(node.this, scope)
            case exp.SetOperation():
                return _stacked(self.columns_of(side, scope) for side in (node.this, node.expression))
            case exp.Values():
                rows = (row.expressions if isinstance(row, exp.Tuple) else [row] for row in node.expressions)
                stacked = _stacked([_Column(None, self._origins(item, scope)) for item in row] for row in rows)
                return [_Column(f"column{number}", each.origins) for number, each in enumerate(stacked, 1)]
            case exp.Select() if not node.args.get("laterals"):
                first = node.args.get("from_")
                visible = self._joined(self._table(first.this, scope, []), node, scope, []) if first else _From([], [])
                return [column for each in node.expressions for column in self._selected(each, [visible, *scope])]
        raise _Unknown

    def overlooked(self, tokens: Sequence[Token]) -> Origins:
        """Return the columns and masked values that the SQL names but its syntax tree lacks, having misread them."""
        nodes = self._tree.find_all(exp.Identifier, exp.Literal, exp.RawString)
        known = {node.meta.get("start") for node in nodes}
        found = [ColumnOrigin(kind) for start, kinds in self._revealed.items() if start not in known for kind in kinds]
        for at, token in enumerate(tokens):
            is_function = at + 1 < len(tokens) and tokens[at + 1].token_type == TokenType.L_PAREN
            is_keyword = tokens[at - 1].token_type in _BEFORE_A_KEYWORD or tokens[at - 2].text.lower() == "extract"
            if not (token.start in known or is_function or is_keyword or token.token_type == TokenType.STRING):
                found += _origins_of(
                    each for each in self._met if each.name and each.name.lower() == token.text.lower()
                )
        return _changed(found, Alteration.ALTERED)

    def _trace_cte(self, cte: exp.CTE, scope: _Scope) -> None:
        """Record which table columns feed a WITH query's columns, repeating a recursive one until none is added."""
        is_recursive = any(cte_named_by(table, self._query) is cte for table in cte.this.find_all(exp.Table))
        first = cte.this
        while is_recursive and isinstance(first, exp.SetOperation):
            first = first.this
        self._ctes[id(cte)], before = self._renamed(self.columns_of(first, scope), cte), None
        while is_recursive and self._ctes[id(cte)] != before:
            before = self._ctes[id(cte)]
            self._ctes[id(cte)] = self._renamed(self.columns_of(cte.this, scope), cte)

    def _joined(self, first: _From, owner: exp.Expr, scope: _Scope, beside: _Scope) -> _From:
        """Return the tables and columns visible after `owner`'s joins. `beside` is what LATERAL can also see."""
        tables, star = first
        settled: list[_Column] = []
        for join in owner.args.get("joins") or ():
            right = self._table(join.this, scope, [_From(tables, settled + star), *beside])
            tables = tables + right.tables
            if not self._is_sqlite and not any(value for key, value in join.args.items() if key != "this"):
                settled, star = settled + star, right.star  # in PostgreSQL a comma binds less tightly than JOIN
                continue
            shared = self._shared_names(join, star, right.star)
            merged = {name: _Column(name, _origins_of(_named(star + right.star, name))) for name in shared}
            rest = [column for column in right.star if column.name not in merged]
            if self._is_sqlite:
                star = [merged.get(column.name or "", column) for column in star] + rest
                tables = [(alias, [merged.get(each.name or "", each) for each in columns]) for alias, columns in tables]
            else:
                star = [*merged.values(), *(column for column in star if column.name not in merged), *rest]
        return _From(tables, settled + star)

    def _shared_names(self, join: exp.Join, left: list[_Column], right: list[_Column]) -> list[str]:
        """Return the names of the columns that USING or NATURAL merges."""
        is_natural = join.method == "NATURAL"
        if (is_natural or join.args.get("using")) and any(not each.name and each.origins for each in left + right):
            raise _Unknown
        if is_natural:
            return [column.name for column in left if column.name and _named(right, column.name)]
        return [
            self._name(each.this if isinstance(each, exp.Column) else each) for each in join.args.get("using") or ()
        ]

    def _table(self, node: exp.Expr, scope: _Scope, beside: _Scope) -> _From:
        """Return the tables and columns that one item of a FROM clause, such as a subquery, brings into scope."""
        inner, name = node.this, None
        if isinstance(node, exp.Table):
            cte, name = cte_named_by(node, self._query), self._name(inner)
            columns = self._ctes.get(id(cte)) if cte else self._tables[listed_name(node, self._query)]
            if columns is None:  # defined further on
                raise _Unknown
        elif isinstance(node, exp.Lateral):
            within = self._table(inner, [*beside, *scope], [])
            name, columns = within.tables[0][0], within.star
        elif isinstance(node, exp.Subquery) and isinstance(inner, exp.Table | exp.Subquery | exp.Values):
            within = self._table(inner, scope, beside)
            if not node.alias:
                return self._joined(within, node, scope, beside)
            columns = within.star
        else:
            columns = self.columns_of(node, scope)
        columns, alias = self._renamed(columns, node), node.args.get("alias")
        table = (self._name(alias.this) if alias and alias.this else name, columns)
        return self._joined(_From([table], columns), node, scope, beside)

    def _renamed(self, columns: list[_Column], node: exp.Expr) -> list[_Column]:
        """Apply a list of column aliases, as in `t(a, b)`."""
        alias = node.args.get("alias")
        names = [self._name(name) for name in alias.columns] if alias else []
        renamed = [_Column(name, column.origins) for name, column in zip(names, columns, strict=False)]
        self._met += renamed + columns
        return renamed + columns[len(names) :]

    def _selected(self, node: exp.Expr, scope: _Scope) -> list[_Column]:
        if isinstance(node, exp.Star):
            return scope[0].star
        bare = node.unnest() if isinstance(node, exp.Paren) else node
        if isinstance(bare, exp.Column) and bare.is_star:
            if (columns := self._table_named(bare.args["table"], scope)) is None:
                raise _Unknown
            return columns
        named = bare.this if isinstance(bare, exp.Column) else None
        if isinstance(node, exp.Alias):
            named = node.args["alias"]
        return [_Column(self._name(named) if named else None, self._origins(node, scope))]

    def _origins(self, node: exp.Expr, scope: _Scope, *, is_summed: bool = False) -> Origins:
        """Return the table columns that an expression's value comes from, except those only tested inside a SUM."""
        self._step()

        def of(parts: Iterable[exp.Expr], change: Alteration = Alteration.NONE, is_summed: bool = is_summed) -> Origins:
            return _changed(
                (each for part in parts for each in self._origins(part, scope, is_summed=is_summed)), change
            )

        if isinstance(node, exp.Count | exp.Exists) or (isinstance(node, exp.Is) and node.expression == exp.null()):
            return frozenset()
        if isinstance(node, exp.Column):
            return frozenset(each for each in self._resolve(node, scope) if not (is_summed and each.is_tested))
        if isinstance(node, exp.Query | exp.Values):
            return _origins_of(self.columns_of(node, scope))
        if isinstance(node, exp.Literal | exp.RawString):
            return frozenset(map(ColumnOrigin, self._revealed.get(node.meta.get("start", -1), ())))
        if isinstance(node, exp.Star):
            return self.everything
        parts = list(node.iter_expressions())
        if isinstance(node, exp.Sum | exp.Avg) or (isinstance(node, exp.Anonymous) and node.name.lower() == "total"):
            return of(parts, Alteration.ALTERED, is_summed=True)
        # sqlglot takes `'a' ~ 'a' || email` for a condition, and PostgreSQL for a text that ends with the email.
        if isinstance(node, exp.Predicate) and not node.find(exp.DPipe):
            return frozenset() if is_summed else _tested(of(parts, Alteration.ALTERED), is_tested=True)
        if isinstance(node, _WRAPPERS) or (isinstance(node, exp.Order) and node.this):
            return of([node.this])
        if isinstance(node, _CHOOSING):
            results = [part for part in parts if _is_a_result_of(node, part)]
            conditions = [] if is_summed else [part for part in parts if not _is_a_result_of(node, part)]
            deciding = of(conditions, Alteration.ALTERED)
            is_condition = isinstance(node, exp.If) and isinstance(node.this.unnest(), exp.Predicate | exp.Connector)
            origins = of(results) | (_tested(deciding, is_tested=True) if is_condition else deciding)
            has_many_branches = not is_summed and len([*node.find_all(exp.If)]) > _MAX_BRANCHES
            return _tested(origins, is_tested=False) if has_many_branches else origins
        if path := _json_path(node):
            return frozenset(_below(origin, path) for origin in of([node.this]))
        cast = node.to if isinstance(node, exp.Cast) else None
        if cast and cast.is_type("text", "varchar", "json", "jsonb") and not cast.expressions:
            return of([node.this], Alteration.JOINED if cast.is_type("text", "varchar") else Alteration.NONE)
        if isinstance(node, _JOINING):  # the outcomes of many conditions could spell a value out
            return _tested(of(parts, Alteration.JOINED), is_tested=False)
        is_whole = isinstance(node, exp.Length) or (isinstance(node, exp.Trim) and not node.expression)
        return of(parts, Alteration.JOINED if is_whole else Alteration.ALTERED)

    def _resolve(self, column: exp.Column, scope: _Scope) -> Origins:
        """Return the table columns behind a column reference, including those of unnamed columns that it may mean."""
        qualifier = column.args.get("table")
        table = self._table_named(qualifier, scope) if qualifier else None
        if column.is_star:
            return self.everything if table is None else _changed(_origins_of(table), Alteration.ALTERED)
        name, passed = self._name(column.this), []
        for columns in [table or []] if qualifier else [visible.star for visible in scope]:
            passed += [each for each in columns if each.name in (name, None)]
            if _named(columns, name) and ":" not in name:  # SQLite renames the second of two columns to name:1
                return _origins_of(passed)
        if not qualifier and (row := self._table_named(column.this, scope)):  # in PostgreSQL, the whole row
            return _changed(_origins_of(row + passed), Alteration.ALTERED)
        return self.everything

    def _table_named(self, identifier: exp.Expr, scope: _Scope) -> list[_Column] | None:
        name = self._name(identifier)
        for visible in scope:
            if found := [column for alias, columns in visible.tables if alias == name for column in columns]:
                return found
        return None

    def _name(self, identifier: exp.Expr) -> str:
        """Return an identifier as the database compares it: case-folded and, in PostgreSQL, cut to 63 bytes."""
        if not isinstance(identifier, exp.Identifier):
            raise _Unknown
        return self._folded(identifier.name if identifier.quoted else identifier.name.encode().lower().decode())

    def _folded(self, name: str) -> str:
        encoded = name.encode()
        return (encoded.lower() if self._is_sqlite else encoded[:_POSTGRES_NAME_BYTES]).decode(errors="ignore")

    def _step(self) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise _Unknown


def _is_a_result_of(node: exp.Expr, part: exp.Expr) -> bool:
    """Tell whether the expression `node` can evaluate to its argument `part`, unlike a condition or an offset."""
    if isinstance(node, exp.Case | exp.If):
        return part.arg_key != "this"
    return part.arg_key in ("this", "expressions", "default")


def _json_path(node: exp.Expr) -> tuple[str, ...]:
    """Return the keys of an extraction such as `profile ->> 'city'`, or none if it is anything else."""
    is_extraction = isinstance(node, exp.JSONExtract | exp.JSONExtractScalar) and not node.expressions
    if not (is_extraction and isinstance(node.expression, exp.JSONPath)):
        return ()
    steps = node.expression.expressions[1:]
    is_plain = all(isinstance(step, exp.JSONPathKey) and isinstance(step.this, str) for step in steps)
    return tuple(step.this for step in steps) if is_plain else ()


def _below(origin: ColumnOrigin, path: tuple[str, ...]) -> ColumnOrigin:
    source, change, _ = origin
    if isinstance(source, str) or change:
        return ColumnOrigin(source, Alteration.ALTERED)
    return ColumnOrigin(source._replace(path=source.path + path))


def _changed(origins: Iterable[ColumnOrigin], change: Alteration) -> Origins:
    return frozenset(origin._replace(change=max(change, origin.change)) for origin in origins)


def _tested(origins: Origins, *, is_tested: bool) -> Origins:
    return frozenset(origin._replace(is_tested=is_tested) for origin in origins)


def _origins_of(columns: Iterable[_Column]) -> Origins:
    return frozenset(origin for column in columns for origin in column.origins)


def _named(columns: Iterable[_Column], name: str) -> list[_Column]:
    return [column for column in columns if column.name == name]


def _stacked(parts: Iterable[list[_Column]]) -> list[_Column]:
    """Return the columns of a UNION or of several rows of VALUES, which have the names of the first part."""
    try:
        return [_Column(columns[0].name, _origins_of(columns)) for columns in zip(*parts, strict=True)]
    except ValueError:
        raise _Unknown from None
