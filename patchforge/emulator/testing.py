"""The upstream's own tests on the emulator, on both arms."""

import random
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.arms import NO_PATCH, EmulatedArms
from patchforge.emulator.build import EmulatedBuild, Gap
from patchforge.emulator.comparison import attempts_of, case_of, compare, faults_of
from patchforge.emulator.coverage import Coverage, witnessed
from patchforge.emulator.faults import Symbolizer
from patchforge.emulator.reach import reach_of
from patchforge.emulator.runner import ORDERS, Job, Listed, Runner, TimedOut
from patchforge.emulator.shrinking import constructor_arguments, shrunk
from patchforge.emulator.variants import asked_for, derived
from patchforge.measure.built_arms import log_path
from patchforge.measure.changes import Change, Difference
from patchforge.measure.testing import compared, operations_named_by, operations_of
from patchforge.results.model import Case, Result, Run
from patchforge.results.payloads import Emulated, Suite, Tests
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.support.errors import BadInput, Failed, listed, suggest
from patchforge.support.progress import say
from patchforge.support.templating import templates_in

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


_TRIAL_CASES = 8
# The operations, each arm's cases, and how many a sample left out.
_Choice = tuple[list[str], list[Listed], list[Listed], int]
_LESS_WORK = "Take a --sample, narrow the cases with `-- -p REGEX`, or raise --timeout"


@dataclass(frozen=True)
class Work:
    """Which cases to run. Without `only`, the patches' operations, or else those that reach the changed lines."""

    timeout: float
    only: str | None = None
    arguments: tuple[str, ...] = ()
    # At most so many cases of each operation.
    sample: int | None = None
    # The user's own, in the place of all others.
    cases: tuple[str, ...] = ()
    shrinks: bool = True
    mutates: bool = False

    @property
    def spelled(self) -> tuple[str, ...]:
        only, sample = ("-o", self.only) if self.only else (), ("--sample", str(self.sample)) if self.sample else ()
        return (
            *only,
            *sample,
            *(f"--case={it}" for it in self.cases),
            *["--mutate"] * self.mutates,
            *(("--", *self.arguments) if self.arguments else ()),
        )


def run_emulated_tests(arms: EmulatedArms, work: Work) -> tuple[Run, list[Case]]:
    with tempfile.TemporaryDirectory(prefix="patchforge-") as scratch:
        return _Testing(arms, work, Path(scratch)).result()


