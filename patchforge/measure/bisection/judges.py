"""Tell whether a commit is good or bad, by its tests or by its speed."""

import math
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from patchforge.measure.bisection.search import Confirmation, Untriable
from patchforge.results.cases import akin
from patchforge.results.statistics import MIN_ROUNDS, Comparison, Confidence, compare, percent_of
from patchforge.support.errors import listed

# What the search follows when the bad end does not get through its tests.
CRASH = "the tests do not finish"
# A case that fails only now and then should not convict a commit.
_CONFIRMING_RUNS = 3


@dataclass(frozen=True)
class Outcomes:
    """One run of the tests at one commit."""

    passed: frozenset[str]
    failed: frozenset[str]
    # Why the run proves nothing, whatever its cases say.
    problem: str | None
    crashed: bool


def symptom_of(good: Outcomes, bad: Outcomes) -> tuple[str, ...]:
    """Cases that the good end lacks count only if no other shows the fault, since they lead to whoever added them."""
    new = bad.failed - akin(bad.failed, good.failed)
    broken = akin(new, good.passed)
    return (CRASH,) if bad.crashed and not broken else tuple(sorted(broken or new))


@dataclass(frozen=True)
class FailureJudge:
    run: Callable[[str], Outcomes]
    symptom: Sequence[str]
    # Whether the good end has those cases.
    is_old: bool

    def is_bad(self, commit: str) -> tuple[bool, str]:
        outcomes = self.run(commit)
        if failed := sorted(akin(self.symptom, outcomes.failed)):
            return True, f"{listed(failed, 1)} fails"
        if outcomes.crashed and CRASH in self.symptom:
            return True, outcomes.problem or CRASH
        if outcomes.problem:
            raise Untriable(outcomes.problem)
        if CRASH in self.symptom or akin(self.symptom, outcomes.passed):
            return False, f"{len(outcomes.passed)} cases pass"
        if self.is_old:
            raise Untriable("it does not run the cases that fail")
        return False, "it does not have the cases yet"

    def confirm(self, before: str, after: str) -> Confirmation | None:
        for _ in range(_CONFIRMING_RUNS):
            (was_bad, earlier), (is_bad, why) = self.is_bad(before), self.is_bad(after)
            if was_bad or not is_bad:
                return None
        return Confirmation(f"in {_CONFIRMING_RUNS} runs of each, {why}, and before it {earlier}")


# Speeds, of which more is better, by row and commit.
Round = Mapping[str, Mapping[str, float]]
# Builds the commits, and gives a function that runs one more round of them.
Trial = Callable[[Sequence[str]], AbstractContextManager[Callable[[], Round]]]

# A commit is placed once it lies this many standard errors from halfway between the ends.
_CLEARANCE = 3.5
_LEAST_ROUNDS_OF_A_VISIT = 2


@dataclass(frozen=True)
class RoundLimits:
    """The most rounds that one decision may take, and the least loss that counts between the ends."""

    rounds: int
    margin_percent: float


def compare_ends(trial: Trial, good: str, bad: str, limits: RoundLimits) -> dict[str, Comparison]:
    """Rounds are added until some row has surely lost more than the margin, or none can have."""
    return _compare_until(
        trial,
        (good, bad),
        limits,
        lambda items: any(it.regression for it in items) or all(map(_cannot_have_lost(limits), items)),
    )


def worst_row(comparisons: Mapping[str, Comparison]) -> str | None:
    lost = {
        row: item.interval_percent[1] for row, item in comparisons.items() if item.regression and item.interval_percent
    }
    return min(lost, key=lost.__getitem__, default=None)


@dataclass(frozen=True)
class SpeedJudge:
    """Follows the one row in which the bad end has lost most."""

    trial: Trial
    good: str
    bad: str
    row: str
    limits: RoundLimits
    # The logarithms of bad over good in the rounds that showed the loss.
    end_ratios: Sequence[float]

    def is_bad(self, commit: str) -> tuple[bool, str]:
        offsets: list[float] = []
        changes: list[float] = []
        with self.trial((self.good, commit, self.bad)) as next_round:
            while len(offsets) < self.limits.rounds and not self._is_clear(offsets):
                speeds = self._logarithms(next_round(), (self.good, commit, self.bad))
                offsets.append(speeds[1] - (speeds[0] + speeds[2]) / 2)
                changes.append(speeds[1] - speeds[0])
        change = percent_of(statistics.fmean(changes))
        doubt = "" if self._is_clear(offsets) else ", which is close to halfway"
        return statistics.fmean(offsets) < 0, f"{change:+.1f}% against the good end in {len(offsets)} rounds{doubt}"

    def confirm(self, before: str, after: str) -> Confirmation | None:
        def is_decided(items: Sequence[Comparison]) -> bool:
            return all(it.verdict == "slower" or _cannot_have_lost(self.limits)(it) for it in items)

        item = _compare_until(self.trial, (before, after), self.limits, is_decided, self.row).get(self.row)
        if item is None:
            raise Untriable(f"it gave no figure for {self.row}")
        if item.verdict != "slower" or item.interval_percent is None:
            return None
        (low, high), whole = item.interval_percent, percent_of(statistics.fmean(self.end_ratios))
        words = (
            f"it changes {self.row} by {item.change_percent:+.1f}% ({low:+.1f}% to {high:+.1f}%, "
            f"{item.rounds} rounds); the whole range changes it by {whole:+.1f}%"
        )
        return Confirmation(words, item.change_percent, item.interval_percent)

    def _logarithms(self, speeds: Round, commits: Iterable[str]) -> list[float]:
        try:
            return [math.log(speeds[self.row][commit]) for commit in commits]
        except KeyError:
            raise Untriable(f"it gave no figure for {self.row}") from None

    def _is_clear(self, offsets: Sequence[float]) -> bool:
        if len(offsets) < _LEAST_ROUNDS_OF_A_VISIT:
            return False
        # Two rounds say little of the noise, so the ends' rounds count too. An offset has 3/4 of a ratio's variance.
        own, known = len(offsets) - 1, len(self.end_ratios) - 1
        variance = (own * statistics.variance(offsets) + known * 0.75 * statistics.variance(self.end_ratios)) / (
            own + known
        )
        return abs(statistics.fmean(offsets)) > _CLEARANCE * math.sqrt(variance / len(offsets))


def comparisons_in(rounds: Sequence[Round], commits: tuple[str, str], limits: RoundLimits) -> dict[str, Comparison]:
    """For the rows that both commits have in every round."""
    rows = [row for row in rounds[0] if all(it.get(row, {}).keys() >= set(commits) for it in rounds)]
    confidence = Confidence(max(len(rows), 1), sequential=True)
    return {
        row: compare(
            [it[row][commits[0]] for it in rounds],
            [it[row][commits[1]] for it in rounds],
            margin_percent=limits.margin_percent,
            confidence=confidence,
        )
        for row in rows
    }


def _cannot_have_lost(limits: RoundLimits) -> Callable[[Comparison], bool]:
    return lambda item: item.rules_out_a_loss_of(limits.margin_percent)


def _compare_until(
    trial: Trial,
    commits: tuple[str, str],
    limits: RoundLimits,
    is_decided: Callable[[Sequence[Comparison]], bool],
    only: str | None = None,
) -> dict[str, Comparison]:
    rounds: list[Round] = []
    with trial(commits) as next_round:
        while True:
            rounds.append({row: speeds for row, speeds in next_round().items() if only in (None, row)})
            items = comparisons_in(rounds, commits, limits)
            if len(rounds) >= limits.rounds or (len(rounds) >= MIN_ROUNDS and is_decided(list(items.values()))):
                return items
