import pytest

from tests.support.cast import Cast


@pytest.fixture
def cast(sqlite_bench):
    return Cast(sqlite_bench)
