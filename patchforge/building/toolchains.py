"""Find compilers, and choose the backend that this machine can build and run."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge import hardware, process
from patchforge.building import rocm
from patchforge.errors import BadInput
from patchforge.hardware import Gpu
from patchforge.progress import warn_once
from patchforge.targets import BackendName

GPU_BACKENDS: tuple[BackendName, ...] = ("hip", "cuda")
HOW_TO_GET = {
    "git": "install git",
    "cmake": "install cmake, or `pip install cmake`",
    "ninja": "install ninja-build, or `pip install ninja`",
    "ccache": "install ccache; without it, returning to an arm compiles it again",
    "c++": "install g++ or clang",
    "hipcc": rocm.HOW_TO_GET,
    "nvcc": "install the CUDA toolkit, with cuBLAS",
    "clang-hip": "install Clang 17 or later and the HIP headers (Debian: clang-19 libamdhip64-dev)",
    "cargo": "install Rust; only mlxcel needs it",
    "rocprofv3": "install ROCm's rocprofiler-sdk",
    "nsys": "install Nsight Systems",
    "ncu": "install Nsight Compute",
}
COMPILERS = {"hip": "hipcc", "cuda": "nvcc", "cpu": "c++"}
_OVERRIDES = {"c++": "CXX", "nvcc": "CUDACXX"}
_CLANG_VERSIONS = range(24, 16, -1)


@dataclass(frozen=True)
class Toolchain:
    """The compiler and GPU with which an upstream is built and run."""

    backend: BackendName
    compiler: str
    version: str
    architecture: str
    gpu: Gpu | None

    @property
    def environment(self) -> dict[str, str]:
        return environment_for(self.backend)

    def require_gpu(self) -> None:
        if self.backend != "cpu" and self.gpu is None:
            raise BadInput(
                f"the {self.backend} backend needs a GPU to run on, and none was found. "
                "`patchforge doctor` shows what can run here."
            )


def environment_for(backend: str) -> dict[str, str]:
    """What the backend's compiler and the programs that it builds need."""
    return installed.environment if backend == "hip" and (installed := rocm.find()) else {}


def search_path() -> str:
    """Also where pip, ROCm and CUDA put their programs without telling PATH."""
    cuda = Path(os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    return os.pathsep.join(dict.fromkeys([*os.get_exec_path(), *rocm.program_folders(), str(cuda / "bin")]))


@cache
def find(tool: str) -> str | None:
    if tool == "clang-hip":
        return next(clangs_for_hip(), None)
    if tool == "hipcc":
        return installed.hipcc if (installed := rocm.find()) else None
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
    if Path(program).name == "hipcc" and (installed := rocm.find()):
        return installed.version
    lines = process.output_of([program, "--version"]).splitlines()
    return next((line.strip() for line in lines if re.search(r"\d+\.\d+", line)), "unknown version")


def hip_headers_root() -> Path | None:
    installed = rocm.find()
    roots = (installed and installed.root, os.environ.get("ROCM_PATH"), "/opt/rocm", rocm.SYSTEM)
    return next((Path(root) for root in roots if root and Path(root, "include/hip/hip_runtime.h").exists()), None)


def clangs_for_hip() -> Iterator[str]:
    """ROCm's own first, which often is not the one on PATH."""
    installed, root = rocm.find(), hip_headers_root()
    if root is None:
        return
    own = (installed.clang if installed else None, f"{root}/llvm/bin/clang++")
    names = (*filter(None, own), *(f"clang++-{number}" for number in _CLANG_VERSIONS), "clang++")
    for path in dict.fromkeys(filter(None, map(shutil.which, names))):
        major = re.search(r"clang version (\d+)", version_of(path))
        if major and int(major[1]) >= _CLANG_VERSIONS[-1]:
            yield path


def best_backend() -> BackendName:
    return next((name for name in GPU_BACKENDS if hardware.gpu_for(name) and find(COMPILERS[name])), "cpu")


def select(backend: BackendName | None, architecture: str | None = None) -> Toolchain:
    backend = backend or best_backend()
    compiler = require(COMPILERS[backend])
    for warning in rocm.misleading_variables() if backend == "hip" else ():
        warn_once(warning)
    gpu = None if backend == "cpu" else hardware.gpu_for(backend)
    architecture = architecture or (gpu.architecture if gpu else "")
    if backend != "cpu" and not architecture:
        example = "gfx1151" if backend == "hip" else "sm_90"
        raise BadInput(f"no {backend} GPU was found. To build for one all the same, pass --arch {example}.")
    return Toolchain(backend, compiler, version_of(compiler), architecture, gpu)


def hip_folders() -> dict[str, str]:
    """What CMake needs to find HIP, which distributions put in different places."""
    installed = rocm.find()
    if installed is None:
        return dict.fromkeys(("rocm", "hip_clang", "cmake_prefixes"), "")
    prefixes = installed.environment["CMAKE_PREFIX_PATH"].replace(os.pathsep, ";")
    return {"rocm": str(installed.root), "hip_clang": installed.clang or "", "cmake_prefixes": prefixes}
