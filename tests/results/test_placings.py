"""How often arms are told apart, in seeded simulations."""

import itertools
import random

import numpy
import pytest

from patchforge.results.arm_ranks import arm_ranks_of
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import ArmFacts, Benchmark
from patchforge.results.statistics import Confidence

RUNS = 400


def simulated(seed, speeds, rounds, *, tests=1, sequential=False):
    """The arms' noise differs, as that of two backends does."""
    generator, arms = random.Random(seed), tuple(f"arm {index}" for index in range(len(speeds)))
    samples = (
        Sample(
            "m", f"pp{test}", speed * generator.lognormvariate(0, 0.01 + 0.005 * index), arm=arms[index], round=number
        )
        for number in range(1, rounds + 1)
        for test in range(tests)
        for index, speed in enumerate(speeds)
    )
    details = Benchmark(declared=dict.fromkeys(arms, ArmFacts()), sequential=sequential)
    return Result(Run(level="ran", arms=arms, details=details), tuple(samples))


def tells_apart(result):
    return any(
        item.place > 1 or item.verdict in ("faster", "slower") for row in arm_ranks_of(result) for item in row.ranking
    )


@pytest.mark.parametrize(("rounds", "tests"), [(3, 1), (5, 1), (5, 3)])
def test_five_identical_arms_are_told_apart_in_at_most_5_percent_of_runs(rounds, tests):
    told_apart = sum(tells_apart(simulated(seed, [100] * 5, rounds, tests=tests)) for seed in range(RUNS))
    assert 0 < told_apart <= 0.05 * RUNS


def test_arms_that_differ_get_their_places():
    (row,) = arm_ranks_of(simulated(0, [100, 130, 100, 70], 8))
    assert {item.label: item.place for item in row.ranking} == {"arm 1": 1, "arm 0": 2, "arm 2": 2, "arm 3": 4}


@pytest.mark.parametrize(("sequential", "least", "most"), [(True, 0.005, 0.05), (False, 0.25, 1)])
def test_only_a_sequence_keeps_the_error_rate_of_five_arms_that_are_looked_at_after_every_round(
    sequential, least, most
):
    arms, counts = numpy.random.default_rng(0).normal(size=(5, 2000, 200)), numpy.arange(1, 201)
    reaches = numpy.array([Confidence(10, sequential).reach(int(count)) or numpy.inf for count in counts[2:]])
    told_apart = numpy.zeros(2000, bool)
    for first, second in itertools.combinations(arms, 2):
        means = (first - second).cumsum(axis=1) / counts
        squares = ((first - second) ** 2).cumsum(axis=1) - counts * means**2
        told_apart |= (abs(means[:, 2:]) > reaches * numpy.sqrt(squares[:, 2:] / counts[1:-1])).any(axis=1)
    assert least <= told_apart.mean() <= most
