"""The upstream's own benchmark, on every arm."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.experiment import rounds, witness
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
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, MachineFault
from patchforge.support.files import digest
from patchforge.support.process import Finished
from patchforge.support.progress import say


@dataclass(frozen=True)
class Workload:
    """What a benchmark runs, and how often."""

    models: Sequence[Model]
    arguments: Sequence[str]
    rounds: int
    margin_percent: float = 1.0
    timeout: float | None = None
    resume: bool = False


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
        measures = [partial(benchmarker.measure, model) for model in workload.models]
        return rounds.benchmark(store, result, measures, guard, workload.rounds)


class Benchmarker:
    """Runs the upstream's benchmark on a lineup. Its logs are named after `run`."""

    def __init__(self, lineup: Lineup, workload: Workload) -> None:
        self.lineup, self._workload = lineup, workload
        self._program = lineup.featured.builder.part(lineup.experiment.checkout.layout.bench, "a benchmark")
        self._read = reader_named(self._program.reader, BENCH_READERS)
        run = lineup.new_run(Benchmark(), [self._call(model.path) for model in workload.models])
        by_hand = [self._call(model.file_name) for model in workload.models]
        models = {model.name: model.facts for model in workload.models}
        builds = [(arm.built.folder.name, arm.built.content, arm.prepared.arm.environment) for arm in lineup.arms]
        self.run = replace(
            run,
            recipe=recipe_of(lineup, dict.fromkeys(run.arms, by_hand), workload.models),
            repeat=lineup.repeating(
                "bench", *(f"--model={it.spelled}" for it in workload.models), arguments=workload.arguments
            ),
            models=models,
            margin_percent=workload.margin_percent,
            fingerprint=digest(builds, run.commands, models, run.environment, run.machine.host, run.machine.device),
        )

    def probed(self, run: Run) -> Run:
        """After one untimed pass with the witness on, so that the timed rounds run without it."""
        lineup, program, counts = self.lineup, self._program, {}
        if witness.can_be_seen(lineup):
            say("probing whether the patched code runs")
            for model in self._workload.models:
                call = dataclasses.replace(
                    self._call(model.path),
                    arguments=[*self._workload.arguments, *program.probe],
                    environment=program.probe_environment | {witness.VARIABLE: "count"},
                )
                counts[model.name] = witness.counts_in(self._finished(lineup.featured, call).stderr)
        sightings = {
            model.name: witness.sighting(lineup, counts.get(model.name, {})) for model in self._workload.models
        }
        best = sightings[max(sightings, key=lambda name: any(counts.get(name, {}).values()))]
        missed = (f"The patched code did not run for {name}." for name, item in sightings.items() if item != best)
        details = Benchmark(counts, {name: item.execution for name, item in sightings.items()})
        return best.recorded_in(replace(run, details=details), *missed)

    def measure(self, model: Model, label: str) -> list[Sample]:
        arm, call, log = self.lineup.labelled(label), self._call(model.path), log_path(self.run, label)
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
        return [Sample(model.name, row.label, row.mean, raw=row.samples, fields=row.fields) for row in rows]

    def _call(self, model: object) -> Call:
        return Call(self._program, self._workload.arguments, {"model": model}, timeout=self._workload.timeout)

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
        raise BrokeDown(Breakdown(arm.label, message, self.lineup.spares_the_reference(arm, call, log)))

    def _fell_back(self, rows: Sequence[BenchRow]) -> bool:
        field = self._program.gpu_field or ""
        return bool(self.lineup.toolchain.gpu) and any(row.fields.get(field) == "" for row in rows)

    def _works_in_the_reference(self, arm: BuiltArm, call: Call) -> bool:
        reference = self.lineup.reference
        if arm.behaves_as(reference):
            return False
        try:
            return not self._fell_back(self._read(reference.run(call, log_path(self.run, reference.label)).stdout).rows)
        except Unreadable:
            return False
