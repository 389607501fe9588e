"""Tell prefill from decode in a kernel trace."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.formats import kernel_trace
from patchforge.formats.kernel_trace import Kernels, Usage, Window
from patchforge.formats.text import naming, read_text
from patchforge.support.errors import BadInput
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
