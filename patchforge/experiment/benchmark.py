"""The upstream's own benchmark, on both arms."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from patchforge.experiment import rounds
from patchforge.experiment.guard import Guard
from patchforge.experiment.models import Model
from patchforge.experiment.programs import WITNESS_VARIABLE, BuiltArms, log_path, witnessed
from patchforge.formats.registry import BENCH_READERS, reader_named
from patchforge.formats.text import last_trouble, naming
from patchforge.results.model import PATCHED, Result, Run, Sample
from patchforge.results.store import Store
from patchforge.support.errors import Failed, MachineFault
from patchforge.support.files import digest
from patchforge.support.process import Finished
from patchforge.support.progress import say
from patchforge.workspace.targets import Program


@dataclass(frozen=True)
class Workload:
    models: Sequence[Model]
    arguments: Sequence[str]
    rounds: int
    margin_percent: float = 1.0
    timeout: float | None = None
    resume: bool = False


def run_benchmark(built: BuiltArms, store: Store, guard: Guard, workload: Workload) -> Result:
    program = built.builder.part(built.arms.checkout.layout.bench, "a benchmark")
    run = built.new_run("bench", built.environment(program.environment, PATCHED))
    commands = [built.command(program, workload.arguments, PATCHED, model=model.path) for model in workload.models]
    models = {model.name: model.facts for model in workload.models}
    contents = [build.folder.name for build in built.builds.values()]
    run = replace(
        run,
        commands=tuple(map(built.portable, commands)),
        models=models,
        margin_percent=workload.margin_percent,
        fingerprint=digest(contents, commands, models, run.environment, run.machine.host, run.machine.device),
    )
    with guard.holding():
        result = rounds.resumed(store, run) if workload.resume else Result(_probed(built, program, run, workload))
        measures = [partial(_measure, built, program, result.run, workload, model) for model in workload.models]
        return rounds.alternate(store, result, workload.rounds, guard, measures)


def _probed(built: BuiltArms, program: Program, run: Run, workload: Workload) -> Run:
    """One untimed pass with the witness on, so that the timed rounds run without it."""
    counts: dict[str, dict[str, int]] = {}
    backends = [patch.manifest.backends or (run.backend,) for patch in built.arms.patches]
    if built.arms.has_witness and any(run.backend in names for names in backends):
        say("probing whether the patched code runs")
        environment = built.environment(program.environment, PATCHED) | program.probe_environment
        for model in workload.models:
            argv = built.command(program, [*workload.arguments, *program.probe], PATCHED, model=model.path)
            finished = _execute(built, run, argv, PATCHED, environment | {WITNESS_VARIABLE: "count"}, workload)
            counts[model.name] = witnessed(finished.stderr)
    executed, note = built.execution(next(filter(None, counts.values()), {}))
    missed = [f"The patched code did not run for {name}." for name, seen in counts.items() if executed and not seen]
    return replace(
        run, executed=executed, notes=(*filter(None, [note]), *missed, *run.notes), details={"witness": counts}
    )


def _execute(
    built: BuiltArms, run: Run, argv: list[str], arm: str, environment: dict[str, str], workload: Workload
) -> Finished:
    finished = built.execute(argv, arm, environment, log_path(run, arm), workload.timeout)
    if not finished.ok:
        built.blame_the_machine(finished, arm, environment, log_path(run, arm), workload.timeout)
        trouble = last_trouble(finished.stderr.splitlines())
        raise Failed(
            f"the benchmark of the {arm} arm {finished.ending}: {trouble[1] if trouble else finished.tail(4)}\n"
            f"The whole log is {log_path(run, arm)}"
        )
    return finished


def _measure(built: BuiltArms, program: Program, run: Run, workload: Workload, model: Model, arm: str) -> list[Sample]:
    argv = built.command(program, workload.arguments, arm, model=model.path)
    finished = _execute(built, run, argv, arm, built.environment(program.environment, arm), workload)
    with naming(log_path(run, arm)):
        log = reader_named(program.reader, BENCH_READERS)(finished.stdout)
    if run.backend != "cpu" and any(row.fields.get(program.gpu_field or "") == "" for row in log.rows):
        raise MachineFault(
            f"the {arm} arm found no {run.backend} device and ran on the CPU, so its speed is not recorded. "
            f"Check that you may open the GPU. The reason should be in {log_path(run, arm)}"
        )
    return [Sample(model.name, row.label, row.mean, raw=row.samples, fields=row.fields) for row in log.rows]


def patched_timer(built: BuiltArms, run: Run, workload: Workload) -> Callable[[], list[Sample]]:
    """Times the patched arm alone, once it is known that the patched code runs in it."""
    program = built.builder.part(built.arms.checkout.layout.bench, "a benchmark")
    probed = _probed(built, program, run, dataclasses.replace(workload, models=workload.models[:1]))
    if built.arms.has_witness and not probed.executed:
        raise Failed(f"{probed.notes[0]} There is nothing to tune.")
    return lambda: [
        sample for model in workload.models for sample in _measure(built, program, run, workload, model, PATCHED)
    ]
