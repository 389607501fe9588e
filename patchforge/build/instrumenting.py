"""How Clang compiles GPU code for the emulator, so that every fault reports to the emulator's runtime."""

import functools
import re
from pathlib import Path

from patchforge.build.units import RUNTIME, Unit, runtime_digest

HANG_SECONDS = 30
COMMON = ("-w", "-fPIC", "-march=native", "-fsigned-char", "-ffile-compilation-dir=.", "-fno-color-diagnostics")
CXX = ("-x", "c++", "-std=c++17")
_CHECKS = (
    "address,signed-integer-overflow,integer-divide-by-zero,shift-exponent,array-bounds,float-cast-overflow,"
    "alignment,bool"
)
DEVICE = (
    *("-gline-tables-only", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"),
    # WMMA tiles are cast to wide vectors, which a GPU does not need aligned.
    "-fmax-type-align=4",
    *(f"-fsanitize={_CHECKS}", "-fsanitize-recover=all", "-fsanitize-address-use-after-return=never"),
    "-fno-sanitize-address-use-after-scope",
    # Or a shared scalar, which can never be out of bounds, would not be watched for races.
    *("-mllvm", "-asan-opt-globals=0"),
)
LINKING = ("--rtlib=compiler-rt", "--unwindlib=libgcc")
PROGRAM = ("-fsanitize=address", "-pie", "-rdynamic", "-pthread", *LINKING, "-ldl")
# The scheduler and the watch for faults. Both a harness and the upstream's tests run on it.
DEVICE_RUNTIME = RUNTIME / "emulated_suite" / "device.cpp"


def runtime_object(file: Path, *flags: str) -> Unit:
    """A part of the runtime. It has no sanitizer, since it takes their reports."""
    own = ("-c", "-O2", "-fno-strict-aliasing", "-DEMULATOR_LINKED", f"-DEMULATOR_HANG_SECONDS={HANG_SECONDS}")
    folders = (f"-I{RUNTIME}", f"-I{RUNTIME / 'emulated_hip'}")
    return Unit("the emulator", (*COMMON, *CXX, *own, *folders, *flags, str(file)), {}, ".o", runtime_digest())


def device_runtime(wave_size: int) -> Unit:
    return runtime_object(DEVICE_RUNTIME, f"-DEMULATOR_WAVE_SIZE={wave_size}")


@functools.cache
def report_wraps() -> str:
    """The linker's flag that sends the sanitizers' reports to the functions in sanitizers.h."""
    text = (RUNTIME / "emulated_suite" / "sanitizers.h").read_text()
    sizes = ("1", "2", "4", "8", "16", "_n")
    names = (
        *(f"__asan_report_{access}{size}_noabort" for access in ("load", "store") for size in sizes),
        *re.findall(r"__wrap_(\w+)\(", text),
        *(f"__ubsan_handle_{name}" for name in re.findall(r"^UNDEFINED\((\w+)", text, re.MULTILINE)),
    )
    return "-Wl," + ",".join(f"--wrap={name}" for name in names)
