"""Choose cases as test-backend-ops does with -o and -p, and take samples of them."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from patchforge.emulation.runner import Listed
from patchforge.support.errors import BadInput, suggest

_NAME = re.compile(r"[^,(\s]+(?:\([^)]*\))?")


@dataclass(frozen=True)
class Filter:
    """What the arguments after -- ask for."""

    only: str | None = None
    pattern: re.Pattern[str] = re.compile("")

    @staticmethod
    def of(arguments: Sequence[str]) -> "Filter":
        given = dict(zip(arguments[::2], arguments[1::2], strict=False))
        if len(arguments) % 2 or given.keys() - {"-o", "-p"}:
            raise BadInput(
                f"the emulator cannot pass on '{' '.join(arguments)}'. It takes `-p REGEX` for the cases' parameters, "
                "and `-o NAMES`."
            )
        try:
            return Filter(given.get("-o"), re.compile(given.get("-p", "")))
        except re.error as error:
            raise BadInput(f"-p {given['-p']} is not a regular expression: {error}. Correct it.") from error

    def narrowed(self, cases: Iterable[Listed]) -> list[Listed]:
        return [case for case in cases if self.pattern.search(case.parameters)]


def names_in(only: str, cases: Sequence[Listed]) -> list[str]:
    """Each is an operation, or one whole case."""
    names, operations = _NAME.findall(only), sorted({case.operation for case in cases})
    known = {*operations, *(case.name for case in cases)}
    for name in names or [only]:
        if name not in known:
            advice = suggest(name.partition("(")[0], (it.lower() for it in operations))
            advice = re.sub(r"(?<=')\w+(?=')|(?<=: ).*", lambda found: found[0].upper(), advice)
            raise BadInput(f"the tests have no operation or case '{name}'. {advice}")
    return names


def named(cases: Iterable[Listed], names: Iterable[str]) -> list[Listed]:
    wanted = set(names)
    return [case for case in cases if case.operation in wanted or case.name in wanted]


def by_operation(cases: Iterable[Listed]) -> dict[str, list[Listed]]:
    groups: dict[str, list[Listed]] = defaultdict(list)
    for case in cases:
        groups[case.operation].append(case)
    return groups


def sampled(cases: Sequence[Listed], count: int) -> list[Listed]:
    """So many of each operation, always the same ones. The largest tenth comes last, and huge ones only if all are."""
    chosen = []
    for group in by_operation([case for case in cases if not case.is_huge] or cases).values():
        limit = sorted(case.size for case in group)[len(group) * 9 // 10]
        chosen += sorted(group, key=lambda case: (case.size > limit, random.Random(case.key).random()))[:count]
    return sorted(chosen, key=lambda case: case.number)
