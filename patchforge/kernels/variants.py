"""The two ways to try a variant: its lifted kernels alone, or the upstream's whole benchmark."""

from dataclasses import dataclass, replace
from functools import partial

from patchforge.backends.kernel_compiler import KernelCompiler
from patchforge.experiment.arms import Choice, prepare
from patchforge.experiment.benchmark import Workload, patched_timer
from patchforge.experiment.builder import Builder
from patchforge.experiment.programs import BuiltArms
from patchforge.kernels.check import examine, run_cases
from patchforge.kernels.harness import Rig
from patchforge.kernels.timing import compile_benchmark, time_kernels
from patchforge.kernels.tuning import Timer
from patchforge.patching.catalog import Patch, Values
from patchforge.project import Project
from patchforge.results.model import PATCHED, Run
from patchforge.support.errors import Failed


@dataclass
class KernelVariants:
    project: Project
    patch: Patch
    choice: Choice
    compiler: KernelCompiler
    workload: Workload
    parallel: bool = True

    def prepare(self, values: Values, *, thorough: bool) -> Timer:
        program = compile_benchmark(self.checked(values, thorough), self.compiler)
        return partial(time_kernels, self.compiler, program, self.workload.arguments, self.workload.timeout, PATCHED)

    def rig(self, values: Values) -> Rig:
        with prepare(self.project, replace(self.choice, settings=values), None) as arms:
            return Rig.of(arms, self.patch)

    def checked(self, values: Values, thorough: bool) -> Rig:
        """Every variant passes the quick cases, and a leader the whole check."""
        rig = self.rig(values)
        if thorough:
            cases, mutations, _ = examine(rig, self.compiler)
        else:
            cases, mutations = run_cases(rig, self.compiler, self.compiler.wave_size, quick=True), []
        problems = [f"{case.name}: {case.detail}" for case in cases if case.outcome == "failed"]
        problems += [f"the mutation {item['name']} survives" for item in mutations if not item["caught"]]
        if problems:
            raise Failed(f"it fails the check: {problems[0]}")
        return rig


@dataclass
class BuildVariants:
    kernels: KernelVariants
    builder: Builder
    run: Run
    parallel: bool = False  # They share one build folder.

    def prepare(self, values: Values, *, thorough: bool) -> Timer:
        kernels = self.kernels
        if kernels.patch.manifest.harness:
            kernels.checked(values, thorough)
        with prepare(
            kernels.project, replace(kernels.choice, settings=values), self.builder.toolchain.backend.name
        ) as arms:
            built = BuiltArms.of_one(arms, self.builder, arms.patched)
        return patched_timer(built, self.run, kernels.workload)
