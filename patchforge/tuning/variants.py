"""The two ways to try a variant: its lifted kernels alone, or the upstream's whole benchmark."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.cases.own import NO_OWN_CASES, OwnCases
from patchforge.devices.backends import CPU
from patchforge.kernels.check import examine, failures_among, run_cases
from patchforge.kernels.harness import LiftedHarness
from patchforge.kernels.timing import compile_benchmark, time_kernels
from patchforge.measure.arms import Arm, BuildOptions, against_the_checkout
from patchforge.measure.benchmark import Benchmarker, Workload
from patchforge.measure.building import build_arms
from patchforge.measure.built_arms import BuiltArm, BuiltArms
from patchforge.measure.changes import RAN
from patchforge.measure.guard import Guard
from patchforge.measure.own_cases import taking_own_cases, testing_timed_cases
from patchforge.measure.preparing import Experiment, prepare
from patchforge.measure.testing import DEFAULT_TIMEOUT_S, run_tests
from patchforge.patching.catalog import Patch
from patchforge.patching.project import Project
from patchforge.patching.tracing import changed_hunks
from patchforge.probes.building import with_probes
from patchforge.results.model import PATCHED, Conclusion, Result, Run
from patchforge.results.payloads import Benchmark, Execution, Tests, Tuning
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed, MachineFault
from patchforge.tuning.search import Timer
from patchforge.workspace.trees import file_changes

_UNCHECKED = "No harness or test reaches the patch, so no variant was checked."
_SELF_CHECKED = "The CPU's tests compare it with itself, so no variant was checked. Compare outputs with `test --text`."


@dataclass
class KernelVariants:
    """Variants that the patch's own harness times."""

    project: Project
    patch: Patch
    compiler: HarnessCompiler
    workload: Workload
    parallel: bool = True

    def new_run(self, start: Arm) -> Run:
        harness = self.harness(start)
        run = _unless_idle(harness.new_run(Tuning(), self.compiler))
        if self.compiler.backend.is_emulated:
            return run
        return replace(run, fingerprint=compile_benchmark(harness, self.compiler).name)

    def prepare(self, arm: Arm, *, thorough: bool) -> Timer:
        program = compile_benchmark(self.checked(arm, thorough), self.compiler)
        return partial(time_kernels, self.compiler, program, self.workload.arguments, self.workload.timeout, PATCHED)

    def harness(self, arm: Arm) -> LiftedHarness:
        with prepare(self.project, against_the_checkout(arm)) as experiment:
            return LiftedHarness.of(experiment, self.patch)

    def checked(self, arm: Arm, thorough: bool) -> LiftedHarness:
        """Every variant passes the quick cases, and a leader the whole check."""
        harness = self.harness(arm)
        if thorough:
            problems = examine(harness, self.compiler).problems
        else:
            problems = failures_among(run_cases(harness, self.compiler, self.compiler.wave_size, quick=True))
        if problems:
            raise Failed(f"it fails the check: {problems[0]}")
        return harness


