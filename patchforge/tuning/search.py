"""The one search: look at each variant once, then measure the leaders again from scratch."""

import math
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from patchforge.devices import host
from patchforge.measure import rounds
from patchforge.measure.arms import Arm
from patchforge.measure.guard import Guard
from patchforge.results.model import Case, Result, Run, Sample
from patchforge.results.payloads import Rank
from patchforge.results.statistics import Comparison, compare, speed
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.process import in_parallel
from patchforge.support.progress import say

_FIRST_LOOK = 0  # The round number of the screening samples.
# The rest of a budget is kept for measuring the leaders again.
SCREENING_SHARE = 0.7
# For what the usual rounds leave in doubt. Over dozens of small searches, those would crown some variants by chance.
DECIDING_ROUNDS = 10
# The usual rounds can show so large a gain. So large a loss counts even where they are too noisy to prove it.
_CLEAR_GAIN_PERCENT, _SURE_LOSS_PERCENT = 2.0, 1.0

Timer = Callable[[], list[Sample]]
# Each is a model and a test.
TimedTests = set[tuple[str, str]]


class Variants(Protocol):
    """A way to time the arms of a search."""

    parallel: bool

    def prepare(self, arm: Arm, *, thorough: bool) -> Timer:
        """Compile and check a variant. Raises Failed if it must be dropped."""


@dataclass(frozen=True)
class Remeasured:
    """One arm against the starting point, in rounds that took no part in choosing it."""

    overall: Comparison
    by_test: Sequence[Comparison]

    @property
    def loss(self) -> Comparison | None:
        """The first test that is slower."""
        slower = (it for it in self.by_test if it.verdict == "slower" or it.change_percent < -_SURE_LOSS_PERCENT)
        return next(slower, None)

    def gains_at_least(self, percent: float) -> bool:
        return self.overall.rules_out_a_loss_of(-percent)


@dataclass(frozen=True)
class Outcome:
    """Of one set of arms."""

    ranking: tuple[Rank, ...]
    # The fastest first.
    leaders: Mapping[str, Remeasured]
    # Theirs, after the starting point's.
    timers: Mapping[str, Timer]
    is_complete: bool


