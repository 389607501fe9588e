"""Every backend, and the choice of backend, compiler and GPU for one command."""

import os
from collections import Counter
from dataclasses import dataclass

from patchforge.devices import host
from patchforge.devices.cuda import CUDA
from patchforge.devices.emulator import EMULATOR
from patchforge.devices.hip import HIP
from patchforge.devices.protocol import Backend, Gpu
from patchforge.devices.tools import BUILD_TOOLS, HOST_COMPILER, Tool, usual_folders
from patchforge.devices.vulkan import VULKAN
from patchforge.support.errors import BadInput
from patchforge.support.progress import warn_once


class Cpu(Backend):
    name = "cpu"
    compiler = HOST_COMPILER


CPU = Cpu()


# In the order of preference.
BACKENDS: dict[str, Backend] = {backend.name: backend for backend in (HIP, CUDA, VULKAN, CPU, EMULATOR)}
GPU_BACKENDS = [backend for backend in BACKENDS.values() if backend.needs_gpu]
KERNEL_BACKENDS = [backend for backend in GPU_BACKENDS if not backend.compiles_shaders]
TOOLS = {
    tool.name: tool
    for tool in (*BUILD_TOOLS, *(tool for it in BACKENDS.values() for tool in (it.compiler, *it.other_tools)))
}


def best_backend() -> Backend:
    """Vulkan runs only when it is named, since it holds no HIP or CUDA kernel and not every target has it."""
    return next((backend for backend in KERNEL_BACKENDS if backend.device and backend.compiler.path), CPU)


def backend_named(name: str | None) -> Backend:
    """With no name, the best that this machine has."""
    return BACKENDS[name] if name else best_backend()


def tool_named(name: str) -> Tool:
    return TOOLS.get(name) or Tool(name)


def search_path() -> str:
    """PATH, with the places where pip and the backends put their programs."""
    others = (folder for backend in BACKENDS.values() for folder in backend.program_folders())
    return os.pathsep.join(dict.fromkeys([*usual_folders(), *others]))


def visible_gpus() -> list[Gpu]:
    """Those of HIP and CUDA."""
    return [gpu for backend in KERNEL_BACKENDS for gpu in backend.visible_devices()]


def sensors(gpu: Gpu | None) -> dict[str, str]:
    """Power profile, clocks and temperature, as far as the system offers them."""
    return host.sensors() | (BACKENDS[gpu.backend].sensors(gpu) if gpu else {})


@dataclass(frozen=True)
class Toolchain:
    """The compiler and GPU with which code is built and run."""

    backend: Backend
    compiler: str
    architecture: str
    gpu: Gpu | None

    @staticmethod
    def of(backend: Backend, architecture: str | None = None) -> "Toolchain":
        """Without an architecture, that of the backend's first GPU."""
        compiler, gpu = backend.compiler.require(), backend.device
        for warning in backend.warnings():
            warn_once(warning)
        if backend.compiles_shaders:
            return Toolchain(backend, compiler, "", gpu)
        architecture = architecture or (gpu.architecture if gpu else "")
        if backend.needs_gpu and not architecture:
            raise BadInput(
                f"no {backend} GPU was found. To build for one all the same, "
                f"pass --arch {backend.example_architecture}."
            )
        return Toolchain(backend, compiler, architecture, gpu)

    def require_gpu(self) -> None:
        if self.backend.needs_gpu and self.gpu is None:
            raise BadInput(
                f"the {self.backend} backend needs a GPU to run on, and none was found. {self.backend.why_no_device()}"
            )


def unused_gpus(chosen: Backend, *, first_only: bool = False) -> tuple[str, ...]:
    """One sentence for each kind. An upstream's program may use all of a backend's GPUs; a harness, the first only."""
    used = {gpu.id for gpu in chosen.visible_devices()[: 1 if first_only else None]}
    # Vulkan also lists the GPU that only drives a screen, which nobody who runs kernels misses.
    minds_vulkan = chosen.compiles_shaders or (chosen is CPU and VULKAN.compiler.path)
    others = GPU_BACKENDS if minds_vulkan else KERNEL_BACKENDS
    reasons: dict[str, tuple[str, str]] = {}
    # A GPU that two drivers list is named once, by the one that is nearest to using it.
    for owner in sorted(others, key=lambda it: (it.name != chosen.name, not it.compiler.path)):
        lister = chosen if owner.name == chosen.name else owner
        for gpu in (gpu for gpu in lister.devices() if gpu.id not in used):
            reasons.setdefault(gpu.id, (gpu.name, _why(gpu, lister, chosen)))
    idle = Counter(reasons.values())
    notes = [
        f"{f'{count} x ' * (count > 1)}{name} went unused, because {reason}." for (name, reason), count in idle.items()
    ]
    if chosen.compiles_shaders and chosen.devices():  # It needs none of what the other drivers miss.
        return tuple(notes)
    return (*notes, *(note for backend in GPU_BACKENDS for note in backend.unlisted_devices()))


def warn_of_unused_gpus(chosen: Backend, *, first_only: bool = False) -> None:
    """Before the work starts, and not only in its result."""
    for note in unused_gpus(chosen, first_only=first_only):
        warn_once(note)


def _why(gpu: Gpu, owner: Backend, chosen: Backend) -> str:
    if gpu.id not in {visible.id for visible in owner.visible_devices()}:
        hiding = [name for name in owner.visibility_variables if name in os.environ] or owner.visibility_variables
        return f"{' or '.join(hiding)} hides it"
    if not owner.compiler.path:
        return f"{owner.compiler.name} was not found. To get it: {owner.compiler.how_to_get}"
    if owner is chosen:
        return f"only the first GPU runs the kernels. Choose one with {owner.visibility_variables[0]}"
    return f"the backend is {chosen}. `--backend {owner}` uses it"
