"""GPU kernels as host C++, with a fibre for each thread. Its other half is in runtime/."""

from dataclasses import dataclass

from patchforge.cxx.respelling import respelled
from patchforge.devices.protocol import Backend
from patchforge.devices.tools import HOST_COMPILER
from patchforge.support.errors import BadInput, suggest

# For a compiler other than Clang.
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
# With this, a harness's blocks, waves and lanes start with the last.
REVERSED = {"PATCHFORGE_EMULATOR_REVERSED": "1"}
# With this, a harness's lanes keep step where a kernel counts on that, as on AMD's GPUs.
LOCKSTEP = {"PATCHFORGE_EMULATOR_LOCKSTEP": "1"}


@dataclass(frozen=True)
class EmulatedGpu:
    """What an upstream's HIP code is told about the device."""

    architecture: str
    family: str
    wave_size: int
    processors: int
    is_integrated: bool = False

    @property
    def macros(self) -> tuple[str, ...]:
        return (f"__{self.architecture}__", f"__{self.family}__")

    @property
    def flags(self) -> tuple[str, ...]:
        return (
            *(f"-D{name}" for name in self.macros),
            "-D__HIP_PLATFORM_AMD__",
            f'-DEMULATOR_ARCHITECTURE="{self.architecture}"',
            f"-DEMULATOR_WAVE_SIZE={self.wave_size}",
            f"-DEMULATOR_PROCESSORS={self.processors}",
            f"-DEMULATOR_INTEGRATED={self.is_integrated:d}",
        )


_GPUS = (
    EmulatedGpu("gfx1151", "GFX11", 32, 20, is_integrated=True),
    EmulatedGpu("gfx1100", "GFX11", 32, 48),
    EmulatedGpu("gfx906", "GFX9", 64, 60),
)


def emulated_gpu(architecture: str | None) -> EmulatedGpu:
    gpus = {gpu.architecture: gpu for gpu in _GPUS}
    if architecture and architecture.lower() not in gpus:
        raise BadInput(f"the emulator has no '{architecture}'. {suggest('', gpus)}")
    return gpus[architecture.lower()] if architecture else _GPUS[0]


class Emulator(Backend):
    name = "emulator"
    compiler = HOST_COMPILER
    is_emulated = True
    fallback_flags = ("-DEMULATOR_BASICS_ONLY",)

    def environment(self) -> dict[str, str]:
        # Fibres switch stacks, which the fake stacks would only slow down.
        return {
            "ASAN_OPTIONS": "detect_stack_use_after_return=0:detect_leaks=0",
            **dict.fromkeys(REVERSED | LOCKSTEP, ""),
        }

    def kernel_flags(self, architecture: str) -> tuple[str, ...]:
        return ("-x", "c++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-fsigned-char", "-U_FORTIFY_SOURCE")

    def respelled(self, source: str) -> str:
        return respelled(source)


EMULATOR = Emulator()
