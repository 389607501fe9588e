"""Tell a fault of the machine from a failure of the code, by what a compiler or program said."""

import re
import signal
from itertools import takewhile
from pathlib import Path

from patchforge.devices import rocm
from patchforge.support.errors import MachineFault
from patchforge.support.process import Finished

_OPEN_THE_GPU = (
    "Check that the driver is new enough and that you may open the device (on AMD, /dev/kfd and /dev/dri, through "
    "the groups render and video). `patchforge check --backend emulator` needs no GPU."
)
_ERROR = re.compile(r"\berror\b( ?\w+|\[\w+\])?:|CMake Error|undefined reference|cannot find -l|nvcc fatal")
_CMAKE_COMPILER_TEST = re.compile(r"CMake Error at .*CMake(Test|Determine)")
_LONGEST_CMAKE_ERROR = 20
_DISK_FULL = "No space left on device"
_STANDARD_HEADER = "cmath|cstdlib|algorithm|type_traits"
# What the message looks like, what it means, and the next step.
_FAULTS = (
    (
        r"\S+: cannot open shared object file.*|version `[\w.]+' not found.*",
        "a library does not load",
        "Install it, or add its folder to LD_LIBRARY_PATH.",
    ),
    (
        r"no usable GPU: .*|failed to initialize (?:ROCm|CUDA): .*|no (?:ROCm|CUDA)-capable device is detected",
        "the driver lists a GPU, but the runtime cannot use it",
        _OPEN_THE_GPU,
    ),
    (
        r"no kernel image is available.*|hipErrorNoBinaryForGpu.*|rocBLAS error: Cannot read .*",
        "there is no code for this GPU",
        f"Check HSA_OVERRIDE_GFX_VERSION, and install the libraries for this architecture (wheels: {rocm.WHEELS}).",
    ),
    (r"harness: out of memory|hipErrorOutOfMemory", "the GPU's memory is full", "End what else is using it."),
    (
        rf"'(?:{_STANDARD_HEADER})' file not found|Could not find standard C\+\+ header.*",
        "Clang does not find the C++ library's headers",
        "It looks for those of the newest GCC here: install {libstdcxx} (Fedora: libstdc++-devel).",
    ),
    (
        r"cannot find ROCm device library[^;\n]*",
        "Clang does not find ROCm's device libraries",
        "Install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to their folder. Do not set ROCM_PATH to /usr.",
    ),
    (
        r"invalid target ID '[^']*'|[Uu]nsupported (?:HIP )?gpu architecture.*",
        "the compiler does not know this GPU",
        "Install a newer ROCm or CUDA, unless the architecture's name is wrong.",
    ),
    (
        r"'hip/hip_runtime\.h' file not found|cannot find HIP runtime|find (?:library )?-lamdhip64",
        "HIP's headers or library are missing",
        f"Install them (Debian: libamdhip64-dev; Fedora: rocm-hip-devel; wheels: {rocm.WHEELS}).",
    ),
    (
        r'package configuration file provided by\s+"(?:hip|roc|amd_|hsa)[\w-]*"|At least ROCM/HIP V[\d.]+ is required',
        "the build lacks a part of ROCm",
        f"To get it: {rocm.HOW_TO_GET}.",
    ),
    (
        r"'rocwmma/rocwmma\.hpp' file not found|(?<=rocwmma/)\S+ fatal error: '[^']*internal/[^']*' file not found"
        r"|(?<=rocwmma/)\S+ error: .*Unsupported architecture.*",
        "rocWMMA is missing, incomplete or too old for this GPU",
        "gfx1151 needs that of ROCm 7.0 or later (AMD's package: amdrocm-core-sdk), or a clone's headers on CPATH.",
    ),
    (
        r"Could NOT find (?:BLAS|LAPACK).*|\b(?:lapacke?|cblas)\.h(?:: No such file|' file not found)",
        "the build lacks BLAS or LAPACK",
        "Install them with lapacke.h (Debian: libopenblas-dev liblapacke-dev; Fedora: openblas-devel lapack-devel).",
    ),
    (
        r"""Executable "(?:ld\.)?lld" doesn't exist|invalid linker name in argument '-fuse-ld=lld'""",
        "Clang does not find its linker",
        "Install the lld of the same release as Clang (Debian: lld-N for clang-N).",
    ),
    (
        r'Could NOT find Vulkan.*|configuration file provided by\s+"SPIRV-Headers"|spirv\.hpp: No such file',
        "the build lacks a part of Vulkan",
        "Install it (Debian: glslc libvulkan-dev spirv-headers), or set VULKAN_SDK to a folder that has it.",
    ),
    (
        r"LayerSettingEXT\S* is not a member of \S+|no member named 'LayerSettingEXT'",
        "Vulkan's headers are too old",
        "Install 1.3.272 or later (Debian 13 has them), or set VULKAN_SDK to a folder that has them.",
    ),
    (
        r"failed to optimize: Invalid (?:capability operand|opcode).*",
        "glslc's optimizer is older than its compiler",
        "Install a glslc whose SPIRV-Tools are of the same release, or set VULKAN_SDK to one.",
    ),
    (_DISK_FULL, "the disk is full", "Free some space, or move the caches with PATCHFORGE_HOME."),
    (
        r"Killed signal terminated program.*|unable to execute command: Killed",
        "a compiler was killed, most likely for memory",
        "Use fewer jobs (-j).",
    ),
)


def fault_of(finished: Finished) -> MachineFault | None:
    """For a command that went wrong. None means only that nothing points at the machine."""
    for pattern, meaning, advice in _FAULTS:
        if found := re.search(pattern, finished.stderr) or re.search(pattern, finished.stdout):
            said = " ".join(found[0].split())[:300].rstrip(".")
            return MachineFault(f"{meaning}: {said}. {advice.replace('{libstdcxx}', _libstdcxx_package())}")
    if _was_killed(finished):
        name = Path(finished.argv[0]).name
        return MachineFault(f"{name} was killed from outside, most likely for memory. Free some, and run it again.")
    return None


def is_transient(finished: Finished) -> bool:
    """Such a fault may spare the next run, which then proves nothing."""
    return _was_killed(finished) or _DISK_FULL in finished.stderr


def first_error(output: str, context: int = 4) -> str:
    lines = output.strip().splitlines()
    errors = [index for index, line in enumerate(lines) if _ERROR.search(line)]
    # CMake quotes a failed compiler test, and the cause is the compiler's own error in there.
    start = next((index for index in errors if not _CMAKE_COMPILER_TEST.search(lines[index])), next(iter(errors), None))
    shown = lines[-12:] if start is None else lines[start : start + 1 + context]
    if start is not None and context and lines[start].startswith("CMake Error"):
        # Its reason may come at the end of several indented paragraphs.
        message = takewhile(lambda line: not line[:1].strip(), lines[start + 1 :])
        shown = [lines[start], *filter(str.strip, message)][:_LONGEST_CMAKE_ERROR]
    return "\n".join(line[:400] for line in shown)


def _was_killed(finished: Finished) -> bool:
    return finished.status == -signal.SIGKILL and not finished.timed_out


def _libstdcxx_package() -> str:
    versions = [int(folder.name) for folder in Path("/usr/lib/gcc").glob("*/*") if folder.name.isdigit()]
    return f"libstdc++-{max(versions, default='N')}-dev"
