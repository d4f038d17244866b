"""Bubblewrap, which the sandbox's tests need."""

import os
import shutil

import pytest


def need_bubblewrap():
    if not shutil.which("bwrap"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("bubblewrap is not installed. Run `apt-get install bubblewrap`.")
