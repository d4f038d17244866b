import pytest

from pawl.features.runs import control
from pawl.features.switches import service as switches
from tests.proof.rig import Rig


@pytest.fixture
def impatient(monkeypatch):
    """A kill does not wait for confirmation, which drivers that a test moves by hand could never give."""
    for module in (control, switches):
        monkeypatch.setattr(module, "CONFIRMATION_SECONDS", 0)
    monkeypatch.setattr(switches, "_HEAD_START_SECONDS", 0)


@pytest.fixture
def rig(bench, impatient):
    rig = Rig(bench.system)
    yield rig
    rig.close()
