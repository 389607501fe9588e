"""What `doctor` reports. It believes a compiler only after trying it."""

from dataclasses import dataclass

from patchforge.build import assemblers
from patchforge.build.harnesses import CompilerProbe, HarnessCompiler
from patchforge.devices import amd_compilers, llvm, rocm
from patchforge.devices.backends import KERNEL_BACKENDS, TOOLS, best_backend, unused_gpus, visible_gpus
from patchforge.devices.emulator import EMULATOR
from patchforge.devices.hip import CLANG, HIP
from patchforge.devices.protocol import Gpu
from patchforge.devices.vulkan import VULKAN
from patchforge.support.errors import MachineFault
from patchforge.support.files import cache_dir, data_dir

_EMULATED = "kernels on the CPU emulator, with sanitizers (needs c++), and upstream's tests (needs clang-emulator)"
_COMPILED = "gfx1151 assembly, registers and spills (needs clang-hip, or the downloaded compiler)"
_RAN = "tests and benchmarks on a GPU (needs one, and hipcc, nvcc or glslc), and kernels (hipcc or nvcc)"
_ROCM_PACKAGES = {
    "hip": "Debian: libamdhip64-dev; Fedora: rocm-hip-devel; AMD's packages: amdrocm-runtime-dev",
    "hipblas": "Debian: libhipblas-dev; Fedora: hipblas-devel; AMD's packages: amdrocm-blas-dev",
    "rocblas": "Debian: librocblas-dev; Fedora: rocblas-devel; AMD's packages: amdrocm-blas-dev",
}
_FOR_MLX = ("hiprand", "hipblaslt", "rocprim", "rocthrust", "hipfft")


@dataclass(frozen=True)
class FoundTool:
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
class RocmFindings:
    root: str
    clang: str | None
    # Whether CMake would find each package.
    packages: dict[str, bool]


@dataclass(frozen=True)
class VulkanDevice:
    # For GGML_VK_VISIBLE_DEVICES.
    number: int
    name: str
    driver: str
    is_software: bool
    is_used: bool


@dataclass(frozen=True)
class VulkanFindings:
    devices: list[VulkanDevice]
    compiles: bool


@dataclass(frozen=True)
class Diagnosis:
    backend: str
    gpus: list[Gpu]
    tools: list[FoundTool]
    evidence: list[Proof]
    data: str
    cache: str
    rocm: RocmFindings | None
    trials: dict[str, CompilerProbe]
    advice: list[str]
    vulkan: VulkanFindings


def diagnose() -> Diagnosis:
    tools = [
        FoundTool(tool.name, tool.path, tool.path and tool.version, None if tool.path else tool.how_to_get)
        for tool in TOOLS.values()
    ]
    tools.append(_emulators_clang())
    backend, installed = best_backend(), rocm.find()
    trials, assembler = _trials(), assemblers.amd_assembler(HIP.example_architecture, afresh=True)
    vulkan, vulkan_advice = _vulkan()
    gpus, vulkan_gpus = visible_gpus(), [gpu for gpu in VULKAN.visible_devices() if not gpu.is_software]
    gpus += [gpu for gpu in vulkan_gpus if gpu.id not in {known.id for known in gpus}]

    def runs(name: str) -> bool:
        return name in trials and trials[name].works

    evidence = [
        Proof("rendered", True, "apply, revert and status"),
        Proof("emulated", runs(EMULATOR.name), _EMULATED),
        Proof("compiled", not isinstance(assembler, str), _COMPILED),
        Proof("ran", runs(backend.name) or (vulkan.compiles and bool(vulkan_gpus)), _RAN),
    ]
    misleading = rocm.misleading_variables() if installed else []
    advice = [*misleading, *unused_gpus(backend, first_only=True), *vulkan_advice]
    advice += [trial.fault for trial in trials.values() if trial.fault]
    if isinstance(assembler, str) and CLANG.path:
        advice.append(assembler)
    if not any(compiler.is_current for compiler in amd_compilers.amd_compilers()):
        advice.append(f"`asm` needs a current compiler for AMD's GPUs. {assemblers.HOW_TO_GET}.")
    findings = None
    if installed:
        packages = {name: installed.has_package(name) for name in _ROCM_PACKAGES}
        findings = RocmFindings(str(installed.root), installed.clang, packages)
        advice += [] if misleading else _rocm_advice(installed, packages)
    folders = str(data_dir()), str(cache_dir())
    return Diagnosis(backend.name, gpus, tools, evidence, *folders, findings, trials, advice, vulkan)


def fetch_compiler() -> amd_compilers.AmdCompiler:
    fetched = amd_compilers.fetch()
    if isinstance(fault := assemblers.assembler_of(fetched, HIP.example_architecture, afresh=True), str):
        raise MachineFault(f"{fault}\nThe downloaded compiler also needs g++ and its headers.")
    return fetched


def _vulkan() -> tuple[VulkanFindings, list[str]]:
    """With advice only for those who have glslc, since most machines with a screen have some Vulkan driver."""
    used = VULKAN.visible_devices()
    devices = [
        VulkanDevice(number, device.name, device.driver, device.is_software, device in used)
        for number, device in enumerate(VULKAN.numbered_devices())
    ]
    if not VULKAN.compiler.path:
        return VulkanFindings(devices, False), []
    fault = VULKAN.compiler_fault()
    return VulkanFindings(devices, not fault), list(filter(None, (fault, None if used else VULKAN.why_no_device())))


def _emulators_clang() -> FoundTool:
    if isinstance(found := llvm.find(), str):
        return FoundTool("clang-emulator", None, None, f"{found}: {llvm.HOW_TO_GET}")
    return FoundTool("clang-emulator", found.clang, found.version, None)


def _trials() -> dict[str, CompilerProbe]:
    """Without a GPU, a HIP program must still start, and only its kernel cannot run."""
    trials = {}
    if EMULATOR.compiler.path:
        plain = HarnessCompiler.of(EMULATOR)
        trials[EMULATOR.name] = plain.sanitized.try_out(afresh=True)
        if trials[EMULATOR.name].fault and (without := plain.try_out(afresh=True)).works:
            fault = "Sanitizers do not work here. They need libasan and libubsan, no LD_PRELOAD and no `ulimit -v`."
            trials[EMULATOR.name] = CompilerProbe(without.steps, fault)
    for backend in KERNEL_BACKENDS:
        gpu = backend.device
        if backend.compiler.path and (gpu or backend is HIP):
            compiler = HarnessCompiler.of(backend, gpu.architecture if gpu else backend.example_architecture)
            trial = compiler.try_out(afresh=True)
            trials[backend.name] = CompilerProbe(trial.steps) if gpu is None and "starts" in trial.steps else trial
    return trials


def _rocm_advice(installed: rocm.Rocm, packages: dict[str, bool]) -> list[str]:
    advice = [
        f"{name} is not in {installed.root}, and the upstreams' builds need it. "
        f"Install it ({_ROCM_PACKAGES[name]}; wheels: {rocm.WHEELS})."
        for name, found in packages.items()
        if not found
    ]
    if lacking := [name for name in _FOR_MLX if not installed.has_package(name)] * all(packages.values()):
        advice.append(
            f"Only for MLX: {installed.root} lacks {', '.join(lacking)}. Its build also needs OpenBLAS, and LAPACK "
            "with lapacke.h. hipfft is for mlxcel alone."
        )
    if installed.is_too_old:
        advice.append(f"{installed.version} is too old for current upstreams: {rocm.HOW_TO_GET}.")
    return advice