class _Testing:
    def __init__(self, arms: EmulatedArms, work: Work, scratch: Path) -> None:
        self._arms, self._work, self._scratch, self._filter = arms, work, scratch, Filter.of(work.arguments)
        experiment, setup = arms.experiment, arms.patched.setup
        self._run = Run(
            details=Tests(),
            level="emulated",
            arms=experiment.labels,
            subject=experiment.subject,
            machine=this_machine(None),
            backend=EMULATOR.name,
            compiler=setup.llvm.version,
            flags=(f"--arch={setup.gpu.architecture}", *setup.defines),
            environment=relevant_environment({}),
            repeat=("test", *arms.options.spelled, *experiment.options, *work.spelled),
            notes=(*experiment.notes, *arms.patched.code.notes_on(arms.patched.files)),
        )
        self._unjudged = self._folder("unjudged")
        symbolizer = Symbolizer(setup.llvm, setup.compiler.folder)

        def runner(build: EmulatedBuild) -> Runner:
            environment = self._run.environment | build.code.settings.environment
            return Runner(build, environment, log_path(self._run, build.label), work.timeout, symbolizer)

        self._old, self._new = runner(arms.reference), runner(arms.patched)

    def result(self) -> tuple[Run, list[Case]]:
        arms, old, new = self._arms, self._old, self._new
        say(f"building for an emulated {arms.patched.setup.gpu.architecture}")
        arms.patched.start(arms.changed_units)
        arms.reference.start()
        old.recall()
        try:
            names, before, after, left_out = self._asked_for() if self._work.cases else self._chosen()
            chosen = self._supported(new, after)
            if names:
                say(f"testing {listed(names, 8)}: {len(chosen)} cases in both thread orders")
            old.run([Job(self._supported(old, before), order, self._scratch) for order in ORDERS])
            refused = {case.key for case in before if self._is_derived(case) and _was_refused(old, case)}
            before, after, chosen = ([it for it in cases if it.key not in refused] for cases in (before, after, chosen))
        except TimedOut:
            raise Failed(f"the tests timed out before the patched arm's began. {_LESS_WORK}.") from None
        finally:
            old.remember()
        if not arms.all_changes and arms.patched.digest == arms.reference.digest:
            new.attempts = old.attempts
        folders, problem = self._run_patched(chosen)
        return self._judged(names, before, after, folders, problem, left_out)

    def _chosen(self) -> _Choice:
        names, old, new = self._names(), self._old, self._new
        before, after = (self._filter.narrowed(named(runner.listed(), names)) for runner in (old, new))
        if names and not before and not after:
            raise BadInput(f"no case of {listed(names)} matches -p {self._filter.pattern.pattern}. Correct it.")
        supported = self._supported(new, after)
        chosen = self._sample(supported, before)
        left_out = {case.key for case in supported} - {case.key for case in chosen}
        before, after = ([case for case in cases if case.key not in left_out] for cases in (before, after))
        variants = derived(chosen, self._arms.patched.code.settings, self._work.sample)
        # A shape that the operation does not allow stops the baseline as it builds the graph.
        theirs = self._supported(old, self._in_the_baseline(variants))
        allowed = {case.key for case in theirs}
        return names, [*before, *theirs], [*after, *(it for it in variants if it.key in allowed)], len(left_out)

    def _asked_for(self) -> _Choice:
        sizes = self._arms.patched.code.settings.sizes
        cases = list(
            {it.key: it for it in (asked_for(text, self._new.listed(), sizes) for text in self._work.cases)}.values()
        )
        for runner, own in ((self._old, theirs := self._in_the_baseline(cases)), (self._new, cases)):
            self._supported(runner, own)
        for case in cases:
            answers = [runner.attempts["support"].get(case.key) for runner in (self._old, self._new)]
            if all(it is None or it.outcome != "passed" for it in answers):
                why = (answers[1] and answers[1].detail) or "the backend does not support it"
                raise BadInput(f"{case.name} cannot run: {why.rstrip('.')}. Choose other parameters.")
        return list(dict.fromkeys(case.operation for case in cases)), theirs, cases, 0

    def _in_the_baseline(self, variants: Iterable[Listed]) -> list[Listed]:
        """Its cases may have other numbers."""
        numbers = {case.key: case.number for case in self._old.listed()}
        return [replace(case, number=numbers[case.origin]) for case in variants if case.origin in numbers]

    def _names(self) -> list[str]:
        arms, cases = self._arms, self._new.listed()
        asked = self._filter.only or self._work.only
        if only := asked or operations_of(arms.experiment):
            known = [*cases, *self._old.listed()]
            names = names_in(only if asked else self._as_named_here(only, known), known)
            outside = arms.changes.get(NO_PATCH) if not asked else None
            return list(dict.fromkeys((*names, *self._reaching(outside, cases)))) if outside else names
        if not arms.all_changes and not arms.unwatched and not arms.experiment.patches:
            return sorted({case.operation for case in cases})
        return self._reaching(arms.all_changes, cases)

    def _as_named_here(self, only: str, cases: Sequence[Listed]) -> str:
        """Without the names that an operation has only in other trees."""
        test, here = self._arms.experiment.checkout.layout.test, {case.operation for case in cases}
        kept = (it for it in only.split(",") if it in here or not test or here.isdisjoint(test.names_of(it)))
        return ",".join(kept)

    def _reaching(self, changes: Sequence[Change], cases: Sequence[Listed]) -> list[str]:
        arms = self._arms
        reach = reach_of(arms.patched.code, changes, cases)
        if not reach.possible:
            return reach.likely
        say(f"trying a few cases of {listed(reach.possible)}, which may reach the change")
        trial = Runner(arms.patched, self._new.environment, self._new.log, self._work.timeout, self._new.symbolizer)
        candidates = [
            case
            for case in self._filter.narrowed(named(cases, reach.possible))
            if len(case.steps) > 1 or not reach.likely
        ]
        groups = by_operation(sampled(self._supported(trial, candidates), _TRIAL_CASES))
        folders = {name: self._folder(f"trial-{number}") for number, name in enumerate(groups)}
        trial.run([Job(group, "forward", folders[name]) for name, group in groups.items()])
        entered = [name for name in groups if any(map(Coverage(arms, [folders[name]]).entered, changes))]
        return sorted({*reach.likely, *entered})

    def _sample(self, cases: list[Listed], before: Sequence[Listed]) -> list[Listed]:
        """Cases that the change adds were written for it, so they get a sample of their own."""
        if not self._work.sample:
            return cases
        known = {case.key for case in before}
        old, added = ([case for case in cases if (case.key in known) == is_old] for is_old in (True, False))
        chosen = [*sampled(self._meant_for_the_patches(old), self._work.sample), *sampled(added, self._work.sample)]
        return sorted(chosen, key=lambda case: case.number)

    def _meant_for_the_patches(self, cases: Sequence[Listed]) -> list[Listed]:
        """Of each operation, those that its patches are `reached_by`. A hand edit may be reached by any."""
        experiment, meant = self._arms.experiment, []
        for operation, group in by_operation(cases).items():
            patterns = [
                patch.manifest.reached_by.cases
                for patch in experiment.patches
                if operation in (operations_named_by(patch, experiment) or [operation])
            ]
            matching = [case for case in group if any(re.search(it, case.parameters) for it in patterns)]
            meant += matching if matching and not self._arms.changes.get(NO_PATCH) else group
        return meant

    def _supported(self, runner: Runner, cases: Sequence[Listed]) -> list[Listed]:
        runner.run([Job(cases, "support", self._scratch)])
        return [case for case in cases if runner.attempts["support"][case.key].outcome == "passed"]

    def _run_patched(self, cases: Sequence[Listed]) -> tuple[dict[str, Path], str | None]:
        """Where each operation's coverage lies. That of the cases which fail in both arms is kept apart."""
        groups, new = by_operation(cases), self._new
        folders = {name: self._folder(f"operation-{number}") for number, name in enumerate(groups)}
        doubtful = [case for case in cases if _has_failed(self._old, case)] if self._arms.all_changes else []
        try:
            new.run([Job(doubtful, order, self._scratch) for order in ORDERS])
            failing = [case for case in doubtful if _has_failed(new, case)]
            for case in doubtful:
                del new.attempts["forward"][case.key]  # It runs again, now that its folder is known.
            new.run([Job([case for case in failing if not self._is_derived(case)], "forward", self._unjudged)])
            new.run([Job(failing, "forward", self._scratch)])
            new.run([Job(group, order, folders[name]) for name, group in groups.items() for order in ORDERS])
        except TimedOut:
            return folders, f"it timed out. {_LESS_WORK}"
        return folders, None

    def _is_derived(self, case: Listed) -> bool:
        return bool(case.origin) and not self._work.cases

    def _judged(
        self,
        names: list[str],
        before: list[Listed],
        after: list[Listed],
        folders: dict[str, Path],
        problem: str | None,
        left_out: int,
    ) -> tuple[Run, list[Case]]:
        arms, old, new, code = self._arms, self._old, self._new, self._arms.patched.code
        difference = Difference(arms.reference.code.text, code.text)
        found = compare(after, old.attempts, new.attempts, difference, arms.patched.label)
        cases = [
            *found.cases,
            *(case_of(case, attempts_of(old.attempts, case), arms.reference.label) for case in before),
        ]
        variants = {case.name for case in after if self._is_derived(case)}
        failing = Counter(case.name for case in cases if case.outcome == "failed" and case.name in variants)
        upstreams = {name for name, arms in failing.items() if arms > 1} - set(found.new_failures)
        findings = {case.name: case.detail for case in cases if case.name in upstreams}
        cases = [case for case in cases if case.name not in upstreams]
        seen = witnessed(arms, folders, self._unjudged)
        emulated = Emulated(
            arms.patched.setup.gpu.architecture,
            seen.lines,
            seen.reaching,
            faults_of(found.new, code),
            faults_of(found.upstream, code),
            faults_of(found.lockstep, code),
            tuple(found.lockstep_failures),
            left_out,
            len(variants - upstreams),
            findings,
            *self._smallest([case for case in after if case.name in found.new_failures], difference),
        )
        suites = {
            runner.build.label: _suite(runner, cases, problem if runner is new else None) for runner in (old, new)
        }
        tests = compared(Result(self._run, cases=tuple(cases)), suites)
        tests = replace(
            tests,
            new_failures=tuple(sorted({*tests.new_failures, *found.new_failures})),
            shared_failures=tuple(name for name in tests.shared_failures if name not in found.new_failures),
            missing_cases=() if problem else tests.missing_cases,
            only=",".join(names),
            arguments=self._work.arguments,
            emulated=emulated,
        )
        return seen.evidence.recorded_in(replace(self._run, details=tests), *seen.notes), cases

    def _smallest(self, failures: Sequence[Listed], difference: Difference) -> tuple[str, str]:
        build = self._arms.patched
        if not (failures and build.code.settings.sizes and self._work.shrinks):
            return "", ""

        def failing(cases: list[Listed]) -> list[Listed]:
            theirs = self._supported(self._old, self._in_the_baseline(cases))
            self._old.run([Job([case], order, self._scratch) for case in theirs for order in ORDERS])
            sound = {case.key for case in theirs if not _has_failed(self._old, case)}
            own = self._supported(self._new, [case for case in cases if case.key in sound])
            self._new.run([Job([case], order, self._scratch) for case in own for order in ORDERS])
            names = compare(own, self._old.attempts, self._new.attempts, difference, build.label).new_failures
            return [case for case in own if case.name in names]

        say("looking for a smaller case that fails")
        case = min(failures, key=lambda it: it.size)
        with suppress(TimedOut, Gap):
            case = shrunk(case, build.code.settings.sizes, failing)
        arguments = constructor_arguments(case, map(build.code.text, sorted(build.test_files)))
        templates = templates_in(Path(self._arms.experiment.checkout.target.folder))
        variables = {"maker": case.maker, "arguments": arguments}
        return case.name, "" if arguments is None else templates.text(build.code.settings.case_line, variables)

    def _folder(self, name: str) -> Path:
        (self._scratch / name).mkdir()
        return self._scratch / name


def _has_failed(runner: Runner, case: Listed) -> bool:
    return any(attempt.outcome == "failed" for attempt in attempts_of(runner.attempts, case))


def _was_refused(runner: Runner, case: Listed) -> bool:
    """An assertion says that the operation does not allow this shape."""
    faults = (fault for attempt in attempts_of(runner.attempts, case) for fault in attempt.faults)
    return any((fault.kind, fault.detail) == ("crash", "Aborted") for fault in faults)


def _suite(runner: Runner, cases: Sequence[Case], problem: str | None) -> Suite:
    outcomes = [case.outcome for case in cases if case.arm == runner.build.label]
    log = str(runner.log) if runner.log.exists() else ""
    return Suite(outcomes.count("passed"), outcomes.count("failed"), outcomes.count("unsupported"), problem, log)
