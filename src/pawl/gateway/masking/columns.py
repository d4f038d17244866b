"""The detector, as free-form SQL uses it to mask a result by the columns that it came from."""

from collections.abc import Mapping, Sequence

from pawl.domain.findings import NAME_AND_ADDRESS, Finding
from pawl.domain.placeholders import texts_in
from pawl.domain.values import Json
from pawl.gateway.masking.detection.fields import Certainty, field_named, labels_of
from pawl.gateway.masking.detection.tables import is_header
from pawl.gateway.masking.scanner import Scanned, Scanner


class Columns:
    """Implements `pawl.tools.query.backend.ColumnScanner`.

    It works within the tool's timeout. So it leaves the slow name model to the scan that every result gets afterwards.
    """

    def __init__(self, scanner: Scanner) -> None:
        self._scanner, self._quick = scanner, scanner.without_model()

    def labels(self, table: str, columns: Sequence[str]) -> Sequence[str]:
        return labels_of(table, tuple(columns))

    def is_telling(self, name: str) -> bool:
        return is_header((name,))

    def kind_named(self, label: str) -> str | None:
        field = field_named(label)
        return field.kind if field.kind in NAME_AND_ADDRESS and field.certainty is Certainty.SURE else None

    def is_name_of_thing(self, label: str) -> bool:
        return label == "thing name"

    def as_figure(self, number: int) -> Json:
        return Scanned.of(str(number), [], number)

    def find(self, text: str, label: str) -> Sequence[Finding]:
        return self._quick.detector().find(text, label)

    def scan_whole(self, value: Json, kind: str, *, declared: bool) -> Json:
        scanned = self._quick.scan(value, fields={"": kind})
        for text in () if declared else texts_in(scanned):
            if isinstance(text, Scanned):
                self._quick.mark_restricted(text)
        return scanned

    def scan_as_any(self, value: Json, labels: Sequence[str], fields: Mapping[str, str]) -> Json:
        scanned = {label: self._quick.scan(value, label, fields) for label in labels}
        best = max(scanned, key=lambda label: _found_length(scanned[label]))
        found = _found_length(scanned[best])
        if self._scanner.detector().is_quick or (found and found == len(str(value))):
            return scanned[best]
        needs_label = fields or found > _found_length(self._quick.scan(value))
        return self._scanner.scan(value, best, fields) if needs_label else value


def _found_length(scanned: Json) -> int:
    texts = (text for text in texts_in(scanned) if isinstance(text, Scanned))
    return sum(found.end - found.start for text in texts for found in text.findings)
