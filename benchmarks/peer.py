"""mxfp4-rows against llama.cpp's mxfp4 products or cuBLAS in bf16, alternated in one run under the guard.

    python benchmarks/peer.py MLX_CHECKOUT PEER llama.cpp|cuBLAS [WORD]...

PEER is peer_mxfp4.cu, compiled as its first lines say. It takes the baseline's place. The patches have the settings
that they were applied with, and the words select shapes as in `bench --kernel`.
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
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.payloads import KernelBenchmark
from patchforge.results.store import Store


def main(checkout: str, peer: str, library: str, *words: str) -> None:
    project, compiler = Project(Path(checkout)), HarnessCompiler.for_timing(best_backend())
    with prepare(project, ComparisonFlags(("mxfp4-rows",), {})) as experiment:
        harness = LiftedHarness.of(experiment, experiment.required_patches()[0])
    run = harness.new_run(KernelBenchmark(), compiler)
    run = replace(run, subject=replace(run.subject, baseline=library))
    programs = {BASELINE: Path(peer).resolve(), PATCHED: compile_benchmark(harness, compiler)}
    measures = [lambda arm: time_kernels(compiler, programs[arm], words, None, library if arm == BASELINE else arm)]
    with guard_for(project, GuardOptions(), compiler.gpu).holding() as guard:
        print_results([rounds.benchmark(Store(), Result(run), measures, guard, 3)])


if __name__ == "__main__":
    main(*sys.argv[1:])
