import os

import numpy as np
import pytest
from scipy import stats

from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark
from patchforge.results.statistics import compare, comparisons_of


def simulate(random, rounds, gain=1.0):
    """Alternated rounds on a machine that drifts, and now and then stalls."""
    runs = 2 * rounds
    speeds = 1000 * np.exp(random.normal(0, 0.01, runs) + random.normal(0, 0.004) * np.arange(runs))
    speeds *= np.where(random.random(runs) < 0.05, random.uniform(0.7, 0.95, runs), 1)
    pairs = speeds.reshape(rounds, 2)
    pairs[1::2] = pairs[1::2, ::-1].copy()
    return compare(pairs[:, 0], gain * pairs[:, 1])


@pytest.mark.parametrize("rounds", [3, 4, 6, 10])
def test_identical_arms_are_called_different_at_most_5_percent_of_the_time(rounds):
    random = np.random.default_rng(rounds)
    assert np.mean([simulate(random, rounds).verdict in ("faster", "slower") for _ in range(1000)]) <= 0.05


def test_a_real_gain_is_found():
    random = np.random.default_rng(0)
    assert np.mean([simulate(random, 10, 1.1).verdict == "faster" for _ in range(200)]) > 0.85


def test_the_interval_is_the_paired_t_interval():
    old, new = np.array([100, 103, 98, 101]), np.array([104, 109, 101, 108])
    expected = 100 * np.expm1(stats.ttest_rel(np.log(new), np.log(old)).confidence_interval())
    assert compare(old, new).interval_percent == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("new", "unit", "verdict", "regression"),
    [
        ([200], "t/s", "inconclusive", False),
        ([200, 200], "t/s", "inconclusive", False),
        ([100.1, 99.9, 100], "t/s", "parity", False),
        ([90, 91, 90], "t/s", "slower", True),
        ([90, 91, 90], "us", "faster", False),
        ([98.8, 99, 99.2], "t/s", "slower", False),
    ],
)
def test_verdicts(new, unit, verdict, regression):
    result = compare([100] * len(new), new, unit=unit)
    assert (result.verdict, result.regression) == (verdict, regression)


def test_the_rounds_it_asks_for_would_settle_it():
    ratios = [101, 103, 105]
    more = compare([100] * 3, ratios).more_rounds
    assert 0 < more <= 3
    assert compare([100] * 6, ratios * 2).verdict == "faster"


def any_false_verdict(random, tests, looks):
    """Of a user who adds three rounds after each look at identical arms, and stops at the first difference."""
    samples = [
        Sample("m", f"pp{test}", 1000 * np.exp(random.normal(0, 0.02)), arm=arm, round=number)
        for number in range(3 * looks)
        for test in range(tests)
        for arm in ("baseline", "patched")
    ]
    for look in range(1, looks + 1):
        run = Run(details=Benchmark(looks=look), level="ran", arms=("baseline", "patched"))
        found = comparisons_of(Result(run, tuple(it for it in samples if it.round < 3 * look)))
        if any(item.verdict in ("faster", "slower") for item in found):
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize(("tests", "looks"), [(8, 1), (1, 5), (4, 3)])
def test_the_rate_holds_over_many_tests_and_added_rounds(monkeypatch, tests, looks):
    monkeypatch.setattr("patchforge.results.statistics.MAX_USEFUL_ROUNDS", 0)
    random = np.random.default_rng(0)
    rate = np.mean(
        [any_false_verdict(random, tests, looks) for _ in range(int(os.environ.get("PATCHFORGE_RUNS", 1000)))]
    )
    print(f"{tests} tests, {looks} looks: {rate:.1%}")
    assert rate <= 0.06  # 5%, and the simulation's own error.
