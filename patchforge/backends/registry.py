"""Every backend, and what is asked of them all together."""

import os

from patchforge.backends import host
from patchforge.backends.cpu import CPU
from patchforge.backends.cuda import CUDA
from patchforge.backends.emulator import EMULATOR
from patchforge.backends.hip import HIP
from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.tools import BUILD_TOOLS, Tool, usual_folders
from patchforge.backends.vulkan import VULKAN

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
