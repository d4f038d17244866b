import functools
import gc
from pathlib import Path

import pytest

from pawl.storage.schema import open_database
from tests.support.bench import Bench
from tests.support.model_server import ModelServer
from tests.support.postgres import shared_postgres
from tests.support.tool_server import ToolServer

_LONGEST = ("tests/cluster/", "tests/proof/", "tests/console/", "tests/cli/", "tests/api/")


def pytest_collection_modifyitems(items):
    """These go first, so that no worker is left with one at the end while the others are idle."""
    items.sort(key=lambda item: not item.nodeid.startswith(_LONGEST))


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk all the modules and all the tests
    gc.set_threshold(20_000)


@functools.cache
def _migrated_postgres():
    url = shared_postgres().new_database()
    open_database(url, Path()).close()
    return url


def _bench(root, database):
    with ModelServer() as model, ToolServer() as service:
        bench = Bench(root / "workspace", model, service, database)
        yield bench
        bench.stop()


@pytest.fixture(params=["sqlite", "postgres"])
def bench(request, tmp_path):
    """A test that takes this runs once on each store."""
    database = shared_postgres().new_database(_migrated_postgres()) if request.param == "postgres" else None
    yield from _bench(tmp_path, database)
    if database:
        shared_postgres().drop_database(database)


@pytest.fixture
def sqlite_bench(tmp_path):
    """For what does not depend on the store, or is about SQLite's files."""
    yield from _bench(tmp_path, None)
