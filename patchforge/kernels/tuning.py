"""Search a patch's parameters: look at each variant once, then measure the leaders again from scratch."""

import math
import random
import shlex
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from patchforge.devices import host
from patchforge.measure import rounds
from patchforge.measure.arms import Arm
from patchforge.measure.guard import Guard
from patchforge.patching.catalog import Patch, Values, spell
from patchforge.results.model import Case, Result, Run, Sample
from patchforge.results.payloads import Rank, Tuning
from patchforge.results.statistics import compare, speed
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.process import in_parallel
from patchforge.support.progress import say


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


DEFAULT = "defaults"
_FIRST_LOOK = 0  # The round number of the screening samples.
# The rest of the budget is kept for measuring the leaders again.
_SCREENING_SHARE = 0.7

Timer = Callable[[], list[Sample]]
# Each is a model and a test.
TimedTests = set[tuple[str, str]]


class Variants(Protocol):
    """A way to time the arms of a search."""

    parallel: bool

    def prepare(self, arm: Arm, *, thorough: bool) -> Timer:
        """Compile and check a variant. Raises Failed if it must be dropped."""


@dataclass
class Search:
    """One search over arms, of which the first is the starting point."""

    arms: Sequence[Arm]
    variants: Variants
    store: Store
    guard: Guard
    budget_seconds: float
    leaders: int
    rounds: int
    # The `apply` command, but for its settings.
    command: Sequence[str]
    started: float = field(default_factory=time.monotonic)

    def run(self, run: Run, *, restart: bool) -> Result:
        """An unfinished search of the same thing is taken up where it stopped."""
        earlier, has_samples = self.store.latest(run.fingerprint), False
        if earlier and not earlier.finished and not restart:
            run = replace(run, id=earlier.id, started=earlier.started, guarded=earlier.guarded)
            has_samples = bool(self.store.get(run.id).samples)
            say(f"resuming the search {run.id}")
        run = rounds.under(self.guard, replace(run, arms=tuple(arm.label for arm in self.arms)))
        self.store.save(run if has_samples else run.before_anything_ran)
        is_complete = self._screen(run)
        finalists = self._finalists(run)
        with self.guard.holding():
            say("measuring the leaders again")
            rounds.alternate(self.store, run, list(finalists), lambda arm: finalists[arm](), self.guard, self.rounds)
        return self._conclude(run, list(finalists), is_complete)

    def _prepared(self, run: Run, labels: Collection[str], *, thorough: bool) -> dict[str, Timer]:
        def prepare(arm: Arm) -> Timer | Case:
            try:
                return self.variants.prepare(arm, thorough=thorough)
            except Failed as error:
                if arm.label == run.reference:
                    raise
                return dropped(arm.label, str(error))

        arms = [arm for arm in self.arms if arm.label in labels]
        outcomes = in_parallel(prepare, arms, host.cpu_count()) if self.variants.parallel else list(map(prepare, arms))
        self.store.save(run, cases=[outcome for outcome in outcomes if isinstance(outcome, Case)])
        return {arm.label: item for arm, item in zip(arms, outcomes, strict=True) if not isinstance(item, Case)}

    def _screen(self, run: Run) -> bool:
        """Returns whether every variant has had its look."""
        expected = _tests_of(sample for sample in self.store.get(run.id).samples if sample.arm == run.reference)
        size, batch_seconds = host.cpu_count() if self.variants.parallel else 1, 0.0
        while pending := self._pending(run):
            now = time.monotonic()
            is_late = now + batch_seconds - self.started > _SCREENING_SHARE * self.budget_seconds
            if is_late and run.reference not in pending:
                return False
            batch, pending = pending[:size], pending[size:]
            say(f"trying {len(run.arms) - len(pending)} of {len(run.arms)} variants")
            timers = self._prepared(run, batch, thorough=False)
            with self.guard.holding():
                for label, timer in timers.items():
                    timed = self._look_at(run, label, timer, expected)
                    expected = timed if label == run.reference else expected
            batch_seconds = time.monotonic() - now
        return True

    def _pending(self, run: Run) -> list[str]:
        result = self.store.get(run.id)
        tried = {sample.arm for sample in result.samples} | {case.arm for case in result.cases}
        return in_search_order(
            self.arms, tried, {label: looks[_FIRST_LOOK] for label, looks in _scores(result).items()}
        )

    def _look_at(self, run: Run, label: str, timer: Timer, expected: TimedTests) -> TimedTests:
        """Returns the tests that were stored. `expected` are the starting point's, once it has had its look."""
        try:
            samples = self.guard.clean(timer)
            if expected and (odd := expected ^ _tests_of(samples)):
                raise Failed(f"it does not time the same tests as the starting point: {' '.join(min(odd))}")
        except Failed as error:
            if label == run.reference:
                raise
            self.store.save(run, cases=[dropped(label, str(error))])
            return set()
        self.store.save(run, [replace(sample, arm=label, round=_FIRST_LOOK) for sample in samples])
        return _tests_of(samples)

    def _finalists(self, run: Run) -> dict[str, Timer]:
        result = self.store.get(run.id)
        scores, out = _scores(result), {run.reference, *(case.arm for case in result.cases)}
        queue = sorted(scores.keys() - out, key=lambda label: -scores[label][_FIRST_LOOK])
        labels, finalists = [run.reference], dict[str, Timer]()
        while labels := labels + queue[: self.leaders + 1 - len(finalists) - len(labels)]:
            queue = [label for label in queue if label not in labels]
            finalists |= self._prepared(run, labels, thorough=True)
            labels = []
        return finalists

    def _conclude(self, run: Run, finalists: list[str], is_complete: bool) -> Result:
        result = self.store.get(run.id)
        scores, numbers = _scores(result), rounds.clean_rounds(result, finalists)
        again = {
            label: compare(*([scores[arm][number] for number in numbers] for arm in (run.reference, label)))
            for label in finalists
        }
        # A variant has to beat the starting point by more than the noise.
        faster = [label for label, item in again.items() if item.verdict == "faster"]
        winner = max(faster, key=lambda label: again[label].ratio, default=run.reference)
        ranking = [
            Rank(
                label,
                by_round[_FIRST_LOOK] / scores[run.reference][_FIRST_LOOK],
                again[label].ratio if label in again else None,
                again[label].interval_percent if label in again else None,
            )
            for label, by_round in scores.items()
        ]
        ranking.sort(key=lambda rank: (-(rank.final or 0), -rank.screened))
        best = dict(next(arm.settings for arm in self.arms if arm.label == winner))
        # Every parameter is spelled out, since a configuration file may change any default.
        settings = (word for name, value in best.items() for word in ("--set", f"{name}={spell(value)}"))
        details = Tuning(tuple(ranking), best, shlex.join([*self.command, *settings]), len(self.arms))
        cut = f"The budget ended after {len(scores)} of {len(self.arms)} variants. Run it again to go on."
        run = replace(run, details=details).noting(None if is_complete else cut)
        return self.store.finish(run, is_complete=is_complete)


