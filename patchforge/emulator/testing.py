"""The upstream's own tests on the emulator, on both arms."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from patchforge.cases.listed import Listed
from patchforge.cases.own import OwnCases
from patchforge.cxx.symbols import enumerators, short_name, with_enumerators
from patchforge.devices.emulator import EMULATOR
from patchforge.emulator.arms import EmulatedArms
from patchforge.emulator.build import EmulatedBuild, Gap
from patchforge.emulator.comparison import CaseComparison, attempts_of, case_of, compare, faults_of
from patchforge.emulator.coverage import witnessed
from patchforge.emulator.faults import Symbolizer
from patchforge.emulator.operations import Operations
from patchforge.emulator.picking import Picker
from patchforge.emulator.reach import focus_of
from patchforge.emulator.runner import ORDERS, Job, Launches, Runner, TimedOut
from patchforge.emulator.shrinking import constructor_arguments, shrunk
from patchforge.emulator.survey import Survey
from patchforge.emulator.work import Filter, Work, by_operation, named
from patchforge.measure.built_arms import log_path
from patchforge.measure.changes import Difference
from patchforge.measure.testing import compared
from patchforge.results.cases import parameters_of
from patchforge.results.model import Case, Result, Run
from patchforge.results.payloads import Emulated, Suite, Tests
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.support.errors import BadInput, Failed, listed
from patchforge.support.progress import say
from patchforge.support.templating import templates_in

# So many of the cases that the change takes away run in the baseline, to show that they worked.
_LOST_CASES = 3
_SIMILAR_CASES = 3
_LESS_WORK = "Take a --sample, narrow the cases with `-- -p REGEX`, or raise --timeout"


class NoVerdict(Failed):
    """The time was up before the arms could be compared."""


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
            return Runner(build, environment, log_path(self._run, build.label), work.timeout, symbolizer, scratch)

        self._old, self._new = runner(arms.reference), runner(arms.patched)
        self._difference = Difference(arms.reference.code.text, arms.patched.code.text)
        self._focus = focus_of(arms.patched.code, arms.all_changes)
        self._survey = Survey(self._old, self._new, self._focus)
        self._operations = Operations(arms, work, self._old, self._new, self._survey, self._focus)
        # Each arm's cases so far, and where each operation's coverage lies.
        self._before, self._after, self._folders = list[Listed](), list[Listed](), dict[str, Path]()
        self._not_sampled, self._detours = 0, dict[str, set[str]]()

    def result(self) -> tuple[Run, list[Case]]:
        arms, old, new, work = self._arms, self._old, self._new, self._work
        say(f"building for an emulated {arms.patched.setup.gpu.architecture}")
        arms.patched.start(arms.changed_units)
        arms.reference.start()
        old.recall()
        if not arms.all_changes and arms.patched.digest == arms.reference.digest:
            new.attempts = old.attempts
        problem = None
        try:
            names, before, after = self._asked_for() if work.own else self._of_the_upstream()
            picker = self._picker(before, after)
            if names:
                say(f"testing {listed(names, 8)}: {len(picker.left_out)} cases to choose from, in both thread orders")
            for cases in self._rounds(picker):
                if problem := self._run_in_both_arms(cases, picker):
                    break
            self._add_those_that_the_patched_arm_cannot_run(before, after, is_whole=not picker.left_out)
        except TimedOut:
            raise NoVerdict(f"the tests timed out in the baseline or in a dry run. {_LESS_WORK}.") from None
        finally:
            old.remember()
        return self._judged(names, problem, picker)

    def _of_the_upstream(self) -> tuple[list[str], list[Listed], list[Listed]]:
        """The operations, and each arm's cases."""
        names, unreached = self._operations.names(), self._operations.unreached
        before, after = (self._filter.narrowed(named(it.listed, names)) for it in (self._old, self._new))
        if names and not before and not after:
            raise BadInput(f"no case of {listed(names)} matches -p {self._filter.pattern.pattern}. Correct it.")
        return names, [it for it in before if it.key not in unreached], [it for it in after if it.key not in unreached]

    def _asked_for(self) -> tuple[list[str], list[Listed], list[Listed]]:
        old, new, own, checkout = self._old, self._new, self._work.own, self._arms.experiment.checkout
        cases = own.among(new.listed, checkout, cut_down=True)
        theirs = old.counterparts(cases)
        runnable = {case.key for case in (*old.supported(theirs), *new.supported(cases))}
        spelled = OwnCases(own.cases).among(new.listed, checkout, cut_down=True) if own.cases else []
        for case in (case for case in spelled if case.key not in runnable):
            why = new.attempts["support"][case.key].detail or "the backend does not support it"
            raise BadInput(f"{case.name} cannot run: {why.rstrip('.')}. Choose other parameters.")
        return list(dict.fromkeys(case.operation for case in cases)), theirs, cases

    def _picker(self, before: Sequence[Listed], after: Sequence[Listed]) -> Picker:
        """Cases that the change adds were written for it, so they come first."""
        cases, known = self._new.supported(after), {case.key for case in before}
        meant = {
            case.key for case in self._operations.meant_for_the_patches([case for case in cases if case.key in known])
        }
        favours = {case.key: int(case.key not in meant) if case.key in known else -1 for case in cases}
        derives = not (self._work.own or self._work.only_new_cases)
        picker = Picker(self._old, self._new, self._survey, self._focus, favours, derives=derives)
        cases = [case for case in cases if favours[case.key] < 0 or not self._work.only_new_cases]
        picker.add([case for case in cases if favours[case.key] < 1 or not self._work.sample])
        self._not_sampled = sum(favour == 1 for favour in favours.values()) if self._work.sample else 0
        return picker

    def _rounds(self, picker: Picker) -> Iterator[list[Listed]]:
        """A budget is not spent on a change that has failed already."""
        work = self._work
        if work.sample or work.own.cases or work.only_new_cases:
            yield picker.sampled(work.sample or len(picker.left_out), even_huge=bool(work.own) or work.only_new_cases)
            return
        for cases in picker.within(work.budget):
            yield cases
            if self._new_failures([case for case in cases if not self._was_refused(case)]):
                return

    def _run_in_both_arms(self, cases: Sequence[Listed], picker: Picker) -> str | None:
        """What kept the patched arm from ending. Only the baseline's slowness drops a case, or a hang would pass."""
        old, theirs = self._old, self._old.counterparts(cases)
        runnable = old.supported(theirs)
        old.run([Job(runnable, order, self._scratch) for order in ORDERS], picker.patience)
        slow = {case.key for case in runnable if any(case.key not in old.attempts[it] for it in ORDERS)}
        picker.give_up(slow)
        dropped = slow | {case.key for case in theirs if self._was_refused(case)}
        self._before += [case for case in theirs if case.key not in dropped]
        self._after += (cases := [case for case in cases if case.key not in dropped])
        try:
            self._run_patched(self._new.supported(cases))
        except TimedOut:
            return f"it timed out. {_LESS_WORK}"
        known = {case.key for case in runnable}
        self._run_the_likes_of([case for case in self._new_failures(cases) if case.key not in known], self._new)
        if self._focus.has_host_code:
            failures = [case for case in self._new_failures(cases) if case.key in known and not case.is_huge]
            self._detours |= self._survey.detours(failures)
            self._run_the_likes_of([case for case in self._new_failures(failures) if case.key in self._detours], old)
        return None

    def _run_the_likes_of(self, cases: Sequence[Listed], routed_by: Runner) -> None:
        """In the baseline, which cannot run these so. Its faults in the most similar ones are not the change's."""
        old, likes = self._old, dict[str, Listed]()

        def traits(case: Listed, runner: Runner) -> tuple[frozenset[str], set[tuple[str, str]]]:
            found = runner.launches.get(case.key, Launches())
            return found.kernels | found.functions, set(parameters_of(case.parameters).items())

        for case in cases[:_SIMILAR_CASES]:
            symbols, parameters = traits(case, self._new)
            usable = [it for it in old.supported(named(old.listed, [case.operation])) if not it.is_huge]
            unseen = [it for it in routed_by.counterparts(usable) if it.key not in routed_by.launches]
            routed_by.run([Job(unseen, "dry", self._scratch)])
            others = [(it, *traits(it, routed_by)) for it in usable]
            others.sort(key=lambda it: (-len(symbols & it[1]), -len(parameters & it[2]), it[0].size))
            likes |= {it.key: it for it, _, _ in others[:_SIMILAR_CASES]}
        old.run([Job(list(likes.values()), order, self._scratch) for order in ORDERS])

    def _add_those_that_the_patched_arm_cannot_run(
        self, before: Sequence[Listed], after: Sequence[Listed], *, is_whole: bool
    ) -> None:
        supported = {case.key for case in self._new.supported(after)}
        others = [case for case in before if case.key not in supported]
        lost = sorted(self._old.supported(others), key=lambda case: case.size)
        # A change that adds a parameter renames the cases, and has lost none.
        listed_now = {case.key for case in after}
        telling = [case for case in lost if case.key in listed_now or len(after) < len(before)]
        telling.sort(key=lambda case: case.key not in listed_now)
        # The cases that it adds must not make up for those.
        added = max(len(self._after) - len(self._before), 0)
        tried = lost if is_whole and telling else telling[: _LOST_CASES + added]
        self._old.run([Job(tried, order, self._scratch) for order in ORDERS])
        for case in telling[len(tried) :]:  # Only a case that passed is a loss, so one must be found or none be left.
            if any(it.key not in listed_now or not _has_failed(self._old, it) for it in tried):
                break
            self._old.run([Job([case], order, self._scratch) for order in ORDERS])
            tried.append(case)
        untried = {case.key for case in lost} - {case.key for case in tried}
        self._before += [case for case in others if case.key not in untried]
        self._after += [case for case in after if case.key not in supported and case.key not in untried]

    def _run_patched(self, cases: Sequence[Listed]) -> None:
        """The coverage of the cases that fail in both arms is kept apart."""
        groups, new = by_operation(cases), self._new
        for name in (name for name in groups if name not in self._folders):
            self._folders[name] = self._folder(f"operation-{len(self._folders)}")
        doubtful = [case for case in cases if _has_failed(self._old, case)] if self._arms.all_changes else []
        new.run([Job(doubtful, order, self._scratch) for order in ORDERS])
        failing = [case for case in doubtful if _has_failed(new, case)]
        for case in doubtful:
            del new.attempts["forward"][case.key]  # It runs again, now that its folder is known.
        new.run([Job([case for case in failing if not case.rule], "forward", self._unjudged)])
        new.run([Job(failing, "forward", self._scratch)])
        new.run([Job(group, order, self._folders[name]) for name, group in groups.items() for order in ORDERS])

    def _compared(self, cases: Sequence[Listed]) -> CaseComparison:
        old, new = self._old, self._new
        return compare(cases, old.attempts, new.attempts, self._difference, new.build.label, self._detours)

    def _new_failures(self, cases: Sequence[Listed]) -> list[Listed]:
        names = set(self._compared(cases).new_failures)
        return [case for case in cases if case.name in names]

    def _was_refused(self, case: Listed) -> bool:
        """An assertion of the baseline says that the operation does not allow this derived shape."""
        faults = (fault for attempt in attempts_of(self._old.attempts, case) for fault in attempt.faults)
        return bool(case.rule) and any((fault.kind, fault.detail) == ("crash", "Aborted") for fault in faults)

    def _judged(self, names: list[str], problem: str | None, picker: Picker) -> tuple[Run, list[Case]]:
        arms, old, new, code = self._arms, self._old, self._new, self._arms.patched.code
        before, after = self._before, self._after
        found = self._compared(after)
        cases = [
            *found.cases,
            *(case_of(case, attempts_of(old.attempts, case), arms.reference.label) for case in before),
        ]
        variants = {case.name for case in after if case.rule}
        failing = Counter(case.name for case in cases if case.outcome == "failed" and case.name in variants)
        upstreams = {name for name, arms in failing.items() if arms > 1} - set(found.new_failures)
        findings = {case.name: case.detail for case in cases if case.name in upstreams}
        cases = [case for case in cases if case.name not in upstreams]
        seen = witnessed(arms, self._folders, self._unjudged)
        emulated = Emulated(
            arms.patched.setup.gpu.architecture,
            seen.lines,
            seen.reaching,
            faults_of(found.new, code),
            faults_of(found.upstream, code),
            faults_of(found.lockstep, code),
            tuple(found.lockstep_failures),
            len(picker.left_out) + self._not_sampled,
            len(variants - upstreams),
            findings,
            *self._smallest([case for case in after if case.name in found.new_failures]),
            instances_left_out=self._readable(picker.symbols_left_out),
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
            has_own_cases=bool(self._work.own),
            emulated=emulated,
        )
        return seen.evidence.recorded_in(replace(self._run, details=tests), *seen.notes), cases

    def _readable(self, symbols: Sequence[str]) -> tuple[str, ...]:
        code = self._arms.patched.code
        known = enumerators("\n".join(map(code.text, sorted(code.device_files)))) if symbols else {}
        return tuple(sorted({with_enumerators(short_name(symbol), known) for symbol in symbols}))

    def _smallest(self, failures: Sequence[Listed]) -> tuple[str, str]:
        build = self._arms.patched
        if not (failures and build.code.settings.sizes and self._work.shrinks):
            return "", ""

        def failing(cases: list[Listed]) -> list[Listed]:
            theirs = self._old.supported(self._old.counterparts(cases))
            self._old.run([Job([case], order, self._scratch) for case in theirs for order in ORDERS])
            sound = {case.key for case in theirs if not _has_failed(self._old, case)}
            own = self._new.supported([case for case in cases if case.key in sound])
            self._new.run([Job([case], order, self._scratch) for case in own for order in ORDERS])
            return self._new_failures(own)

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


def _suite(runner: Runner, cases: Sequence[Case], problem: str | None) -> Suite:
    outcomes = [case.outcome for case in cases if case.arm == runner.build.label]
    log = str(runner.log) if runner.log.exists() else ""
    return Suite(outcomes.count("passed"), outcomes.count("failed"), outcomes.count("unsupported"), problem, log)
