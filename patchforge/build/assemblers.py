"""The compilers that turn GPU code into a listing, for an architecture that the machine need not have."""

import functools
import re

from patchforge.build.harnesses import HarnessCompiler
from patchforge.build.units import UnitCompiler
from patchforge.devices.amd_compilers import FETCH_COMMAND, AmdCompiler, amd_compilers
from patchforge.devices.cuda import CUDA
from patchforge.devices.hip import HIP
from patchforge.devices.protocol import Backend
from patchforge.support.errors import BadInput

HOW_TO_GET = f"`{FETCH_COMMAND}` downloads one, with no root"


def backend_of(architecture: str) -> Backend:
    if re.fullmatch(r"gfx[0-9a-f]+", architecture):
        return HIP
    if re.fullmatch(r"sm_\d+[a-z]?", architecture):
        return CUDA
    raise BadInput(f"'{architecture}' is no architecture. Name one such as gfx1151 or sm_90.")


def assembler_for(architecture: str) -> HarnessCompiler | str:
    """One that today's upstreams accept, or else why there is none."""
    if backend_of(architecture) is HIP:
        return amd_assembler(architecture, only_current=True)
    if not CUDA.compiler.path:
        return f"that needs nvcc. To get it: {CUDA.compiler.how_to_get}"
    units = UnitCompiler(CUDA.compiler.path, CUDA.compiler.version)
    compiler = HarnessCompiler(CUDA, units, (*CUDA.kernel_flags(architecture), "-ptx"))
    return compiler.try_out(start=False).fault or compiler


@functools.cache
def amd_assembler(architecture: str, *, only_current: bool = False, afresh: bool = False) -> HarnessCompiler | str:
    """The first Clang that can compile a small program for the architecture, or else why there is none."""
    faults = []
    for clang in (found for found in amd_compilers() if found.is_current or not only_current):
        if not isinstance(compiler := assembler_of(clang, architecture, afresh=afresh), str):
            return compiler
        faults.append(compiler)
    return next(iter(faults), f"that needs Clang and the headers of a current ROCm. {HOW_TO_GET}")


def assembler_of(clang: AmdCompiler, architecture: str, *, afresh: bool = False) -> HarnessCompiler | str:
    for way in clang.ways:
        flags = ("-x", "hip", f"--offload-arch={architecture}", "--cuda-device-only", *way, "-std=c++17", "-O3")
        compiler = HarnessCompiler(HIP, UnitCompiler(clang.clang, clang.version), (*flags, "-S", "-w"))
        if not (fault := compiler.try_out(afresh=afresh).fault):
            return compiler
    return str(fault)
