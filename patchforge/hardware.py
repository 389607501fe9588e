"""The GPUs of this machine and their state, read from the drivers."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from patchforge import process
from patchforge.targets import BackendName

VISIBILITY_VARIABLES = {
    "hip": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    "cuda": ("CUDA_VISIBLE_DEVICES",),
}
_AMD_VENDOR = "0x1002"
_NVIDIA_SENSORS = ("pstate", "clocks.sm", "clocks.mem", "temperature.gpu", "power.draw", "power.limit")
_AMD_SENSORS = {
    "performance_level": "power_dpm_force_performance_level",
    "clock_hz": "hwmon/hwmon*/freq1_input",
    "temperature_millicelsius": "hwmon/hwmon*/temp1_input",
    "power_microwatts": "hwmon/hwmon*/power1_average",
}
_SYSTEM_SENSORS = {
    "platform_profile": "/sys/firmware/acpi/platform_profile",
    "cpu_governor": "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
}
_MEMORY_LIMITS = {
    "cgroup_max": "/sys/fs/cgroup/memory.max",
    "ttm_pages_limit": "/sys/module/ttm/parameters/pages_limit",
    "amdgpu_gttsize": "/sys/module/amdgpu/parameters/gttsize",
}


@dataclass(frozen=True)
class Gpu:
    backend: BackendName
    id: str
    name: str
    architecture: str
    driver: str
    memory: str
    uuid: str
    sysfs: Path | None = None
    # The number by which the AMD driver's list of processes names it.
    kfd_id: str = ""


def read_value(path: Path | str) -> str:
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


def kfd_root() -> Path:
    return Path(os.environ.get("PATCHFORGE_KFD_DIR", "/sys/class/kfd/kfd"))


def nvidia_query(kind: str, fields: tuple[str, ...], *more: str) -> list[list[str]] | None:
    """None when the driver does not answer, which differs from an empty list."""
    if not any(os.access(Path(folder, "nvidia-smi"), os.X_OK) for folder in os.get_exec_path()):
        return None
    finished = process.run(
        ["nvidia-smi", f"--query-{kind}={','.join(fields)}", "--format=csv,noheader", *more], timeout=20
    )
    rows = ([cell.strip() for cell in line.split(",", len(fields) - 1)] for line in finished.stdout.splitlines())
    return [row for row in rows if len(row) == len(fields)] if finished.ok else None


@cache
def all_gpus() -> list[Gpu]:
    rows = nvidia_query("gpu", ("uuid", "compute_cap", "driver_version", "memory.total", "name")) or []
    nvidia = [
        Gpu("cuda", uuid, name, f"sm_{capability.replace('.', '')}", driver, memory, uuid)
        for uuid, capability, driver, memory, name in rows
    ]
    return _amd_gpus() + nvidia


@cache
def gpus() -> list[Gpu]:
    """Those that a program started now would see, in its order."""
    amd, nvidia = ([gpu for gpu in all_gpus() if gpu.backend == backend] for backend in ("hip", "cuda"))
    # HIP chooses among those that ROCr leaves, and takes an empty variable for an unset one.
    for_hip = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES") or None
    amd = _visible(_visible(amd, os.environ.get("ROCR_VISIBLE_DEVICES")), for_hip)
    return amd + _visible(nvidia, os.environ.get("CUDA_VISIBLE_DEVICES"))


def hiding_variables(gpu: Gpu) -> list[str]:
    return [name for name in VISIBILITY_VARIABLES[gpu.backend] if name in os.environ]


def has_amd_gpu_without_compute() -> bool:
    vendors = kfd_root().parent.parent.glob("drm/renderD*/device/vendor")
    return _AMD_VENDOR in map(read_value, vendors) and not any(gpu.backend == "hip" for gpu in all_gpus())


def gpu_for(backend: str) -> Gpu | None:
    return next((gpu for gpu in gpus() if gpu.backend == backend), None)


def processes_on(gpu: Gpu) -> set[int] | None:
    """None when the driver does not list them."""
    if gpu.backend == "cuda":
        rows = nvidia_query("compute-apps", ("pid",), f"--id={gpu.id}")
        return None if rows is None else {int(pid) for (pid,) in rows if pid.isdigit()}
    with suppress(OSError):
        listed = (folder for folder in (kfd_root() / "proc").iterdir() if folder.name.isdigit())
        return {int(folder.name) for folder in listed if not _is_elsewhere(folder, gpu)}
    return None


def _is_elsewhere(process_folder: Path, gpu: Gpu) -> bool:
    """AMD has one list for all GPUs. An APU may show no VRAM in use, so only memory on another GPU clears a process."""
    used = {file.name for file in process_folder.glob("vram_*") if read_value(file) not in ("", "0")}
    return bool(used) and f"vram_{gpu.kfd_id}" not in used


def _visible(found: list[Gpu], selection: str | None) -> list[Gpu]:
    if selection is None:
        return found
    wanted = [word.strip().lower() for word in selection.split(",") if word.strip()]
    return [
        gpu
        for word in wanted
        for index, gpu in enumerate(found)
        if word == str(index) or (word.startswith("gpu-") and gpu.uuid.lower().startswith(word))
    ]


def _amd_gpus() -> list[Gpu]:
    found = []
    nodes = sorted(kfd_root().glob("topology/nodes/*"), key=lambda node: node.name.zfill(4))
    for node in nodes:
        properties = dict(re.findall(r"(\w+) (\d+)", read_value(node / "properties")))
        if version := int(properties.get("gfx_target_version", 0)):
            real = _gfx_name(version // 10000, version // 100 % 100, version % 100)
            architecture = _overridden_architecture(node.name) or real
            sysfs = Path(f"/sys/class/drm/renderD{properties.get('drm_render_minor')}/device")
            sizes = ((kind, read_value(sysfs / f"mem_info_{kind}_total")) for kind in ("vram", "gtt"))
            memory = ", ".join(f"{int(size) >> 20} MiB {kind.upper()}" for kind, size in sizes if size)
            name = read_value(sysfs / "product_name") or f"AMD {real}"
            driver = read_value("/sys/module/amdgpu/version") or f"amdgpu of Linux {platform.release()}"
            uuid, kfd_id = f"GPU-{int(properties.get('unique_id', 0)):016x}", read_value(node / "gpu_id")
            found.append(Gpu("hip", f"kfd-{node.name}", name, architecture, driver, memory, uuid, sysfs, kfd_id))
    return found


def _gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _overridden_architecture(node: str) -> str | None:
    """The runtime then loads only code for that architecture, and upstreams' gates see it too."""
    text = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    found = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", text)
    return _gfx_name(*map(int, found.groups())) if found else None


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", read_value("/proc/cpuinfo"))
    return found[1] if found else platform.machine()


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limits() -> dict[str, str]:
    return {name: value for name, path in _MEMORY_LIMITS.items() if (value := read_value(path))}


def sensors(gpu: Gpu | None) -> dict[str, str]:
    """Power profile, clocks and temperature, as far as the system offers them."""
    readings = {name: read_value(path) for name, path in _SYSTEM_SENSORS.items()}
    if gpu and gpu.sysfs:
        for name, pattern in _AMD_SENSORS.items():
            readings[name] = next(map(read_value, gpu.sysfs.glob(pattern)), "")
    elif gpu:
        for row in nvidia_query("gpu", _NVIDIA_SENSORS, f"--id={gpu.id}") or []:
            readings |= dict(zip(_NVIDIA_SENSORS, row, strict=True))
    return {name: value for name, value in readings.items() if value}
