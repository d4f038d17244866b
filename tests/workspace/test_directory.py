"""The directory, as people and HR systems save it."""

import pytest

from pawl.workspace.loader import load_workspace
from pawl.workspace.model import WorkspaceError
from pawl.workspace.sections.directory import Directory, read_directory
from tests.support.staff import employ


def listing(folder, content, file="staff.csv", **settings):
    (folder / file).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_directory(folder, Directory(file=file, **settings))


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("a.csv", "user,cost_centre\nann,Zürich\n"),
        ("a.csv", '\ufeffStaff list\r\n\r\n"User"; Cost Centre ;\r\n;;\r\n ANN ;"Zürich";\r\n'),
        ("a.txt", "Cost-Centre\tUSER\rZu\u0308rich\tAnn".encode("utf-16")),
        ("a.yaml", "- {User: ann, cost centre: Zürich, groups: [a]}\n-\n"),
        ("a.YML", "Ann:\n  cost_centre: Zürich\n"),
    ],
)
def test_every_way_of_saving_reads_the_same(tmp_path, file, content):
    found = listing(tmp_path, content, file)

    assert (found.error, found.skipped) == (None, [])
    assert {who: row["cost_centre"] for who, row in found.people.items()} == {("default", "ann"): "Zürich"}


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("name,manager\nann,bo\n", "1: no column is named 'user'"),
        ("user,manager\n", "1: it lists nobody"),
        ("user,Manager,manager\nann,bo,cy\n", "1: there are two columns 'manager'"),
        ("user,name,manager\nbo,Bo,\nann,Lee, Ann,bo\n", "3: this row has more cells"),
        ('user,manager\nann,"bo\ncy,di\n', "2: not valid CSV"),
        ("user\nann\nzoë\n".encode("cp1252"), "3: this is not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_trusted_lists_nobody(tmp_path, content, fault):
    found = listing(tmp_path, content)

    assert str(found.error).startswith(f"staff.csv:{fault}")
    assert not found.people


def test_rows_name_each_other_by_id_and_what_is_ambiguous_is_unknown(tmp_path):
    rows = "Mail,No,Boss,Tenant\nann@x,1,2,\nbo@x,2,,\nbo@x,2,1,\ncy@x,3,,\ndi@x,3,,\nTotal: 5,,,\ned@x,2,,globex\n"
    found = listing(tmp_path, rows, user="Mail", id="No")

    assert [found.person("default", each) for each in ("2", "3", "Ann@X", "Ann Lee")] == ["bo@x", None, "ann@x", None]
    assert (found.person("globex", "2"), found.people["default", "bo@x"]["boss"]) == ("ed@x", "")
    assert [fault.line for fault in found.skipped] == [4, 6, 7]


@pytest.mark.parametrize(
    ("quorum", "fault"),
    [
        ({"who": "manager", "count": 2}, "names one person"),
        ({"who": None}, "this is blank"),
        ({"same": "department", "confirm": True}, "asks the requester alone"),
        ({"fallback": "director"}, "nothing to fall back from"),
        ({"remind": "2d"}, "expire before the first reminder"),
    ],
)
def test_a_route_that_cannot_be_meant_is_refused(sqlite_bench, quorum, fault):
    with pytest.raises(WorkspaceError, match=fault):
        load_workspace(employ(sqlite_bench, **quorum).write())


def test_a_misspelt_attribute_is_warned_of(sqlite_bench):
    warnings = load_workspace(employ(sqlite_bench, who="manger").write()).warnings

    assert any("has 'manger'. Did you mean 'manager'?" in warning.message for warning in warnings)