@dataclass
class Search:
    """All that it measures goes into `run`, so that a search which was cut short repeats nothing."""

    run: Run
    store: Store
    guard: Guard
    leaders: int
    rounds: int
    # A variant that gains less is not worth a change. With this, one under half the best gain is no leader either.
    least_gain_percent: float | None = None
    is_quiet: bool = False

    def begin(self, *, restart: bool) -> None:
        self.run = resumed(self.store, self.run, self.guard, restart=restart)

    def among(self, arms: Sequence[Arm], variants: Variants, deadline: float) -> Outcome:
        """The first arm is the starting point. No variant gets its first look after the deadline."""
        is_complete, start = self._screen(arms, variants, deadline), arms[0].label
        looks = self._first_looks(self.store.so_far(self.run.id), arms)
        self._say("measuring the leaders again")
        again = self.remeasured(timers := self._finalists(arms, variants, looks))
        ranking = [
            Rank(label, look / looks[start], it.overall.ratio, it.overall.interval_percent)
            if (it := again.get(label))
            else Rank(label, look / looks[start], None, None)
            for label, look in looks.items()
        ]
        ranking.sort(key=lambda rank: (-(rank.final or 0), -rank.screened))
        leaders = {it.variant: again[it.variant] for it in ranking if it.variant in again and it.variant != start}
        return Outcome(tuple(ranking), leaders, timers, is_complete)

    def sure_gains(self, outcome: Outcome) -> Iterator[tuple[str, Remeasured]]:
        """The leaders that have the least gain. One in doubt is measured once more, alone and in fresh rounds."""
        least = self.least_gain_percent or 0.0
        for label, measured in outcome.leaders.items():
            if measured.gains_at_least(_CLEAR_GAIN_PERCENT) and not measured.loss:
                yield label, measured
            elif measured.overall.change_percent >= least * (1 if measured.overall.verdict == "faster" else 2):
                with_it, start = f"{label}, with it once more", next(iter(outcome.timers.values()))
                pair = {f"{label}, without it once more": start, with_it: outcome.timers[label]}
                if not (decided := self.remeasured(pair, DECIDING_ROUNDS)[with_it]).gains_at_least(least):
                    return
                yield label, decided

    def remeasured(self, timers: Mapping[str, Timer], least_rounds: int = 0) -> dict[str, Remeasured]:
        """The first is the starting point."""
        if not (labels := list(timers)):
            return {}
        count = max(self.rounds, least_rounds)
        with self.guard.holding():
            rounds.alternate(self.store, self.run, labels, lambda it: timers[it](), self.guard, count, self._say)
        result, margin = self.store.so_far(self.run.id), self.least_gain_percent or 1.0
        numbers = rounds.clean_rounds(result, labels)
        samples = [it for it in result.samples if it.arm in timers and it.round in numbers]

        def compared(label: str, model: str = "", test: str = "") -> Comparison:
            scores = _scores(it for it in samples if not test or (it.model, it.test) == (model, test))
            old, new = ([scores[arm][number] for number in numbers] for arm in (labels[0], label))
            return compare(old, new, margin_percent=margin, model=model, test=test)

        tests = {label: sorted(_tests_of(it for it in samples if it.arm == label)) for label in labels}
        return {it: Remeasured(compared(it), [compared(it, *test) for test in tests[it]]) for it in labels}

    def _say(self, message: str) -> None:
        if not self.is_quiet:
            say(message)

    def _is_worth(self, ratio: float) -> bool:
        return self.least_gain_percent is None or ratio >= 1 + self.least_gain_percent / 100

    def _prepared(self, arms: Sequence[Arm], variants: Variants, start: Arm, *, thorough: bool) -> dict[str, Timer]:
        def prepare(arm: Arm) -> Timer | Case:
            try:
                return variants.prepare(arm, thorough=thorough)
            except Failed as error:
                if arm is start:
                    raise
                return dropped(arm.label, str(error))

        outcomes = in_parallel(prepare, arms, host.cpu_count()) if variants.parallel else list(map(prepare, arms))
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Case)]:
            self.store.save(self.run, cases=failures)
        return {arm.label: item for arm, item in zip(arms, outcomes, strict=True) if not isinstance(item, Case)}

    def _screen(self, arms: Sequence[Arm], variants: Variants, deadline: float) -> bool:
        """Returns whether every variant has had its look."""
        start, samples = arms[0], self.store.so_far(self.run.id).samples
        expected = _tests_of(it for it in samples if (it.arm, it.round) == (start.label, _FIRST_LOOK))
        size, batch_seconds = host.cpu_count() if variants.parallel else 1, 0.0
        while pending := self._pending(arms):
            now = time.monotonic()
            if now + batch_seconds > deadline and start.label not in pending:
                return False
            batch = [arm for arm in arms if arm.label in pending[:size]]
            self._say(f"trying {len(arms) - len(pending[size:])} of {len(arms)} variants")
            timers = self._prepared(batch, variants, start, thorough=False)
            with self.guard.holding():
                for label, timer in timers.items():
                    timed = self._look_at(label, timer, expected, is_the_start=label == start.label)
                    expected = timed if label == start.label else expected
            batch_seconds = time.monotonic() - now
        return True

    def _pending(self, arms: Sequence[Arm]) -> list[str]:
        looks = self._first_looks(result := self.store.so_far(self.run.id), arms)
        return in_search_order(arms, {*looks, *(case.arm for case in result.cases)}, looks)

    @staticmethod
    def _first_looks(result: Result, arms: Sequence[Arm]) -> dict[str, float]:
        labels = {arm.label for arm in arms}
        scores = _scores(it for it in result.samples if it.round == _FIRST_LOOK and it.arm in labels)
        return {label: looks[_FIRST_LOOK] for label, looks in scores.items()}

    def _look_at(self, label: str, timer: Timer, expected: TimedTests, *, is_the_start: bool) -> TimedTests:
        """Returns the tests that were stored. `expected` are the starting point's, once it has had its look."""
        try:
            samples = self.guard.clean(timer)
            if expected and (odd := expected ^ _tests_of(samples)):
                raise Failed(f"it does not time the same tests as the starting point: {' '.join(min(odd))}")
        except Failed as error:
            if is_the_start:
                raise
            self.store.save(self.run, cases=[dropped(label, str(error))])
            return set()
        self.store.save(self.run, [replace(sample, arm=label, round=_FIRST_LOOK) for sample in samples])
        return _tests_of(samples)

    def _finalists(self, arms: Sequence[Arm], variants: Variants, looks: Mapping[str, float]) -> dict[str, Timer]:
        """With the starting point, unless no variant is worth measuring again."""
        start, out = arms[0], {case.arm for case in self.store.so_far(self.run.id).cases}
        seen = (arm for arm in arms[1:] if arm.label in looks and arm.label not in out)
        queue = [arm for arm in seen if self._is_worth(looks[arm.label] / looks[start.label])]
        queue.sort(key=lambda arm: -looks[arm.label])
        if self.least_gain_percent is not None:
            queue = [arm for arm in queue if 2 * looks[arm.label] >= looks[start.label] + looks[queue[0].label]]
        queue, finalists = [start, *queue] if queue or self.least_gain_percent is None else [], dict[str, Timer]()
        while batch := queue[: self.leaders + 1 - len(finalists)]:
            queue = queue[len(batch) :]
            finalists |= self._prepared(batch, variants, start, thorough=True)
        return finalists


