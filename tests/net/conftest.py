import pytest

from tests.support.certificates import Company


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def company(tmp_path):
    return Company(tmp_path)
