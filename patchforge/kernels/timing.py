"""`bench --kernel`: the lifted kernels alone, timed by the patch's own harness."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment import rounds
from patchforge.experiment.arms import Arms
from patchforge.experiment.benchmark import Workload
from patchforge.experiment.guard import Guard
from patchforge.kernels.check import new_run
from patchforge.kernels.harness import Rig, records
from patchforge.patching.catalog import Patch
from patchforge.results.model import Result, Sample
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import digest
from patchforge.support.progress import say


class NoShape(Failed):
    """The user's filter left nothing to run, which is no fault of a variant."""

    def __init__(self) -> None:
        super().__init__("the harness timed no shape. Check the filter after `--`.")


def compile_benchmark(rig: Rig, compiler: KernelCompiler) -> Path:
    if rig.harness.bench is None:
        raise BadInput(f"the harness of {rig.patch.name} has no benchmark. Add one, or leave out --kernel.")
    source = rig.source(rig.harness.bench, wave_size=compiler.wave_size, backend=compiler.backend.name)
    return compiler.compile(source, f"the benchmark of {rig.patch.name}")


def time_kernels(
    compiler: KernelCompiler, program: Path, arguments: Sequence[str], timeout: float | None, arm: str
) -> list[Sample]:
    finished = compiler.run([program, arm, *arguments], timeout).require()
    samples = [
        Sample(
            record.pop("kernel"),
            record.pop("shape"),
            record.pop("us"),
            "us",
            raw=tuple(record.pop("raw")),
            fields=record,
        )
        for record in records(finished.stdout)
    ]
    if not samples:
        raise NoShape
    return samples


def run_kernel_benchmark(
    arms: Arms, patch: Patch, compiler: KernelCompiler, store: Store, guard: Guard, workload: Workload
) -> Result:
    say(f"compiling the kernels of {patch.name}")
    program = compile_benchmark(Rig.of(arms, patch), compiler)
    run = new_run("kernel-bench", arms, compiler)
    fingerprint = digest(program.name, workload.arguments, run.machine.host, run.machine.device)
    # The harness launches the patched kernels itself, so no dispatch can pass them by.
    run = replace(run, fingerprint=fingerprint, margin_percent=workload.margin_percent, executed=True)
    with guard.holding():
        result = rounds.resumed(store, run) if workload.resume else Result(run)
        measure = partial(time_kernels, compiler, program, workload.arguments, workload.timeout)
        return rounds.alternate(store, result, workload.rounds, guard, [measure])
