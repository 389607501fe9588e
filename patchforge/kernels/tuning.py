"""Search a patch's parameters: look at each variant once, then measure the leaders again from scratch."""

import math
import random
import shlex
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from patchforge.backends import host
from patchforge.experiment.guard import Guard
from patchforge.kernels.harness import in_parallel
from patchforge.patching.catalog import Patch, Values
from patchforge.results.model import Case, Result, Run, Sample
from patchforge.results.statistics import compare, speed
from patchforge.results.store import Store
from patchforge.support.errors import Failed
from patchforge.support.progress import say

DEFAULT = "defaults"
_FIRST_LOOK = 0  # The round number of the screening samples.
# The rest of the budget is kept for measuring the leaders again.
_SCREENING_SHARE = 0.7

Timer = Callable[[], list[Sample]]


class Variants(Protocol):
    parallel: bool

    def prepare(self, values: Values, *, thorough: bool) -> Timer:
        """Compile and check a variant. Raises Failed if it must be dropped."""


@dataclass
class Search:
    patch: Patch
    fixed: Mapping[str, object]
    variants: Variants
    store: Store
    guard: Guard
    budget_seconds: float
    leaders: int
    rounds: int
    _started: float = field(default_factory=time.monotonic)

    def run(self, run: Run, *, restart: bool) -> Result:
        """An unfinished search of the same thing is taken up where it stopped."""
        earlier = [item for item in self.store.runs() if item.kind == "tune" and item.fingerprint == run.fingerprint]
        has_samples = False
        if earlier and not earlier[-1].finished and not restart:
            run = replace(earlier[-1], level=run.level, executed=run.executed)
            has_samples = bool(self.store.get(run.id).samples)
            say(f"resuming the search {run.id}")
        guarded = self.guard.guarded and run.guarded is not False
        run = replace(
            run, guarded=guarded, alternated=True, notes=tuple(dict.fromkeys((*run.notes, *self.guard.notes)))
        )
        self.store.save(run if has_samples else run.before_anything_ran)
        space = search_space(self.patch, self.fixed)
        complete = self._screen(run, space)
        finalists = self._finalists(run, space)
        self._measure_again(run, finalists)
        return self._conclude(run, space, list(finalists), complete)

    def _prepared(
        self, run: Run, space: Mapping[str, Values], names: Sequence[str], *, thorough: bool
    ) -> dict[str, Timer]:
        def prepare(name: str) -> Timer | Case:
            try:
                return self.variants.prepare(space[name], thorough=thorough)
            except Failed as error:
                if name == DEFAULT:
                    raise
                return Case(name, "failed", " ".join(str(error).split())[:300], name)

        outcomes = in_parallel(prepare, names) if self.variants.parallel else list(map(prepare, names))
        self.store.save(run, cases=[outcome for outcome in outcomes if isinstance(outcome, Case)])
        return {name: outcome for name, outcome in zip(names, outcomes, strict=True) if not isinstance(outcome, Case)}

    def _screen(self, run: Run, space: Mapping[str, Values]) -> bool:
        """Returns whether every variant has had its look."""
        result = self.store.get(run.id)
        seen = {sample.arm for sample in result.samples} | {case.arm for case in result.cases}
        pending = [name for name in space if name not in seen]
        size = host.cpu_count() if self.variants.parallel else 1
        batch_seconds = 0.0
        while pending:
            now = time.monotonic()
            if DEFAULT not in pending and now + batch_seconds - self._started > _SCREENING_SHARE * self.budget_seconds:
                return False
            batch, pending = pending[:size], pending[size:]
            say(f"trying {len(space) - len(pending)} of {len(space)} variants")
            timers = self._prepared(run, space, batch, thorough=False)
            with self.guard.holding():
                for name, timer in timers.items():
                    try:
                        self.store.save(
                            run,
                            [replace(sample, arm=name, round=_FIRST_LOOK) for sample in self.guard.clean(timer)],
                        )
                    except Failed as error:
                        if name == DEFAULT:
                            raise
                        self.store.save(run, cases=[Case(name, "failed", str(error)[:300], name)])
            batch_seconds = time.monotonic() - now
        return True

    def _finalists(self, run: Run, space: Mapping[str, Values]) -> dict[str, Timer]:
        result = self.store.get(run.id)
        scores = _scores(result)
        dropped = {case.arm for case in result.cases}
        queue = sorted(scores.keys() - dropped - {DEFAULT}, key=lambda name: -scores[name][_FIRST_LOOK])
        names, finalists = [DEFAULT], dict[str, Timer]()
        while names := names + queue[: self.leaders + 1 - len(finalists) - len(names)]:
            queue = [name for name in queue if name not in names]
            finalists |= self._prepared(run, space, names, thorough=True)
            names = []
        return finalists

    def _measure_again(self, run: Run, finalists: Mapping[str, Timer]) -> None:
        result = self.store.get(run.id)
        number = max(sample.round for sample in result.samples)
        done = len(_shared_rounds(_scores(result), list(finalists)))
        with self.guard.holding():
            for index in range(done, self.rounds):
                say(f"measuring the leaders again, round {index + 1} of {self.rounds}")
                order = list(finalists.items())[:: -1 if index % 2 else 1]
                for samples, culprits in self.guard.attempts(partial(_time_all, order)):
                    number += 1
                    self.store.save(
                        run, [replace(sample, round=number, contended=bool(culprits)) for sample in samples]
                    )

    def _conclude(self, run: Run, space: Mapping[str, Values], finalists: list[str], complete: bool) -> Result:
        scores = _scores(self.store.get(run.id))
        rounds = _shared_rounds(scores, finalists)
        again = {name: compare(*([scores[arm][n] for n in rounds] for arm in (DEFAULT, name))) for name in finalists}
        # A variant has to beat the defaults by more than the noise.
        faster = [name for name, item in again.items() if item.verdict == "faster"]
        best = max(faster, key=lambda name: again[name].ratio, default=DEFAULT)
        ranking: list[dict[str, Any]] = [
            {
                "variant": name,
                "screened": by_round[_FIRST_LOOK] / scores[DEFAULT][_FIRST_LOOK],
                "final": again[name].ratio if name in again else None,
                "interval_percent": again[name].interval_percent if name in again else None,
            }
            for name, by_round in scores.items()
        ]
        ranking.sort(key=lambda item: (-(item["final"] or 0), -item["screened"]))
        words = [word for setting in self.patch.settings(space[best]) for word in ("--set", setting)]
        command = shlex.join(["patchforge", "apply", self.patch.name, "-C", run.subject.checkout, *words])
        details = {"ranking": ranking, "best": dict(space[best]), "apply": command, "variants": len(space)}
        cut = (
            ()
            if complete
            else (f"The budget ended after {len(scores)} of {len(space)} variants. Run it again to go on.",)
        )
        self.store.save(replace(run, finished=complete, details=details, notes=(*run.notes, *cut)))
        return self.store.get(run.id)


