"""The word path against llama.cpp's mxfp4 product, alternated in one run under the guard.

    python benchmarks/peer.py MLX_CHECKOUT PEER [KEY=VALUE]...

PEER is peer_mxfp4.cpp, compiled as its first lines say. It takes the baseline's place.
"""

import sys
from pathlib import Path

from msgspec.structs import replace

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.cli.comparing import GuardOptions, print_results
from patchforge.experiment import rounds
from patchforge.experiment.arms import Choice, prepare
from patchforge.kernels.check import new_run
from patchforge.kernels.harness import Rig
from patchforge.kernels.timing import compile_benchmark, time_kernels
from patchforge.project import Project
from patchforge.results.model import BASELINE, PATCHED, Result
from patchforge.results.store import Store


def main(checkout: str, peer: str, *settings: str) -> None:
    project, compiler = Project(Path(checkout)), KernelCompiler.for_timing(None)
    choice = Choice(("mxfp4-word-path",), dict(setting.split("=") for setting in settings))
    with prepare(project, choice, None) as arms:
        ours = compile_benchmark(Rig.of(arms, arms.required_patches()[0]), compiler)
        run = new_run("kernel-bench", arms, compiler)
    run = replace(run, executed=True, subject=replace(run.subject, baseline="llama.cpp's mxfp4 product"))
    programs = {BASELINE: Path(peer).resolve(), PATCHED: ours}
    with GuardOptions().guard(project, compiler.gpu).holding() as guard:
        result = rounds.alternate(
            Store(), Result(run), 3, guard, [lambda arm: time_kernels(compiler, programs[arm], (), None, arm)]
        )
    print_results([result])


if __name__ == "__main__":
    main(*sys.argv[1:])
