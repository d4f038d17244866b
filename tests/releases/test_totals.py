"""What was spent under 0.1.0 stays spent.

That release wrote the folder 0.1.0-totals, with made-up data. It refunded 40.10 to Globex, lost that from its total
when the rule was renamed, and refunded 60 to Acme and 70.25 to Initech. The last run was then erased.
"""

import json
import shutil
from datetime import datetime
from decimal import Decimal

import pytest

from pawl.domain.values import utc_now
from pawl.features.admin.migration import move_to_postgres
from pawl.features.audit.verification import verify_workspace
from pawl.features.totals.service import list_totals
from tests.kernel.test_totals import refunds
from tests.releases.keep import FOLDER, addresses
from tests.support.postgres import shared_postgres

WRITTEN_AT = datetime.fromisoformat("2027-01-02T09:07:49.726909+00:00")


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_its_totals_hold_what_they_held_and_what_an_edit_had_dropped(sqlite_bench, monkeypatch, store):
    bench = sqlite_bench
    shutil.copytree(FOLDER / "0.1.0-totals/workspace", bench.root)
    shutil.copytree(FOLDER / "0.1.0-totals/state", bench.root / ".pawl")
    for name, address in addresses(bench).items():
        monkeypatch.setenv(name, address)
    bench.write, bench.ahead = lambda: bench.root, WRITTEN_AT - utc_now()
    if store == "postgres":
        move_to_postgres(bench.root, url := shared_postgres().new_database())
        settings = json.loads((bench.root / "pawl.yaml").read_text())
        (bench.root / "pawl.yaml").write_text(json.dumps(settings | {"database": url}))

    daily, payee = list_totals(bench.serve().system, bench.admin).items
    wanted = [(29.76, "Initech"), (29.75, "INITECH"), (99.91, "Hooli"), (99.9, "Hooli")]

    assert (daily.spent, daily.closed, payee.closed) == (Decimal("170.35"), False, False)
    assert refunds(bench, *({"amount": amount, "to": to} for amount, to in wanted)) == [29.75, 99.9]
    assert verify_workspace(bench.system).ok
