"""The upstream's own tests, on every arm."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.formats.logs import suite_reader
from patchforge.formats.records import SuiteLog
from patchforge.formats.text import Unreadable
from patchforge.measure import witness
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call, log_path
from patchforge.measure.preparing import Experiment
from patchforge.measure.recipes import recipe_of
from patchforge.patching.catalog import Patch
from patchforge.results.cases import case_changes
from patchforge.results.model import Result, Run
from patchforge.results.payloads import Suite, Tests
from patchforge.results.store import Store
from patchforge.support.process import Finished
from patchforge.support.progress import say

DEFAULT_TIMEOUT_S = 3600.0
# From here up, a shell reports a program that it could not start, or that a signal ended.
_SHELL_STATUSES = 126


@dataclass(frozen=True)
class SuiteRun:
    """One arm's run of the tests, and why it proves nothing, if so."""

    finished: Finished
    log: SuiteLog
    problem: str | None
    path: Path


def run_tests(built_arms: BuiltArms, store: Store, arguments: Sequence[str], only: str | None, timeout: float) -> Run:
    """With no `only`, the operations that the patches name. The cases are stored, and the run is left to finish."""
    program = built_arms.experiment.checkout.part(built_arms.experiment.checkout.layout.test, "tests")
    repeat = built_arms.repeating("test", *(("-o", only) if only else ()), arguments=arguments)
    only = only or operations_of(built_arms.experiment)
    call = Call(program, arguments, {"only": only}, timeout=timeout)
    run = built_arms.new_run(Tests(), [call])
    run = replace(run, repeat=repeat, recipe=recipe_of(built_arms, dict.fromkeys(run.arms, (call,))))
    call = dataclasses.replace(call, environment={witness.VARIABLE: "launch"})
    attempts: dict[str, SuiteRun] = {}
    # The reference comes last, so that a patch's failure is seen soonest.
    for arm in reversed(built_arms.arms):
        if twin := next((label for label in attempts if arm.behaves_as(built_arms.labelled(label))), None):
            say("both arms built to the same binaries, so one run serves for both")
            attempts[arm.label] = attempts[twin]
        else:
            say(f"testing the {arm.label} arm")
            attempts[arm.label] = attempt(built_arms, arm, call, log_path(run, arm.label))
        store.save(run, cases=[replace(case, arm=arm.label) for case in attempts[arm.label].log.cases])

    printed = attempts[built_arms.candidate.label].finished.stderr
    tests = compared(store.get(run.id), {label: _suite(attempts[label], attempts[run.reference]) for label in run.arms})
    details = replace(tests, witness=witness.counts_in(printed), only=only, arguments=tuple(arguments))
    return witness.evidence_of_each(built_arms, printed).recorded_in(replace(run, details=details))


def compared(result: Result, suites: dict[str, Suite]) -> Tests:
    changes = [case_changes(result, label) for label in result.run.candidates]
    return Tests(
        suites=suites,
        new_failures=tuple(sorted({name for item in changes for name in item.new_failures})),
        shared_failures=tuple(sorted({name for item in changes for name in item.shared_failures})),
        newly_unsupported=tuple(sorted({name for item in changes for name in item.newly_unsupported})),
        missing_cases=tuple(sorted({name for item in changes for name in item.missing})),
    )


def operations_of(experiment: Experiment) -> str | None:
    """One patch that names none may touch any."""
    named = [operations_named_by(patch, experiment) for patch in experiment.patches]
    return ",".join(dict.fromkeys(name for names in named for name in names)) if named and all(named) else None


def operations_named_by(patch: Patch, experiment: Experiment) -> list[str]:
    """Under every name that they have had."""
    test = experiment.checkout.layout.test
    return [name for own in patch.manifest.operations for name in (test.names_of(own) if test else (own,))]


def attempt(built_arms: BuiltArms, arm: BuiltArm, call: Call, path: Path) -> SuiteRun:
    read = suite_reader(call.program.reader)
    finished = arm.run(call, path)
    try:
        log = read(finished.stdout + "\n" + finished.stderr if call.program.reads_stderr else finished.stdout)
        problem = log.problem
    except Unreadable as error:
        log, problem = SuiteLog((), finished=False), f"its output cannot be read ({error})"
    # Failed cases explain an ordinary exit status, but no crash and no time-out.
    is_explained = log.count("failed") and not finished.timed_out and 0 < finished.status < _SHELL_STATUSES
    if not finished.ok and (problem or not is_explained):
        problem = _ending(finished)
    if problem:
        built_arms.blame_the_machine(arm, call, finished, path)
    return SuiteRun(finished, log, problem, path)


def _suite(tried: SuiteRun, reference: SuiteRun) -> Suite:
    problem, log = tried.problem, tried.log
    same_count = not reference.problem and log.count("failed") == reference.log.count("failed")
    if not problem and same_count and tried.finished.status not in (0, reference.finished.status):
        problem = f"{_ending(tried.finished)} (the reference: status {reference.finished.status})"
    return Suite(log.count("passed"), log.count("failed"), log.count("unsupported"), problem, str(tried.path))


def _ending(finished: Finished) -> str:
    lines = [line for line in finished.stderr.splitlines() if line.strip() and not witness.counts_in(line)]
    return f"it {finished.ending}" + (f": {lines[-1].strip()[:200]}" if lines else "")