def variant_arms(patch: Patch, start: Values, fixed: Collection[str], measuring: bool | None) -> list[Arm]:
    """The starting point first, and the rest shuffled, so that the order of the parameters favours none."""
    free = [name for name, item in patch.manifest.parameters.items() if item.tune and name not in fixed]
    others = [values for values in patch.combinations(free, start) if values != start and not patch.refusal(values)]
    random.Random(0).shuffle(others)

    def label(values: Values) -> str:
        telling = (name for name, value in values.items() if value != start[name] or value != patch.defaults[name])
        return " ".join(f"{name}={spell(values[name])}" for name in telling)

    labelled = {DEFAULT: start} | {label(values): values for values in others}
    return [Arm(name, (patch.name,), values, measuring=measuring) for name, values in labelled.items()]


def dropped(label: str, why: str) -> Case:
    return Case(label, "failed", " ".join(why.split())[:300], label)


def _tests_of(samples: Iterable[Sample]) -> TimedTests:
    return {(sample.model, sample.test) for sample in samples}


def _scores(result: Result) -> Mapping[str, Mapping[int, float]]:
    """For each variant and round, the geometric mean of its speeds."""
    logs: dict[str, dict[int, list[float]]] = {}
    for sample in result.samples:
        if not sample.contended:
            logs.setdefault(sample.arm, {}).setdefault(sample.round, []).append(
                math.log(speed(sample.value, sample.unit))
            )
    return {
        label: {number: math.exp(statistics.fmean(values)) for number, values in by_round.items()}
        for label, by_round in logs.items()
    }
