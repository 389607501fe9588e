"""mxfp4-rows against another library's products, alternated in one run under the guard.

    python benchmarks/peer.py MLX_CHECKOUT PEER llama.cpp|cuBLAS|humming [WORD]...

PEER takes the baseline's place. It is peer_humming.py, or else peer_mxfp4.cu compiled as its first lines say. The
patches have the settings that they were applied with, and the words select shapes as in `bench --kernel`.
"""

import sys
from pathlib import Path

from msgspec.structs import replace

from patchforge.build.harnesses import HarnessCompiler
from patchforge.cli.serving import print_results
from patchforge.commands.requests import GuardOptions
from patchforge.commands.setup import guard_for
from patchforge.devices.backends import best_backend
from patchforge.kernels.harness import LiftedHarness
from patchforge.kernels.timing import compile_benchmark, time_kernels
from patchforge.measure import rounds
from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from patchforge.results.model import BASELINE, PATCHED, Result, Sample
from patchforge.results.payloads import KernelBenchmark
from patchforge.results.store import Store


def main(checkout: str, peer: str, library: str, *words: str) -> None:
    project, compiler = Project(Path(checkout)), HarnessCompiler.for_timing(best_backend())
    with prepare(project, ComparisonFlags(("mxfp4-rows",), {})) as experiment:
        harness = LiftedHarness.of(experiment, experiment.required_patches()[0])
    run = harness.new_run(KernelBenchmark(), compiler)
    run = replace(run, subject=replace(run.subject, baseline=library))
    programs = {BASELINE: Path(peer).resolve(), PATCHED: compile_benchmark(harness, compiler)}
    with guard_for(project, GuardOptions(), compiler.gpu).holding() as guard:
        ours = time_kernels(compiler, programs[PATCHED], words, None, PATCHED)
        names = [f"{it.model} {it.test}" for it in ours if library.startswith("llama.cpp") or "gather" not in it.model]

        def measure(arm: str) -> list[Sample]:
            return time_kernels(compiler, programs[arm], names, None, library if arm == BASELINE else arm)

        store = Store()
        print_results([store.finish(rounds.measured(store, Result(run), {"": measure}, guard, 3))])


if __name__ == "__main__":
    main(*sys.argv[1:])
