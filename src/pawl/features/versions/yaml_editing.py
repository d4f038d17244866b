"""Changing one definition in the text of a YAML file. Every line that need not change stays as it is."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, pairwise

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError
from ruamel.yaml.tokens import Token

from pawl.domain.values import Json, JsonObject
from pawl.features.versions.rendering import as_yaml
from pawl.workspace.documents import Source
from pawl.workspace.variables import escape_variables

_COMMENT = re.compile(r"#.*")
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def preserve_written(written: Json, now: Json, wanted: Json) -> Json:
    """Return the `wanted` value as it should be written to a YAML file that has `written`, which loads as `now`.

    Parts that do not change keep their written form, with any `${NAME}` references.
    """
    if _same(now, wanted):
        return written
    if isinstance(written, dict) and isinstance(now, dict) and isinstance(wanted, dict):
        return {
            key: preserve_written(written[key], now[key], item)
            if key in written and key in now
            else escape_variables(item)
            for key, item in wanted.items()
        }
    if isinstance(written, list) and isinstance(now, list) and isinstance(wanted, list):
        places = [next((n for n, each in enumerate(now) if _same(each, item)), at) for at, item in enumerate(wanted)]
        return [
            preserve_written(written[at], now[at], item) if at < len(now) else escape_variables(item)
            for at, item in zip(places, wanted, strict=True)
        ]
    return escape_variables(wanted)


def candidate_texts(text: str, source: Source, changes: JsonObject, defaults: JsonObject) -> Iterator[str]:
    """Yield versions of a YAML file's text with `changes` set and the keys of `defaults` reset, most readable first.

    Each still has to be verified: what surrounds a block scalar, such as an indented comment, can change its value. A
    quoted scalar is safe from that.
    """
    node = _locate(text, source)
    values = {key.value: value for key, value in node.value}
    edits = {key: _edits(text, values[key], source.written[key], changes[key]) for key in changes.keys() & values}
    # An alias has the place of its anchor, which may be in another definition.
    if small := {key: found for key, found in edits.items() if found and min(found)[0] >= node.start_mark.index}:
        edited = text
        for start, end, new in sorted(chain.from_iterable(small.values()), reverse=True):
            edited = edited[:start] + new + edited[end:]
        rest = {key: value for key, value in changes.items() if key not in small}
        with suppress(YAMLError):
            yield from _rewritten(edited, source, changes, rest, defaults) if rest or defaults else [edited]
    yield from _rewritten(text, source, changes, changes, defaults)


def _edits(text: str, node: Node, old: Json, new: Json) -> list[tuple[int, int, str]] | None:
    """Return (start, end, text) edits that turn a YAML node from `old` to `new`. None if more than scalars differ."""
    if _same(old, new):
        return []
    if isinstance(node, ScalarNode):
        start, end = node.start_mark.index, _end(node, text)
        header, *block = text[start:end].split("\n")
        if isinstance(new, dict | list) or (node.style in ("|", ">") and "#" in header):
            return None
        first, *lines = as_yaml({"key": new}).removesuffix("\n").removeprefix("key: ").split("\n")
        if not lines:
            return [(start, end, _quoted(new) if node.style == '"' else first)]
        if node.style != "|" or not block:
            return None
        margin = block[0].removesuffix(block[0].lstrip())
        return [(start, end, "\n".join([first, *(line and margin + line.removeprefix("  ") for line in lines)]))]
    if isinstance(node, MappingNode) and isinstance(new, dict) and [key.value for key, _ in node.value] == list(new):
        parts = [_edits(text, value, old[key.value], new[key.value]) for key, value in node.value]
    elif isinstance(node, SequenceNode) and isinstance(new, list) and len(new) == len(old):
        parts = [_edits(text, *each) for each in zip(node.value, old, new, strict=True)]
    else:
        return None
    return None if None in parts else [edit for part in parts for edit in part or ()]


def _rewritten(
    text: str, source: Source, every: JsonObject, changes: JsonObject, defaults: JsonObject
) -> Iterator[str]:
    """Yield versions of a YAML file's text with the keys in `changes` written afresh, and those in `defaults` reset.

    `every` has all the changes, including those that were already made by editing scalars in place.
    """
    node = _locate(text, source)
    spans = [(token.start_mark.index, _end(token, text)) for token in YAML(typ="safe", pure=True).scan(text)]
    spans = [(start, end) for start, end in spans if node.start_mark.index <= start < end <= node.end_mark.index]
    if any(key.value == "<<" for key, _ in node.value):  # without a key of its own, it would get the merged one
        changes, defaults = defaults | changes, {}
    if node.flow_style:
        whole = {key: value for key, value in (source.written | every | changes).items() if key not in defaults}
        start, end, margin = node.start_mark.index, node.end_mark.index, " " * (node.start_mark.column + 1)
        opening = "".join(f"\n{margin}{comment}" for comment in _comments(text, spans))
        yield text[:start] + "{" + opening + _quoted(whole, indent=1)[1:].replace("\n", f"\n{margin}") + text[end:]
        return
    for is_quoted in (False, True):
        yield _by_key(text, node, spans, changes, defaults, is_quoted)


def _by_key(
    text: str, node: MappingNode, spans: list[tuple[int, int]], changes: JsonObject, defaults: JsonObject, quoted: bool
) -> str:
    margin = "\n" + " " * node.value[0][0].start_mark.column

    def entry(key: str) -> list[str]:
        if key not in changes:
            return []
        value = changes[key]
        written = f"{key}: {_quoted(value)}" if quoted else as_yaml({key: value}).removesuffix("\n")
        return written.split("\n")

    def joined(lines: list[str]) -> str:
        return "".join(margin + line if line else "\n" for line in lines).removeprefix(margin)

    keys = {key.value: key.start_mark.index for key, _ in node.value}
    pieces, done = [], 0
    for key, (start, limit) in zip(keys, pairwise([*keys.values(), len(text)]), strict=True):
        own = [span for span in spans if start <= span[0] < limit]
        end = len(text) if (newline := text.find("\n", own[-1][1])) < 0 else newline
        if key not in changes and key not in defaults:
            pieces.append(text[done:end])
        elif lines := [*_comments(text, [*own, (end, end)]), *entry(key)]:
            pieces.append(text[done:start] + joined(lines))
        else:
            pieces.append(text[done:start].rstrip(" ").removesuffix("\n"))
        done = end
    added = [line for key in changes if key not in keys for line in entry(key)]
    return "".join(pieces) + (margin + joined(added) if added else "") + (text[done:] or "\n")


def _locate(text: str, source: Source) -> MappingNode:
    """Find a definition's node in a file, whose documents each hold one definition or a list."""
    line = source.document.lines[()] - 1
    top = next(node for node in YAML(typ="safe", pure=True).compose_all(text) if node.start_mark.line == line)
    node: MappingNode = top.value[source.path[0]] if source.path else top
    return node


def _end(token: Token | Node, text: str) -> int:
    """Return where a token ends, without the blank lines that a block scalar takes in."""
    start: int = token.start_mark.index
    return start + len(text[start : token.end_mark.index].rstrip())


def _comments(text: str, spans: list[tuple[int, int]]) -> Iterator[str]:
    for (start, end), (following, _) in pairwise(spans):
        if text[start] in "|>":
            yield from _COMMENT.findall(text[start:end].partition("\n")[0])
        yield from _COMMENT.findall(text[end:following])


def _quoted(value: Json, indent: int | None = None) -> str:
    """Write a value as JSON, with the escapes that make it valid YAML too."""
    return _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False, indent=indent))


def _same(one: Json, other: Json) -> bool:
    """Compare two values as JSON, in which true is not 1 and the order of keys counts."""
    return json.dumps(one) == json.dumps(other)
