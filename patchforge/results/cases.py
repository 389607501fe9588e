"""Test cases across arms: which are the same, and which came out differently."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from patchforge.results.model import Outcome, Result, Sample

# An operation, and its parameters as `a=1,b=[2,3]`.
CaseName = tuple[str, str]


def parse(name: str) -> CaseName:
    operation, _, parameters = name.partition("(")
    return operation, parameters.removesuffix(")")


def parameters_of(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (it.partition("=") for it in _split(text)) if name}


def shortened(sides: Sequence[Collection[CaseName]]) -> dict[CaseName, CaseName]:
    """Each name without the parameters that another side, which has the operation too, does not know."""
    known: dict[str, list[set[str]]] = defaultdict(list)
    for side in sides:
        keys: dict[str, set[str]] = defaultdict(set)
        for operation, parameters in side:
            keys[operation].update(map(_key_of, _split(parameters)))
        for operation, own in keys.items():
            known[operation].append(own)
    shared = {operation: set.intersection(*sets) for operation, sets in known.items()}
    return {
        (operation, parameters): (
            operation,
            ",".join(it for it in _split(parameters) if _key_of(it) in shared[operation]),
        )
        for side in sides
        for operation, parameters in side
    }


def aligned(samples: Sequence[Sample], *others: Collection[CaseName]) -> list[Sample]:
    """Timings of operations under the names that all arms share, unless an arm has several cases of such a name."""
    by_arm: dict[str, set[CaseName]] = defaultdict(set)
    for sample in samples:
        by_arm[sample.arm].add((sample.model, sample.test))
    short = shortened([*by_arm.values(), *others])
    counts = Counter((arm, short[name]) for arm, names in by_arm.items() for name in names)
    ambiguous = {name for (_, name), count in counts.items() if count > 1}
    return [it if (name := short[it.model, it.test]) in ambiguous else replace(it, test=name[1]) for it in samples]


def akin(wanted: Iterable[str], among: Collection[str]) -> set[str]:
    """Those of `wanted` that are also `among` the others, by the parameters that both know."""
    ours, theirs = {name: parse(name) for name in wanted}, list(map(parse, among))
    short = shortened([list(ours.values()), theirs])
    present = {short[name] for name in theirs}
    return {name for name, parsed in ours.items() if short[parsed] in present}


def _split(parameters: str) -> list[str]:
    return re.split(r",(?=\w+=)", parameters)


def _key_of(parameter: str) -> str:
    return parameter.partition("=")[0] if "=" in parameter else ""


@dataclass(frozen=True)
class CaseChanges:
    """Names of cases. One name may stand for several, so they are counted."""

    new_failures: Counter[str]
    shared_failures: Counter[str]
    newly_unsupported: Counter[str]
    missing: Counter[str]
    # A patch may rename cases, which leaves as many as before.
    has_fewer: bool
    fixed: Counter[str]


def case_changes(result: Result, arm: str) -> CaseChanges:
    def named(label: str, *outcomes: Outcome) -> Counter[str]:
        return Counter(case.name for case in result.cases if case.arm == label and case.outcome in outcomes)

    reference = result.run.reference
    ran_before, ran = (named(label, "passed", "failed") for label in (reference, arm))
    failed_before, failed = (named(label, "failed") for label in (reference, arm))
    lost = ran_before - ran
    unsupported = lost & (named(arm, "unsupported") - named(reference, "unsupported"))
    has_fewer = ran.total() + unsupported.total() < ran_before.total()
    fixed = (failed_before - failed) & named(arm, "passed")
    # To refuse a case that failed is a way to mend it.
    given_up = unsupported - (failed_before - failed - fixed)
    return CaseChanges(failed - failed_before, failed & failed_before, given_up, lost - unsupported, has_fewer, fixed)
