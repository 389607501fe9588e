"""Compare arms with their reference. The round is the unit: repetitions inside one process are not independent."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from patchforge.results.model import PATCHED, Result, Sample
from patchforge.results.payloads import Benchmark, Execution, Tuning

MIN_ROUNDS = 3
MAX_USEFUL_ROUNDS = 1000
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


@cache
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def compare(
    baseline: Sequence[float],
    patched: Sequence[float],
    *,
    margin_percent: float = 1.0,
    unit: str = "t/s",
    model: str = "",
    test: str = "",
) -> Comparison:
    """A paired t interval on the logarithm of each round's ratio."""
    ratios = tuple(speed(b, unit) / speed(a, unit) for a, b in zip(baseline, patched, strict=True))
    logs = [math.log(ratio) for ratio in ratios]
    rounds, mean = len(logs), statistics.fmean(logs)
    interval, regression = None, False
    verdict: Verdict = "inconclusive"
    more: int | None = MIN_ROUNDS - rounds
    if rounds >= MIN_ROUNDS:
        deviation = statistics.stdev(logs)
        interval = _interval(mean, deviation, rounds)
        verdict = _verdict(interval, margin_percent)
        regression = interval[1] < -margin_percent
        settling = (
            total - rounds
            for total in range(rounds + 1, MAX_USEFUL_ROUNDS)
            if _verdict(_interval(mean, deviation, total), margin_percent) != "inconclusive"
        )
        more = next(settling, None) if verdict == "inconclusive" else 0
    old, new = (Spread(statistics.median(arm), min(arm), max(arm)) for arm in (baseline, patched))
    change = 100 * math.expm1(mean)
    return Comparison(model, test, unit, rounds, old, new, ratios, change, interval, verdict, more, regression)


def _interval(mean: float, deviation: float, rounds: int) -> tuple[float, float]:
    reach = _t_quantile(rounds - 1) * deviation / math.sqrt(rounds)
    return 100 * math.expm1(mean - reach), 100 * math.expm1(mean + reach)


def _verdict(interval: tuple[float, float], margin_percent: float) -> Verdict:
    low, high = interval
    if -margin_percent <= low and high <= margin_percent:
        return "parity"
    if low > 0:
        return "faster"
    return "slower" if high < 0 else "inconclusive"


def comparisons_of(result: Result) -> list[Comparison]:
    """One for each arm, model and test, from the clean rounds that hold the reference too."""
    run, comparisons = result.run, []
    if isinstance(run.details, Tuning):
        return []
    executions = run.details.executions if isinstance(run.details, Benchmark) else {}
    for (model, test, unit), rounds in _by_test(result.samples).items():
        for arm in run.candidates:
            pairs = [(arms[run.reference], arms[arm]) for arms in rounds if {run.reference, arm} <= arms.keys()]
            if not pairs:
                continue
            old, new = zip(*pairs, strict=True)
            item = compare(old, new, margin_percent=run.margin_percent, unit=unit, model=model, test=test)
            if executions.get(model, run.execution) is Execution.NOT_RUN:
                item = replace(item, verdict=None, more_rounds=None, regression=False)
            comparisons.append(replace(item, arm=arm))
    return comparisons


def unmeasured_tests(result: Result) -> list[str]:
    """Those for which another arm gave no figure in a round in which the reference did."""
    return [
        f"{model} {test}"
        for (model, test, _), rounds in _by_test(result.samples).items()
        if any(result.run.reference in arms and not arms.keys() >= set(result.run.arms) for arms in rounds)
    ]


def _by_test(samples: Iterable[Sample]) -> dict[tuple[str, str, str], list[dict[str, float]]]:
    """For each model, test and unit, each clean round's value by arm."""
    tests: dict[tuple[str, str, str], dict[int, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for sample in samples:
        if not sample.contended and 0 < sample.value < math.inf:
            tests[sample.model, sample.test, sample.unit][sample.round][sample.arm] = sample.value
    return {key: list(rounds.values()) for key, rounds in tests.items()}


def geometric_mean(comparisons: Iterable[Comparison]) -> float:
    return statistics.geometric_mean([item.ratio for item in comparisons])
