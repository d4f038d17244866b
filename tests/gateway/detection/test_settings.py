"""What a workspace adds under `masking`."""

import sys

import pytest

from pawl.domain.errors import PawlError
from pawl.domain.placeholders import BUILT_IN_KINDS
from pawl.gateway.masking.detection.detector import Detector
from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from pawl.workspace.sections.masking import Masking
from tests.support.errors import raises_code

SETTINGS = 'version: 1\nmodels:\n  default: {base_url: "http://127.0.0.1:8000/v1", model: m}\nmasking:\n'


def found(root, text, **settings):
    findings = Detector(Masking.model_validate(settings), root).find(text)
    return [(finding.kind, text[finding.start : finding.end], finding.normal) for finding in findings]


def test_patterns_mask_the_match_or_a_group_however_it_is_typed(tmp_path):
    patterns = [
        {"kind": "staff", "pattern": r"\bE\d{4}\b"},
        {"kind": "bed", "pattern": r"床号：(?P<bed>\d+)?", "group": "bed"},
    ]
    assert found(tmp_path, "\ud800工号E1234和Ｅ５６７８，床号：12，床号：无", patterns=patterns) == [
        ("staff", "E1234", "E1234"),
        ("staff", "Ｅ５６７８", "E5678"),
        ("bed", "12", "12"),
    ]


def test_words_have_boundaries_in_english_and_none_in_chinese(tmp_path):
    words = [{"kind": "client", "words": ["Acme", "Acme Corp", "华星", "华星科技", "İzmir", 4711]}]
    text = "acmeville ACME CORP, Acme Corporation 与华星科技和ａｃｍｅ合作 İZMIR 14711 4711"
    assert [entry[1:] for entry in found(tmp_path, text, words=words)] == [
        ("ACME CORP", "Acme Corp"),
        ("Acme", "Acme"),
        ("华星科技", "华星科技"),
        ("ａｃｍｅ", "Acme"),
        ("İZMIR", "İzmir"),
        ("4711", "4711"),
    ]


def test_overlapping_values_leave_nothing_showing(tmp_path):
    words = [{"kind": "client", "words": ["Anna Lee", "Lee Holdings"]}]
    assert [entry[1] for entry in found(tmp_path, "Anna Lee Holdings", words=words)] == ["Anna Lee", "Holdings"]


def test_nothing_of_a_placeholder_is_found(tmp_path):
    own = {
        "patterns": [{"kind": "any", "pattern": r"\S+"}],
        "words": [{"kind": "word", "words": ["email", "hidden", "blocked", "1"]}],
    }
    text = "[EMAIL_1] [~SECRET_2][SECRET] [CARD blocked] [hidden] [WORD] [SALARY_3]x"
    assert found(tmp_path, text, **own) == [("any", "x", "x")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_word_file_may_come_from_any_editor(tmp_path, encoding):
    (tmp_path / "clients.txt").write_bytes("Acme\r\n\r\n  华星 \r\n \r\n".encode(encoding))
    words = [{"kind": "client", "file": "clients.txt"}]
    assert [entry[2] for entry in found(tmp_path, "acme 华星", words=words)] == ["Acme", "华星"]


@pytest.mark.parametrize("count", [0, 100_000])
def test_a_word_file_may_be_empty_or_long(tmp_path, count):
    (tmp_path / "clients.txt").write_text("\n".join(f"client{number}" for number in range(count)))
    findings = found(tmp_path, "client99999 client100000", words=[{"kind": "client", "file": "clients.txt"}])
    assert [entry[1] for entry in findings] == ["client99999"][:count]


@pytest.mark.parametrize(("content", "message"), [(None, "cannot be read"), ("华星".encode("gbk"), "Save it as UTF-8")])
def test_an_unreadable_word_file_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "clients.txt").write_bytes(content)
    with pytest.raises(PawlError, match=f"clients.txt.*{message}"):
        found(tmp_path, "", words=[{"kind": "client", "file": "clients.txt"}])


def test_regions_add_national_forms(tmp_path):
    text = "Try 020 7946 0958 or 2123 4567, not order 02079460958, 21234567 or 2026-03-01."
    assert [entry[2] for entry in found(tmp_path, text, regions=["gb", "HK"])] == ["+442079460958", "+85221234567"]


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with raises_code(PawlError, "extra_missing", match=r"pip install 'pawl-os\[presidio\]'"):
        found(tmp_path, "", presidio=True)


def test_kinds_lists_each_once():
    own = {"patterns": [{"kind": "Staff", "pattern": "x"}], "words": [{"kind": "name", "words": "Li"}]}
    assert Masking.model_validate({**own, "presidio": True}).kinds == (*BUILT_IN_KINDS, "staff")


@pytest.mark.parametrize(
    ("section", "line", "message"),
    [
        ("patterns:\n  - kind: a\n    pattern: '(?<=a)b'", 7, "not an RE2 pattern"),
        ("patterns:\n  - kind: a\n    pattern: 'a*'", 7, "matches the empty string"),
        ("patterns:\n  - kind: a\n    pattern: '\\b'", 7, "matches the empty string"),
        ("patterns:\n  - kind: a\n    pattern: (a)\n    group: 2", 8, "has no group 2"),
        ("words:\n  - kind: a", 6, "Give it 'words' or a 'file'"),
        ("words:\n  - kind: a\n    file: ../a.txt", 7, "not a file in the workspace"),
        ("regions: [UK]", 5, "like GB"),
        ("presidio: {kinds: [age]}", 5, "'name' or 'address'"),
    ],
)
def test_a_fault_is_reported_at_its_line(tmp_path, section, line, message):
    (tmp_path / "pawl.yaml").write_text(f"{SETTINGS}  {section}\n")
    with pytest.raises(WorkspaceError) as caught:
        load_workspace(tmp_path)
    [fault] = map(str, caught.value.errors)
    assert f"pawl.yaml:{line}" in fault
    assert message in fault
