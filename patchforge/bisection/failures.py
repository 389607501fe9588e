"""Judge commits by the upstream's tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from patchforge.bisection.search import Confirmation, Untriable
from patchforge.results.case_names import akin
from patchforge.support.errors import listed

# What the search follows when the bad end does not get through its tests.
CRASH = "the tests do not finish"
# A case that fails only now and then should not convict a commit.
_CONFIRMING_RUNS = 3


@dataclass(frozen=True)
class Outcomes:
    """One run of the tests at one commit."""

    passed: frozenset[str]
    failed: frozenset[str]
    # Why the run proves nothing, whatever its cases say.
    problem: str | None
    crashed: bool


def symptom_of(good: Outcomes, bad: Outcomes) -> tuple[str, ...]:
    """Cases that the good end lacks count only if no other shows the fault, since they lead to whoever added them."""
    new = bad.failed - akin(bad.failed, good.failed)
    broken = akin(new, good.passed)
    return (CRASH,) if bad.crashed and not broken else tuple(sorted(broken or new))


@dataclass(frozen=True)
class FailureJudge:
    run: Callable[[str], Outcomes]
    symptom: Sequence[str]
    # Whether the good end has those cases.
    is_old: bool

    def is_bad(self, commit: str) -> tuple[bool, str]:
        outcomes = self.run(commit)
        if failed := sorted(akin(self.symptom, outcomes.failed)):
            return True, f"{listed(failed, 1)} fails"
        if outcomes.crashed and CRASH in self.symptom:
            return True, outcomes.problem or CRASH
        if outcomes.problem:
            raise Untriable(outcomes.problem)
        if CRASH in self.symptom or akin(self.symptom, outcomes.passed):
            return False, f"{len(outcomes.passed)} cases pass"
        if self.is_old:
            raise Untriable("it does not run the cases that fail")
        return False, "it does not have the cases yet"

    def confirm(self, before: str, after: str) -> Confirmation | None:
        for _ in range(_CONFIRMING_RUNS):
            (was_bad, earlier), (is_bad, why) = self.is_bad(before), self.is_bad(after)
            if was_bad or not is_bad:
                return None
        return Confirmation(f"in {_CONFIRMING_RUNS} runs of each, {why}, and before it {earlier}")
