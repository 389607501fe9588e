"""Which kernels each case launches, from dry runs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from patchforge.cases.listed import Listed
from patchforge.cxx.symbols import short_name, split_name
from patchforge.emulator.reach import Focus
from patchforge.emulator.runner import Job, Launches, Runner
from patchforge.support.process import in_parallel


@dataclass(frozen=True)
class Route:
    """What is known of one case's way through the GPU code."""

    # The kernel instances that may hold the change, and such functions as have not been looked behind. Else all.
    symbols: frozenset[str] = frozenset()
    reaches_the_change: bool = False
    # The baseline launches other kernels for it, or other grids.
    is_rerouted: bool = False
    # A function of each further unit that it needs, and those of them that have not been looked behind.
    gates: frozenset[str] = frozenset()
    closed_gates: frozenset[str] = frozenset()
    threads: int = 0

    @cached_property
    def kernels(self) -> frozenset[str]:
        return self.symbols - self.gates

    @cached_property
    def templates(self) -> set[str]:
        return {split_name(symbol)[0] for symbol in self.kernels}

    @cached_property
    def shapes(self) -> set[str]:
        """The instances without their enumerators, which mostly stand for a type."""
        return set(map(_shape_of, self.kernels))


@cache
def _shape_of(symbol: str) -> str:
    return re.sub(r"\(\w+\)\d+", "", short_name(symbol))


class Survey:
    """Of the patched arm. `routes` are by a case's key."""

    def __init__(self, old: Runner, new: Runner, focus: Focus) -> None:
        self._old, self._new, self._focus = old, new, focus
        self._cases, self.routes = dict[str, Listed](), dict[str, Route]()
        self._opened: set[str] = set()

    def look_at(self, jobs: Sequence[Job]) -> None:
        """A huge case would take long even so."""
        jobs = [Job([it for it in job.cases if not it.is_huge], "dry", job.profiles) for job in jobs]
        self._new.run(jobs)
        cases = [case for job in jobs for case in job.cases]
        if self._focus.has_host_code:
            self._look_in_the_baseline(self._old.counterparts(cases))
        for case in cases:
            self._cases[case.key], self.routes[case.key] = case, self._route_of(case)

    def add(self, cases: Sequence[Listed]) -> None:
        self.look_at([Job([case for case in cases if case.key not in self.routes], "dry", self._new.scratch)])

    def open(self, gates: Collection[str]) -> None:
        """Looks behind them, and behind the other functions of their units."""
        loader, runners = self._new.build.loader, (self._new, self._old)[: 1 + self._focus.has_host_code]
        work = [(runner.build.loader, gate) for gate in sorted(gates) for runner in runners]
        in_parallel(lambda it: it[0].find(it[1]), work, self._new.build.setup.jobs)
        closed = {gate for route in self.routes.values() for gate in route.closed_gates}
        opened = {gate for gate in closed if gate in gates or loader.defines(gate)}
        self._opened |= opened
        stale = [self._cases[key] for key, route in self.routes.items() if route.closed_gates & opened]
        self.look_at([Job(stale, "dry", self._new.scratch)])

    def detours(self, cases: Sequence[Listed]) -> dict[str, set[str]]:
        """The kernels that only the patched arm launches for each. Both arms have run them, so no gate hides any."""
        for runner in (self._old, self._new):
            runner.run([Job(runner.counterparts(cases), "dry", self._new.scratch)])

        def launched(runner: Runner, case: Listed) -> set[str]:
            return {split_name(symbol)[0] for symbol in runner.launches[case.key].kernels}

        seen = [case for case in cases if case.key in self._old.launches and case.key in self._new.launches]
        return {case.key: own for case in seen if (own := launched(self._new, case) - launched(self._old, case))}

    def _look_in_the_baseline(self, cases: Sequence[Listed]) -> None:
        """As far as in the patched arm."""
        old, asked = self._old, set[str]()
        while cases:
            old.run([Job(cases, "dry", self._new.scratch)])
            lacking = {it.key: old.launches.get(it.key, Launches()).functions for it in cases}
            wanted = set(filter(self._new.build.loader.defines, set[str]().union(*lacking.values()))) - asked
            in_parallel(old.build.loader.find, sorted(wanted), old.build.setup.jobs)
            cases, asked = [case for case in cases if lacking[case.key] & wanted], asked | wanted

    def _route_of(self, case: Listed) -> Route:
        found = self._new.launches.get(case.key, Launches())
        symbols = found.kernels | found.functions
        own = frozenset(it for it in symbols if split_name(it)[0] in self._focus.names)
        before = self._old.launches.get(case.key, found)
        # The baseline's real runs may have opened a gate that is still closed here.
        is_rerouted = before != found and not any(map(self._old.build.loader.defines, found.functions))
        gates = self.routes.get(case.key, Route()).gates | found.functions
        # Changed host code may lie on the way and name no kernel.
        is_on_the_way = self._focus.has_host_code and any(split_name(it)[0] in self._focus.names for it in gates)
        reaches, closed = bool(own) or is_rerouted or is_on_the_way, found.functions - self._opened
        return Route(own or symbols, reaches, is_rerouted, gates, closed, found.threads)
