import pytest

from tests.knowledge.library import Library


@pytest.fixture
def library(sqlite_bench):
    return Library(sqlite_bench)
