"""Record a kernel trace with whichever profiler this GPU has."""

from collections.abc import Callable, Sequence
from pathlib import Path

from patchforge import process
from patchforge.building import toolchains
from patchforge.errors import BadInput, Failed
from patchforge.hardware import Gpu
from patchforge.process import Finished


def profiler_for(gpu: Gpu | None) -> str:
    if gpu is None:
        raise BadInput("recording a trace needs a GPU, and none was found. Read one from elsewhere with --from FILE.")
    if gpu.backend == "hip":
        return toolchains.require("rocprofv3")
    return toolchains.find("nsys") or toolchains.find("ncu") or toolchains.require("nsys")


def record(profiler: str, command: Sequence[str], folder: Path, execute: Callable[[list[str], Path], Finished]) -> Path:
    """Returns the trace. The program's output goes beside it, where its phase marks will be found."""
    folder.mkdir(parents=True, exist_ok=True)
    log, trace, kind = folder / "bench.log", folder / "trace.csv", Path(profiler).name
    log.unlink(missing_ok=True)
    if kind == "rocprofv3":
        flags = ["--kernel-trace", "--output-format", "csv", "-d", str(folder), "-o", "trace", "--"]
        trace = folder / "trace_kernel_trace.csv"
    elif kind == "nsys":
        flags = [
            "profile",
            "--trace=cuda",
            "--cuda-graph-trace=node",
            "--force-overwrite=true",
            f"--output={folder}/trace",
        ]
        trace = folder / "trace_cuda_gpu_kern_sum.csv"
    else:  # One pass, with the clocks and caches left as they are.
        flags = ["--metrics=gpu__time_duration.sum", "--clock-control=none", "--cache-control=none", "--csv"]
        flags += ["--print-units=base", "--print-kernel-base=demangled", f"--log-file={trace}"]
    trace.unlink(missing_ok=True)
    finished = execute([profiler, *flags, *command], log)
    if finished.ok and kind == "nsys":
        report = [
            "stats",
            "--report=cuda_gpu_kern_sum",
            "--format=csv",
            "--force-export=true",
            f"--output={folder}/trace",
        ]
        finished = process.run([profiler, *report, folder / "trace.nsys-rep"], log=log)
    if not finished.ok or not trace.exists():
        raise Failed(f"{kind} {finished.ending} and left no whole trace: {finished.tail(3)}\nIts files are in {folder}")
    return trace
