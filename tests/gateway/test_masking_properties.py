"""Whatever is masked can be restored exactly, and nothing else can."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pawl.domain.events import RunCreated
from pawl.domain.placeholders import placeholders_in, restore
from pawl.domain.users import User
from pawl.domain.values import new_id, to_json
from pawl.gateway.masking.masker import Masker
from pawl.gateway.masking.scanner import Scanner
from pawl.gateway.masking.vault import Vault
from pawl.gateway.masking.vault_keys import KeyFile
from pawl.storage.schema import open_database
from pawl.workspace.sections.masking import Masking

PRIVATE = [
    "ops@corp.test",
    "Ops@Corp.test",
    "boss@corp.test",
    "4111 1111 1111 1111",
    "+44 20 7946 0958",
    "11010519491231002X",
]
TRICKY = [
    "[EMAIL_1]",
    "[~EMAIL_1]",
    "[~~CARD_1]",
    "[EMAIL_1.2]",
    "[EMAIL_",
    "1]",
    "[",
    "]",
    "~",
    "[CARD blocked]",
    '"',
    "\\",
    "订单",
]

pieces = st.sampled_from([f"（{value}）" for value in PRIVATE] + TRICKY) | st.text("ab _中\n", max_size=3)
texts = st.lists(pieces, max_size=8).map("".join)
documents = st.recursive(
    texts | st.none() | st.booleans() | st.integers(-999, 999),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def mask(tmp_path_factory):
    """Masks a document in a new run, and reads that run's values back from the database."""
    folder = tmp_path_factory.mktemp("vault")
    scanner, key_file = Scanner(Masking, folder), KeyFile(folder)
    unused = dict.fromkeys(("agent", "agent_version", "offers_version", "model", "input", "today"), "")
    run = RunCreated(user=User(id="ann", actor="a", tenant="default", roles=()), tools=(), **unused)

    def work(transaction, document):
        run_id = new_id("run")
        masked = Masker(scanner, Vault(transaction.connection, key_file, run_id), run).mask(transaction, document)
        return masked, Vault(transaction.connection, key_file, run_id).values

    with closing(open_database(None, folder / "pawl.db")) as database:
        yield lambda document: database.write(lambda transaction: work(transaction, document))


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(documents)
def test_masking_hides_every_value_and_loses_nothing(mask, document):
    masked, values = mask(document)

    assert not [value for value in PRIVATE if value in to_json(masked)]
    assert restore(masked, values) == document
    assert placeholders_in(masked) == values.keys()
    assert len(values) == sum(value in to_json(document) for value in PRIVATE)
