"""JUnit XML, which CI services display."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Literal, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pawl.features.policy.test_runner import CaseReport

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


class Entry(NamedTuple):
    suite: str
    name: str
    outcome: Literal["failure", "error", "skipped"] | None = None
    message: str = ""
    text: str = ""
    file: str | None = None
    line: int | None = None
    seconds: float | None = None


def document(title: str, entries: Iterable[Entry]) -> bytes:
    suites = Element("testsuites", name=title)
    for name, members in groupby(entries, lambda entry: entry.suite):
        suite = _add(suites, "testsuite", name=name)
        for entry in members:
            place = {"file": entry.file, "line": entry.line, "time": entry.seconds and round(entry.seconds, 3)}
            element = _add(suite, "testcase", name=entry.name, classname=name, **place)
            if entry.outcome:
                _add(element, entry.outcome, entry.text, message=entry.message)
            elif entry.text:
                _add(element, "system-out", entry.text)
    for element in (suites, *suites):
        for attribute, tag in _COUNTS.items():
            if element is not suites or tag != "skipped":  # the schema has it on a suite only
                element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(suites)
    written: bytes = tostring(suites, "utf-8", xml_declaration=True)
    return written + b"\n"


def errors(suite: str, messages: Iterable[str]) -> list[Entry]:
    """For whatever else fails the command, so that its report is never green then."""
    return [Entry(suite, message, "error", message) for message in messages]


def junit(report: CaseReport, problems: list[str]) -> bytes:
    """Of policy's test cases."""
    entries = [
        Entry(
            case.file,
            case.name,
            file=case.file,
            line=case.line,
            outcome="failure" if case.failure else None,
            message=case.failure or "",
            text=case.reason if case.failure or case.cause != "rules" else "",
        )
        for case in report.cases
    ]
    return document("pawl policy test", entries + errors("policies", [*map(str, report.faults), *problems]))


def _add(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    given = {name: _legal(str(value)) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, given)
    element.text = _legal(text) or None
    return element


def _legal(text: str) -> str:
    """XML has no way at all to write most control characters."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
