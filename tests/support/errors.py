"""Checking which error was raised."""

import pytest


def raises_code(kind, code, match=None):
    """Like `pytest.raises`, but the error must also have this code."""

    def has_code(error):
        assert error.code == code, str(error)
        return True

    return pytest.raises(kind, match=match, check=has_code)
