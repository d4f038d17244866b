"""A small, seeded share of benchmarks/baselines. Its bounds leave room for so few trials."""

from dataclasses import replace
from random import Random

import pytest

from benchmarks.baselines.traffic import SHAPES
from benchmarks.baselines.trials import CHANGES, Change, Trial
from pawl.features.baselines.alert_rules import build_finding
from pawl.features.baselines.detector import ShiftedLevel, Signal
from pawl.features.baselines.measures import learn

ROUTINE, TYPICAL, *_, TWO_KINDS, _ = SHAPES.values()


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


def test_doubling_is_caught_where_there_are_two_kinds_of_task():
    trials = [Trial(TWO_KINDS, f"test/{number}", 200) for number in range(20)]

    assert all(trial.delay(CHANGES["Steps doubled"]) for trial in trials)


def test_the_figures_of_a_doubling_rise_even_where_the_median_falls():
    run = ROUTINE.run(0, Random(0))

    def taking(*steps):
        return [replace(run, run_id=str(i), succeeded=True, sizes={"steps": each}) for i, each in enumerate(steps)]

    finding = build_finding(
        None, "shift", [Signal("steps", True, 5)], learn(taking(3, 3, 12, 12, 12)), taking(6, 6, 6, 24, 24)
    )
    assert [(round(move.before), round(move.after)) for move in finding.moves] == [(7, 10)]


def test_a_halving_is_a_fall_even_where_it_sets_off_the_test_for_a_rise():
    run = ROUTINE.run(0, Random(0))
    runs = [replace(run, succeeded=True, sizes={"steps": steps}) for steps in (7, 30, 30, 30, 15, 15)]

    [move] = build_finding(None, "shift", [Signal("steps", True, 2)], learn(runs[:4]), runs[4:]).moves
    assert (round(move.before), round(move.after), move.rose) == (21, 15, False)


def test_a_rate_that_stays_low_is_not_worse_and_one_that_falls_further_is():
    plateau = ShiftedLevel([1, 0, 1] * 5)

    assert not any(plateau.has_worsened("success", False, reading) for reading in [1, 0, 1] * 100)
    assert sum(plateau.has_worsened("success", False, reading) for reading in [0, 0, 0, 0, 1] * 60) == 1


def test_one_wild_run_in_a_baseline_does_not_hide_later_ones():
    rng = Random(0)
    runs = [ROUTINE.run(number, rng) for number in range(200)]

    assert learn([*runs, ROUTINE.stretched(100).run(200, rng)]).fences["steps"] == 16
