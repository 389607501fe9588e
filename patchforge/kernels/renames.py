"""Which old instance of a kernel a new one stands for, when a change adds or removes parameters."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from patchforge.cxx.symbols import short_name, split_name

_MOST_ADDED = 3
_Instances = dict[str, tuple[str, ...]]


def former_names(added: Iterable[str], gone: Iterable[str]) -> dict[str, set[str]]:
    """Several for a name, where the arguments do not tell."""
    old, found = _by_function(gone), defaultdict(set)
    for function, new in _by_function(added).items():
        ways = [_matches(new, old[function], places) for places in _places(new, old[function])]
        # All instances gain their parameters in the same places, so the right ones explain the most old instances.
        most = max((len({was for _, was in way}) for way in ways), default=0)
        for way in (way for way in ways if len({was for _, was in way}) == most):
            for now, was in way:
                found[now].add(was)
    return dict(found)


def _by_function(names: Iterable[str]) -> dict[str, _Instances]:
    """An overloaded kernel's name has the types of its parameters too."""
    found: dict[str, _Instances] = defaultdict(dict)
    for name in names:
        function, arguments = split_name(name)
        parameters = name.partition(f"{short_name(name)}(")[2].removesuffix(")")
        found[function][name] = (*arguments, *filter(None, parameters.split(", ")))
    return found


def _places(*sides: _Instances) -> Iterable[tuple[int, ...]]:
    """Every choice of a few positions among the arguments."""
    longest = max((len(arguments) for side in sides for arguments in side.values()), default=0)
    return (it for count in range(_MOST_ADDED + 1) for it in itertools.combinations(range(longest), count))


def _matches(new: _Instances, old: _Instances, places: tuple[int, ...]) -> set[tuple[str, str]]:
    """The pairs of a new and an old name that are equal once one of them lacks the arguments in these places."""

    def shortened(longer: _Instances, shorter: _Instances) -> Iterable[tuple[str, str]]:
        names = {arguments: name for name, arguments in shorter.items()}
        for name, arguments in longer.items():
            rest = tuple(it for at, it in enumerate(arguments) if at not in places)
            if rest in names and len(arguments) == len(rest) + len(places):
                yield name, names[rest]

    return {*shortened(new, old), *((now, was) for was, now in shortened(old, new))}
