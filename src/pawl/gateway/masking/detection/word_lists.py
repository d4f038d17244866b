"""Reading the file of a word list, whether it was typed a phrase to a line or saved from a spreadsheet."""

import csv
import io
import re
from collections import Counter
from pathlib import Path

from pawl.domain.errors import PawlError
from pawl.gateway.masking.detection.cues import words_of
from pawl.workspace.variables import decode

_DELIMITERS = "\t;,|"
_TITLE_ROWS = 5
_HEADING = re.compile(
    r"(?:(?:name|word|phrase|term|keyword|client|customer|company|project|supplier|vendor|account|alias|full"
    r"|list)s? ?)+"
    r"|(?:客户|公司|项目|供应商)?名[称单]|客户|姓名|关键词|敏感词"
)
_DELIMITER_HINT = re.compile(r"\Asep=.\n")
_EXCEL_TEXT = re.compile(r'\A="(.*)"\Z')
_ROW_NUMBER = re.compile(r"\d{1,3}")


def read_word_list(root: Path, name: str) -> list[str]:
    """Every line, and every cell if the file is a table. A row of headings is left out. Raises `PawlError`."""
    text = _DELIMITER_HINT.sub("", _read_text(root, name).replace("\r\n", "\n").replace("\r", "\n"))
    is_spreadsheet = name.lower().endswith((".csv", ".tsv"))
    delimiter = _delimiter(text, is_spreadsheet=is_spreadsheet)
    try:
        rows = _rows(text, delimiter or "\t")
    except csv.Error:  # a quote that is never closed would swallow the lines below it
        rows = [line.split(delimiter or "\t") for line in text.replace('"', "").split("\n")]
    lines = [line.rstrip(_DELIMITERS + " ") for line in text.split("\n") if line.strip(_DELIMITERS + " ")]
    rows = [cells for row in rows if (cells := [cell.strip() for cell in row if cell.strip()])]
    for index, row in enumerate(rows[: _TITLE_ROWS if delimiter or is_spreadsheet else 1]):
        if any(_HEADING.fullmatch(words_of(cell)) for cell in row):
            del rows[index], lines[index : index + 1]
            break
    cells = [cell for row in rows for cell in row if len(row) == 1 or not _ROW_NUMBER.fullmatch(cell)]
    # A line also counts whole, because in `Acme,Inc.` the comma may be part of the phrase.
    return [_EXCEL_TEXT.sub(r"\1", cell) for cell in cells] + [line for line in lines if not line.startswith('"')]


def _delimiter(text: str, *, is_spreadsheet: bool) -> str:
    """The sign that parts the cells of most lines, if any does. In a text file, `Smith, John` is one phrase."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", text[:100_000]).split("\n") if line.strip()]
    counts: Counter[str] = Counter()
    for sign in _DELIMITERS:
        between_cells = re.compile(r",(?! )" if sign == "," and not is_spreadsheet else re.escape(sign))
        counts[sign] = sum(bool(between_cells.search(line)) for line in lines)
    [(sign, count)] = counts.most_common(1)
    return sign if count * 2 > len(lines) else ""


def _rows(text: str, delimiter: str) -> list[list[str]]:
    padding_removed = re.sub(r'" +(?=[\t;,|\n]|\Z)', '"', text)
    return list(csv.reader(io.StringIO(padding_removed), delimiter=delimiter, skipinitialspace=True, strict=True))


def _read_text(root: Path, name: str) -> str:
    try:
        data = (root / name).read_bytes()
    except OSError as error:
        raise PawlError(
            f"The word list {name} cannot be read: {error.strerror}. Correct masking.words in pawl.yaml."
        ) from None
    try:
        text = decode(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # a guess at the encoding would quietly leave the words unmasked
        raise PawlError(
            f"The word list {name} is neither UTF-8 nor UTF-16 with a byte order mark. "
            "Save it as UTF-8: in Excel, as 'CSV UTF-8'."
        )
    return text
