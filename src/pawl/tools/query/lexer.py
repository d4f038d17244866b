"""A model's statement word by word: which functions it calls, and a spelling that can be read only one way."""

import re
from collections.abc import Container
from itertools import pairwise
from typing import TypeAlias

from sqlglot import Token, TokenType

from pawl.domain.errors import suggest
from pawl.domain.sql_quoting import TEXT
from pawl.tools.attempt import CannotSend
from pawl.tools.excerpts import excerpt
from pawl.tools.query.config import Query

Edits: TypeAlias = dict[tuple[int, int], str]
"""What to write in place of the text from one character to another."""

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


def functions_of(query: Query) -> set[str]:
    usual = f"{_SHARED} {_SQLITE if query.database == 'SQLite' else _POSTGRES}"
    return {*usual.split(), *map(str.lower, query.functions)}


def check_words(tokens: list[Token], aliases: Container[int], query: Query) -> None:
    """Whatever precedes a parenthesis is taken for a function, unless an alias starts there. Raises `CannotSend`."""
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
    """Without comments and with every quote written anew, so the database finds the same words. Raises `CannotSend`."""
    starting = {start: (end, written) for (start, end), written in edits.items()}
    pieces, code, done = [], [], -1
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
            pieces.append((gap or " " * bool(pieces and pieces[-1][-1:] not in "(.")) + written)
            code.append(" ")
    if _OPENS_TEXT_OR_COMMENT.search("".join(code)):
        raise CannotSend("Write text in plain single quotes, without a prefix, and leave out comments.")
    return "".join(pieces).strip()


def quoted(name: str, query: Query) -> str:
    """SQLite takes an unknown "name" for text, and would answer with nonsense."""
    mark = "`" if query.database == "SQLite" else '"'
    return mark + name.replace(mark, mark * 2) + mark
