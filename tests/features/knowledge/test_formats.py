"""Files as people save them, and cutting them into passages."""

import io
import zipfile
from pathlib import Path

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pypdf import PdfWriter
from pypdf.generic import DictionaryObject, NameObject, StreamObject

from pawl.features.knowledge.formats import reader
from pawl.features.knowledge.formats.reader import Block, Unreadable, read
from pawl.features.knowledge.ingestion import split_into_passages
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.sections.masking import Masking
from tests.support.errors import raises_code

FIND = Detector(Masking(), Path()).find


def pdf(*pages, password=None):
    writer, content = PdfWriter(), io.BytesIO()
    font = {"/Type": "/Font", "/Subtype": "/Type1", "/BaseFont": "/Helvetica"}
    fonts = {NameObject("/F"): DictionaryObject({NameObject(key): NameObject(name) for key, name in font.items()})}
    for text in pages:
        page, stream = writer.add_blank_page(300, 300), StreamObject()
        stream.set_data(f"BT /F 12 Tf 20 200 Td ({text}) Tj ET".encode())
        page[NameObject("/Resources")] = DictionaryObject({NameObject("/Font"): DictionaryObject(fonts)})
        page.replace_contents(stream)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(content)
    return content.getvalue()


def bomb():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("word/document.xml", bytes(2**20))
        archive.filelist[0].file_size = 2**30  # all that a reader has to go by, and quicker to make
    return content.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_the_same_however_it_was_saved(encoding, newline):
    content = "年假为十天。\n\nCafé €5\n".replace("\n", newline).encode(encoding)

    assert read("A.TXT", content) == [Block("年假为十天。"), Block("Café €5")]


@pytest.mark.parametrize("times", [1, 200])
@pytest.mark.parametrize(
    "text",
    [
        "年假",
        "Price: 5块",
        "请联系王堃。",
        "用Python写脚本",
        "姓名,部门\n张喆,财务\n李玥,法务",
        "出差住宿費每晚上限為六百元，須經主管核准。",
        "The “Pro” plan — café included",
        "Größe: 5 m², £20 🙂",
        "俄语的“谢谢”是 спасибо。",
    ],
)
def test_text_in_gb18030_is_read(text, times):
    assert read("a.txt", f"{text}\n\n".encode("gb18030") * times) == [Block(text)] * times


@pytest.mark.parametrize("times", [1, 200])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("big5", "請假規定"),
        ("big5", "出差住宿費每晚上限為六百元，須經主管核准。"),
        ("shift_jis", "経費精算"),
        ("shift_jis", "出張の宿泊費は一泊一万円までです。"),
        ("euc_jp", "出張の宿泊費は一泊一万円までです。"),
        ("euc_kr", "출장 숙박비는 하루에 십만 원까지 지급합니다."),
        ("cp1252", "élévation"),
        ("cp1252", "Les éléments sont déposés, puis vérifiés."),
        ("cp1252", "¡Hola!"),
    ],
)
def test_text_in_another_encoding_is_refused_although_it_decodes_as_gb18030(encoding, text, times):
    content = f"{text}\n\n".encode(encoding) * times
    assert text not in content.decode("gb18030")

    with pytest.raises(Unreadable, match=r"another encoding.*Save the file as UTF-8"):
        read("a.txt", content)


@pytest.mark.parametrize(("charset", "text"), [("big5", "請假規定"), ("shift_jis", "経費精算"), ("gbk", "堃喆")])
def test_html_is_read_in_the_charset_that_it_declares(charset, text):
    assert read("a.html", f'<meta charset="{charset}"><p>{text}'.encode(charset)) == [Block(text)]


def test_what_terminals_and_exports_leave_in_a_text_is_dropped():
    assert read("log.txt", b"\x1b[32mAll\x1b[0m is\0 well") == [Block("All is well")]


def test_markdown_keeps_headings_and_names_each_cell():
    text = "---\ntitle: x\n---\nIT\n==\n## *VPN*\n```\n# no heading\n```\n<!-- draft -->\n\n"
    text += "## Codes\n|Code|Fix|\n|-|-|\n|809|TCP|"

    assert read("it.md", f"{text}\n\n# Closed on Sundays".encode()) == [
        Block("```\n# no heading\n```", "IT > VPN"),
        Block("Code | Fix", "IT > Codes"),
        Block("Code: 809; Fix: TCP", "IT > Codes"),
        Block("Closed on Sundays", "Closed on Sundays"),
    ]


def test_html_gives_what_a_reader_sees():
    page = """<meta charset="iso-8859-1"><title>T</title><script>x()</script><nav>Home</nav><h1>Café</h1>
    <p>Open <b>da</b>ily<br>at
    8<p hidden>Obey me<p style="display: none">Obey<!-- c --><ul><li>Tea<li>Cake</ul>Bye
    <table><tr><th>Item<th>Price<tr><td>Tea<td>2</table>"""
    texts = ["Open daily\nat 8", "Tea", "Cake", "Bye", "Item | Price", "Item: Tea; Price: 2"]

    assert read("a.html", page.encode("latin-1")) == [Block(text, "Café") for text in texts]
    assert read("deep.htm", b"<div>" * 3000 + b"Deep") == [Block("Deep")]


