"""Verifying a file that may be an export or a bundle, with nothing but a public key."""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from pydantic import ValidationError

from pawl.audit.evidence import Bundle
from pawl.audit.evidence_check import check_bundle
from pawl.audit.export_check import check_export
from pawl.audit.findings import Report, shown
from pawl.audit.records import ExportHeader, parse_object
from pawl.audit.statements import Checkpoint, Trust
from pawl.audit.verification import Claim
from pawl.domain.errors import InvalidRequest
from pawl.domain.values import JsonObject

_REMEDY = "Give a file from `pawl audit export` or `pawl audit evidence`."


def held_claims(paths: Iterable[Path]) -> list[Claim]:
    return [Claim(Checkpoint.read(path), "auditor", f"in {path}") for path in paths]


def check_file(path: Path, trust: Trust, held: Iterable[Claim] = ()) -> Report:
    """Raises `InvalidRequest` if it does not even begin like either."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InvalidRequest(
            f"{path} cannot be read: {error.strerror}. Check the path.", code="file_unreadable"
        ) from None
    with file:
        lines = _lines(file)
        number, first = next(lines, (0, b""))
        if not first:
            raise InvalidRequest(f"{path} is empty. {_REMEDY}", code="invalid_audit_file")
        try:
            opening = _opening(first, lines)
            if opening.get("record") == "export":
                header = ExportHeader.model_validate(opening)
            elif opening.get("record") == "evidence":
                bundle = Bundle.model_validate(opening)
                if extra := next(lines, None):
                    raise InvalidRequest(
                        f"{path}, line {extra[0]}, is not part of the bundle. {_REMEDY}", code="invalid_audit_file"
                    )
            else:
                raise ValueError("it begins neither an export nor a bundle")
        except ValueError as error:
            raise InvalidRequest(
                f"{path}, line {number}, cannot be read: {_explain(error)}. {_REMEDY}", code="invalid_audit_file"
            ) from None
        if opening["record"] == "export":
            return Report.of([check_export(header, lines, shown(str(path)), trust, held)], "export")
    return Report.of([check_bundle(bundle, trust, held)], f"evidence for {bundle.head.stream}")


def _lines(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(file, 1):
        if line := (line.removeprefix(codecs.BOM_UTF8) if number == 1 else line).strip():
            yield number, line


def _opening(first: bytes, rest: Iterator[tuple[int, bytes]]) -> JsonObject:
    """The first value in the file. An indented bundle takes all of its lines."""
    return parse_object(b"\n".join([first, *(line for _, line in rest)]) if first == b"{" else first)


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors()[0]
    return f"{shown('.'.join(map(str, fault['loc'])))}: {fault['msg']}"
