"""How the arms' test cases fared against the reference's."""

from collections import Counter
from dataclasses import dataclass

from patchforge.results.model import Outcome, Result


@dataclass(frozen=True)
class CaseChanges:
    """Names of cases. One name may stand for several, so they are counted."""

    new_failures: Counter[str]
    shared_failures: Counter[str]
    newly_unsupported: Counter[str]
    missing: Counter[str]
    # A patch may rename cases, which leaves as many as before.
    has_fewer: bool


def case_changes(result: Result, arm: str) -> CaseChanges:
    def named(label: str, *outcomes: Outcome) -> Counter[str]:
        return Counter(case.name for case in result.cases if case.arm == label and case.outcome in outcomes)

    reference = result.run.reference
    ran_before, ran = (named(label, "passed", "failed") for label in (reference, arm))
    failed_before, failed = (named(label, "failed") for label in (reference, arm))
    lost = ran_before - ran
    unsupported = lost & (named(arm, "unsupported") - named(reference, "unsupported"))
    has_fewer = ran.total() + unsupported.total() < ran_before.total()
    return CaseChanges(failed - failed_before, failed & failed_before, unsupported, lost - unsupported, has_fewer)
