"""Putting real values in place of placeholders in code, URLs and markup, escaped so that they inject nothing.

A tool's kind says when its argument is Python or SQL. The format of any other text is recognised by its shape.
"""

import re
from collections.abc import Callable, Iterator
from typing import Literal, TypeAlias
from urllib.parse import quote

from pawl.domain.placeholders import PLACEHOLDER, Values, map_texts, parse_placeholder, restore
from pawl.domain.values import Json

Language: TypeAlias = Literal["python", "sqlite", "postgres"]

MAX_STATEMENT_CHARS = 10_000
"""The longest SQL statement that a model may write."""

_Escape: TypeAlias = Callable[[str], str]
_Region: TypeAlias = tuple[int, int, _Escape]
"""A span of a text, with the function that escapes a value inserted there."""

_PYTHON_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", '"': r"\"", "\n": r"\n", "\r": r"\r"})
_JSON_OR_GRAPHQL = re.compile(
    r"""\s*+(?:\{\s*+(?:["']|[\w$]++\s*+[\w({:])|\[\s*+(?:["{\[]|(?:-?[\d.]++|true|false|null)\s*+,)"""
    r"|(?:query|mutation|subscription)\b\s*+\w*+\s*+(?:\(\s*+\$[^)]*+\)\s*+)?\{)"
)
# Prose begins with these verbs too, so each needs more of its grammar. It is matched without strings and comments.
_SQL = re.compile(
    r"[\s(]*+(?:(?-i:SELECT)\s|select\s(?=.*?\b(?:from|where)\s).*?(?:[=<>~|]|\w\(|\b(?:i?like|in)\s*+\(?''"
    r"|\bwhere\s++''\s*+(?:not\s++)?(?:in\s*+\(|i?like\b)"
    r"|\b(?:where|and|or)\s++[\w.]++\s++(?:not\s++)?(?:between|glob|match|regexp|rlike|similar to)\s*+'')"
    r"|call\s++[\w.]++\("
    r"|with\s++(?:recursive\s++)?[^\s(]++\s*+(?:\([^)]*+\)\s*+)?as\s*+\("
    r"|(?:insert|replace|merge)\s++(?:\w++\s++){0,2}into\s++[^\s(]++\s*+(?:\(|(?:\w++\s++){0,2}(?:values|select|using)\b)"
    r"|update\s++(?:\S++\s++){1,3}set\s++[^\s=]++\s*+="
    r"|delete\s++from\s++(?:\S++\s++){1,3}(?:where|using)\b)",
    re.IGNORECASE | re.DOTALL,
)
_ODATA = re.compile(
    r"\s*+(?:\$filter=)?(?:not\b|[\s(])*+(?:(?:contains|startswith|endswith|tolower|toupper)\(|[\w/]++/a(?:ny|ll)\("
    r"|[\w/]++ (?:eq|ne|gt|ge|lt|le) (?:''|-?\d|(?:true|false|null)\b))",
    re.IGNORECASE,
)
_MARKUP = re.compile(
    r"\s*+(?=<(?:\?xml|!--|!doctype|[a-z][\w:.-]*+(?:\s|/?>)))(?=.*?(?:</\w|/>|<br>)).*>\s*+", re.IGNORECASE | re.DOTALL
)
_URL = re.compile(r"(?:https?://[^\s/?#]++[/?#]|(?:/|mailto:)[^\s?]*+\?(?=[\w$]++=))(\S*+)")
_DOUBLE_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_STRING_OR_COMMENT = re.compile(r"""('[^']*+'?)|--[^\n]*+|/\*.*?(?:\*/|\Z)""", re.DOTALL)
_END_OF_SENTENCE = re.compile(r"[^\s=][.?!]")
_TAG_OR_TEXT = re.compile(r"<!\[CDATA\[.*?(?:\]\]>|\Z)|(<[^>]*+>?)|([^<]++)", re.DOTALL)

