"""What `doctor` reports."""

from dataclasses import dataclass

from patchforge import hardware, paths
from patchforge.building import toolchains
from patchforge.hardware import Gpu


@dataclass(frozen=True)
class Tool:
    name: str
    path: str | None
    version: str | None
    how_to_get: str | None


@dataclass(frozen=True)
class Proof:
    level: str
    possible: bool
    what: str


@dataclass(frozen=True)
class Diagnosis:
    backend: str
    gpus: list[Gpu]
    tools: list[Tool]
    evidence: list[Proof]
    data: str
    cache: str


def diagnose() -> Diagnosis:
    tools = []
    for name, how in toolchains.HOW_TO_GET.items():
        path = toolchains.find(name)
        tools.append(Tool(name, path, toolchains.version_of(path) if path else None, None if path else how))
    found = {tool.name for tool in tools if tool.path}
    backend = toolchains.best_backend()
    evidence = [
        Proof("rendered", True, "apply, revert and status"),
        Proof("emulated", "c++" in found, "kernels on the CPU emulator, with sanitizers (needs c++)"),
        Proof("compiled", "clang-hip" in found, "gfx1151 assembly, registers and spills (needs clang-hip)"),
        Proof("ran", backend != "cpu", "kernels, tests and benchmarks on a GPU (needs one, and hipcc or nvcc)"),
    ]
    return Diagnosis(backend, hardware.gpus(), tools, evidence, str(paths.data_dir()), str(paths.cache_dir()))
