"""Documents at rest: encrypted with the vault's key, through a rotation and the loss of the key."""

import sqlalchemy as sa

from pawl.domain.errors import InvalidRequest, PawlError
from pawl.features.knowledge import service as knowledge
from pawl.features.knowledge.ingestion import LabelChanges, rebuild, upload
from pawl.features.knowledge.queries import LOST_NAME
from pawl.features.knowledge.tables import documents, passages
from pawl.features.masking.key_rotation import rotate_key
from tests.features.knowledge.library import EMBEDDINGS, LEAVE, SALARY, Library, embedder
from tests.support.errors import raises_code


def stored(system):
    """Every value in the tables of documents and passages."""
    with system.database.read() as connection:
        values = [
            value for table in (documents, passages) for row in connection.execute(table.select()) for value in row
        ]
    return b"\n".join(value if isinstance(value, bytes) else str(value).encode() for value in values)


def lose_key(system):
    system.gateway.key_file.path.unlink()
    system.gateway.key_file._read = None


def listed(library):
    found = knowledge.list_documents(library.bench.system.gateway, library.bench.admin).items
    return sorted((each.name, each.roles) for each in found)


def test_no_text_name_or_vector_is_stored_in_the_clear_and_a_rotation_keeps_them_readable(bench):
    library = Library(bench)
    library.add("engineers.md", SALARY)
    before = stored(system := bench.system)
    assert not [word for word in (b"salary", b"Salary", b"engineer", b"docs/", bytes(64)) if word in before]

    rotation = rotate_key(system)

    assert rotation.unreadable_documents == 0
    assert rotation.key.encode() in stored(system)
    assert list(system.gateway.vault_keys().by_id) == [rotation.key]
    assert library.sources("salary") == ["engineers.md"]
    assert library.sync() == {"engineers.md": "unchanged"}
    assert library.add("engineers.md", LEAVE).status == "updated"


def test_a_passage_that_is_moved_to_an_open_document_gives_nothing(library):
    hidden, public = library.add("hr/pay.md", SALARY, roles=["hr"]), library.add("leave.md", LEAVE, roles=[])
    move = sa.update(passages).filter_by(document=hidden.document.id).values(document=public.document.id)
    library.bench.system.database.write(lambda transaction: transaction.connection.execute(move))

    assert library.sources("salary") == []
    assert library.sources("leave") == ["leave.md"]


def test_after_the_key_is_lost_files_are_added_again_with_the_readers_that_they_had(library):
    library.add("hr/pay.md", SALARY, roles=["hr"])
    library.add("hr/bonus.md", "# Bonus\n\nTen percent.", roles=["hr"])
    library.add("leave.md", LEAVE, roles=[])
    assert library.sources("leave") == ["leave.md"]
    lose_key(system := library.bench.system)
    with raises_code(PawlError, "key_file_unusable", match="rotate --lost"):
        library.sources("leave")

    assert rotate_key(system, lost=True).unreadable_documents == 3
    assert library.sources("leave") == []
    assert listed(library) == [(LOST_NAME, ()), (LOST_NAME, ("hr",)), (LOST_NAME, ("hr",))]

    library.bench.service.on(EMBEDDINGS, embedder(seed=1))
    assert rebuild(system, library.bench.admin) == 0
    library.write("hr/bonus.md", "# Bonus\n\nTwelve percent.")
    assert library.sync() == {"hr/bonus.md": "failed", "hr/pay.md": "added", "leave.md": "added"}
    assert listed(library) == [(LOST_NAME, ("hr",)), ("docs/hr/pay.md", ("hr",)), ("docs/leave.md", ())]
    assert library.sources("leave") == ["leave.md"]
    with raises_code(InvalidRequest, "document_key_lost", match="lost key"):
        upload(system, library.bench.admin, "bonus.md", b"Twelve percent.", LabelChanges())

    [lost] = [each for each in knowledge.find_documents(system.gateway, "default") if each.lost]
    knowledge.remove_document(system, library.bench.admin, lost.id)
    assert library.sync()["hr/bonus.md"] == "added"