# A value that was found in such a text still has that text's escapes, which must not be escaped again.
_SPECIAL_IN_JSON = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|["\\\x00-\x1f]')
_SPECIAL_IN_URL = re.compile(r"[\s&#+?/;=\\]|%(?![0-9A-Fa-f]{2})")
_BARE_AMPERSAND = re.compile(r"&(?!#?\w+;)")


def restore_quoted(value: Json, values: Values, language: Language | None = None, *, normal: bool = False) -> Json:
    """Put real values in place of placeholders, escaping each for the code or markup around it."""

    def restored(text: str) -> Json:
        if "[" not in text:
            return text
        if language in ("sqlite", "postgres"):
            from pawl.domain.sql_quoting import restore_in_sql  # sqlglot is slow to import

            return str(restore_in_sql(text, values, language, normal=normal))
        if language is None and (strings := _sql_strings(text)):
            return restore_escaped(text, without_sql_escapes(text, values), strings, normal=normal)
        regions = [*_regions_of(text, language)]
        return (
            restore_escaped(text, values, regions, normal=normal) if regions else restore(text, values, normal=normal)
        )

    return map_texts(value, restored)


def restore_escaped(text: str, values: Values, regions: list[_Region], *, normal: bool) -> str:
    """Put real values in place of a text's placeholders, escaping each with the function of the region it lies in.

    The regions are in order and do not overlap.
    """
    pieces, done = [], 0
    for start, end, escape in regions:
        for found in PLACEHOLDER.finditer(text, start, end):
            is_spared = (
                escape is _in_url and parse_placeholder(found[0]).kind == "secret"
            )  # a signed link must stay exact
            if found[0] in values and not is_spared:
                value = str(restore(found[0], values, normal=normal))
                pieces += [str(restore(text[done : found.start()], values, normal=normal)), escape(value)]
                done = found.end()
    return "".join([*pieces, str(restore(text[done:], values, normal=normal))])


def json_strings(text: str) -> list[_Region]:
    """Return the spans of the string literals in a JSON or GraphQL text, with their escaper. Other text has none."""
    is_structured = _JSON_OR_GRAPHQL.match(text) and text.rstrip().endswith(("}", "]"))
    return [(*found.span(), _in_json) for found in _DOUBLE_QUOTED.finditer(text)] if is_structured else []


def without_sql_escapes(text: str, values: Values) -> Values:
    """Return the values of a text's placeholders, undoing the doubled quotes of those that were found in SQL strings.

    A value's normalised form lacks SQL's doubling, which distinguishes it from a value with two real quotes.
    """
    used = {placeholder: values[placeholder] for placeholder in PLACEHOLDER.findall(text) if placeholder in values}
    return used | {
        placeholder: value._replace(typed=value.typed.replace("''", "'"))
        for placeholder, value in used.items()
        if isinstance(value.typed, str) and "''" not in value.normal
    }


def _sql_strings(text: str) -> list[_Region]:
    """Return the spans of the string literals in SQL or an OData filter, with their escaper. Other text has none."""
    if "'" not in text:
        return []
    code = _STRING_OR_COMMENT.sub(lambda found: "''" if found[1] else " ", text).rstrip()
    if _END_OF_SENTENCE.search(code[-2:]) or not (_SQL.match(code) or _ODATA.match(code)):
        return []
    return [(*found.span(), _in_unknown_sql) for found in _STRING_OR_COMMENT.finditer(text) if found[1]]


def _regions_of(text: str, language: Language | None) -> Iterator[_Region]:
    if language == "python":
        yield 0, len(text), _in_python
    elif url := _URL.fullmatch(text):
        yield *url.span(1), _in_url
    elif _MARKUP.fullmatch(text):
        parts = (found for found in _TAG_OR_TEXT.finditer(text) if found.lastindex)
        yield from ((*found.span(), _in_tag if found[1] else _in_markup) for found in parts)
    else:
        yield from json_strings(text)


def _in_python(value: str) -> str:
    """Escape a value for a Python string literal, which is where a model writes a placeholder."""
    return value.translate(_PYTHON_ESCAPES)


def _in_json(value: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        return found[1] or (f"\\{found[0]}" if found[0] in '"\\' else f"\\u{ord(found[0]):04x}")

    return _SPECIAL_IN_JSON.sub(escaped, value)


def _in_unknown_sql(value: str) -> str:
    """Escape a value for a string in any SQL dialect. MySQL needs a backslash before a quote doubled."""
    return re.sub(r"\\++(?='|\Z)", r"\g<0>\g<0>", value.replace("'", "''"))


def _in_url(value: str) -> str:
    return _SPECIAL_IN_URL.sub(lambda found: quote(found[0], safe=""), value)


def _in_markup(value: str) -> str:
    return _BARE_AMPERSAND.sub("&amp;", value).replace("<", "&lt;").replace(">", "&gt;")


def _in_tag(value: str) -> str:
    return _in_markup(value).replace('"', "&quot;").replace("'", "&#39;")
