import pytest

from tests.features.memory.mind import Mind


@pytest.fixture
def mind(sqlite_bench):
    return Mind(sqlite_bench)


@pytest.fixture
def stored_mind(bench):
    """Once on each store."""
    return Mind(bench)
