"""Hand out the cases in rounds, until all have run, or the sample or the budget is spent."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from patchforge.build.builder import BuildFailed
from patchforge.cases.listed import Listed
from patchforge.cases.variants import derived
from patchforge.emulator.build import EmulatedBuild
from patchforge.emulator.ranking import Candidate, Ranked, ranked
from patchforge.emulator.reach import Focus
from patchforge.emulator.runner import Runner
from patchforge.emulator.survey import Route, Survey
from patchforge.support.process import in_parallel

# A round's first cost for each core, how fast that may grow, and how long a round's cases should take.
_FIRST_COST, _GROWTH, _ROUND_S = 2e6, 3, 6
# For so long it compiles whatever the first cases need.
_HEAD_START_S = 15


class Picker:
    """`favours` are by a case's key. Those below zero are the change's own cases."""

    def __init__(
        self, old: Runner, new: Runner, survey: Survey, focus: Focus, favours: Mapping[str, int], *, derives: bool
    ) -> None:
        self._old, self._new, self._survey, self._focus, self._favours = old, new, survey, focus, favours
        self._derives, self._settings, self._jobs = derives, new.build.code.settings, new.build.setup.jobs
        self._pending, self._done = dict[str, Candidate](), list[Candidate]()
        self._names, self._origins, self._built = set[str](), set[object](), set[str]()

    def add(self, cases: Sequence[Listed]) -> None:
        self._survey.add(cases)
        self._names |= {case.name for case in cases}
        for case in cases:
            favour = self._favours.get(case.key, 0)
            self._pending[case.key] = Candidate(case, Route(), self._settings, self._focus, favour)
        self._catch_up()

    @property
    def left_out(self) -> list[Candidate]:
        """Of the cases that were added."""
        return [it for it in self._pending.values() if not it.case.rule]

    @property
    def symbols_left_out(self) -> list[str]:
        """Kernel instances that may hold the change, and the functions behind which more lie."""
        ran = {symbol for it in self._done for symbol in it.route.symbols}
        return sorted({name for it in self.left_out if it.route.reaches_the_change for name in it.route.symbols} - ran)

    def sampled(self, count: int, *, even_huge: bool) -> Iterator[list[Listed]]:
        """So many of each operation's cases, of the change's own, and of those derived. They are always the same."""
        takes_huge = even_huge or all(it.case.is_huge for it in self._pending.values())

        def share_of(candidate: Candidate) -> object:
            return candidate.case.operation, bool(candidate.case.rule), candidate.favour < 0 and not candidate.case.rule

        def first(order: Iterable[Ranked]) -> Iterator[Candidate]:
            taken = Counter(map(share_of, self._done))
            for candidate, _ in order:
                if taken[share_of(candidate)] < count and (takes_huge or not candidate.case.is_huge):
                    taken[share_of(candidate)] += 1
                    yield candidate

        while (cases := self._next(first)) is not None:
            yield [it.case for it in cases]

    def within(self, seconds: float) -> Iterator[list[Listed]]:
        """The time that a round takes sets the size of the next. Compiling gets about as much time as running."""
        deadline, allowed, cost_per_second = time.monotonic() + seconds, _FIRST_COST * self._jobs, math.inf
        may_compile, running = True, 0.0

        def first(order: Iterable[Ranked]) -> Iterator[Candidate]:
            cost, gates, has_waiting = 0.0, set[str](), False
            most = cost_per_second * max(deadline - time.monotonic(), _ROUND_S / 2)
            for candidate, has_a_new_trait in (it for it in order if it.candidate.cost <= most):
                if (cost and cost >= allowed) or (has_waiting and not has_a_new_trait):
                    return
                needed = (gates | candidate.route.gates) - self._built
                if needed == gates or (may_compile and (not cost or len(needed) <= self._jobs)):
                    yield candidate
                    cost, gates = cost + candidate.cost, needed
                else:
                    has_waiting = True

        while (left := deadline - time.monotonic()) > 0 or not self._done:
            may_compile = left > _ROUND_S and seconds - left < 2 * running + _HEAD_START_S
            if (cases := self._next(first)) is None and not may_compile:
                may_compile = True
                cases = self._next(first)
            if cases is None:
                return
            started = time.monotonic()
            yield [it.case for it in cases]
            if cases:
                running += (spent := time.monotonic() - started)
                cost_per_second = sum(it.cost for it in cases) / spent
                allowed = min(_GROWTH * allowed, cost_per_second * min(_ROUND_S, deadline - time.monotonic()))

    def _next(self, first: Callable[[Iterable[Ranked]], Iterable[Candidate]]) -> list[Candidate] | None:
        """None if `first` takes no more."""
        while chosen := list(first(ranked(self._pending.values(), self._done, self._built))):
            if not (closed := {gate for it in chosen for gate in it.route.closed_gates}):
                break
            self._survey.open(closed)
            self._catch_up()
        if not chosen:
            return None
        gates = {gate for it in chosen for gate in it.route.gates}
        self._try_out([it.case for it in chosen if not it.is_surveyed])
        # A variant may not be allowed, or take another route than the case that it comes from.
        kept = [
            now
            for it in chosen
            if (now := self._pending.get(it.case.key))
            and now.route.reaches_the_change >= it.route.reaches_the_change
            and now.route.gates <= gates | self._built
            and not now.route.closed_gates
        ]
        self._done += [self._pending.pop(it.case.key) for it in kept]
        self._build({gate for it in kept for gate in it.route.gates} - self._built)
        return kept

    def _try_out(self, variants: Sequence[Listed]) -> None:
        """A shape that the operation does not allow stops the baseline as it builds the graph."""
        allowed = {case.key for case in self._old.supported(self._old.counterparts(variants))}
        for case in variants:
            if case.key not in allowed:
                del self._pending[case.key]
        self._survey.add([case for case in variants if case.key in allowed])
        self._catch_up()

    def _build(self, gates: set[str]) -> None:
        def provide(build: EmulatedBuild, gate: str) -> None:
            # The baseline may lack the function. Any other failure comes again when a case calls it.
            with suppress(BuildFailed):
                build.provide(gate)

        self._built |= gates
        work = [(runner.build, gate) for gate in sorted(gates) for runner in (self._new, self._old)]
        in_parallel(lambda it: provide(*it), work, self._jobs)

    def _catch_up(self) -> None:
        """With the survey. Variants come from the cheapest case of each kind and shape."""
        routes = self._survey.routes
        for key, old in self._pending.items():
            if (route := routes.get(key) or routes.get(old.case.origin)) and route is not old.route:
                self._pending[key] = dataclasses.replace(old, route=route, is_surveyed=key in routes)
        own = (it for it in self._pending.values() if self._derives and not (it.case.rule or it.case.is_huge))
        for origin in sorted(own, key=lambda it: (it.cost, it.case.number)):
            if (sort := (origin.kind, frozenset(origin.route.shapes))) not in self._origins:
                self._origins.add(sort)
                for case in (it for it in derived(origin.case, self._settings) if it.name not in self._names):
                    self._names.add(case.name)
                    self._pending[case.key] = dataclasses.replace(origin, case=case, is_surveyed=False)
