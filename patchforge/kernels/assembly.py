"""Compile both arms to AMD assembly with Clang, and compare what the kernels use."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from patchforge.backends.hip import HIP
from patchforge.backends.kernel_compiler import amd_assembler
from patchforge.cxx.source import parse, squeeze
from patchforge.cxx.symbols import split_name
from patchforge.kernels.amd_listing import Kernel, read_kernels
from patchforge.kernels.harness import Rig
from patchforge.results.model import BASELINE, PATCHED, Case
from patchforge.results.payloads import AssemblyFigures, ChangedKernel
from patchforge.support.errors import Failed, MachineFault, listed


@dataclass(frozen=True)
class Inspection:
    """What came of compiling both arms for AMD: figures and a case, or a note of why there are none."""

    figures: AssemblyFigures | None = None
    case: Case | None = None
    note: str | None = None


def inspect_assembly(rig: Rig) -> Inspection:
    """Only what the patch brings about is a problem of the patch."""
    spec = rig.harness.assembly
    if spec is None:
        return Inspection()
    name, compiler = f"{spec.architecture} assembly", amd_assembler(spec.architecture)
    if isinstance(compiler, str):
        return Inspection(note=f"Not compiled for {spec.architecture}: {compiler.rstrip('.')}.")
    kernels = {}
    for arm in (BASELINE, PATCHED):
        source = rig.source(spec.template, arm=arm, wave_size=32, backend=HIP.name)
        try:
            kernels[arm] = read_kernels(compiler.compile(source, f"the {arm} arm").read_text())
        except (Failed, MachineFault) as error:
            if arm == BASELINE or isinstance(error, MachineFault):
                return Inspection(note=f"Not compiled for {spec.architecture}: {error}")
            return Inspection(case=Case(name, "failed", str(error)))
    old, new = kernels[BASELINE], kernels[PATCHED]
    may_differ, note = _may_differ(rig, spec.changed, [*old, *new])
    changed, problems = _compare(old, new, may_differ)
    if calls := sorted({call for item in changed for call in new[item.kernel].outside_calls}):
        inflated = f"Without ROCm's device libraries {listed(calls, 3)} stayed a call, which inflates the registers."
        note = " ".join(filter(None, (note, inflated)))
    unchanged = len(new) - len(changed)
    held_fixed = sum(not may_differ(kernel) for kernel in old)
    figures = AssemblyFigures(spec.architecture, changed, unchanged, problems, compiler.version, held_fixed)
    return Inspection(figures, Case(name, "failed" if problems else "passed", "; ".join(problems)), note)


def _may_differ(rig: Rig, pattern: str, instances: list[str]) -> tuple[Callable[[str], bool], str | None]:
    """Which instances the patch is meant to change, and what the reader must know of how that was settled."""
    if pattern:
        return lambda instance: bool(re.search(pattern, instance)), None
    functions = {split_name(instance)[0] for instance in instances}
    edited = {name for name in functions if _definitions(rig, BASELINE, name) != _definitions(rig, PATCHED, name)}
    if not edited:
        advice = "Name those that may differ in `changed`, under the harness's `assembly`."
        return lambda _: True, f"The patch edits no kernel's own text, so any instance was allowed to differ. {advice}"
    note = f"The harness's `assembly` has no `changed`, so any instance of {', '.join(sorted(edited))} may differ."
    return lambda instance: split_name(instance)[0] in edited, note


def _definitions(rig: Rig, arm: str, name: str) -> list[str]:
    source = parse(rig.lifted[arm].text)
    return [squeeze(source.code[start:end]) for (start, end), _, _ in source.functions(name)]


def _compare(
    baseline: Mapping[str, Kernel], patched: Mapping[str, Kernel], may_differ: Callable[[str], bool]
) -> tuple[tuple[ChangedKernel, ...], tuple[str, ...]]:
    changed, problems = [], [] if patched else ["the assembly holds no kernel"]
    for name in {**patched, **baseline}:
        old, new = baseline.get(name), patched.get(name)
        if old and new and old.instructions == new.instructions:
            continue
        if not may_differ(name):
            problems.append(
                f"{name} is outside the patch, but " + ("compiles to other code than before" if new else "is gone")
            )
        if new is None:
            continue
        changed.append(ChangedKernel(name, old.usage if old else None, new.usage))
        spills, scratch_bytes = (old.usage.spills, old.usage.scratch_bytes) if old else (0, 0)
        if new.usage.spills > spills or new.usage.scratch_bytes > scratch_bytes:
            problems.append(
                f"{name} has new spills: {new.usage.spills} registers, {new.usage.scratch_bytes} bytes of scratch"
            )
    return tuple(changed), tuple(problems)
