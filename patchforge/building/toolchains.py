"""Find compilers, and choose the backend that this machine can build and run."""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge import hardware, process
from patchforge.errors import BadInput
from patchforge.hardware import Gpu
from patchforge.targets import BackendName

GPU_BACKENDS: tuple[BackendName, ...] = ("hip", "cuda")
HOW_TO_GET = {
    "git": "install git",
    "cmake": "install cmake, or `pip install cmake`",
    "ninja": "install ninja-build, or `pip install ninja`",
    "ccache": "install ccache; without it, returning to an arm compiles it again",
    "c++": "install g++ or clang",
    "hipcc": "install ROCm 6.1 or later, with hipBLAS and rocBLAS",
    "nvcc": "install the CUDA toolkit, with cuBLAS",
    "clang-hip": "install Clang 17 or later and the HIP headers (Debian: clang-19 libamdhip64-dev)",
    "cargo": "install Rust; only mlxcel needs it",
    "rocprofv3": "install ROCm's rocprofiler-sdk",
    "nsys": "install Nsight Systems",
    "ncu": "install Nsight Compute",
}
_COMPILERS = {"hip": "hipcc", "cuda": "nvcc", "cpu": "c++"}
_OVERRIDES = {"c++": "CXX", "nvcc": "CUDACXX"}
_CLANG_VERSIONS = range(24, 16, -1)


@dataclass(frozen=True)
class Toolchain:
    backend: BackendName
    compiler: str
    version: str
    architecture: str
    gpu: Gpu | None

    def require_gpu(self) -> None:
        if self.backend != "cpu" and self.gpu is None:
            raise BadInput(
                f"the {self.backend} backend needs a GPU to run on, and none was found. "
                "`patchforge doctor` shows what can run here."
            )


def rocm_path() -> Path:
    return Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def search_path() -> str:
    """Also where pip, ROCm and CUDA put their programs without telling PATH."""
    cuda = Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    extra = (Path(sys.executable).parent, rocm_path() / "bin", cuda / "bin")
    return os.pathsep.join([*os.get_exec_path(), *map(str, extra)])


@cache
def find(tool: str) -> str | None:
    if tool == "clang-hip":
        return _clang_for_hip()
    names = [
        os.environ.get(_OVERRIDES.get(tool, ""), ""),
        tool,
        *(["g++", "clang++"] if tool == "c++" else []),
    ]
    return next(filter(None, (shutil.which(name, path=search_path()) for name in names if name)), None)


def require(tool: str) -> str:
    if path := find(tool):
        return path
    raise BadInput(f"{tool} was not found. To get it: {HOW_TO_GET.get(tool, 'install it')}.")


@cache
def version_of(program: str) -> str:
    lines = process.output_of([program, "--version"]).splitlines()
    return next((line.strip() for line in lines if re.search(r"\d+\.\d+", line)), "unknown version")


def _clang_for_hip() -> str | None:
    if not any((folder / "include/hip/hip_runtime.h").exists() for folder in (rocm_path(), Path("/usr"))):
        return None
    names = [
        str(rocm_path() / "llvm/bin/clang++"),
        *(f"clang++-{number}" for number in _CLANG_VERSIONS),
        "clang++",
    ]
    for path in filter(None, map(shutil.which, names)):
        major = re.search(r"clang version (\d+)", version_of(path))
        if major and int(major[1]) >= _CLANG_VERSIONS[-1]:
            return path
    return None


def best_backend() -> BackendName:
    return next((name for name in GPU_BACKENDS if hardware.gpu_for(name) and find(_COMPILERS[name])), "cpu")


def select(backend: BackendName | None, architecture: str | None = None) -> Toolchain:
    backend = backend or best_backend()
    compiler = require(_COMPILERS[backend])
    gpu = None if backend == "cpu" else hardware.gpu_for(backend)
    architecture = architecture or (gpu.architecture if gpu else "")
    if backend != "cpu" and not architecture:
        example = "gfx1151" if backend == "hip" else "sm_90"
        raise BadInput(f"no {backend} GPU was found. To build for one all the same, pass --arch {example}.")
    return Toolchain(backend, compiler, version_of(compiler), architecture, gpu)


def hip_folders() -> dict[str, str]:
    """What CMake needs to find HIP, which distributions put in different places."""
    hipconfig = find("hipconfig")
    if not hipconfig:
        return {"rocm": "", "hip_clang": ""}
    clang = Path(process.output_of([hipconfig, "-l"])) / "clang++"
    return {"rocm": process.output_of([hipconfig, "-R"]), "hip_clang": str(clang) if clang.is_file() else ""}