@dataclass
class BuildVariants:
    """Variants that the upstream's benchmark times, on the models that reach the patched code or on some operations."""

    project: Project
    workload: Workload
    # Checks them, if the patch has a harness and the backend runs it. Otherwise the upstream's tests do.
    kernels: KernelVariants | None
    build: BuildOptions
    guard: Guard
    store: Store
    parallel: bool = False  # They share one build folder.
    _finalists: list[BuiltArm] = dataclasses.field(default_factory=list)
    # The starting point, unless the upstream's tests cannot judge the patch.
    _passed: Arm | None = None
    _knows_the_shapes: bool = True

    def new_run(self, start: Arm) -> Run:
        if self.kernels:
            return self._run_from(self._built(start, [PATCHED]))
        watched = self._watched(start)
        # A starting point that compiles to the baseline's own code has nothing to show, though its variants may.
        is_upstreams = watched.mirrors_the_reference(watched.candidate)
        run = self._run_from(self._built(start, [PATCHED]) if is_upstreams else watched)
        if not self.project.checkout.layout.test:
            return run.noting(_UNCHECKED)
        if not is_upstreams:
            tests = self._tests_of(watched)
            # A model also runs code that no test does.
            if tests.run.conclusion is Conclusion.UNDECIDED and not self.workload.operations:
                return run.noting(_UNCHECKED)
            require_a_pass(self.project, tests, start, start)
        self._passed = start
        try:
            self._require_the_other_cases(start)
        except BadInput as error:
            if self.workload.operations:
                raise
            self._knows_the_shapes = False
            run = run.noting(f"No variant was tested at the model's shapes: {error}")
        return run.noting(_SELF_CHECKED if run.backend == CPU.name else None)

    def prepare(self, arm: Arm, *, thorough: bool) -> Timer:
        if self.kernels:
            self.kernels.checked(arm, thorough)
        elif thorough and self._passed and arm != self._passed:
            require_a_pass(self.project, self._tests_of(self._watched(arm)), arm, self._passed)
            self._require_the_other_cases(arm)
        (benchmarker, run), tasks = self._probed(self._built(arm, [PATCHED])), self.workload.tasks
        if missed := _missed_models(run):
            raise Failed(f"its patched code does not run for {missed[0]}")
        if thorough:
            self._admit(benchmarker.built_arms.candidate)
        return lambda: [sample for task in tasks for sample in benchmarker.measure(task, PATCHED)]

    def _run_from(self, start: BuiltArms) -> Run:
        """The workload loses the models that do not reach the patch."""
        run = self._probed(start)[1]
        reached = [model for model in self.workload.models if model.name not in _missed_models(run)]
        self.workload = dataclasses.replace(self.workload, models=reached)
        models = {model.name: model.facts for model in reached}
        return _unless_idle(replace(run, details=Tuning(), commands=(), repeat=(), recipe=None, models=models))

    def _admit(self, finalist: BuiltArm) -> None:
        """They are built one by one, and must all have seen the same compilers and headers."""
        for other in self._finalists:
            if other.builder.build_all({other.label: other.prepared.sources})[other.label].folder != other.built.folder:
                raise MachineFault("the toolchain changed during the search. Run it again.")
        self._finalists.append(finalist)

    def _tests_of(self, watched: BuiltArms) -> Result:
        """With the upstream's cases of the timed operations or else of the patch's, or the user's that are timed."""
        workload = self.workload
        only = None if workload.own else workload.operations
        arguments = workload.arguments if workload.operations else ()
        run = run_tests(watched, self.store, arguments, only, DEFAULT_TIMEOUT_S, workload.own)
        if workload.operations and not workload.own:
            assert isinstance(run.details, Tests)
            # `test` would leave out the timed cases, so it does not repeat this.
            run = replace(run, details=replace(run.details, has_own_cases=True), repeat=(), recipe=None)
        return self.store.finish(run)

    def _require_the_other_cases(self, arm: Arm) -> None:
        """The model's shapes, or the usual cases that `_tests_of` leaves out. Only a failure counts."""
        workload, cases = self.workload, dict[str, OwnCases]()
        if workload.operations and (workload.own or workload.arguments):
            cases = {f"other cases of {workload.operations}": NO_OWN_CASES}
        elif self.project.checkout.layout.own_cases and self._knows_the_shapes:
            cases = {f"the shapes of {it.name}": OwnCases(model=it.path) for it in workload.models}
        if not cases:
            return
        watched = with_probes(self._built(arm, None, (lambda it: it) if workload.operations else taking_own_cases))
        for title, own in cases.items():
            tests = run_tests(watched, self.store, (), workload.operations, DEFAULT_TIMEOUT_S, own)
            if self.store.finish(tests).run.conclusion is Conclusion.FAILED:
                raise Failed(f"it fails with {title}: see `patchforge results show {tests.id}`")

    def _built(
        self, arm: Arm, labels: list[str] | None, edited: Callable[[Experiment], Experiment] | None = None
    ) -> BuiltArms:
        project, design = self.project, against_the_checkout(dataclasses.replace(arm, build=self.build))
        with prepare(project, design) as plain:
            return build_arms(project, (edited or self._with_the_timed_cases)(plain), labels)

    def _with_the_timed_cases(self, plain: Experiment) -> Experiment:
        if self.workload.own:
            return taking_own_cases(plain)
        return testing_timed_cases(plain) if self.workload.operations else plain

    def _watched(self, arm: Arm) -> BuiltArms:
        """Both arms, and the build that shows which of the patch's lines run."""
        return with_probes(self._built(arm, None))

    def _probed(self, built_arms: BuiltArms) -> tuple[Benchmarker, Run]:
        benchmarker = Benchmarker(built_arms, self.workload)
        with self.guard.holding():
            return benchmarker, benchmarker.probed(benchmarker.run)


def require_a_pass(project: Project, tests: Result, arm: Arm, start: Arm) -> None:
    """The tests must also have run what each of its settings changes, where they show the lines that ran."""
    run, where = tests.run, f"see `patchforge results show {tests.run.id}`"
    assert isinstance(run.details, Tests)
    if run.conclusion is not Conclusion.PASSED:
        if (suite := run.details.suites.get(run.reference)) and suite.problem and run.details.arguments:
            cause = suite.problem.rstrip(".")
            raise Failed(f"the tests do not run in the baseline either: {cause}. Check the arguments after --.")
        ending = "failed" if run.conclusion is Conclusion.FAILED else "were not seen to run it"
        raise Failed(f"the tests {ending}: {where}")
    watched = run.details.emulated.lines if run.details.emulated else run.details.lines or ()
    for name in (name for name, value in arm.settings.items() if value != start.settings[name]):
        other = dataclasses.replace(arm, settings={**arm.settings, name: start.settings[name]})
        varied = _lines_that_differ(project, other, arm)
        states = [it.state for it in watched if any((it.file, at) in varied for at in range(it.first, it.last + 1))]
        if states and not any(state in RAN for state in states):
            raise Failed(f"no test ran the lines that {name} changes. Give a --case that does, and {where}")


def _lines_that_differ(project: Project, old: Arm, new: Arm) -> set[tuple[str, int]]:
    """Each is a file of the new one, and a line's number."""
    with prepare(project, against_the_checkout(old)) as before, prepare(project, against_the_checkout(new)) as after:
        return {
            (path, line + 1)
            for path, change in file_changes(before.change.tree, after.change.tree).items()
            for hunk in changed_hunks(change.before, change.after)
            for line in range(hunk.new_start, hunk.new_end)
        }


def _missed_models(run: Run) -> list[str]:
    assert isinstance(run.details, Benchmark)
    return [name for name, execution in run.details.executions.items() if execution is Execution.NOT_RUN]


def _unless_idle(run: Run) -> Run:
    if run.execution is Execution.NOT_RUN:
        raise Failed(" ".join((*run.notes, "There is nothing to tune.")))
    return run
