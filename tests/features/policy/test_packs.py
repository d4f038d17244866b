"""Each pack passes its own cases, which cover every rule."""

import pytest

from pawl.domain.errors import Conflict
from pawl.features.policy.service import PACKS, add_pack
from pawl.features.policy.test_runner import run_tests_offline
from tests.support.errors import raises_code


@pytest.mark.parametrize("pack", PACKS)
def test_a_pack_passes_its_cases_with_full_coverage_and_overwrites_nothing(tmp_path, pack):
    (tmp_path / "pawl.yaml").write_text("version: 1")
    add_pack(tmp_path, pack)
    report = run_tests_offline(tmp_path)

    assert (report.ok, report.coverage) == (True, 100), report
    with raises_code(Conflict, "file_exists", match="already exists"):
        add_pack(tmp_path, pack)
