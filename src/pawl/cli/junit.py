"""Builds the JUnit XML reports that CI services display, from text that may hold any character."""

import io
import re
from collections.abc import Iterable
from itertools import groupby

from junitparser import Attr, Error, TestCase, xunit2
from junitparser.junitparser import FinalResult

_ILLEGAL_IN_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Case(TestCase):
    """A JUnit test case, with the file and line that define it. It passes unless `set_result` is called."""

    file = Attr()
    line = Attr()

    def __init__(self, suite: str = "", name: str = "", file: str | None = None, line: int | None = None) -> None:
        super().__init__(_escape(name), _escape(suite))
        if file is not None:
            self.file = _escape(file)
        if line is not None:
            self.line = str(line)

    def set_result(self, kind: type[FinalResult], message: str, details: str = "") -> None:
        result = kind(_escape(message))
        result.text = _escape(details)
        self.result = [result]

    def set_output(self, text: str) -> None:
        self.system_out = _escape(text)


def error_cases(suite: str, messages: Iterable[str]) -> list[Case]:
    """Return a failing JUnit case for each error outside the tests, so that a failed command's report is not green."""
    cases = []
    for message in messages:
        case = Case(suite, message)
        case.set_result(Error, message)
        cases.append(case)
    return cases


def to_xml(title: str, cases: Iterable[Case]) -> bytes:
    report = xunit2.JUnitXml(title)
    for name, members in groupby(cases, lambda case: case.classname):
        suite = xunit2.TestSuite(name)  # type: ignore[no-untyped-call]
        suite.add_testcases(list(members))
        report.add_testsuite(suite)
    report.update_statistics()  # type: ignore[no-untyped-call]
    written = io.BytesIO()
    report.write(written)
    return written.getvalue()


def _escape(text: str) -> str:
    """Replace characters that XML cannot hold with backslash escapes. junitparser would fail, or write a bad file."""
    return _ILLEGAL_IN_XML.sub(lambda found: ascii(found[0])[1:-1], text)
