"""Cases beside the upstream's own: its round shapes and tame values hide faults that others show."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from patchforge.emulator.runner import Listed
from patchforge.results.cases import parameters_of, parse
from patchforge.support.errors import BadInput, suggest
from patchforge.workspace.targets import Emulation

# No parameter of a case's own. It says how the inputs are filled.
VALUES = "values"


def varied(case: Listed, changes: Mapping[str, str]) -> Listed:
    """In every arm the same case gives the same variant."""
    own = parameters_of(case.parameters)
    changes = dict(case.changes) | {name: value for name, value in changes.items() if own.get(name) != value}
    spelled = ",".join(f"{name}={value}" for name, value in (own | changes).items())
    return replace(case, parameters=spelled, changes=tuple(changes.items()), repeat=0, origin=case.origin or case.key)


def derived(cases: Sequence[Listed], settings: Emulation, most: int | None) -> list[Listed]:
    """From the smallest case of each kind. `most` is for each operation."""
    smallest: dict[tuple[str, ...], Listed] = {}
    for case in sorted((it for it in cases if not it.is_huge), key=lambda it: (it.size, it.number)):
        smallest.setdefault((case.operation, *re.findall(settings.case_kinds, case.parameters)), case)
    known, found = {case.name for case in cases}, dict[str, dict[str, tuple[int, Listed]]]()
    for case in smallest.values():
        for rank, changes in enumerate(_changes_for(case, settings)):
            if (variant := varied(case, changes)).name not in known:
                found.setdefault(case.operation, {})[variant.name] = rank, variant
    return [case for group in found.values() for case in _each_change_in_turn(list(group.values()))[:most]]


def _changes_for(case: Listed, settings: Emulation) -> Iterator[dict[str, str]]:
    """Those whose parameters it has. For a list, one number takes the place of the first."""
    own = parameters_of(case.parameters) | {VALUES: ""}
    for pattern, variants in settings.variants.items():
        for changes in map(parameters_of, variants if fnmatchcase(case.operation, pattern) else ()):
            if own.keys() >= changes.keys():
                yield {name: _in_place_of(own[name], value) for name, value in changes.items()}


def _in_place_of(old: str, new: str) -> str:
    return re.sub(r"(?<=^\[)\d+", new, old) if old.startswith("[") and new.isdecimal() else new


def _each_change_in_turn(ranked: list[tuple[int, Listed]]) -> list[Listed]:
    turns, ordered = dict[int, int](), []
    for rank, case in sorted(ranked, key=lambda it: random.Random(it[1].key).random()):
        turns[rank] = turns.get(rank, 0) + 1
        ordered.append((turns[rank], rank, case))
    return [case for _, _, case in sorted(ordered, key=lambda it: it[:2])]


def asked_for(spelled: str, cases: Sequence[Listed], sizes: Sequence[str]) -> Listed:
    """The user's own case. What it leaves out is as in the upstream's case that is most like it."""
    operation, parameters = parse("".join(spelled.split()))
    wanted, own = parameters_of(parameters), [case for case in cases if case.operation == operation.upper()]
    if not own:
        raise BadInput(
            f"the tests have no operation '{operation}'. {suggest(operation, {it.operation for it in cases})}"
        )
    if not re.fullmatch(r"\w+\((?:\w+=.+)?\)", "".join(spelled.split())):
        raise BadInput(f"--case {spelled} is not an operation with its parameters. Write it as {own[0].name}.")
    if negative := [name for name in sizes if "-" in wanted.get(name, "")]:
        raise BadInput(f"{negative[0]} is a size, and cannot be {wanted[negative[0]]}. Correct --case.")
    listed = [(parameters_of(case.parameters), case) for case in own]
    fitting = [(has, case) for has, case in listed if has.keys() >= wanted.keys() - {VALUES}]
    if not fitting:
        known = {name for has, _ in listed for name in has}
        unknown = next(iter(wanted.keys() - known - {VALUES}), "all of these together")
        raise BadInput(f"no case of {operation} has the parameter {unknown}. {suggest(unknown, known)}")
    # A number is easier to replace than a type or a mode, on which the other parameters may depend.
    fixed = {(name, value) for name, value in wanted.items() if not re.match(r"[\d\[]", value)}
    _, closest = min(
        fitting, key=lambda it: (-len(fixed & it[0].items()), -(wanted.items() <= it[0].items()), it[1].number)
    )
    return varied(closest, wanted)
