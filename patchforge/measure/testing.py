"""The upstream's own tests, on every arm."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.build.builder import BuildFailed
from patchforge.cases.own import NO_OWN_CASES, OwnCases
from patchforge.formats.logs import suite_reader
from patchforge.formats.records import SuiteLog
from patchforge.formats.text import Unreadable, is_fatal
from patchforge.measure import witness
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call, log_path
from patchforge.measure.own_cases import selecting
from patchforge.measure.preparing import Experiment
from patchforge.measure.recipes import recipe_of
from patchforge.measure.sightings import Sightings
from patchforge.patching.catalog import Patch
from patchforge.results.cases import case_changes, parse
from patchforge.results.model import Result, Run
from patchforge.results.payloads import Suite, Tests
from patchforge.results.store import Store
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.sources import joined

DEFAULT_TIMEOUT_S = 3600.0
# From here up, a shell reports a program that it could not start, or that a signal ended.
_SHELL_STATUSES = 126
_TRIED_FOR_A_CRASH = 8


@dataclass(frozen=True)
class SuiteRun:
    """One arm's run of the tests, and why it proves nothing, if so."""

    finished: Finished
    log: SuiteLog
    problem: str | None
    path: Path


def run_tests(
    built_arms: BuiltArms,
    store: Store,
    arguments: Sequence[str],
    only: str | None,
    timeout: float,
    own: OwnCases = NO_OWN_CASES,
) -> Run:
    """With no `only`, the operations that the patches name, or else those that their files concern.

    The cases are stored, and the run is left to finish.
    """
    program = built_arms.experiment.checkout.part(built_arms.experiment.checkout.layout.test, "tests")
    repeat = built_arms.repeating("test", *(("-o", only) if only else own.spelled), arguments=arguments)
    changed = built_arms.candidate.prepared.plain_sources.differing_from(built_arms.reference.prepared.plain_sources)
    only = only or operations_of(built_arms.experiment) or program.concerned_by(changed)
    only, variables = selecting(own, built_arms) if own else (only, {})
    call = Call(program, arguments, {"only": only}, variables, timeout)
    run = built_arms.new_run(Tests(has_own_cases=bool(own)), [call])
    run = replace(run, repeat=repeat, recipe=None if own else recipe_of(built_arms, dict.fromkeys(run.arms, (call,))))
    call = dataclasses.replace(call, environment=variables | {witness.VARIABLE: "launch"})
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

    printed = (tried := attempts[built_arms.candidate.label]).finished.stderr
    tests = compared(store.get(run.id), {label: _suite(attempts[label], attempts[run.reference]) for label in run.arms})
    tests = replace(
        tests, fixed=tuple(sorted(_fixed_cases(built_arms, call, attempts, log_path(run, "before-the-fix"))))
    )
    seen = _sightings(built_arms.candidate, call, tests, tried.finished.status, log_path(run, "probed"))
    lines = witness.changed_lines_of(built_arms.candidate, seen)
    details = replace(tests, witness=witness.counts_in(printed), only=only, arguments=tuple(arguments), lines=lines)
    details = replace(details, has_own_cases=bool(own))
    return witness.evidence_of_each(built_arms, printed, seen).recorded_in(replace(run, details=details))


def _fixed_cases(built_arms: BuiltArms, call: Call, attempts: Mapping[str, SuiteRun], log: Path) -> set[str]:
    """Those that pass with the patch, and fail or crash without it under the same tests."""
    reference, candidate = built_arms.reference, built_arms.candidate
    passing = [case.name for case in attempts[candidate.label].log.cases if case.outcome == "passed"]
    before = attempts[reference.label]
    passed_before = {case.name for case in before.log.cases if case.outcome != "failed"}
    # A patch with a witness of its own is spared another build, unless something failed.
    if passed_before.issuperset(passing) or not (candidate.probes or before.problem or before.log.count("failed")):
        return set()
    if (unfixed := _with_the_patchs_tests(built_arms)) is None:
        return set()
    if unfixed is not reference:
        say("running the patch's tests without the rest of the patch")
        before = attempt(built_arms, unfixed, call, log)
    failed = {case.name for case in before.log.cases if case.outcome == "failed"}
    if before.problem and not before.finished.timed_out and call.program.prints_in_order:
        # A case is named only once it has ended, so the one that crashed is among those that are missing.
        named = {case.name for case in before.log.cases}
        missing = [name for name in passing if name not in named and name not in passed_before]
        for name in missing[:_TRIED_FOR_A_CRASH]:
            alone = unfixed.run(dataclasses.replace(call, variables={"only": name}), log)
            failed |= set() if alone.ok or alone.timed_out else {name}
    return failed.intersection(passing)


def _with_the_patchs_tests(built_arms: BuiltArms) -> BuiltArm | None:
    """The reference. A fix often brings its own case, and a looser tolerance is no fix."""
    reference, settings = built_arms.reference, built_arms.experiment.checkout.layout.witness
    old, new = reference.prepared, built_arms.candidate.prepared
    changed = new.sources.differing_from(old.sources)
    if not (tests := [path for path in changed if settings and settings.is_a_test(path)]):
        return reference
    if tests == changed or old.arm.ref:
        return None
    label, sources = "baseline with the new tests", joined([old.sources.without(tests), new.sources.within(tests)])
    try:
        built = reference.builder.build_all({label: sources}, built_arms.extra_targets)[label]
    except BuildFailed:  # They need something that the patch adds.
        return None
    return dataclasses.replace(reference, built=built)


def _sightings(arm: BuiltArm, call: Call, tests: Tests, status: int, log: Path) -> Sightings:
    """By operation. A case that fails in both arms would hide a wrong result, so what it ran does not count."""
    if tests.suites[arm.label].problem:
        return Sightings(problem="its tests did not get through")
    read, hiding = suite_reader(call.program.reader), set(tests.shared_failures)
    seen = witness.sightings_in(arm, call, log, lambda text: [case.name for case in read(text).cases], status)
    judged = dataclasses.replace(seen, by_test={case: it for case, it in seen.by_test.items() if case not in hiding})
    return Sightings.joined([judged], lambda case: parse(case)[0])


def compared(result: Result, suites: dict[str, Suite]) -> Tests:
    changes = [case_changes(result, label) for label in result.run.candidates]
    return Tests(
        suites=suites,
        new_failures=tuple(sorted({name for item in changes for name in item.new_failures})),
        shared_failures=tuple(sorted({name for item in changes for name in item.shared_failures})),
        newly_unsupported=tuple(sorted({name for item in changes for name in item.newly_unsupported})),
        missing_cases=tuple(sorted({name for item in changes for name in item.missing})),
        fixed=tuple(sorted({name for item in changes for name in item.fixed})),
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
    last = next((line for line in reversed(lines) if is_fatal(line)), lines[-1]) if lines else ""
    return f"it {finished.ending}" + (f": {last.strip()[:200].rstrip('.')}" if last else "")
