"""The upstream's own benchmark, on every arm."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.experiment import rounds, witness
from patchforge.experiment.builder import Builder
from patchforge.experiment.guard import Guard
from patchforge.experiment.lineup import Lineup
from patchforge.experiment.models import Model
from patchforge.experiment.programs import BuiltArm, Call, log_path
from patchforge.experiment.recipes import recipe_of
from patchforge.experiment.rounds import BrokeDown
from patchforge.formats.records import BenchRow
from patchforge.formats.registry import BENCH_READERS, reader_named
from patchforge.formats.text import Unreadable, last_trouble
from patchforge.results.model import Result, Run, Sample
from patchforge.results.payloads import Benchmark, Breakdown
from patchforge.results.statistics import OPERATIONS
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, MachineFault
from patchforge.support.files import digest
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.targets import Program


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

    @property
    def tasks(self) -> Sequence[Model | None]:
        """One for each start of the benchmark in a round. None stands for the operations."""
        return (None,) if self.operations else self.models

    @property
    def options(self) -> tuple[str, ...]:
        """The command-line flags that ask for its tasks."""
        return ("-o", self.operations) if self.operations else tuple(f"--model={it.spelled}" for it in self.models)


def name_of(task: Model | None) -> str:
    return task.name if task else OPERATIONS


def program_of(builder: Builder, workload: Workload) -> Program:
    layout = builder.checkout.layout
    if workload.operations:
        return builder.part(layout.operation_bench, "a benchmark of single operations")
    return builder.part(layout.bench, "a benchmark")


def run_benchmark(lineup: Lineup, store: Store, guard: Guard, workload: Workload) -> Result:
    benchmarker = Benchmarker(lineup, workload)
    run = benchmarker.run
    with guard.holding():
        try:
            result = rounds.resumed(store, run) if workload.resume else Result(run)
            if not result.samples:
                result = Result(benchmarker.probed(result.run))
        except BrokeDown as error:
            rounds.store_breakdown(store, run, error.breakdown)
            raise
        benchmarker.run = result.run
        measures = [partial(benchmarker.measure, model) for model in workload.tasks]
        return rounds.benchmark(store, result, measures, guard, workload.rounds, workload.budget_s)


class Benchmarker:
    """Runs the upstream's benchmark on a lineup. Its logs are named after `run`."""

    def __init__(self, lineup: Lineup, workload: Workload) -> None:
        self.lineup, self._workload = lineup, workload
        self.program = program_of(lineup.featured.builder, workload)
        self._warmed: set[tuple[str, str]] = set()
        self._read = reader_named(self.program.reader, BENCH_READERS)
        run = lineup.new_run(Benchmark(), [self._call(model) for model in workload.tasks])
        by_hand = [self._call(model, by_hand=True) for model in workload.tasks]
        models = {model.name: model.facts for model in workload.models}
        builds = [(arm.built.folder.name, arm.built.content, arm.prepared.arm.environment) for arm in lineup.arms]
        self.run = replace(
            run,
            recipe=recipe_of(lineup, dict.fromkeys(run.arms, by_hand), workload.models),
            repeat=lineup.repeating("bench", *workload.options, arguments=workload.arguments),
            models=models,
            margin_percent=workload.margin_percent,
            fingerprint=digest(builds, run.commands, models, run.environment, run.machine.host, run.machine.device),
        )

    def probed(self, run: Run, tasks: Sequence[Model | None] = ()) -> Run:
        """After one untimed pass with the witness on, so that the timed rounds run without it."""
        lineup, program, counts, tasks = self.lineup, self.program, {}, tasks or self._workload.tasks
        if witness.can_be_seen(lineup):
            say("probing whether the patched code runs")
            for model in tasks:
                call = dataclasses.replace(
                    self._call(model),
                    last_arguments=program.probe,
                    environment=program.probe_environment | {witness.VARIABLE: "count"},
                )
                counts[name_of(model)] = witness.counts_in(self._finished(lineup.featured, call).stderr)
        sightings = {name: witness.sighting(lineup, counts.get(name, {})) for name in map(name_of, tasks)}
        best = sightings[max(sightings, key=lambda name: any(counts.get(name, {}).values()))]
        missed = (f"The patched code did not run for {name}." for name, item in sightings.items() if item != best)
        details = Benchmark(counts, {name: item.execution for name, item in sightings.items()})
        return best.recorded_in(replace(run, details=details), *missed)

    def measure(self, model: Model | None, label: str) -> list[Sample]:
        arm, call, log = self.lineup.labelled(label), self._call(model), log_path(self.run, label)
        if self.lineup.toolchain.backend.compiles_shaders and (label, name_of(model)) not in self._warmed:
            # The driver compiles shaders on their first use, and keeps them for later runs.
            self._warmed.add((label, name_of(model)))
            self._finished(arm, call)
        try:
            rows = self._read(self._finished(arm, call).stdout).rows
        except Unreadable as error:
            if self._works_in_the_reference(arm, call):
                raise BrokeDown(Breakdown(label, f"the {label} arm gave no speed: {log}: {error}", True)) from error
            raise BadInput(f"{log}: {error}") from error
        if self._fell_back(rows):
            if self._works_in_the_reference(arm, call):
                raise BrokeDown(
                    Breakdown(label, f"only the {label} arm found no GPU, and ran on the CPU: see {log}", True)
                )
            raise MachineFault(
                f"the {label} arm found no {self.run.backend} device and ran on the CPU, so its speed is not recorded. "
                f"Check that you may open the GPU. The reason should be in {log}"
            )
        return [
            Sample(
                model.name if model else row.model, row.label, row.mean, row.unit, raw=row.samples, fields=row.fields
            )
            for row in rows
        ]

    def _call(self, model: Model | None, *, by_hand: bool = False) -> Call:
        workload = self._workload
        variables = {"model": model.file_name if by_hand else model.path} if model else {"only": workload.operations}
        return Call(self.program, workload.arguments, variables, timeout=workload.timeout)

    def _finished(self, arm: BuiltArm, call: Call) -> Finished:
        log = log_path(self.run, arm.label)
        finished = arm.run(call, log)
        if finished.ok:
            return finished
        self.lineup.blame_the_machine(arm, call, finished, log)
        trouble = last_trouble(finished.stderr.splitlines())
        message = (
            f"the benchmark of the {arm.label} arm {finished.ending}: {trouble[1] if trouble else finished.tail(4)}\n"
            f"The whole log is {log}"
        )
        is_spared = self.lineup.spares_the_reference(arm, call, log)
        raise BrokeDown(Breakdown(arm.label, message, is_spared, finished.timed_out))

    def _fell_back(self, rows: Sequence[BenchRow]) -> bool:
        field = self.program.gpu_field or ""
        return bool(self.lineup.toolchain.gpu) and any(row.fields.get(field) == "" for row in rows)

    def _works_in_the_reference(self, arm: BuiltArm, call: Call) -> bool:
        reference = self.lineup.reference
        if arm.behaves_as(reference):
            return False
        try:
            return not self._fell_back(self._read(reference.run(call, log_path(self.run, reference.label)).stdout).rows)
        except Unreadable:
            return False
