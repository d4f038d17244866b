from datetime import timedelta

from pawl.domain.values import utc_now
from pawl.features.baselines.jobs import catch_up
from pawl.features.baselines.outliers import most_unusual
from tests.support.model_server import call, say


def test_the_runs_least_like_their_peers_come_first_with_the_reason(sqlite_bench):
    bench = sqlite_bench
    for _ in range(3):
        bench.run(call("lookup", order=1), say("Done."))
    long = bench.run(*(call("lookup", order=order) for order in range(7)), say("Done."))
    invented = bench.run(call("my_secret_name"), say("Done."))
    catch_up(bench.system)

    def unusual(tenant="default", ago=timedelta()):
        with bench.system.database.read() as connection:
            return dict(most_unusual(connection, tenant, utc_now() - timedelta(days=1), utc_now() - ago, 5))

    assert unusual()[long.id].startswith("took ")
    assert "had a call denied" in unusual()[invented.id]
    assert "my_secret_name" not in str(unusual())
    assert unusual("other") == unusual(ago=timedelta(hours=1)) == {}
