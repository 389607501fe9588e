"""Cases beside the upstream's own: its round shapes and tame values hide faults that others show."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from patchforge.cases.listed import Listed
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


def derived(case: Listed, settings: Emulation) -> Iterator[Listed]:
    """By each rule whose parameters it has. For a list, one number takes the place of the first."""
    own = parameters_of(case.parameters) | {VALUES: ""}
    for pattern, rules in settings.variants.items():
        for rule in rules if fnmatchcase(case.operation, pattern) else ():
            if own.keys() >= (changes := parameters_of(rule)).keys():
                changes = {name: _in_place_of(own[name], value) for name, value in changes.items()}
                yield replace(varied(case, changes), rule=rule)


def _in_place_of(old: str, new: str) -> str:
    return re.sub(r"(?<=^\[)\d+", new, old) if old.startswith("[") and new.isdecimal() else new


def asked_for(spelled: str, cases: Sequence[Listed], sizes: Sequence[str]) -> Listed:
    """The user's own case. What it leaves out is as in the most usual of the upstream's cases that are like it."""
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
    usual = Counter(item for has, _ in listed for item in has.items() if item[0] not in wanted)
    _, closest = max(fitting, key=lambda it: (len(fixed & it[0].items()), sum(usual[item] for item in it[0].items())))
    return varied(closest, wanted)
