"""Compare arms with their reference. The round is the unit: repetitions inside one process are not independent."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from patchforge.results.cases import aligned
from patchforge.results.model import PATCHED, Result, Run, Sample
from patchforge.results.payloads import Benchmark, Bisection, Execution, KernelBenchmark, Tuning

ERROR_RATE = 0.05
_FIRST_LOOKS_RATE = 0.04
# Beyond this, a rate is lost in the rounding of a float near 1.
_MOST_HALVINGS = 30
# Of the normal prior on the effect size. Any value keeps the error rate; this one is narrowest from 5 to 30 rounds.
_PRIOR_PRECISION = 0.25


@dataclass(frozen=True)
class Confidence:
    """All of `claims` intervals hold together in 95% of runs (Bonferroni); if `sequential`, after every round."""

    claims: int = 1
    sequential: bool = False
    # Where rounds can be added after the verdicts were seen: which look at them this is. All looks share the 5%.
    look: int = 0

    @property
    def error_rate(self) -> float:
        if self.look <= 1:
            return _FIRST_LOOKS_RATE if self.look and not self.sequential else ERROR_RATE
        return (ERROR_RATE - _FIRST_LOOKS_RATE) / 2.0 ** min(self.look - 1, _MOST_HALVINGS)

    @property
    def with_more_rounds(self) -> "Confidence":
        """Intervals that hold after every round need no further share."""
        return self if self.sequential or not self.look else replace(self, look=self.look + 1)

    def reach(self, rounds: int) -> float | None:
        """An interval's half-width in standard deviations of a round, or None while it is unbounded."""
        return (_anytime_reach if self.sequential else _student_reach)(rounds, self.error_rate / self.claims)


EACH_ALONE = Confidence()


@cache
def _student_reach(rounds: int, error_rate: float) -> float | None:
    from scipy.special import stdtrit

    return float(stdtrit(rounds - 1, 1 - error_rate / 2)) / math.sqrt(rounds)


@cache
def _anytime_reach(rounds: int, error_rate: float) -> float | None:
    """The means that the mixture t-test's martingale has not rejected (Lai, 1976; Wang and Ramdas, 2023)."""
    weight = rounds + _PRIOR_PRECISION
    share = (1 - (error_rate**2 * _PRIOR_PRECISION / weight) ** (1 / rounds)) * weight / rounds
    return math.sqrt(share / (1 - share) * (rounds - 1) / rounds) if share < 1 else None


MIN_ROUNDS = 3
MAX_USEFUL_ROUNDS = 1000
# Keeps a very wide interval within what a float holds.
_MAX_LOGARITHM = 100.0
# Stands for the model of a benchmark that has none.
OPERATIONS = "operations"
# Units in which less is better.
_TIMES = {"us"}

Verdict = Literal["faster", "slower", "parity", "inconclusive"]


@dataclass(frozen=True)
class Spread:
    """One arm's figures over the rounds."""

    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Comparison:
    """One arm against the reference, for one model and test. `baseline` is the reference, and `patched` the arm."""

    model: str
    test: str
    unit: str
    rounds: int
    baseline: Spread
    patched: Spread
    # Speed of the patched arm over the baseline's in each round, whatever the unit.
    ratios: tuple[float, ...]
    change_percent: float
    interval_percent: tuple[float, float] | None
    # None when the patched code did not run, so that there is nothing to judge.
    verdict: Verdict | None
    more_rounds: int | None
    regression: bool
    arm: str = PATCHED

    @property
    def ratio(self) -> float:
        return 1 + self.change_percent / 100

    def rules_out_a_loss_of(self, percent: float) -> bool:
        return self.interval_percent is not None and self.interval_percent[0] >= -percent


def speed(value: float, unit: str) -> float:
    """More is better, whatever the unit."""
    return 1 / value if unit in _TIMES else value


def compare(
    baseline: Sequence[float],
    patched: Sequence[float],
    *,
    margin_percent: float = 1.0,
    unit: str = "t/s",
    model: str = "",
    test: str = "",
    confidence: Confidence = EACH_ALONE,
    are_paired: bool = True,
) -> Comparison:
    """A t interval on the logarithm of each round's ratio.

    Runs that are not paired get the variance of two separate means, and the degrees of freedom of the arm with fewer
    (Hsu, 1938), which keeps the error rate however the arms' spreads differ.
    """
    ratios = tuple(speed(b, unit) / speed(a, unit) for a, b in zip(baseline, patched, strict=are_paired))
    logs = [math.log(ratio) for ratio in ratios]
    apart = [] if are_paired else [[math.log(speed(it, unit)) for it in arm] for arm in (baseline, patched)]
    rounds = len(logs)
    mean = statistics.fmean(logs) if are_paired else statistics.fmean(apart[1]) - statistics.fmean(apart[0])
    interval, regression = None, False
    verdict: Verdict = "inconclusive"
    more: int | None = MIN_ROUNDS - rounds
    if rounds >= MIN_ROUNDS:
        if are_paired:
            deviation = statistics.stdev(logs)
        else:
            deviation = math.sqrt(rounds * sum(statistics.variance(arm) / len(arm) for arm in apart))
        interval = _interval(mean, deviation, confidence.reach(rounds))
        verdict = _verdict(interval, margin_percent)
        regression = interval is not None and interval[1] < -margin_percent
        later = confidence.with_more_rounds
        settling = (
            total - rounds
            for total in range(rounds + 1, MAX_USEFUL_ROUNDS)
            if _verdict(_interval(mean, deviation, later.reach(total)), margin_percent) != "inconclusive"
        )
        more = next(settling, None) if verdict == "inconclusive" else 0
    old, new = (Spread(statistics.median(arm), min(arm), max(arm)) for arm in (baseline, patched))
    change = percent_of(mean)
    return Comparison(model, test, unit, rounds, old, new, ratios, change, interval, verdict, more, regression)


