"""Decorators that choose how a test is run."""

import pytest

sqlite_only = pytest.mark.parametrize("bench", ["sqlite"], indirect=True)
"""Runs a test that takes `bench` on one store, because what it checks is decided without the database."""
