"""A small, seeded share of benchmarks/baselines. Its bounds leave room for so few trials."""

from dataclasses import replace
from random import Random

import pytest

from benchmarks.baselines.traffic import SHAPES
from benchmarks.baselines.trials import CHANGES, Change, Trial
from pawl.monitoring.baselines.profiles import learn

ROUTINE, TYPICAL, *_ = SHAPES.values()


def test_unchanged_traffic_is_quiet_and_each_change_is_caught_in_time():
    trials = [Trial(TYPICAL, f"test/{number}", 200) for number in range(20)]

    assert sum(trial.false_alerts(500) for trial in trials) <= 10
    for name, change in CHANGES.items():
        assert sum(trial.delay(change) is not None for trial in trials) >= 18, name
    assert all(1.1 < trial.drift() < 1.8 for trial in trials[:3])


@pytest.mark.parametrize(
    ("changed", "measure"),
    [
        ({"denials": 0.3}, "denials"),
        ({"rejections": 0.3}, "rejections"),
        ({"errors": 0.5}, "errors:tool0"),
        ({"mix": (0.5, 0.2, 0.3)}, "mix:tool2"),
        ({"stretch": 0.5}, "steps"),
    ],
)
def test_what_a_baseline_never_saw_is_caught(changed, measure):
    assert Trial(ROUTINE, "test", 200).delay(Change(lambda shape: replace(shape, **changed), (measure,), 50))


def test_one_wild_run_in_a_baseline_does_not_hide_later_ones():
    rng = Random(0)
    runs = [ROUTINE.run(number, rng) for number in range(200)]

    assert learn([*runs, ROUTINE.stretched(100).run(200, rng)]).fences["steps"] == 16
