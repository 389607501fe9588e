"""Compile both arms to AMD assembly with Clang, and compare what the kernels use."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from patchforge.build.assemblers import amd_assembler
from patchforge.cxx.source import parse, squeeze
from patchforge.cxx.symbols import split_name
from patchforge.devices.hip import HIP
from patchforge.kernels.harness import LiftedHarness
from patchforge.kernels.listings import AmdListing
from patchforge.results.model import BASELINE, PATCHED, Case
from patchforge.results.payloads import AssemblyFigures, ChangedKernel, Registers
from patchforge.support.errors import Failed, MachineFault, listed


@dataclass(frozen=True)
class Inspection:
    """What came of compiling both arms for AMD: figures and a case, or a note of why there are none."""

    figures: AssemblyFigures | None = None
    case: Case | None = None
    note: str | None = None


def inspect_assembly(harness: LiftedHarness) -> Inspection:
    """Only what the patch brings about is a problem of the patch."""
    spec = harness.spec.assembly
    if spec is None:
        return Inspection()
    name, compiler = f"{spec.architecture} assembly", amd_assembler(spec.architecture)
    if isinstance(compiler, str):
        return Inspection(note=f"Not compiled for {spec.architecture}: {compiler.rstrip('.')}.")
    kernels = {}
    for arm in (BASELINE, PATCHED):
        source = harness.source(spec.template, arm=arm, wave_size=32, backend=HIP.name)
        try:
            kernels[arm] = AmdListing(compiler.compile(source, f"the {arm} arm").read_text())
        except (Failed, MachineFault) as error:
            if arm == BASELINE or isinstance(error, MachineFault):
                return Inspection(note=f"Not compiled for {spec.architecture}: {error}")
            return Inspection(case=Case(name, "failed", str(error)))
    old, new = kernels[BASELINE], kernels[PATCHED]
    may_differ, note = _may_differ(harness, spec.changed, [*old.symbols, *new.symbols])
    changed, problems = _compare(old, new, may_differ)
    if calls := sorted({call for item in changed for call in new.outside_calls(item.kernel)}):
        inflated = f"Without ROCm's device libraries {listed(calls, 3)} stayed a call, which inflates the registers."
        note = " ".join(filter(None, (note, inflated)))
    unchanged = len(new.symbols) - len(changed)
    held_fixed = sum(not may_differ(kernel) for kernel in old.symbols)
    figures = AssemblyFigures(spec.architecture, changed, unchanged, problems, compiler.version, held_fixed)
    return Inspection(figures, Case(name, "failed" if problems else "passed", "; ".join(problems)), note)


def _may_differ(harness: LiftedHarness, pattern: str, instances: list[str]) -> tuple[Callable[[str], bool], str | None]:
    """Which instances the patch is meant to change, and what the reader must know of how that was settled."""
    if pattern:
        return lambda instance: bool(re.search(pattern, instance)), None
    functions = {split_name(instance)[0] for instance in instances}
    edited = {
        name for name in functions if _definitions(harness, BASELINE, name) != _definitions(harness, PATCHED, name)
    }
    if not edited:
        advice = "Name those that may differ in `changed`, under the harness's `assembly`."
        return lambda _: True, f"The patch edits no kernel's own text, so any instance was allowed to differ. {advice}"
    note = f"The harness's `assembly` has no `changed`, so any instance of {', '.join(sorted(edited))} may differ."
    return lambda instance: split_name(instance)[0] in edited, note


def _definitions(harness: LiftedHarness, arm: str, name: str) -> list[str]:
    source = parse(harness.lifted[arm].text)
    return [squeeze(source.code[start:end]) for (start, end), _, _ in source.functions(name)]


def _compare(
    baseline: AmdListing, patched: AmdListing, may_differ: Callable[[str], bool]
) -> tuple[tuple[ChangedKernel, ...], tuple[str, ...]]:
    changed, problems = [], [] if patched.symbols else ["the assembly holds no kernel"]
    for name in {**patched.symbols, **baseline.symbols}:
        old, new = (_registers(arm, name) if name in arm.symbols else None for arm in (baseline, patched))
        if old and new and baseline.identity(name) == patched.identity(name):
            continue
        if not may_differ(name):
            problems.append(
                f"{name} is outside the patch, but " + ("compiles to other code than before" if new else "is gone")
            )
        if new is None:
            continue
        changed.append(ChangedKernel(name, old, new))
        spills, scratch_bytes = (old.spills, old.scratch_bytes) if old else (0, 0)
        if new.spills > spills or new.scratch_bytes > scratch_bytes:
            problems.append(f"{name} has new spills: {new.spills} registers, {new.scratch_bytes} bytes of scratch")
    return tuple(changed), tuple(problems)


def _registers(listing: AmdListing, kernel: str) -> Registers:
    figures, loop = listing.figures([kernel])[kernel], listing.hottest_loop(kernel)
    branches, fmas = sum("branch" in line for line in loop), len(re.findall(r"\bv_(?:dual_)?fma", " ".join(loop)))
    usage = (figures.vgprs or 0, figures.sgprs or 0, figures.spills, figures.scratch, figures.lds)
    return Registers(*usage, len(loop), branches, fmas)
