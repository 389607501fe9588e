"""Compile both arms to AMD assembly with Clang, and compare what the kernels use."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from patchforge.build.harnesses import amd_assembler
from patchforge.cxx.source import parse, squeeze
from patchforge.cxx.symbols import short_name, split_name
from patchforge.devices.hip import HIP
from patchforge.kernels.harness import LiftedHarness
from patchforge.results.model import BASELINE, PATCHED, Case
from patchforge.results.payloads import AssemblyFigures, ChangedKernel, Registers
from patchforge.support.errors import Failed, MachineFault, listed

_KERNEL = re.compile(r"^(\w+):\s*; @\1\n(.*?)^\.Lfunc_end\d+:(.*?); Occupancy", re.MULTILINE | re.DOTALL)
_BLOCK = re.compile(r"^(?:\.L(BB\d+_\d+)|; %bb\.\d+):", re.MULTILINE)


@dataclass(frozen=True)
class Kernel:
    """One compiled instance."""

    usage: Registers
    instructions: tuple[str, ...]
    # Functions that it calls and the listing lacks. With ROCm's device libraries they would be inlined.
    outside_calls: frozenset[str]


def read_kernels(text: str) -> dict[str, Kernel]:
    spills: dict[str, int] = defaultdict(int)
    name = ""
    for key, value in re.findall(r"^    \.(name|[sv]gpr_spill_count):\s*(\S+)", text, re.MULTILINE):
        name = value if key == "name" else name
        spills[name] += 0 if key == "name" else int(value)
    kernels, defined = {}, set(re.findall(r"^([\w.]+):", text, re.MULTILINE))
    for symbol, body, summary in _KERNEL.findall(text):
        stated = {key: int(value) for key, value in re.findall(r"; (?:Total)?(\w+): (\d+)", summary)}
        loop = _hottest_loop(body)
        usage = Registers(
            stated["NumVgprs"],
            stated["NumSgprs"],
            spills[symbol],
            stated["ScratchSize"],
            stated.get("LDSByteSize", 0),
            len(loop),
            sum("branch" in line for line in loop),
            _fmas(loop),
        )
        outside_calls = frozenset(re.findall(r"([\w.]+)@(?:gotpc)?rel32@lo", body)) - defined
        kernels[short_name(symbol)] = Kernel(usage, _instructions(body), outside_calls)
    return kernels


def _instructions(text: str) -> tuple[str, ...]:
    lines = (line.partition(";")[0].strip() for line in text.splitlines() if line.startswith("\t"))
    return tuple(re.sub(r"\.LBB\d+_", ".L", line) for line in lines if line and not line.startswith("."))


def _fmas(instructions: tuple[str, ...]) -> int:
    return len(re.findall(r"\bv_(?:dual_)?fma", " ".join(instructions)))


def _hottest_loop(body: str) -> tuple[str, ...]:
    """LLVM's comments name each block's loop, and say which loops are innermost."""
    loops: dict[str, str] = {}
    parts = _BLOCK.split(body)
    blocks = list(zip(parts[1::2], parts[2::2], strict=True))
    for label, text in blocks:
        if "Inner Loop Header" in text:
            loops[label] = text
    for _, text in blocks:
        if (member := re.search(r"in Loop: Header=(\w+)", text)) and member[1] in loops:
            loops[member[1]] += text
    return max(map(_instructions, loops.values()), key=lambda loop: (_fmas(loop), len(loop)), default=())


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
            kernels[arm] = read_kernels(compiler.compile(source, f"the {arm} arm").read_text())
        except (Failed, MachineFault) as error:
            if arm == BASELINE or isinstance(error, MachineFault):
                return Inspection(note=f"Not compiled for {spec.architecture}: {error}")
            return Inspection(case=Case(name, "failed", str(error)))
    old, new = kernels[BASELINE], kernels[PATCHED]
    may_differ, note = _may_differ(harness, spec.changed, [*old, *new])
    changed, problems = _compare(old, new, may_differ)
    if calls := sorted({call for item in changed for call in new[item.kernel].outside_calls}):
        inflated = f"Without ROCm's device libraries {listed(calls, 3)} stayed a call, which inflates the registers."
        note = " ".join(filter(None, (note, inflated)))
    unchanged = len(new) - len(changed)
    held_fixed = sum(not may_differ(kernel) for kernel in old)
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
