"""Check every tunable variant of a patch: its quick cases on each wave size, and its AMD assembly.

python benchmarks/every_variant.py PATCH CHECKOUT
"""

import sys
from pathlib import Path

from patchforge.building.arms import Choice, prepare
from patchforge.kernels.check import inspect_assembly, run_cases
from patchforge.kernels.compilers import KernelCompiler
from patchforge.kernels.harness import Rig
from patchforge.project import Project


def main(name: str, checkout: str) -> int:
    project = Project(Path(checkout))
    patch, compiler = project.catalog.named(name), KernelCompiler.for_checking("emulator")
    tunable = [key for key, parameter in patch.manifest.parameters.items() if parameter.tune]
    variants = [values for values in patch.combinations(tunable, patch.defaults) if not patch.refusal(values)]
    failed = 0
    for values in variants:
        with prepare(project, Choice((name,), values), None) as arms:
            rig = Rig.of(arms, patch)
        cases = [case for wave in rig.harness.wave_sizes for case in run_cases(rig, compiler, wave, quick=True)]
        compiled = inspect_assembly(rig) or sys.exit("this needs Clang and the HIP headers")
        problems = [case.name for case in cases if case.outcome != "passed"] + compiled["problems"]
        failed += bool(problems)
        print(*patch.settings(values), compiled["kernels"][0]["patched"], problems or "ok", flush=True)
    print(f"{len(variants) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
