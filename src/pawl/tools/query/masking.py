"""Masking a query's result by where its columns come from, whatever the statement has called them or done to them."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from pawl.domain.placeholders import DERIVED, NAME_AND_ADDRESS, texts_in
from pawl.domain.values import Json, JsonObject, to_json
from pawl.tools.query.backend import ColumnScanner
from pawl.tools.query.lineage import Alteration, ColumnOrigin, Origins, TableColumn

_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_LEAST_SHARE = 0.2
"""The share of a column's values that must look personal for the column to count as such. Fewer may be chance."""


class _Content(NamedTuple):
    """The kinds of personal data that were detected in a column."""

    kinds: frozenset[str] = frozenset()
    is_whole: bool = False
    """Whether the column's values are wholly personal, like emails, and not free text that mentions personal data."""


class ResultMasker:
    """Marks the personal values in a query's rows, going by the table columns that they come from."""

    def __init__(
        self,
        scanner: ColumnScanner,
        mask: Mapping[str, str],
        tables: Mapping[str, Sequence[str]],
        sample: Callable[[str, str], list[str]],
    ) -> None:
        """Set up masking. `mask` is the tool's `result.mask`; `sample` reads some of a column's values."""
        self._scanner, self._sample = scanner, cache(sample)
        self._labels = {
            (table, column): label
            for table, columns in tables.items()
            for column, label in zip(columns, scanner.labels(table, columns), strict=True)
        }
        self._mask = {path.casefold(): kind for path, kind in mask.items()}

    def masked(self, rows: list[JsonObject], traced: Sequence[Origins], constants: Set[str]) -> list[JsonObject]:
        """Return the rows with their personal values marked for the gateway, which replaces them with placeholders.

        `constants` are texts that the statement itself supplies, such as the 'Total' of a last row below the names.
        """
        markers = {name: self._marker(name, origins, constants) for name, origins in zip(rows[0], traced, strict=True)}
        return [{name: mark(row[name]) for name, mark in markers.items()} for row in rows]

    def _marker(self, name: str, origins: Origins, constants: Set[str]) -> Callable[[Json], Json]:
        own = self._declared(name)
        if any(self._kinds_hidden_in(origin) for origin in origins):
            # The placeholder hides all that went into the value, so its kind has to account for all of it.
            kinds = {
                kind for origin in origins for kind in self._kinds_hidden_in(origin._replace(change=Alteration.ALTERED))
            }
            return lambda value: self._whole(value, kinds)
        if "" in own:  # the gateway masks it by its path
            return lambda value: value
        sources = sorted(each.source for each in origins if isinstance(each.source, TableColumn) and not each.change)
        inner = {path: kind for source in sources for path, kind in self._declared(source.column).items()} | own
        labels = list(dict.fromkeys(map(self._label, sources)))
        if not labels:  # `count(street) AS with_street` is no street
            is_figure = self._scanner.is_telling(name) and all(origin.is_tested for origin in origins)
            return lambda value: self._scanner.as_figure(value) if is_figure and type(value) is int else value
        is_renamed = any(source.column.casefold() != name.casefold() for source in sources)
        if is_renamed and self._scanner.is_telling(name):
            labels.append(name)

        def mark(value: Json) -> Json:
            if isinstance(value, str) and value in constants:
                return self._scanner.scan_as_any(value, [""], {})
            if inner and isinstance(value, str):  # JSON as text, in which no path can be followed
                return self._whole(value, set(inner.values()))
            return self._scanner.scan_as_any(value, labels, inner)

        return mark

    def _whole(self, value: Json, kinds: set[str]) -> Json:
        """Mark a whole value for masking. Mixed kinds get a new kind, so revealing one kind exposes no other."""
        value = to_json(value) if isinstance(value, dict) else value
        # A row may hold kinds that the sample lacked, and names and addresses reach tools and the requester.
        if kinds.issubset(NAME_AND_ADDRESS):
            kinds = kinds | {found.kind for text in texts_in(value) for found in self._scanner.find(text, "")}
        kind = min(kinds) if len(kinds) == 1 or kinds == set(NAME_AND_ADDRESS) else DERIVED
        return self._scanner.scan_whole(value, kind, declared=not kinds.isdisjoint(self._mask.values()))

    def _kinds_hidden_in(self, origin: ColumnOrigin) -> Collection[str]:
        """Return the kinds of personal data that a column may put in the result undetectably, as through substr()."""
        source, change, is_tested = origin
        if isinstance(source, str):
            return [] if is_tested else [source]
        declared = self._declared(source.column, *source.path)
        if "" in declared or (declared and change):
            return declared.values()
        if is_tested or not change:
            return []
        content = self._content(source)
        return content.kinds if content.is_whole or change is Alteration.ALTERED else []

    def _declared(self, *path: str) -> dict[str, str]:
        """Return the kinds of data that `result.mask` declares at or below a path in a row, by relative path."""
        steps, declared = ["rows", *map(str.casefold, path)], {}
        for written, kind in self._mask.items():
            masked = written.split(".")
            if masked[: len(steps)] == steps[: len(masked)]:
                declared[".".join(masked[len(steps) :])] = kind
        return declared

    def _label(self, source: TableColumn) -> str:
        label = self._labels[source.table, source.column]
        for key in source.path:
            [label] = self._scanner.labels(label, [key])
        return label

    def _content(self, source: TableColumn) -> _Content:
        label = self._label(source)
        if kind := self._scanner.kind_named(label):
            return _Content(frozenset({kind}), is_whole=True)
        values = [_at(text, source.path) for text in self._sample(source.table, source.column)]
        texts = [text for text in values if text]
        whole: Counter[str] = Counter()
        mentioned = set()
        for text in texts:
            for found in self._scanner.find(text, label):
                if found.end - found.start == len(text.strip()):
                    whole[found.kind] += 1
                if not _NUMBER.fullmatch(text):
                    mentioned.add(found.kind)
        least = _LEAST_SHARE * len(texts)
        if self._scanner.is_name_of_thing(label):  # one "Mr Sheen" does not make a catalogue personal
            mentioned.discard("name")
        elif self._scanner.is_telling(label):  # a column of phones is one even if most of its rows say "n/a"
            least = 1
        usual = {kind for kind, count in whole.items() if count >= least}
        return _Content(frozenset(usual or mentioned), is_whole=bool(usual))


def _at(text: str, path: Sequence[str]) -> str:
    """Return what lies at a path in a JSON text, or all of a text that cannot be read so."""
    if path:
        with suppress(ValueError, AttributeError, RecursionError):
            value = json.loads(text)
            for key in path:
                value = value.get(key, "") if value else ""
            return value if isinstance(value, str) else to_json(value)
    return text
