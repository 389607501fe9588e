"""What the probes of the automatic witness printed, and what that says of each changed line."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from patchforge.build.builder import Built
from patchforge.formats.text import Unreadable
from patchforge.measure.changes import RAN, Change, in_runs
from patchforge.results.payloads import ChangedLines, Execution, LineState

_MARK = re.compile(r"\[patchforge-probe (\d+)\]")
# As in witness.h. Probes print only once until a report, so without one they cannot tell tests apart.
_REPORTED, _COMPUTING, _CLOCK = 0, 3, 4
# Stands for the test where that is not known.
ANY_TEST = ""


@dataclass(frozen=True)
class WatchedLine:
    """A changed line, with the numbers of its probes."""

    patch: str
    change: Change
    # The one at the line, and those in code that names it or whose machine code it changes.
    own: int | None
    using: frozenset[int]
    # Those that must have printed for the silence of the others to mean anything, and what it then means.
    needs: frozenset[int]
    silence: LineState
    # A new condition, whose running says nothing of the lines that it guards.
    is_a_guard: bool = False

    def is_among(self, probes: Iterable[int]) -> bool:
        return not {self.own, *self.using}.isdisjoint(probes)


@dataclass(frozen=True)
class Sightings:
    """The probes that printed in each test."""

    by_test: Mapping[str, frozenset[int]] = field(default_factory=dict)
    # Why the probes that stayed silent prove nothing, if so.
    problem: str | None = None
    # Those that printed at any time, also where that shows nothing: outside the tests' work, or in a failing case.
    anywhere: frozenset[int] = frozenset()

    @staticmethod
    def in_output(printed: str, tests_in: Callable[[str], Sequence[str]] | None) -> "Sightings":
        """A mark belongs to the next result. `tests_in` reads those, and is None if they come in no such order."""
        everything = frozenset(map(int, _MARK.findall(printed)))
        found, pending, count = defaultdict[str, frozenset[int]](frozenset), set[int](), 0
        if tests_in and _REPORTED in everything:
            window = _Window(everything)
            for line in printed.splitlines():
                pending.update(filter(window.admits, map(int, _MARK.findall(line))))
                with suppress(Unreadable):
                    names = tests_in(without_marks(line))
                    found.update({name: found[name] | pending for name in names})
                    pending, count = set() if names else pending, count + len(names)
            with suppress(Unreadable):
                # A line by itself may not give the whole name.
                if (whole := tests_in(without_marks(printed))) and len(whole) == count and len({*whole}) == len(found):
                    return Sightings(dict(zip(dict.fromkeys(whole), found.values(), strict=True)), None, everything)
        return Sightings({ANY_TEST: everything}, None, everything)

    @staticmethod
    def joined(parts: Iterable["Sightings"], name_of: Callable[[str], str] = str) -> "Sightings":
        found, problem, anywhere = defaultdict[str, frozenset[int]](frozenset), None, frozenset[int]()
        for part in parts:
            problem, anywhere = problem or part.problem, anywhere | part.anywhere
            for test, probes in part.by_test.items():
                found[name_of(test)] |= probes
        return Sightings(dict(found), problem, anywhere)


class _Window:
    """Follows a program's marks. What counts is what a benchmark times, or else what runs during a computation."""

    def __init__(self, printed: frozenset[int]) -> None:
        self._opener = next((it for it in (_CLOCK, _COMPUTING) if it in printed), None)
        self._is_open = self._opener is None

    def admits(self, probe: int) -> bool:
        if probe == self._opener:
            self._is_open = probe == _COMPUTING or not self._is_open
        elif probe == _REPORTED and self._opener == _COMPUTING:
            self._is_open = False
        return self._is_open


@dataclass(frozen=True)
class Probes:
    """An arm's automatic witness."""

    patches: tuple[str, ...]
    lines: tuple[WatchedLine, ...]
    # None if no line has a probe, or with a `problem`.
    built: Built | None = None
    problem: str | None = None

    def executions(self, seen: Sightings) -> dict[str, Execution]:
        states = defaultdict(set)
        for line, state in self._states(seen):
            states[line.patch].add("not-run" if state in RAN and line not in self._telling else state)
        unseen = {name: Execution.UNKNOWN if "unknown" in states[name] else Execution.NOT_RUN for name in self.patches}
        return unseen | {name: Execution.SEEN for name in self.patches if states[name].intersection(RAN)}

    def changed_lines(self, seen: Sightings) -> tuple[ChangedLines, ...]:
        return in_runs(
            (line.change, state, tuple(test for test, it in seen.by_test.items() if test and line.is_among(it)))
            for line, state in self._states(seen)
        )

    def idle_tests(self, seen: Sightings) -> list[str]:
        return [
            test for test, it in seen.by_test.items() if test and not any(one.is_among(it) for one in self._telling)
        ]

    def ran_unjudged(self, seen: Sightings) -> bool:
        return any(line.is_among(seen.anywhere) for line in self._telling)

    @cached_property
    def _telling(self) -> set[WatchedLine]:
        with_more = {line.patch for line in self.lines if not line.is_a_guard and (line.own or line.using)}
        return {line for line in self.lines if not (line.is_a_guard and line.patch in with_more)}

    def _states(self, seen: Sightings) -> Iterable[tuple[WatchedLine, LineState]]:
        printed = frozenset[int]().union(*seen.by_test.values())
        for line in self.lines:
            if line.is_among(printed):
                yield line, "ran" if line.own in printed else "used"
            elif line.is_among(seen.anywhere) or (
                line.silence == "not-run" and (seen.problem or not line.needs <= seen.anywhere)
            ):
                yield line, "unknown"
            else:
                yield line, line.silence


def without_marks(printed: str) -> str:
    return _MARK.sub("", printed)
