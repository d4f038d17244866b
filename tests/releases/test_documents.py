"""0.1.0 stored documents in the clear. Once they are encrypted, no such copy is left."""

import json
import shutil
import sqlite3
import uuid
from array import array
from contextlib import closing

import pytest
import sqlalchemy as sa

from pawl.features.admin.backup import back_up
from pawl.features.admin.migration import move_to_postgres, upgrade_schema
from pawl.features.admin.restore import restore
from pawl.features.knowledge import service as knowledge
from pawl.features.knowledge.tables import passages
from pawl.runtime.system import System
from tests.releases.keep import FOLDER, addresses
from tests.support.postgres import shared_postgres
from tests.support.processes import pawl

RELEASE = FOLDER / "0.1.0"
TEXTS = [f"Zebrafish {number} 斑马鱼 " * (1 + number % 7 * 60) for number in range(60)]
VECTOR = array("f", [0.6, 0.8] * 8).tobytes()


def add_document(database):
    """Write the rows that `pawl knowledge add` wrote in 0.1.0, and those of a document that was then removed."""
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("INSERT INTO libraries VALUES ('default', 'rev', 'gen', 'model', zeroblob(64))")
        connection.execute(
            "INSERT INTO documents (id, tenant, origin, collection, roles, classification, digest, generation, "
            "added_at, name, passage_size, passages) VALUES ('doc_1', 'default', './Zebrafish.md', 'default', '', "
            "'internal', 'digest', 'gen', '2026-01-01T00:00:00.000000Z', 'Zebrafish.md', 700, 60)"
        )
        for document in ("doc_1", "doc_2"):
            rows = [(str(uuid.uuid4()), document, position, text, VECTOR) for position, text in enumerate(TEXTS)]
            connection.executemany("INSERT INTO passages VALUES (?, ?, ?, NULL, 'Zebrafish', ?, ?)", rows)
        connection.execute("DELETE FROM passages WHERE document = 'doc_2'")


@pytest.fixture
def root(sqlite_bench, monkeypatch):
    shutil.copytree(RELEASE / "workspace", sqlite_bench.root)
    shutil.copytree(RELEASE / "state", sqlite_bench.root / ".pawl")
    for name, address in addresses(sqlite_bench).items():
        monkeypatch.setenv(name, address)
    add_document(sqlite_bench.root / ".pawl/pawl.db")
    return sqlite_bench.root


def is_in_the_clear(root):
    content = b"".join(file.read_bytes() for file in root.glob(".pawl/pawl.db*"))
    return b"Zebrafish" in content or VECTOR in content


def assert_whole(system):
    expected = ("doc_1", "Zebrafish.md", "./Zebrafish.md", [f"Zebrafish\n{text}" for text in TEXTS])
    assert list(knowledge.read_documents(system.gateway, "default")) == [expected]
    assert len(knowledge.find_documents(system.gateway, "default", origin="./Zebrafish.md")) == 1


def test_a_stop_does_not_wait_for_them_and_a_command_on_documents_encrypts_them(root):
    pawl(root, "kill", "--all", "--reason", "Drill")
    assert is_in_the_clear(root)
    assert "Zebrafish.md" in pawl(root, "knowledge", "list").stdout

    assert not is_in_the_clear(root)
    with System(root) as system:
        assert_whole(system)


def test_a_backup_encrypts_them_first(root):
    back_up(root, root / "new.backup")

    assert not is_in_the_clear(root)
    assert b"Zebrafish" not in (root / "new.backup").read_bytes()


def test_without_the_key_the_workspace_opens_and_they_are_encrypted_once_it_is_back(root):
    away = (key := root / ".pawl/keys/vault.json").rename(root / "away")
    upgrade_schema(root)
    assert is_in_the_clear(root)
    away.rename(key)
    upgrade_schema(root)

    assert not is_in_the_clear(root)


def test_a_restored_backup_is_encrypted(root):
    shutil.rmtree(root / ".pawl")
    add_document(backup := shutil.copy(RELEASE / "workspace.backup", root))
    restore(root, root / backup)

    assert not is_in_the_clear(root)
    with System(root) as system:
        assert_whole(system)


def test_they_reach_postgres_encrypted(root):
    move_to_postgres(root, url := shared_postgres().new_database())
    (root / "pawl.yaml").write_text(json.dumps(json.loads((root / "pawl.yaml").read_text()) | {"database": url}))

    assert not is_in_the_clear(root)
    with System(root) as system, system.database.read() as connection:
        assert b"Zebrafish" not in b"".join(connection.scalars(sa.select(passages.c.text)))
        assert_whole(system)
