"""The order in which cases tell the most about a change: each does something that none before it has done."""

import itertools
import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from patchforge.cases.listed import Listed
from patchforge.cxx.symbols import split_name
from patchforge.emulator.reach import Focus
from patchforge.emulator.survey import Route
from patchforge.results.cases import parameters_of
from patchforge.workspace.targets import Emulation

# In the unit of a case's size: what a thread costs that has no work, and a case that has none.
_THREAD_COST, _CASE_COST = 20, 1e4
_Traits = set[Hashable]


@dataclass(frozen=True)
class Candidate:
    """A case that may run."""

    case: Listed
    route: Route
    settings: Emulation
    focus: Focus
    # Lower comes first: the cases that the change adds, and those that a patch says reach it.
    favour: int = 0

    @cached_property
    def cost(self) -> float:
        return self.case.size + _THREAD_COST * self.route.threads + _CASE_COST

    @cached_property
    def kind(self) -> tuple[str, ...]:
        return (self.case.operation, *re.findall(self.settings.case_kinds, self.case.parameters))

    @cached_property
    def group(self) -> tuple[int, ...]:
        """Code for one type or size often has that in its name, or in a condition above it."""
        values = {f"_{it.partition('=')[2].lower()}_" for it in self.kind[1:] if len(it.partition("=")[2]) > 1}
        nearness = (-sum(value in words for value in values) for words in self.focus.surroundings)
        # Where no launch leads to the change, as in a test of support, the label above it may name the operation.
        is_named = f"_{self.case.operation.lower()}_" in "".join(self.focus.surroundings[:1])
        is_far = not self.route.reaches_the_change
        return (is_far, self.favour, not self.route.is_rerouted, is_far and not is_named, *nearness)

    @cached_property
    def traits(self) -> Sequence[_Traits]:
        """By aspect. The first two are quickly covered, and the others share the time."""
        operation, rule, route = self.case.operation, self.case.rule, self.route
        settings = [it for it in parameters_of(self.case.parameters).items() if it[0] not in self.settings.sizes]
        families = (split_name(gate)[0] for gate in route.gates)
        aspects: list[Iterable[Hashable]] = [
            ((operation, name) for name in ("", *route.templates, *families) if not rule),
            ((operation, template, rule) for template in ("", *route.templates)),
            route.gates,
            route.kernels,
            itertools.product(route.templates, settings),
            ((operation, shape, rule) for shape in route.shapes),
            [(self.kind, rule)],
            ((operation, symbol) for symbol in route.kernels),
        ]
        return [set(aspect) for aspect in aspects]


class Ranked(NamedTuple):
    candidate: Candidate
    has_a_new_trait: bool


_FIRST_ASPECTS, _ASPECTS = 2, 8


def ranked(candidates: Iterable[Candidate], done: Iterable[Candidate], built: Collection[str]) -> Iterator[Ranked]:
    """For each new trait the cheapest case, and then the rest. One whose gates are all `built` is the cheaper."""
    seen: list[_Traits] = [set() for _ in range(_ASPECTS)]

    def note(candidate: Candidate) -> None:
        for known, own in zip(seen, candidate.traits, strict=True):
            known |= own

    for candidate in done:
        note(candidate)

    def place_of(it: Candidate) -> tuple[object, ...]:
        is_closed = bool(it.route.closed_gates)
        return it.group, is_closed, len(it.route.gates.difference(built)), it.cost, it.case.key

    ordered = sorted(candidates, key=place_of)
    for _, side in itertools.groupby(ordered, lambda it: it.group[0]):
        rest = {it.case.key: it for it in side}
        for _, members in itertools.groupby(list(rest.values()), lambda it: it.group):
            for candidate in _with_new_traits(list(members), seen, note):
                yield Ranked(rest.pop(candidate.case.key), True)
        yield from (Ranked(candidate, False) for candidate in rest.values())


def _with_new_traits(
    group: Sequence[Candidate], seen: Sequence[_Traits], note: Callable[[Candidate], None]
) -> Iterator[Candidate]:
    def new_in(aspect: int) -> Iterator[Candidate]:
        for candidate in group:
            if not candidate.traits[aspect] <= seen[aspect]:
                note(candidate)
                yield candidate

    for aspect in range(_FIRST_ASPECTS):
        yield from new_in(aspect)
    spent = {new_in(aspect): 0.0 for aspect in range(_FIRST_ASPECTS, _ASPECTS)}
    while spent:
        turn = min(spent, key=spent.__getitem__)
        if candidate := next(turn, None):
            spent[turn] += candidate.cost
            yield candidate
        else:
            del spent[turn]
