"""A report of policy's test cases as JUnit XML, which CI services display."""

import re
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pawl.operations.policy_tests import CaseReport

_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(report: CaseReport, problems: list[str]) -> bytes:
    """Faults and `problems` are errors, so that a report is never green when the command fails."""
    suites = Element("testsuites", name="pawl policy test")
    for file, cases in groupby(report.cases, lambda case: case.file):
        suite = _add(suites, "testsuite", name=file)
        for case in cases:
            element = _add(suite, "testcase", name=case.name, classname=file, file=file, line=str(case.line))
            if case.failure:
                _add(element, "failure", case.reason, message=case.failure)
            elif case.cause != "rules":
                _add(element, "system-out", case.reason)
    if errors := [*map(str, report.faults), *problems]:
        suite = _add(suites, "testsuite", name="policies")
        for error in errors:
            _add(_add(suite, "testcase", name=error, classname="policies"), "error", message=error)
    for element in (suites, *suites):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    indent(suites)
    document: bytes = tostring(suites, "utf-8", xml_declaration=True)
    return document + b"\n"


def _add(parent: Element, tag: str, text: str = "", /, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: _legal(value) for name, value in attributes.items()})
    element.text = _legal(text) or None
    return element


def _legal(text: str) -> str:
    """XML has no way at all to write most control characters."""
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
