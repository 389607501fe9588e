"""Make a failing case as small as it gets, and spell it as the upstream's tests would."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from patchforge.cases.listed import Listed
from patchforge.cases.variants import VALUES, varied
from patchforge.cxx.source import Source
from patchforge.results.cases import parameters_of

_SECONDS = 20


def shrunk(case: Listed, sizes: Sequence[str], failing: Callable[[list[Listed]], list[Listed]]) -> Listed:
    """`failing` picks those that only the patched arm fails, in their order."""
    deadline, has_shrunk = time.monotonic() + _SECONDS, True
    while has_shrunk:
        has_shrunk = False
        numbers = [(name, at) for name in sizes for at in range(len(_numbers(case, name)))]
        for name, at in sorted(numbers, key=lambda it: -_numbers(case, it[0])[it[1]]):
            if time.monotonic() < deadline and (found := failing(list(_smaller(case, name, at)))):
                case, has_shrunk = found[0], True
    return case


def _numbers(case: Listed, name: str) -> list[int]:
    value = parameters_of(case.parameters).get(name, "")
    return list(map(int, re.findall(r"\d+", value))) if re.fullmatch(r"[\d,\[\]]+", value) else []


def _smaller(case: Listed, name: str, at: int) -> Iterator[Listed]:
    """A fault often needs an odd size, or a multiple of a block's, so both are tried."""
    numbers, form = _numbers(case, name), "[{}]" if parameters_of(case.parameters)[name].startswith("[") else "{}"
    old = numbers[at]
    for new in sorted(it for it in {1, 2, 3, old // 8, old // 8 | 1, old // 2, old // 2 | 1} if 0 < it < old):
        yield varied(case, {name: form.format(",".join(map(str, (*numbers[:at], new, *numbers[at + 1 :]))))})


def constructor_arguments(case: Listed, texts: Iterable[str]) -> list[tuple[str, str]] | None:
    """The type and value of each, or with no type its default. None if the constructor does not take this case."""
    given = parameters_of(case.parameters)
    for text in texts if case.maker and VALUES not in given else ():
        for function in Source(text).functions(case.maker):
            listed = re.split(r",(?![^<{(]*[>})])", text[function.parameters.start + 1 : function.parameters.end - 1])
            parts = [re.fullmatch(r"\s*(.*?)\s*\b(\w+)\s*(?:=\s*(.*?)\s*)?", it, re.DOTALL) for it in listed]
            known = [it for it in parts if it and (it[2] in given or it[3])]
            if len(known) == len(parts) and {it[2] for it in known} >= dict(case.changes).keys():
                return [(it[1], given[it[2]]) if it[2] in given else ("", it[3]) for it in known]
    return None
