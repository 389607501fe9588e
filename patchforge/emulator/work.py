"""Which of the upstream's cases the user asks the emulator for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from patchforge.cases.listed import Listed
from patchforge.cases.own import NO_OWN_CASES, OwnCases
from patchforge.support.errors import BadInput, suggest

DEFAULT_BUDGET_S = 60.0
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


@dataclass(frozen=True)
class Work:
    """Which cases to run. Without `only`, the patches' operations, or else those that reach the changed lines."""

    timeout: float
    only: str | None = None
    arguments: tuple[str, ...] = ()
    # At most so many cases of each operation.
    sample: int | None = None
    # With no sample, the seconds after which no more cases start.
    budget: float = DEFAULT_BUDGET_S
    # In the place of all others.
    own: OwnCases = NO_OWN_CASES
    # All those that the change adds, and no others.
    only_new_cases: bool = False
    shrinks: bool = True
    mutates: bool = False

    @property
    def spelled(self) -> tuple[str, ...]:
        only, sample = ("-o", self.only) if self.only else (), ("--sample", str(self.sample)) if self.sample else ()
        return (
            *only,
            *sample,
            *[f"--budget={self.budget:g}"] * (self.budget != DEFAULT_BUDGET_S),
            *self.own.spelled,
            *["--mutate"] * self.mutates,
            *(("--", *self.arguments) if self.arguments else ()),
        )
