"""The search and its statistics, on simulated histories."""

import math
import random
from contextlib import contextmanager

import pytest

from patchforge.measure.bisection.judges import RoundLimits, SpeedJudge, compare_ends, worst_row
from patchforge.measure.bisection.search import Untriable, search

LINE = [f"c{number}" for number in range(201)]


class Notebook:
    def __init__(self):
        self.verdicts = {}

    def record(self, commit, verdict, why):
        assert commit not in self.verdicts
        self.verdicts[commit] = verdict


def simulated(seed, factor_at, *, noise=0.02, rows=1, broken=(), candidates=LINE):
    """The confirmed suspects, and the runs that it took. Only the first row has the step, and the machine drifts."""
    generator, ratios, runs = random.Random(seed), [], []

    @contextmanager
    def trial(commits):
        if set(commits) & set(broken):
            raise Untriable("it does not build")

        def next_round():
            runs.extend(commits)
            drift = math.exp(generator.gauss(0, 0.1))
            speeds = {
                f"row {row}": {
                    it: drift * generator.gauss(1, noise) * (1 if row else factor_at(int(it[1:]))) for it in commits
                }
                for row in range(rows)
            }
            ratios.append(speeds)
            return speeds

        yield next_round

    limits, ends = RoundLimits(40, 1.0), (LINE[0], LINE[-1])
    if (row := worst_row(compare_ends(trial, *ends, limits))) is None:
        return (), runs
    known = [math.log(it[row][ends[1]] / it[row][ends[0]]) for it in ratios]
    finding = search(LINE, candidates, SpeedJudge(trial, *ends, row, limits, known), Notebook())
    return finding.suspects if finding.confirmation else (), runs


def step_at(culprit):
    return lambda number: 0.95 if number >= culprit else 1


@pytest.mark.parametrize("rows", [1, 5])
def test_a_step_of_5_percent_is_found_under_noise_of_2(rows):
    found = {culprit: simulated(culprit, step_at(culprit), rows=rows)[0] for culprit in range(1, 201)}
    assert sum(suspects == (LINE[culprit],) for culprit, suspects in found.items()) >= 190
    assert all(suspects in ((), (LINE[culprit],)) for culprit, suspects in found.items())


def test_with_no_step_there_is_no_culprit():
    assert not any(simulated(seed, lambda _: 1)[0] for seed in range(100))


def test_a_loss_spread_over_all_commits_has_no_culprit():
    assert sum(bool(simulated(seed, lambda number: 1 - number / 2000)[0]) for seed in range(40)) <= 2


def test_broken_commits_are_skipped_or_else_named_as_suspects():
    assert simulated(0, step_at(130), noise=0.001, broken=LINE[60:125])[0] == ("c130",)
    assert simulated(0, step_at(101), noise=0.001, broken=LINE[100:103])[0] == tuple(LINE[100:104])


def test_only_candidates_are_visited_beside_the_culprits_parent():
    suspects, runs = simulated(0, step_at(70), noise=0.001, candidates=LINE[::10])
    assert (suspects, set(runs) - set(LINE[::10])) == (("c70",), {"c69"})


@pytest.mark.parametrize("culprit", [1, 64, 69, 199])
def test_a_culprit_that_seemed_not_to_change_the_build_is_found_too(culprit):
    assert simulated(0, step_at(culprit), noise=0.001, candidates=LINE[::10])[0] == (LINE[culprit],)
