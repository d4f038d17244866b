"""Each row of a table keeps its values, under the right names, however its cells are merged."""

import io

import docx
import pytest
from docx.oxml import parse_xml

from pawl.features.knowledge.formats.reader import Unreadable, read
from tests.support.errors import raises_code

HEAD = "<tr><th>Region<th>City<th>Limit"
W = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def lines(name, content):
    return [block.text for block in read(name, content)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            f"{HEAD}<tr><td rowspan=2>North<td>Oslo<td>90<tr><td>Bergen<td>70",
            ["Region: North; City: Oslo; Limit: 90", "Region: North; City: Bergen; Limit: 70"],
        ),
        (
            f"{HEAD}<tr><td>North<td>Oslo<td rowspan='0'>90<tr><td>South<tr><td colspan=' 2 '>Abroad",
            ["Region: South; Limit: 90", "Region: Abroad; City: Abroad; Limit: 90"],
        ),
        (
            "<tr><th rowspan=2>Grade<th colspan=2>Hotel<th>Meals<tr><th>Home<th>Abroad<th>All"
            "<tr><td>A<td>90<td>150<td>30",
            ["Grade: A; Hotel / Home: 90; Hotel / Abroad: 150; Meals / All: 30"],
        ),
        (
            "<tr><td><td colspan=2>2026<tr><td>Team<td>Q1<td>Q2<tr><td>A<td>1<td>2",
            ["Team: A; Q1: 1; Q2: 2"],
        ),
        ("<tr><th colspan=2>Name<th>Age<tr><td>Ann<td>Lee<td>30<tr><td colspan=2>Bo<td>4", ["Name: Bo; Age: 4"]),
        (
            f"{HEAD}<tr><td colspan=3>In euros<tr><td>a<td colspan=x>b<td>c",
            ["In euros", "Region: a; City: b; Limit: c"],
        ),
        ("<thead><tr><th rowspan=9>A<th>B</thead><tbody><tr><td>1<td>2", ["A: 1; B: 2"]),
        ("<tr><td rowspan=2>North<td>Oslo<td>90<tr><td>Bergen<td>70", ["North | Oslo | 90", "North | Bergen | 70"]),
    ],
    ids=["rows", "both", "two headers", "corner", "wide header", "note", "section", "no header"],
)
def test_html(rows, expected):
    assert lines("a.html", f"<table>{rows}</table>".encode())[-len(expected) :] == expected


def test_spans_cannot_multiply_without_limit():
    page = "<table><tr>" + "<td colspan=1000 rowspan=0>" * 1000 + "<tr>" * 1000
    with raises_code(Unreadable, "document_unreadable", match="2,000,000 cells"):
        read("a.html", page.encode())


def test_docx():
    document, saved = docx.Document(), io.BytesIO()
    rows = [
        ["Grade", "Hotel", "", "Meals"],
        ["", "Home", "Abroad", ""],
        ["A", "90", "150", "30"],
        ["B", "70", "", ""],
        ["", "50", "60", "20"],
    ]
    table = document.add_table(len(rows), 4)
    for row, texts in zip(table.rows, rows, strict=True):
        for cell, text in zip(row.cells, texts, strict=True):
            cell.text = text
    for first, last in (((0, 0), (1, 0)), ((0, 1), (0, 2)), ((0, 3), (1, 3)), ((2, 3), (3, 3)), ((3, 1), (3, 2))):
        table.cell(*first).merge(table.cell(*last))
    indented = table.rows[-1]._tr
    indented.remove(indented.tc_lst[0])
    indented.insert(0, parse_xml(f'<w:trPr {W}><w:gridBefore w:val="1"/></w:trPr>'))
    document.save(saved)

    assert lines("a.docx", saved.getvalue())[-3:] == [
        "Grade: A; Hotel / Home: 90; Hotel / Abroad: 150; Meals: 30",
        "Grade: B; Hotel / Home: 70; Hotel / Abroad: 70; Meals: 30",
        "Hotel / Home: 50; Hotel / Abroad: 60; Meals: 20",
    ]