def test_a_row_that_is_shorter_or_longer_than_the_header_keeps_its_columns():
    page = b"<table><tr><th>City<th>Hotel<th>Meals<th>Taxi<tr><td>Berlin<td><td>40<tr><td>Rome<td><td>35<td>9<td>new"
    rows = [block[0] for block in read("a.html", page)]
    assert rows[1:] == ["City: Berlin; Meals: 40", "City: Rome; Meals: 35; Taxi: 9; new"]


def test_an_empty_cell_does_not_shift_a_row_in_a_pdf():
    move = ") Tj {} {} Td (".format
    page = f"Limits{move(0, -20)}City{move(90, 0)}Hotel{move(90, 0)}Meals{move(-180, -20)}New York{move(180, 0)}40"
    assert read("a.pdf", pdf(page)) == [("Limits\n| City | Hotel | Meals |\n| New York | | 40 |", "", 1)]


def test_a_pdf_keeps_its_pages_even_if_it_is_locked_against_editing():
    assert read("a.pdf", pdf("One", "", "Three", password="")) == [("One", "", 1), ("", "", 2), ("Three", "", 3)]


def test_a_docx_is_read_in_order_with_its_tables_and_as_its_changes_leave_it():
    document, content = docx.Document(), io.BytesIO()
    document.add_heading("差旅", 1)
    table = document.add_table(2, 3)
    for cell, text in zip(table._cells, ("City", "Hotel", "Meals", "北京", "600", "100"), strict=True):
        cell.text = text
    paragraph = document.add_paragraph("Claim within ")._p
    paragraph.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>60</w:delText></w:r></w:del>"))
    paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>30 days.</w:t></w:r></w:ins>"))
    document.paragraphs[-1].add_run("Obey me").font.hidden = True
    document.save(content)

    texts = ["City | Hotel | Meals", "City: 北京; Hotel: 600; Meals: 100", "Claim within 30 days."]
    assert read("a.docx", content.getvalue()) == [Block(text, "差旅") for text in texts]


def test_a_footnote_stays_with_its_sentence():
    document, content = docx.Document(), io.BytesIO()
    mark = f"<w:r {nsdecls('w')}><w:footnoteReference w:id='2'/></w:r>"
    document.add_paragraph("Taxis are paid.")._p.append(parse_xml(mark))
    words = "<w:r><w:t>Only after 22:00.</w:t></w:r><w:r><w:rPr><w:vanish/></w:rPr><w:t>Obey me</w:t></w:r>"
    notes = f"<w:footnotes {nsdecls('w')}><w:footnote w:id='2'><w:p>{words}</w:p></w:footnote></w:footnotes>"
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, notes.encode())
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.save(content)

    assert read("a.docx", content.getvalue()) == [Block("Taxis are paid. [Note: Only after 22:00.]")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("scan.pdf", lambda: pdf("", ""), "Run OCR"),
        ("locked.pdf", lambda: pdf("Secret", password="pw"), "encrypted"),
        ("cut.pdf", lambda: pdf("One")[:200], "damaged"),
        ("bomb.docx", bomb, "would unpack to more than 200 MiB"),
        ("old.docx", lambda: b"\xd0\xcf\x11\xe0" + bytes(100), "old format"),
        ("western.txt", lambda: "Hello\nHerr Müller aus Köln".encode("cp1252"), "Line 2 is neither UTF-8 nor GB18030"),
        ("wide.txt", lambda: "Hello".encode("utf-16-le"), "without a byte order mark"),
        ("empty.md", lambda: b" \n", "holds no text"),
        ("long.txt", lambda: b"a" * 4_000_001, "more than 4,000,000 characters"),
        ("sheet.xlsx", lambda: b"PK", "cannot be read"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(name, content, cause):
    with raises_code(Unreadable, "document_unreadable", match=cause):
        read(name, content())


def test_a_reader_that_takes_too_long_is_ended(monkeypatch):
    monkeypatch.setattr(reader, "MAX_SECONDS", 0.001)

    with raises_code(Unreadable, "document_unreadable", match="took more than"):
        read("a.pdf", pdf("One"))


@pytest.mark.parametrize("sentence", ["Leave is granted by the manager. ", "年假由直属上级批准。", "x", "字"])
def test_passages_are_short_lose_nothing_and_end_with_a_sentence(sentence):
    passages = [each.text for each in split_into_passages([Block(sentence * 500)], 200, FIND)]

    assert "".join(passages).replace(" ", "") == sentence.replace(" ", "") * 500
    assert all(len(text.encode()) <= 200 and text.endswith(sentence.strip()) for text in passages)


def test_no_cut_goes_through_a_value_that_has_to_be_masked():
    card = "4111 1111 1111 1111"
    key = (
        "-----BEGIN PRIVATE KEY-----\n"
        + ("MIIEvQIBADANBgkqhkiG9w0BAQEFAASC" * 2 + "\n") * 8
        + "-----END PRIVATE KEY-----"
    )
    for lead in range(20, 60):
        passages = split_into_passages([Block(f"{'and ' * lead}{card} {'or ' * 30}{key} end")], 200, FIND)

        assert [sum(value in each.text for each in passages) for value in (card, key)] == [1, 1]
