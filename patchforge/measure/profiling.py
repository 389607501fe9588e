"""Record a trace, cut it into phases, and find the share of GPU time in a patch's kernels."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from patchforge.cxx.symbols import short_name, spelling, split_name
from patchforge.devices.backends import BACKENDS
from patchforge.devices.protocol import Backend, Gpu
from patchforge.formats import kernel_trace
from patchforge.formats.kernel_trace import Kernels, Usage, Window
from patchforge.formats.text import naming, read_text
from patchforge.patching.catalog import Patch
from patchforge.patching.manifest import Profile, ProfiledKernel
from patchforge.results.payloads import KernelShare, PhaseCalls, Shares
from patchforge.support import process
from patchforge.support.errors import BadInput, Failed
from patchforge.support.process import Finished
from patchforge.workspace.targets import PhaseMarks


@dataclass(frozen=True)
class Phases:
    """A trace's kernels: all of them, and each phase's where the phases can be told apart."""

    whole: Kernels
    prefill: Kernels | None = None
    decode: Kernels | None = None


def read_phases(
    trace: Path, marks: Sequence[PhaseMarks], log: Path | None = None, decode_trace: Path | None = None
) -> Phases:
    """Decode is a second trace, the window between a log's marks, or all of a table that holds only it."""
    windows = _decode_windows(_log_of(trace, log), marks)
    if log and not windows:
        advice = (
            " ".join(item.advice for item in marks if item.advice)
            or "Leave out --log: the target has no `phase_marks`."
        )
        raise BadInput(f"{log} has no marks of where decode starts and ends. {advice}")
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


def _log_of(trace: Path, log: Path | None) -> str:
    stem = trace.stem.removesuffix("_kernel_trace").removesuffix("_results")
    beside = (trace.with_name(name) for name in (f"{stem}_bench.log", f"{stem}.log", "bench.log"))
    log = log or next((path for path in beside if path.is_file() and path.stat().st_size), None)
    if log is None:
        return ""
    with naming(log):
        return read_text(log)


def _decode_windows(log: str, marks: Sequence[PhaseMarks]) -> list[Window]:
    """The last one for each kind of mark, since those may be on different clocks."""
    windows = []
    for kind in marks:
        start, end = (
            [int(time) for time in re.findall(pattern, log) if time.isdecimal()] for pattern in (kind.start, kind.end)
        )
        if start and end:
            windows.append((start[-1], end[-1]))
    return list(dict.fromkeys(windows))


def backend_with_profiler(gpu: Gpu | None) -> Backend:
    """The GPU's backend, once it is known to have a profiler."""
    if gpu is None:
        raise BadInput("recording a trace needs a GPU, and none was found. Read one from elsewhere with --from FILE.")
    BACKENDS[gpu.backend].recording(Path())
    return BACKENDS[gpu.backend]


def record(backend: Backend, folder: Path, execute: Callable[[Path, Sequence[str]], Finished]) -> Path:
    """Returns the trace. `execute` gets a log beside it, where phase marks are looked for, and the profiler's words."""
    folder.mkdir(parents=True, exist_ok=True)
    log, recording = folder / "bench.log", backend.recording(folder)
    log.unlink(missing_ok=True)

    def traces() -> list[Path]:
        return [file for pattern in recording.traces for file in folder.glob(pattern)]

    for earlier in traces():
        earlier.unlink()
    finished = execute(log, recording.launcher)
    if finished.ok and recording.conversion:
        finished = process.run(recording.conversion, log=log)
    if not finished.ok or not traces():
        raise Failed(
            f"{Path(recording.launcher[0]).name} {finished.ending} and left no whole trace: {finished.tail(3)}\n"
            f"Its files are in {folder}"
        )
    # Of several processes, the one that ran the kernels leaves the most.
    return max(traces(), key=lambda file: file.stat().st_size)


THRESHOLD_PERCENT = 5.0
_OTHERS_LISTED = 5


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
        raise BadInput(
            f"{patch.name} has no [profile] table, so a trace cannot tell its kernels. `bench` shows what it gains. "
            "For a patch of your own, add that table to its patch.toml."
        )
    return patch.manifest.profile


def shares_of(patch: Patch, phases: Phases, threshold_percent: float) -> tuple[Shares, list[str]]:
    """The figures and verdict, and the warnings."""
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
    # Kernels that never ran have no share of any phase.
    is_known = bool(wanted) or (not matches and kernels is not phases.decode)
    shares = Shares(
        patch=patch.name,
        share_percent=share,
        threshold_percent=threshold_percent,
        verdict=("patch" if matches and share >= threshold_percent else "skip") if is_known else "unknown",
        window=window,
        total_ns=total_ns,
        selected=tuple(kernel.selects for kernel in profile.kernels if kernel.selects and kernel.selects in shown),
        kernels=tuple(
            KernelShare(
                short_name(name),
                kernels[name].calls,
                kernels[name].total_ns,
                100 * kernels[name].total_ns / total_ns,
                name in matches,
            )
            for name in ranked
            if name in matches or name in others
        ),
    )
    notes = []
    if not is_known:
        notes.append(
            f"There is no verdict, since the trace does not show {profile.phase} apart, and that share can be much "
            f"larger or smaller. Give the run's --log, or --phase {profile.phase} if the trace holds nothing else."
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
    if profile.prefill_only and phases.prefill is not None and phases.decode is not None:
        calls = tuple(
            PhaseCalls(kernel.name, _calls(phases.prefill, kernel), _calls(phases.decode, kernel))
            for kernel in profile.kernels
        )
        strayed = tuple(item.name for item in calls if item.decode and item.name in profile.prefill_only)
        shares = replace(shares, phases=calls, strayed=strayed)
        notes.append(f"Decode made {sum(usage.calls for usage in phases.decode.values())} dispatches in all.")
    elif profile.prefill_only:
        notes.append(
            "This trace does not tell prefill from decode. "
            f"Pass --decode-from too, to show that decode never runs {profile.prefill_only[0]}."
        )
    return shares, notes


def _calls(kernels: Kernels, wanted: ProfiledKernel) -> int:
    return sum(usage.calls for name, usage in kernels.items() if _matching(name, [wanted]))