def resumed(store: Store, run: Run, guard: Guard | None = None, *, restart: bool) -> Run:
    """It is stored. An unfinished search of the same thing is taken up where it stopped."""
    earlier, has_run = store.latest(run.fingerprint), False
    if earlier and not earlier.finished and not restart:
        run = replace(run, id=earlier.id, started=earlier.started, guarded=earlier.guarded)
        so_far = store.get(run.id)
        has_run = bool(so_far.samples) or any(case.outcome == "passed" for case in so_far.cases)
        say(f"resuming the search {run.id}")
    run = rounds.under(guard, run) if guard else run
    store.save(run if has_run else run.before_anything_ran)
    return run


def in_search_order(arms: Sequence[Arm], tried: Collection[str], speeds: Mapping[str, float]) -> list[str]:
    """The labels not yet tried. The first arm is the starting point, and `speeds` are of those that gave one.

    Those nearest to the fastest so far come first, and among them those whose settings have gained most.
    """
    settings = {arm.label: set(arm.settings.items()) for arm in arms}
    start, fastest = settings[arms[0].label], settings[max(speeds, key=speeds.__getitem__, default=arms[0].label)]
    gains: dict[tuple[str, object], float] = {}
    if changes := sorted({change for label in speeds for change in settings[label] - start}, key=repr):
        design = [[1.0, *(change in settings[label] for change in changes)] for label in speeds]
        fitted = np.linalg.lstsq(np.array(design), np.array([math.log(value) for value in speeds.values()]))[0]
        gains = dict(zip(changes, fitted[1:].tolist(), strict=True))

    def place(label: str) -> tuple[int, float]:
        return len(settings[label] - fastest), -sum(gains.get(setting, 0.0) for setting in settings[label])

    return sorted((arm.label for arm in arms if arm.label not in tried), key=place)


def dropped(label: str, why: str) -> Case:
    return Case(label, "failed", " ".join(why.split())[:300], label)


def _tests_of(samples: Iterable[Sample]) -> TimedTests:
    return {(sample.model, sample.test) for sample in samples}


def _scores(samples: Iterable[Sample]) -> Mapping[str, Mapping[int, float]]:
    """For each variant and round, the geometric mean of its speeds."""
    speeds: dict[str, dict[int, list[float]]] = {}
    for sample in samples:
        if not sample.contended:
            speeds.setdefault(sample.arm, {}).setdefault(sample.round, []).append(speed(sample.value, sample.unit))
    return {
        label: {number: statistics.geometric_mean(values) for number, values in by_round.items()}
        for label, by_round in speeds.items()
    }
