"""Hold each case against the baseline's, so that an old fault neither fails a patch nor hides a new one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from patchforge.cases.listed import Listed
from patchforge.emulator.code import Code
from patchforge.emulator.faults import LOCKSTEP_KINDS, FaultReport, is_same_fault, lies_untouched_in
from patchforge.emulator.runner import ORDERS, CaseRun, Mode
from patchforge.measure.changes import Difference
from patchforge.results.model import Case, Outcome
from patchforge.results.payloads import Fault

Attempts = Mapping[Mode, Mapping[str, CaseRun]]
_Seen = list[tuple[str, FaultReport]]
# Unusual inputs excuse an error only as far as the baseline has one too, or other rounding could make it.
_ROUNDING_ERROR, _TIMES_THE_BASELINES = 1e-3, 10


@dataclass
class CaseComparison:
    """The patched arm's cases, and its faults with the name of the case of each."""

    cases: list[Case] = field(default_factory=list)
    new_failures: list[str] = field(default_factory=list)
    lockstep_failures: list[str] = field(default_factory=list)
    new: _Seen = field(default_factory=list)
    upstream: _Seen = field(default_factory=list)
    lockstep: _Seen = field(default_factory=list)


def attempts_of(attempts: Attempts, case: Listed) -> list[CaseRun]:
    """In each thread order, unless it never came so far."""
    support = attempts["support"].get(case.key)
    if support and support.outcome != "passed":
        return [support]
    ran = [attempts[order][case.key] for order in ORDERS if case.key in attempts[order]]
    return ran if len(ran) == len(ORDERS) or any(item.outcome == "failed" for item in ran) else []


def case_of(case: Listed, attempts: Sequence[CaseRun], arm: str, new: Sequence[FaultReport] = ()) -> Case:
    failed = [item for item in attempts if item.outcome == "failed"]
    outcome: Outcome = "failed" if failed or new else attempts[0].outcome
    # An old race is not the cause, since the case failed with its waves in step too.
    causes = new or [it for item in failed for it in item.faults if it.kind not in (*LOCKSTEP_KINDS, "race")]
    details = [
        *(f"{it.kind} at {it.places[0]}" if it.places else it.kind for it in causes[:1]),
        *(item.detail for item in failed[:1]),
    ]
    details += ["in one thread order only"] * (0 < len(failed) < len(attempts))
    return Case(case.name, outcome, "; ".join(filter(None, details)), arm)


def compare(
    cases: Sequence[Listed],
    before: Attempts,
    after: Attempts,
    difference: Difference,
    arm: str,
    detours: Mapping[str, Collection[str]],
) -> CaseComparison:
    """`detours` has, by a case's key, the kernels that only the patched arm launches for it."""
    found = CaseComparison()
    anywhere = {it for order in ORDERS for attempt in before[order].values() for it in attempt.faults}
    for case in cases:
        old, now = attempts_of(before, case), attempts_of(after, case)
        if not now:
            continue
        now = [_held_to(old, it) for it in now]
        # A case that the baseline could not run is held against all that it did.
        has_run = any(item.outcome != "unsupported" for item in old)
        known = {it for item in old for it in item.faults} if has_run else anywhere
        faults, new = dict.fromkeys(it for item in now for it in item.faults), []
        for sighting in faults:
            # So is a kernel of the upstream's that the baseline uses only for other cases.
            is_borrowed = lies_untouched_in(difference, sighting, detours.get(case.key, ()))
            is_old = any(is_same_fault(difference, sighting, other) for other in (anywhere if is_borrowed else known))
            if sighting.kind in LOCKSTEP_KINDS:
                found.lockstep += [(case.name, sighting)] * (not is_old and sighting.kind == "lockstep")
            else:
                (found.upstream if is_old else found.new).append((case.name, sighting))
                new += [sighting] * (not is_old)
        found.cases.append(case_of(case, now, arm, new))
        had_failed = [item.outcome == "failed" for item in old] + [False] * len(ORDERS)
        is_worse = any(item.outcome == "failed" and not failed for item, failed in zip(now, had_failed, strict=False))
        if new or is_worse:
            found.new_failures.append(case.name)
            if any(it.kind in LOCKSTEP_KINDS for it in faults) and all(it.kind == "hang" for it in new):
                found.lockstep_failures.append(case.name)
    return found


def _held_to(old: Sequence[CaseRun], attempt: CaseRun) -> CaseRun:
    if not old or any(it.outcome != "passed" for it in (*old, attempt)):
        return attempt
    usual = max(it.excused_error for it in old)
    if attempt.excused_error <= max(_ROUNDING_ERROR, _TIMES_THE_BASELINES * usual):
        return attempt
    detail = f"its relative mean squared error is {attempt.excused_error:.2g}, and the baseline's {usual:.2g}"
    return replace(attempt, outcome="failed", detail=detail)


def faults_of(seen: _Seen, code: Code) -> tuple[Fault, ...]:
    """One for each kind and place, the most frequent first."""
    groups: dict[object, _Seen] = defaultdict(list)
    for name, sighting in seen:
        groups[sighting.kind, frozenset((*sighting.places[:1], sighting.other))].append((name, sighting))
    faults = []
    for group in groups.values():
        name, first = group[0]
        line = "".join(code.text(file).split("\n")[line - 1].strip() for file, line in first.places[:1])
        places, count = [*map(str, first.places)] or [""], len({name for name, _ in group})
        faults.append(
            Fault(first.kind, first.detail, places[0], line, tuple(places[1:]), str(first.other or ""), count, name)
        )
    return tuple(sorted(faults, key=lambda fault: (-fault.cases, fault.place)))
