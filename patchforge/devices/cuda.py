"""NVIDIA GPUs: nvcc, nvidia-smi and Nsight."""

import os
import shutil
from functools import cache
from pathlib import Path

from patchforge.devices.protocol import Backend, Gpu, Recording, selected
from patchforge.devices.tools import Tool, first_of
from patchforge.support import process

_SENSORS = ("pstate", "clocks.sm", "clocks.mem", "temperature.gpu", "power.draw", "power.limit")


def _toolkit_folders() -> list[str]:
    return [f"{os.environ.get('CUDA_PATH') or os.environ.get('CUDA_HOME') or '/usr/local/cuda'}/bin"]


_NSIGHT_SYSTEMS = Tool("nsys", "install Nsight Systems", lambda: first_of(["nsys"], _toolkit_folders()))
_NSIGHT_COMPUTE = Tool("ncu", "install Nsight Compute", lambda: first_of(["ncu"], _toolkit_folders()))


class Cuda(Backend):
    name = "cuda"
    compiler = Tool(
        "nvcc",
        "install the CUDA toolkit, with cuBLAS",
        lambda: first_of([os.environ.get("CUDACXX"), "nvcc"], _toolkit_folders()),
    )
    other_tools = (_NSIGHT_SYSTEMS, _NSIGHT_COMPUTE)
    needs_gpu = True
    spill_flags = ("-Xptxas=-v",)
    plugin_flags = ("-cudart=none",)
    example_architecture = "sm_90"
    visibility_variables = ("CUDA_VISIBLE_DEVICES",)
    compiler_variables = (
        *("CUDACXX", "CUDAHOSTCXX", "CUDAFLAGS", "CUDAARCHS", "CUDA_PATH", "CUDA_HOME"),
        *("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"),
    )
    compiler_parts = ("$_HERE_/nvcc*", "$NVVMIR_LIBRARY_DIR/*.bc")

    def devices(self) -> list[Gpu]:
        return _listed_devices()

    def visible_devices(self) -> list[Gpu]:
        return selected(self.devices(), os.environ.get("CUDA_VISIBLE_DEVICES"))

    def processes_on(self, gpu: Gpu) -> set[int] | None:
        rows = _query("compute-apps", ("pid",), f"--id={gpu.id}")
        return None if rows is None else {int(pid) for (pid,) in rows if pid.isdigit()}

    def sensors(self, gpu: Gpu) -> dict[str, str]:
        rows = _query("gpu", _SENSORS, f"--id={gpu.id}") or []
        return {name: value for row in rows for name, value in zip(_SENSORS, row, strict=True) if value}

    def program_folders(self) -> list[str]:
        return _toolkit_folders()

    def kernel_flags(self, architecture: str) -> tuple[str, ...]:
        return ("-x", "cu", f"-arch={architecture}", "-std=c++17", "-O3", "-w")

    def recording(self, folder: Path) -> Recording:
        if _NSIGHT_COMPUTE.path and not _NSIGHT_SYSTEMS.path:
            # One pass, with the clocks and caches left as they are.
            measure = ("--metrics=gpu__time_duration.sum", "--clock-control=none", "--cache-control=none")
            report = ("--csv", "--print-units=base", "--print-kernel-base=demangled", f"--log-file={folder}/trace.csv")
            return Recording((_NSIGHT_COMPUTE.path, *measure, *report), ("trace.csv",))
        nsys, output = _NSIGHT_SYSTEMS.require(), f"--output={folder}/trace"
        summary = ("--report=cuda_gpu_kern_sum", "--format=csv", "--force-export=true")
        return Recording(
            (nsys, "profile", "--trace=cuda", "--cuda-graph-trace=node", "--force-overwrite=true", output),
            ("trace_cuda_gpu_kern_sum.csv",),
            (nsys, "stats", *summary, output, f"{folder}/trace.nsys-rep"),
        )


CUDA = Cuda()


@cache
def _listed_devices() -> list[Gpu]:
    rows = _query("gpu", ("uuid", "compute_cap", "driver_version", "memory.total", "name")) or []
    return [
        Gpu(Cuda.name, uuid, name, f"sm_{capability.replace('.', '')}", driver, memory, uuid)
        for uuid, capability, driver, memory, name in rows
    ]


def _query(kind: str, fields: tuple[str, ...], *more: str) -> list[list[str]] | None:
    """None when the driver does not answer, which differs from an empty list."""
    if not shutil.which("nvidia-smi"):
        return None
    argv = ["nvidia-smi", f"--query-{kind}={','.join(fields)}", "--format=csv,noheader", *more]
    finished = process.run(argv, timeout=20)
    rows = ([cell.strip() for cell in line.split(",", len(fields) - 1)] for line in finished.stdout.splitlines())
    return [row for row in rows if len(row) == len(fields)] if finished.ok else None
