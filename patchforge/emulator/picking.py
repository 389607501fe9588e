"""Hand out the cases in rounds, until all have run, or the sample or the budget is spent."""

import dataclasses
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from patchforge.cases.listed import Listed
from patchforge.cases.variants import derived
from patchforge.emulator.ranking import Candidate, Ranked, ranked
from patchforge.emulator.reach import Focus
from patchforge.emulator.runner import Runner
from patchforge.emulator.survey import Route, Survey
from patchforge.support.process import in_parallel

# A round's first cost for each core, how fast that may grow, and how long a round's cases should take.
_FIRST_COST, _GROWTH, _ROUND_S = 2e6, 3, 6
# For so long it compiles whatever the first cases need.
_HEAD_START_S = 15
# Of the budget, for running.
_LEAST_SHARE = 1 / 3
# How often a round looks behind gates before it makes do with the cases whose kernels are known.
_OPENINGS = 3


class Picker:
    """`favours` are by a case's key. Those below zero are the change's own cases."""

    def __init__(
        self, old: Runner, new: Runner, survey: Survey, focus: Focus, favours: Mapping[str, int], *, derives: bool
    ) -> None:
        self._old, self._new, self._survey, self._focus, self._favours = old, new, survey, focus, favours
        self._derives, self._settings, self._jobs = derives, new.build.code.settings, new.build.setup.jobs
        self._pending, self._done = dict[str, Candidate](), list[Candidate]()
        self._too_slow, self._deadline, self._last_round = list[Candidate](), math.inf, 0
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
        return [it for it in (*self._pending.values(), *self._too_slow) if not it.case.rule]

    @property
    def patience(self) -> float:
        """The seconds that the baseline may take for this round. A case's cost is only a guess."""
        is_first = len(self._done) <= self._last_round
        return math.inf if is_first else max((self._deadline - time.monotonic()) / 2, 2 * _ROUND_S)

    def give_up(self, keys: Collection[str]) -> None:
        self._too_slow += [it for it in self._done if it.case.key in keys]
        self._done = [it for it in self._done if it.case.key not in keys]

    @property
    def symbols_left_out(self) -> list[str]:
        """Kernel instances that may hold the change, and the functions behind which more lie."""
        ran = {symbol for it in self._done for symbol in it.route.symbols}
        return sorted({name for it in self.left_out if it.route.reaches_the_change for name in it.route.symbols} - ran)

    def sampled(self, count: int, *, even_huge: bool) -> list[Listed]:
        """So many of each operation's cases, of the change's own, and of those derived. They are always the same."""
        takes_huge = even_huge or all(it.case.is_huge for it in self._pending.values())

        def share_of(candidate: Candidate) -> object:
            return candidate.case.operation, bool(candidate.case.rule), candidate.favour < 0 and not candidate.case.rule

        def first(order: Iterable[Ranked]) -> Iterator[Candidate]:
            taken = Counter[object]()
            for candidate, _ in order:
                if taken[share_of(candidate)] < count and (takes_huge or not candidate.case.is_huge):
                    taken[share_of(candidate)] += 1
                    yield candidate

        return [it.case for it in self._next(first, math.inf)]

    def within(self, seconds: float) -> Iterator[list[Listed]]:
        """The time that a round takes sets the size of the next. Compiling gets about as much time as running."""
        deadline, allowed, cost_per_second = time.monotonic() + seconds, _FIRST_COST * self._jobs, math.inf
        may_compile, running, self._deadline = True, 0.0, deadline
        self._look_for_other_launches(until=deadline - seconds / 2)

        def first(order: Iterable[Ranked]) -> Iterator[Candidate]:
            cost, gates, has_waiting = 0.0, set[str](), False
            most = cost_per_second * max(deadline - time.monotonic(), _ROUND_S)
            for candidate, has_a_new_trait in (it for it in order if it.candidate.cost <= most):
                if (cost and cost >= allowed) or (has_waiting and not has_a_new_trait and time.monotonic() < deadline):
                    return
                needed = (gates | candidate.route.gates) - self._built
                if needed == gates or (may_compile and (not cost or len(needed) <= self._jobs)):
                    yield candidate
                    cost, gates = cost + candidate.cost, needed
                else:
                    has_waiting = True

        # Where compiling has taken most of the time, what it gave is still worth running.
        while (left := deadline - time.monotonic()) > 0 or running < seconds * _LEAST_SHARE:
            may_compile = not self._done or (left > _ROUND_S and seconds - left < 2 * running + _HEAD_START_S)
            if not (cases := self._next(first, _OPENINGS * may_compile)):
                may_compile = left > 0 or not self._done
                if not (may_compile and (cases := self._next(first, math.inf))):
                    return
            started = time.monotonic()
            yield [it.case for it in cases]
            running += (spent := time.monotonic() - started)
            cost_per_second = sum(it.cost for it in cases) / spent
            allowed = min(_GROWTH * allowed, cost_per_second * min(_ROUND_S, seconds))

    def _look_for_other_launches(self, until: float) -> None:
        """Changed host code may launch something else for one shape in thousands. Dry runs are the way to find it."""
        while self._focus.has_host_code and not self._focus.has_device_code and time.monotonic() < until:
            reaching = [it for it in self._pending.values() if it.route.reaches_the_change]
            by_cost = sorted(reaching, key=lambda it: it.case.size)
            gates = list(dict.fromkeys(gate for it in by_cost for gate in sorted(it.route.closed_gates)))
            if not gates or any(it.route.is_rerouted for it in reaching):
                return
            self._survey.open({gates[0], gates[-1]})
            self._catch_up()

    def _next(self, first: Callable[[Iterable[Ranked]], Iterable[Candidate]], openings: float) -> list[Candidate]:
        """What lies behind a gate may change the order, so it looks behind those of the first, and chooses again."""
        while True:
            open_ones = (it for it in self._pending.values() if openings > 0 or not it.route.closed_gates)
            chosen = list(first(ranked(open_ones, self._done, self._built)))
            if closed := {gate for it in chosen for gate in it.route.closed_gates}:
                self._survey.open(closed)
                self._catch_up()
                openings -= 1
            elif not self._drop_those_not_allowed([it.case for it in chosen if it.case.rule]):
                break
        self._done += [self._pending.pop(it.case.key) for it in chosen]
        self._last_round = len(chosen)
        self._build({gate for it in chosen for gate in it.route.gates} - self._built)
        return chosen

    def _drop_those_not_allowed(self, variants: Sequence[Listed]) -> bool:
        """Whether the baseline refuses any."""
        allowed = {case.key for case in self._old.supported(self._old.counterparts(variants))}
        return bool([self._pending.pop(case.key) for case in variants if case.key not in allowed])

    def _build(self, gates: set[str]) -> None:
        """All at once, where the cases would call for them one by one."""
        jobs, loaders = self._jobs, [runner.build.loader for runner in (self._new, self._old)]
        work = [(loader, gate) for gate in sorted(gates) for loader in loaders]
        homes = in_parallel(lambda it: (it[0], it[0].find(it[1])), work, jobs)
        in_parallel(lambda it: it[0].load(it[1]), [(loader, unit) for loader, unit in homes if unit], jobs)
        self._built |= gates

    def _catch_up(self) -> None:
        """With the survey. Variants come from the cheapest case of each kind and shape."""
        routes, variants = self._survey.routes, list[Candidate]()
        for key, old in self._pending.items():
            if routes.get(key, old.route) is not old.route:
                self._pending[key] = dataclasses.replace(old, route=routes[key])
        own = [it for it in self._pending.values() if self._derives and not (it.case.rule or it.case.is_huge)]
        reaching = [it for it in own if it.route.reaches_the_change]
        for origin in sorted(reaching or own, key=lambda it: (it.cost, it.case.number)):
            if (sort := (origin.kind, frozenset(origin.route.shapes))) not in self._origins:
                self._origins.add(sort)
                for case in (it for it in derived(origin.case, self._settings) if it.name not in self._names):
                    self._names.add(case.name)
                    variants.append(dataclasses.replace(origin, case=case))
        self._survey.add([it.case for it in variants])
        for variant in variants:
            route = routes.get(variant.case.key, Route())
            # One that launches nothing where its origin does is a shape that the operation does not allow.
            is_idle = variant.route.symbols and not route.symbols
            if route.reaches_the_change or not (variant.route.reaches_the_change or is_idle):
                self._pending[variant.case.key] = dataclasses.replace(variant, route=route)
