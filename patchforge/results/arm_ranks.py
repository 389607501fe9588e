"""Rank the declared arms of one benchmark."""

import statistics
from dataclasses import dataclass

from patchforge.results.model import Result
from patchforge.results.payloads import Benchmark
from patchforge.results.statistics import Row, Verdict, rows_of, speed


@dataclass(frozen=True)
class ArmRank:
    """One arm in one model and test. The change is against the row's reference, which has none."""

    label: str
    # One more than the number of arms that are surely faster, so arms that cannot be told apart share it.
    place: int
    mean: float
    rounds: int
    change_percent: float | None
    interval_percent: tuple[float, float] | None
    verdict: Verdict | None


@dataclass(frozen=True)
class Placings:
    """The arms that gave a figure for one model and test, best first."""

    model: str
    test: str
    unit: str
    # The first arm that has a figure here.
    reference: str
    ranking: tuple[ArmRank, ...]


def arm_ranks_of(result: Result) -> list[Placings]:
    details = result.run.details
    is_ranked = isinstance(details, Benchmark) and details.declared
    return [_ranked(row, result.run.arms) for row in rows_of(result)] if is_ranked else []


def _ranked(row: Row, arms: tuple[str, ...]) -> Placings:
    means = {arm: statistics.geometric_mean(values) for arm in arms if (values := row.values_of(arm))}
    reference, order = next(iter(means)), sorted(means, key=lambda arm: -speed(means[arm], row.unit))
    ranking = []
    for index, arm in enumerate(order):
        ahead = sum(item.verdict == "faster" for other in order[:index] if (item := row.compared(arm, other)))
        item = row.compared(reference, arm) if arm != reference else None
        change = (item.change_percent, item.interval_percent, item.verdict) if item else (None, None, None)
        ranking.append(ArmRank(arm, ahead + 1, means[arm], len(row.values_of(arm)), *change))
    return Placings(row.model, row.test, row.unit, reference, tuple(ranking))