def percent_of(logarithm: float) -> float:
    return 100 * math.expm1(min(logarithm, _MAX_LOGARITHM))


def _interval(mean: float, deviation: float, reach: float | None) -> tuple[float, float] | None:
    return None if reach is None else (percent_of(mean - reach * deviation), percent_of(mean + reach * deviation))


def _verdict(interval: tuple[float, float] | None, margin_percent: float) -> Verdict:
    if interval is None:
        return "inconclusive"
    low, high = interval
    if -margin_percent <= low and high <= margin_percent:
        return "parity"
    if low > 0:
        return "faster"
    return "slower" if high < 0 else "inconclusive"


def comparisons_of(result: Result) -> list[Comparison]:
    """One for each arm, model and test, from the clean rounds that hold the reference too."""
    if isinstance(result.run.details, Tuning | Bisection):
        return []
    found = (row.compared(result.run.reference, arm) for row in rows_of(result) for arm in result.run.candidates)
    return list(filter(None, found))


def is_settled(result: Result) -> bool:
    """Whether more rounds are of no use to any pair of arms."""
    found = (row.compared(*pair) for row in rows_of(result) for pair in itertools.combinations(result.run.arms, 2))
    return not any(item and item.verdict == "inconclusive" for item in found)


@dataclass(frozen=True)
class Row:
    """One model and test of a result, in which any two arms can be compared."""

    model: str
    test: str
    unit: str
    # Each clean round's value by arm.
    rounds: Sequence[Mapping[str, float]]
    margin_percent: float
    confidence: Confidence
    is_exercised: bool
    # The rounds of imports have no partner in the other arm.
    are_paired: bool
    # Other tests ran the patched code, and this one did not. A loss may still come from it, as through the cache.
    is_idle: bool = False

    def values_of(self, arm: str) -> list[float]:
        return [values[arm] for values in self.rounds if arm in values]

    def has_gaps(self, run: Run) -> bool:
        """Unpaired arms may differ in their number of runs, so there only an arm with none is a gap."""
        turns = [set(values) for values in self.rounds] if self.are_paired else [set().union(*self.rounds)]
        return any(run.reference in arms and not arms >= set(run.arms) for arms in turns)

    def compared(self, reference: str, arm: str) -> Comparison | None:
        pairs = [(values[reference], values[arm]) for values in self.rounds if reference in values and arm in values]
        if not pairs:
            return None
        old, new = zip(*pairs, strict=True) if self.are_paired else map(self.values_of, (reference, arm))
        item = compare(
            old,
            new,
            margin_percent=self.margin_percent,
            unit=self.unit,
            confidence=self.confidence,
            are_paired=self.are_paired,
        )
        item = replace(item, model=self.model, test=self.test, arm=arm)
        is_judged = self.is_exercised and (not self.is_idle or item.verdict == "slower")
        return item if is_judged else replace(item, verdict=None, more_rounds=None, regression=False)


def rows_of(result: Result) -> list[Row]:
    run, tests = result.run, _by_test(standing_samples(result))
    details = run.details if isinstance(run.details, Benchmark) else Benchmark()
    confidence = EACH_ALONE
    looks = run.details.looks if isinstance(run.details, Benchmark | KernelBenchmark) else 0
    if details.declared or details.sequential or looks:
        pairs = sum(math.comb(len({arm for values in rounds for arm in values}), 2) for rounds in tests.values())
        confidence = Confidence(max(pairs, 1), details.sequential, 0 if details.labels else looks)
    return [
        Row(
            *key,
            rounds,
            run.margin_percent,
            confidence,
            details.executions.get(key[0], run.execution) is not Execution.NOT_RUN,
            are_paired=not details.labels,
            is_idle=key[:2] in details.idle_tests,
        )
        for key, rounds in tests.items()
    ]


def standing_samples(result: Result) -> list[Sample]:
    """Without what an arm gave for a model on which it crashed later, and with operations' cases named alike."""
    run = result.run
    if not isinstance(run.details, Benchmark):
        return list(result.samples)
    # Operations have no model, and one process times them all.
    gone, has_models = {(it.arm, it.model) for it in run.details.dropouts}, bool(run.models)
    standing = [it for it in result.samples if (it.arm, it.model if has_models else OPERATIONS) not in gone]
    return aligned(standing) if not has_models and all(it.unit in _TIMES for it in standing) else standing


def unmeasured_tests(result: Result) -> list[str]:
    """Those for which another arm gave no figure where the reference did."""
    return [f"{row.model} {row.test}" for row in rows_of(result) if row.has_gaps(result.run)]


def _by_test(samples: Iterable[Sample]) -> dict[tuple[str, str, str], list[dict[str, float]]]:
    """For each model, test and unit, each clean round's value by arm."""
    tests: dict[tuple[str, str, str], dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for sample in samples:
        if not sample.contended and 0 < sample.value < math.inf:
            tests[sample.model, sample.test, sample.unit][sample.round][sample.arm] = sample.value
    return {key: list(rounds.values()) for key, rounds in tests.items()}


def geometric_mean(comparisons: Iterable[Comparison]) -> float:
    return statistics.geometric_mean([item.ratio for item in comparisons])
