import pytest

from tests.features.knowledge.library import Library


@pytest.fixture
def library(sqlite_bench):
    return Library(sqlite_bench)