def search_space(patch: Patch, fixed: Mapping[str, object]) -> dict[str, Values]:
    """The starting point first, and the rest shuffled, so that a short budget still samples it all."""
    start = patch.values(fixed)
    free = [name for name, item in patch.manifest.parameters.items() if item.tune and name not in fixed]
    others = [values for values in patch.combinations(free, start) if values != start and not patch.refusal(values)]
    random.Random(0).shuffle(others)
    return {DEFAULT: start} | {" ".join(patch.settings(values)): values for values in others}


def _time_all(order: Sequence[tuple[str, Timer]]) -> list[Sample]:
    return [replace(sample, arm=name) for name, timer in order for sample in timer()]


def _scores(result: Result) -> dict[str, dict[int, float]]:
    """For each variant and round, the geometric mean of its speeds."""
    logs: dict[str, dict[int, list[float]]] = {}
    for sample in result.samples:
        if not sample.contended:
            logs.setdefault(sample.arm, {}).setdefault(sample.round, []).append(
                math.log(speed(sample.value, sample.unit))
            )
    return {
        name: {n: math.exp(statistics.fmean(values)) for n, values in rounds.items()} for name, rounds in logs.items()
    }


def _shared_rounds(scores: Mapping[str, Mapping[int, float]], names: Sequence[str]) -> list[int]:
    return sorted(set.intersection(*(set(scores[name]) for name in names)) - {_FIRST_LOOK})
