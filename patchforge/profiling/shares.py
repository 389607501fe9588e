"""How much GPU time a patch's kernels take in a trace, and whether that is worth a patch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from patchforge.cxx.symbols import short_name, spelling, split_name
from patchforge.formats import kernel_trace
from patchforge.formats.kernel_trace import Kernels, Usage
from patchforge.formats.text import naming, read_text
from patchforge.patching.catalog import Patch
from patchforge.patching.manifest import Profile, ProfiledKernel
from patchforge.results.model import Run
from patchforge.support.errors import BadInput

THRESHOLD_PERCENT = 5.0
_OTHERS_LISTED = 5


@dataclass(frozen=True)
class Phases:
    whole: Kernels
    prefill: Kernels | None = None
    decode: Kernels | None = None


def read_phases(trace: Path, log: Path | None = None, decode_trace: Path | None = None) -> Phases:
    """Decode is a second trace, the window between a log's marks, or all of a table that holds only it."""
    windows = kernel_trace.decode_windows(_marks(trace, log))
    if log and not windows:
        raise BadInput(f"{log} has no `[phase] decode_start` and `measured_end` marks. Set MLXCEL_BENCH_PHASE_MARKS=1.")
    with naming(trace):
        found = kernel_trace.read(trace, windows)
    if decode_trace:
        with naming(decode_trace):
            return Phases(found.kernels, found.kernels, kernel_trace.read(decode_trace).kernels)
    if found.is_decode_only:
        return Phases(found.kernels, None, found.kernels)
    decode = next(filter(None, found.windows), None)
    if decode is None:
        if log and found.windows:
            raise BadInput(f"no kernel of {trace} runs between the marks in {log}. Use the log of the same run.")
        return Phases(found.kernels)
    inside = {name: decode.get(name, Usage()) for name in found.kernels}
    rest = {
        name: Usage(use.calls - inside[name].calls, use.total_ns - inside[name].total_ns)
        for name, use in found.kernels.items()
    }
    return Phases(found.kernels, {name: use for name, use in rest.items() if use.calls}, decode)


def _marks(trace: Path, log: Path | None) -> str:
    stem = trace.stem.removesuffix("_kernel_trace").removesuffix("_results")
    beside = (trace.with_name(name) for name in (f"{stem}_bench.log", f"{stem}.log", "bench.log"))
    log = log or next((path for path in beside if path.is_file() and path.stat().st_size), None)
    if log is None:
        return ""
    with naming(log):
        return read_text(log)


def _matching(name: str, kernels: Sequence[ProfiledKernel]) -> ProfiledKernel | None:
    bare, arguments = split_name(name)
    for kernel in kernels:
        pairs = zip(kernel.arguments, arguments, strict=False)
        same = len(arguments) >= len(kernel.arguments) and all(
            want in ("*", got) or spelling(want) == got for want, got in pairs
        )
        if bare == kernel.name and same:
            return kernel
    return None


def profile_of(patch: Patch) -> Profile:
    if patch.manifest.profile is None:
        raise BadInput(f"{patch.name} does not say which kernels it changes. Add a [profile] table to its patch.toml.")
    return patch.manifest.profile


def judge(patch: Patch, phases: Phases, threshold_percent: float) -> tuple[dict[str, Any], list[str], bool]:
    """The figures and verdict, the warnings, and whether the prefill-only kernels stayed out of decode."""
    profile = profile_of(patch)
    wanted = phases.decode if profile.phase == "decode" else phases.prefill
    kernels = wanted or phases.whole
    window = profile.phase if wanted else "decode" if kernels is phases.decode else "whole process"
    total_ns = sum(usage.total_ns for usage in kernels.values()) or 1
    matches = {name: kernel for name in kernels if (kernel := _matching(name, profile.kernels))}
    ranked = sorted(kernels, key=lambda name: -kernels[name].total_ns)
    others = [name for name in ranked if name not in matches][:_OTHERS_LISTED]
    share = 100 * sum(kernels[name].total_ns for name in matches) / total_ns
    shown = {kernel.selects for kernel in matches.values()}
    details: dict[str, Any] = {
        "patch": patch.name,
        "share_percent": share,
        "threshold_percent": threshold_percent,
        "verdict": "patch" if matches and share >= threshold_percent else "skip",
        "window": window,
        "total_ns": total_ns,
        "selected": [kernel.selects for kernel in profile.kernels if kernel.selects and kernel.selects in shown],
        "kernels": [
            {
                "name": short_name(name),
                "calls": kernels[name].calls,
                "total_ns": kernels[name].total_ns,
                "share_percent": 100 * kernels[name].total_ns / total_ns,
                "matched": name in matches,
            }
            for name in ranked
            if name in matches or name in others
        ],
    }
    notes = []
    if window == "whole process":
        notes.append(
            f"The share is of the whole process, loading and warm-up included. "
            f"That of {profile.phase} alone can be much larger."
        )
    bare = [
        name
        for name in kernels
        if any(split_name(name) == (item.name, ()) for item in profile.kernels if item.arguments)
    ]
    if bare:
        raise BadInput(
            f"the trace names {bare[0][:60]} without its template arguments, which tell the modes apart. "
            "Record it with whole names."
        )
    stayed_out = True
    if profile.prefill_only and phases.prefill is not None and phases.decode is not None:
        details["phases"] = [
            {
                "name": kernel.name,
                "prefill": _calls(phases.prefill, kernel),
                "decode": _calls(phases.decode, kernel),
            }
            for kernel in profile.kernels
        ]
        stayed_out = not any(row["decode"] for row in details["phases"] if row["name"] in profile.prefill_only)
        notes.append(f"Decode made {sum(usage.calls for usage in phases.decode.values())} dispatches in all.")
    elif profile.prefill_only:
        notes.append(
            "This trace does not tell prefill from decode. "
            f"Pass --decode-from too, to show that decode never runs {profile.prefill_only[0]}."
        )
    return details, notes, stayed_out


def _calls(kernels: Kernels, wanted: ProfiledKernel) -> int:
    return sum(usage.calls for name, usage in kernels.items() if _matching(name, [wanted]))


def with_verdict(run: Run, patch: Patch, phases: Phases, threshold_percent: float) -> Run:
    details, notes, stayed_out = judge(patch, phases, threshold_percent)
    return replace(
        run, finished=True, passed=None if stayed_out else False, details=details, notes=(*run.notes, *notes)
    )
