"""Word lists as people save them, and their phrases as people type them."""

import pytest

from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.sections.masking import Masking
from tests.gateway.detection.marks import marked, unmarked


def check(root, example, **listed):
    detector = Detector(Masking.model_validate({"words": [{"kind": "client", **listed}]}), root)
    text = unmarked(example)
    assert marked(text, detector.find(text)) == example


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clients.txt", "Acme, Inc.\nGlobex\n"),
        ("clients.txt", '"Acme, Inc."\r\nGlobex\r\n'),
        ("clients.csv", "Acme, Inc.\rGlobex"),
        ("clients.csv", '\ufeffName\r\n"Acme, Inc."\r\n"Globex"\r\n'),
        ("clients.csv", '"Acme, Inc.",,\nGlobex,,\n,,\n'),
        ("clients.csv", 'Our list,\n\nNo,Client name\n1,"Acme, Inc."\n2,Globex\n'),
        ("clients.csv", "sep=;\nNo;Name\n1;Acme, Inc.\n2;Globex\n"),
        ("clients.txt", "Acme, Inc.\t1\nGlobex\t2\n"),
        ("clients.txt", '"Acme, Inc.",Globex'),
        ("clients.csv", '"Acme,\nInc."\n="Globex"\n'),
        ("clients.txt", '"Acme, Inc.\nGlobex\n'),
    ],
)
def test_a_list_may_be_saved_from_a_spreadsheet(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    check(tmp_path, "The name of 1 is «client Acme, Inc.», not «client Globex» or Initech Inc.", file=name)


def test_quotes_inside_a_cell_are_part_of_the_phrase(tmp_path):
    (tmp_path / "clients.csv").write_text('"The ""Blue"" Door"\n')
    check(tmp_path, 'at «client the "blue" door»', file="clients.csv")


def test_a_phrase_is_found_however_it_is_spaced(tmp_path):
    example = (
        "«client Acme,Inc.» «client blue\n  bird» «client BlueBird» «client 华 星» «client O’Neil»"
        " «client Cafe\u0301 Noir» I am in «client IAM», bluebirds"
    )
    check(tmp_path, example, words=["Acme, Inc.", "Blue Bird", "华星", "O'Neil", "Café Noir", "IAM"])
