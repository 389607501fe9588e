"""The upstream's own benchmark, on every arm."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.cases.own import NO_OWN_CASES, OwnCases
from patchforge.devices.protocol import Gpu
from patchforge.formats.logs import bench_reader
from patchforge.formats.records import BenchRow
from patchforge.formats.text import NoResult, Unreadable, last_trouble
from patchforge.measure import rounds, witness
from patchforge.measure.built_arms import BuiltArm, BuiltArms, Call, log_path
from patchforge.measure.guard import Guard
from patchforge.measure.models import Model
from patchforge.measure.own_cases import selecting
from patchforge.measure.recipes import recipe_of
from patchforge.measure.rounds import BrokeDown
from patchforge.measure.sightings import Sightings
from patchforge.results.bench_settings import SEQUENCES
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark, Breakdown, Execution
from patchforge.results.points import grouped
from patchforge.results.provenance import relevant_environment, this_machine
from patchforge.results.statistics import OPERATIONS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed, MachineFault
from patchforge.support.files import digest
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.checkouts import Checkout
from patchforge.workspace.targets import Program

_BEST_FIRST = (Execution.SEEN, Execution.UNKNOWN, Execution.NO_PATCH, Execution.NOT_RUN)
_TRIES_FOR_WHOLE_OUTPUT = 12
_BETWEEN_NAMES = "\n"


@dataclass(frozen=True)
class Workload:
    """What a benchmark runs, and how often."""

    models: Sequence[Model]
    arguments: Sequence[str]
    rounds: int
    margin_percent: float = 1.0
    timeout: float | None = None
    resume: bool = False
    # What to time in the place of models.
    operations: str | None = None
    budget_s: float | None = None
    # In the place of the operations' usual cases.
    own: OwnCases = NO_OWN_CASES
    # With any, the models run so many sequences at once.
    sequences: Sequence[int] = ()

    @property
    def tasks(self) -> Sequence[Model | None]:
        """One for each start of the benchmark in a round. None stands for the operations."""
        return (None,) if self.operations else self.models

    @property
    def options(self) -> tuple[str, ...]:
        """The command-line flags that ask for its tasks."""
        if self.operations:
            return ("-o", self.operations, *self.own.spelled)
        sequences = [f"--sequences={','.join(map(str, self.sequences))}"] if self.sequences else []
        return (*(f"--model={it.spelled}" for it in self.models), *sequences)

    def program_of(self, checkout: Checkout) -> Program:
        if self.operations:
            return checkout.part(checkout.layout.operation_bench, "a benchmark of single operations")
        if self.sequences:
            return checkout.part(checkout.layout.sequences_bench, "a benchmark of parallel sequences")
        return checkout.part(checkout.layout.bench, "a benchmark")


def name_of(task: Model | None) -> str:
    return task.name if task else OPERATIONS


def run_benchmark(built_arms: BuiltArms, store: Store, guard: Guard, workload: Workload) -> Result:
    benchmarker = Benchmarker(built_arms, workload, guard.gpu)
    run = benchmarker.run
    if not built_arms.arms:
        return store.finish(replace(run, level="rendered"))
    with guard.holding():
        try:
            result = rounds.resumed(store, run) if workload.resume else Result(run)
            if not result.samples:
                result = Result(benchmarker.probed(replace(result.run, details=run.details)))
        except BrokeDown as error:
            rounds.store_breakdown(store, run, error.breakdown)
            raise
        benchmarker.run = result.run
        run = rounds.measured(store, result, benchmarker.measures, guard, workload.rounds, workload.budget_s)
    return store.finish(benchmarker.with_devices_told(store.get(run.id).samples, run))


class Benchmarker:
    """Runs the upstream's benchmark on built arms. Its logs are named after `run`."""

    def __init__(self, built_arms: BuiltArms, workload: Workload, watched: Gpu | None = None) -> None:
        self.built_arms, self._workload = built_arms, workload
        checkout = built_arms.experiment.checkout
        self.program = workload.program_of(checkout)
        self._variables = selecting(workload.own, built_arms)[1] if workload.own else {}
        self._warmed: set[tuple[str, str]] = set()
        self._read = bench_reader(self.program.reader)
        calls = [self._call(model) for model in workload.tasks]
        run = (
            self._of_independent_arms(calls, watched)
            if built_arms.experiment.design.is_independent
            else self._of_a_patch(calls)
        )
        models = {model.name: model.facts for model in workload.models}
        builds = [
            (arm.label, arm.built.folder.name, arm.built.content, arm.environment(calls[0], bin=""))
            for arm in built_arms.arms
        ]
        self.run = replace(
            run,
            models=models,
            margin_percent=workload.margin_percent,
            fingerprint=digest(
                run.arms, builds, run.commands, models, run.environment, run.machine.host, run.machine.device
            ),
        )

    def _of_a_patch(self, calls: Sequence[Call]) -> Run:
        built_arms, workload = self.built_arms, self._workload
        run, by_hand = (
            built_arms.new_run(Benchmark(has_own_cases=bool(workload.own)), calls),
            [self._call(model, by_hand=True) for model in workload.tasks],
        )
        return replace(
            run,
            recipe=None if workload.own else recipe_of(built_arms, dict.fromkeys(run.arms, by_hand), workload.models),
            repeat=built_arms.repeating("bench", *workload.options, arguments=workload.arguments),
        )

    def _of_independent_arms(self, calls: Sequence[Call], watched: Gpu | None) -> Run:
        """What other runs say once, each of these arms has for itself."""
        built_arms, toolchains = self.built_arms, {arm.label: arm.builder.toolchain for arm in self.built_arms.arms}
        return Run(
            details=Benchmark(declared=built_arms.facts, dropouts=built_arms.dropouts),
            level="ran",
            execution=Execution.NO_PATCH,
            arms=built_arms.experiment.labels,
            subject=built_arms.experiment.subject,
            machine=this_machine(watched),
            backend=", ".join(dict.fromkeys(it.backend.name for it in toolchains.values())),
            environment=relevant_environment({}),
            commands=tuple(tuple(arm.argv(call, bin="build/bin")) for arm in built_arms.arms for call in calls),
            notes=tuple(
                f"{label} ran on {it.gpu.name}, which the guard did not watch."
                for label, it in toolchains.items()
                if it.gpu and not it.gpu.is_software and it.gpu.id != (watched and watched.id)
            ),
        )

    @property
    def measures(self) -> dict[str, rounds.Measure]:
        return {name_of(task): partial(self.measure, task) for task in self._workload.tasks}

    def probed(self, run: Run) -> Run:
        """After one untimed pass with the witness on, so that the timed rounds run without it."""
        details, tasks, arm = run.details, self._workload.tasks, self.built_arms.candidate
        assert isinstance(details, Benchmark)
        if details.declared:
            declared = dict(details.declared)
            for arm in (arm for arm in self.built_arms.arms if arm.prepared.patches):
                executions = {name_of(task): self._execution(arm, task) for task in tasks}
                declared[arm.label] = replace(declared[arm.label], executions=executions)
            return replace(run, details=replace(details, declared=declared))
        counts = {name_of(task): self._witness_counts(arm, task) for task in tasks if witness.can_be_seen(arm)}
        seen = {name_of(task): self._sightings(arm, task) for task in tasks}
        evidence = {name: witness.evidence_of(self.built_arms, arm, counts.get(name, {}), seen[name]) for name in seen}
        best = min(evidence.values(), key=lambda item: _BEST_FIRST.index(item.execution))
        missed = (
            f"The patched code did not run for {name}."
            for name, item in evidence.items()
            if item != best and item.execution is not Execution.UNKNOWN
        )
        idle = (
            tuple(test.split(_BETWEEN_NAMES, 1))
            for name in seen
            if arm.probes and not any(counts.get(name, {}).values()) and best.execution is Execution.SEEN
            for test in arm.probes.idle_tests(seen[name])
        )
        details = Benchmark(
            counts,
            {name: item.execution for name, item in evidence.items()},
            lines=witness.changed_lines_of(
                arm, Sightings.joined(seen.values(), lambda it: it.replace(_BETWEEN_NAMES, " "))
            ),
            idle_tests=tuple((model, test) for model, test in idle),
            has_own_cases=details.has_own_cases,
        )
        return best.recorded_in(replace(run, details=details), *missed)

    def with_devices_told(self, samples: Sequence[Sample], run: Run) -> Run:
        """An arm's arguments or variables may lead the program to another device than was expected."""
        assert isinstance(run.details, Benchmark)
        declared, on_a_gpu = (
            dict(run.details.declared),
            {it.label for it in self.built_arms.arms if it.builder.toolchain.gpu},
        )
        for sample in (sample for sample in samples if sample.arm in declared.keys() & on_a_gpu):
            told, facts = str(sample.fields.get(self.program.gpu_field or "") or ""), declared[sample.arm]
            if told not in facts.device:
                declared[sample.arm] = replace(facts, device=f"{facts.device}; the program says {told}")
        return replace(run, details=replace(run.details, declared=declared))

    def _execution(self, arm: BuiltArm, task: Model | None) -> Execution:
        try:
            counts = self._witness_counts(arm, task) if witness.can_be_seen(arm) else {}
        except (Failed, BadInput):  # Its first round will show why.
            return Execution.UNKNOWN
        return witness.evidence_of(self.built_arms, arm, counts, self._sightings(arm, task)).execution

    def _sightings(self, arm: BuiltArm, task: Model | None) -> Sightings:
        def tests_in(text: str) -> list[str]:
            return [f"{task.name if task else row.model}{_BETWEEN_NAMES}{row.label}" for row in self._read(text).rows]

        call = dataclasses.replace(self._call(task), last_arguments=self.program.probe)
        return witness.sightings_in(arm, call, log_path(self.run, "probed"), tests_in)

    def _witness_counts(self, arm: BuiltArm, task: Model | None) -> dict[str, int]:
        say(f"probing whether the patched code runs for {name_of(task)}")
        environment = self.program.probe_environment | self._variables | {witness.VARIABLE: "count"}
        call = dataclasses.replace(self._call(task), last_arguments=self.program.probe, environment=environment)
        return witness.counts_in(self._finished(arm, call).stderr)

    def measure(self, model: Model | None, label: str) -> list[Sample]:
        arm, call, log = self.built_arms.labelled(label), self._call(model), log_path(self.run, label)
        if arm.builder.toolchain.backend.compiles_shaders and (label, name_of(model)) not in self._warmed:
            # The driver compiles shaders on their first use, and keeps them for later runs.
            self._warmed.add((label, name_of(model)))
            self._finished(arm, call)
        try:
            rows = self._warm_rows(arm, call) if self.program.repeats_to_warm_up else self._rows(arm, call)
        except Unreadable as error:
            if self._works_in_the_reference(arm, call):
                raise BrokeDown(Breakdown(label, f"the {label} arm gave no speed: {log}: {error}", True)) from error
            raise BadInput(f"{log}: {error}") from error
        if self._fell_back(arm, rows):
            if self._works_in_the_reference(arm, call):
                raise BrokeDown(
                    Breakdown(label, f"only the {label} arm found no GPU, and ran on the CPU: see {log}", True)
                )
            raise MachineFault(
                f"the {label} arm found no {arm.builder.toolchain.backend} device and ran on the CPU, so its speed is "
                f"not recorded. Check that you may open the GPU. The reason should be in {log}"
            )
        return [
            Sample(
                model.name if model else row.model, row.label, row.mean, row.unit, raw=row.samples, fields=row.fields
            )
            for row in rows
        ]

    def _rows(self, arm: BuiltArm, call: Call) -> Sequence[BenchRow]:
        return self._read(self._finished(arm, call).stdout).rows

    def _warm_rows(self, arm: BuiltArm, call: Call) -> Sequence[BenchRow]:
        """A program that prints from a thread of its own may end before its last lines are out. Then it runs again."""
        for _ in range(_TRIES_FOR_WHOLE_OUTPUT):
            with suppress(NoResult):
                by_test = grouped(self._rows(arm, call), lambda row: row.label).values()
                rows = [own[-1] for own in by_test]
                if all(len(own) % 2 == 0 for own in by_test):
                    tests = Counter(row.fields.get(SEQUENCES) for row in rows)
                    if missing := [it for it in self._workload.sequences if tests[it] < max(tests.values(), default=1)]:
                        raise Unreadable(
                            None, f"it left out {min(missing)} sequences. Give it more context after `--`."
                        )
                    return rows
        raise Unreadable(None, f"it printed too few figures in {_TRIES_FOR_WHOLE_OUTPUT} tries. Check its arguments.")

    def _call(self, model: Model | None, *, by_hand: bool = False) -> Call:
        workload = self._workload
        variables: dict[str, object] = (
            {"model": model.file_name if by_hand else model.path} if model else {"only": workload.operations}
        )
        variables |= {"sequences": [*workload.sequences]}
        return Call(self.program, workload.arguments, variables, self._variables, workload.timeout)

    def _finished(self, arm: BuiltArm, call: Call) -> Finished:
        log = log_path(self.run, arm.label)
        finished = arm.run(call, log)
        if finished.ok:
            return finished
        self.built_arms.blame_the_machine(arm, call, finished, log)
        trouble = last_trouble(finished.stderr.splitlines())
        said = trouble[1] if trouble else finished.tail(4) or "it printed nothing."
        message = f"the benchmark of the {arm.label} arm {finished.ending}: {said}\nThe whole log is {log}"
        is_spared = self.built_arms.reference_passes(arm, call, log)
        raise BrokeDown(Breakdown(arm.label, message, is_spared, finished.timed_out))

    def _fell_back(self, arm: BuiltArm, rows: Sequence[BenchRow]) -> bool:
        field = self.program.gpu_field or ""
        return bool(arm.builder.toolchain.gpu) and any(row.fields.get(field) == "" for row in rows)

    def _works_in_the_reference(self, arm: BuiltArm, call: Call) -> bool:
        reference = self.built_arms.control_of(arm)
        if arm.behaves_as(reference):
            return False
        try:
            return not self._fell_back(
                reference, self._read(reference.run(call, log_path(self.run, reference.label)).stdout).rows
            )
        except Unreadable:
            return False
