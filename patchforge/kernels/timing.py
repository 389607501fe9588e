"""`bench --kernel`: the lifted kernels alone, timed by the patch's own harness."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment import rounds
from patchforge.experiment.benchmark import Workload
from patchforge.experiment.guard import Guard
from patchforge.kernels.harness import Rig, records
from patchforge.results.model import BASELINE, Result, Sample
from patchforge.results.payloads import Breakdown, KernelBenchmark
from patchforge.results.store import Store
from patchforge.support.errors import BadInput, Failed
from patchforge.support.files import digest
from patchforge.support.progress import say


class NoShape(Failed):
    """The user's filter left nothing to run, which is no fault of a variant."""

    def __init__(self) -> None:
        super().__init__("the harness timed no shape. Check the filter after `--`.")


class Shape(msgspec.Struct):
    """What `harness::Timer` prints, as far as it means anything on the emulator."""

    kernel: str
    shape: str


class _Timing(Shape):
    us: Annotated[float, msgspec.Meta(gt=0)]
    raw: tuple[float, ...]


def benchmark_source(rig: Rig, compiler: KernelCompiler) -> str:
    if rig.harness.bench is None:
        raise BadInput(f"the harness of {rig.patch.name} has no benchmark. Add one, or leave out --kernel.")
    return rig.source(rig.harness.bench, wave_size=compiler.wave_size, backend=compiler.backend.name)


def compile_benchmark(rig: Rig, compiler: KernelCompiler) -> Path:
    return compiler.compile(benchmark_source(rig, compiler), f"the benchmark of {rig.patch.name}")


def time_kernels(
    compiler: KernelCompiler, program: Path, arguments: Sequence[str], timeout: float | None, arm: str
) -> list[Sample]:
    finished = compiler.run([program, arm, *arguments], timeout).require()
    samples = [
        Sample(
            timing.kernel,
            timing.shape,
            timing.us,
            "us",
            raw=timing.raw,
            fields={name: value for name, value in members.items() if name not in timing.__struct_fields__},
        )
        for timing, members in records(finished.stdout, _Timing)
    ]
    if not samples:
        raise NoShape
    return samples


def repeating(compiler: KernelCompiler, workload: Workload) -> tuple[str, ...]:
    passed = ("--", *workload.arguments) if workload.arguments else ()
    return ("bench", "--kernel", "--backend", compiler.backend.name, *passed)


def run_kernel_benchmark(rig: Rig, compiler: KernelCompiler, store: Store, guard: Guard, workload: Workload) -> Result:
    say(f"compiling the kernels of {rig.patch.name}")
    program, run = compile_benchmark(rig, compiler), rig.new_run(KernelBenchmark(), compiler)
    fingerprint = digest(program.name, workload.arguments, run.machine.host, run.machine.device)
    run = replace(
        run, repeat=repeating(compiler, workload), fingerprint=fingerprint, margin_percent=workload.margin_percent
    )

    def measure(arm: str) -> list[Sample]:
        try:
            return time_kernels(compiler, program, workload.arguments, workload.timeout, arm)
        except NoShape:
            raise
        except Failed as error:  # The baseline goes first, so it has been through the same work.
            raise rounds.BrokeDown(Breakdown(arm, str(error), arm != BASELINE)) from error

    with guard.holding():
        result = rounds.resumed(store, run) if workload.resume else Result(run)
        return store.finish(rounds.measured(store, result, {"": measure}, guard, workload.rounds))
