"""`bench --kernel`: the lifted kernels alone, timed by the patch's own harness."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.kernels.harness import LiftedHarness, records
from patchforge.measure import rounds
from patchforge.measure.benchmark import Workload
from patchforge.measure.guard import Guard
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


def benchmark_source(harness: LiftedHarness, compiler: HarnessCompiler) -> str:
    if harness.spec.bench is None:
        raise BadInput(f"the harness of {harness.patch.name} has no benchmark. Add one, or leave out --kernel.")
    return harness.source(harness.spec.bench, wave_size=compiler.wave_size, backend=compiler.backend.name)


def compile_benchmark(harness: LiftedHarness, compiler: HarnessCompiler) -> Path:
    return compiler.compile(benchmark_source(harness, compiler), f"the benchmark of {harness.patch.name}")


def time_kernels(
    compiler: HarnessCompiler, program: Path, arguments: Sequence[str], timeout: float | None, arm: str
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


def repeating(compiler: HarnessCompiler, workload: Workload) -> tuple[str, ...]:
    passed = ("--", *workload.arguments) if workload.arguments else ()
    return ("bench", "--kernel", "--backend", compiler.backend.name, *passed)


def run_kernel_benchmark(
    harness: LiftedHarness, compiler: HarnessCompiler, store: Store, guard: Guard, workload: Workload
) -> Result:
    say(f"compiling the kernels of {harness.patch.name}")
    program, run = compile_benchmark(harness, compiler), harness.new_run(KernelBenchmark(), compiler)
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
