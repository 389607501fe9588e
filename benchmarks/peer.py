"""The word path against llama.cpp's mxfp4 product, alternated in one run under the guard.

    python benchmarks/peer.py MLX_CHECKOUT PEER [KEY=VALUE]...

PEER is peer_mxfp4.cpp, compiled as its first lines say. It takes the baseline's place.
"""

import sys
from pathlib import Path

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.backends.registry import best_backend
from patchforge.cli.serving import print_results
from patchforge.experiment import rounds
from patchforge.experiment.arms import Choice
from patchforge.experiment.preparing import prepare
from patchforge.kernels.harness import Rig
from patchforge.kernels.timing import compile_benchmark, time_kernels
from patchforge.project import Project
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.payloads import KernelBenchmark
from patchforge.results.store import Store
from patchforge.workflows.equipment import guard_for
from patchforge.workflows.requests import GuardOptions


def main(checkout: str, peer: str, *settings: str) -> None:
    project, compiler = Project(Path(checkout)), KernelCompiler.for_timing(best_backend())
    choice = Choice(("mxfp4-word-path",), dict(setting.split("=") for setting in settings))
    with prepare(project, choice, None) as experiment:
        rig = Rig.of(experiment, experiment.required_patches()[0])
    run = rig.new_run(KernelBenchmark(), compiler)
    run = replace(run, subject=replace(run.subject, baseline="llama.cpp's mxfp4 product"))
    programs = {BASELINE: Path(peer).resolve(), PATCHED: compile_benchmark(rig, compiler)}
    measures = [lambda arm: time_kernels(compiler, programs[arm], (), None, arm)]
    with guard_for(project, GuardOptions(), compiler.gpu).holding() as guard:
        print_results([rounds.benchmark(Store(), Result(run), measures, guard, 3)])


if __name__ == "__main__":
    main(*sys.argv[1:])
