"""AMD GPUs: hipcc, the amdgpu driver's listing and rocprofv3. `rocm` finds the installation."""

import os
import platform
import re
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from patchforge.devices import rocm
from patchforge.devices.protocol import Backend, Gpu, Recording, selected
from patchforge.devices.tools import Tool, first_of
from patchforge.support.files import read_value

_AMD_VENDOR = "0x1002"
_SENSORS = {
    "performance_level": "power_dpm_force_performance_level",
    "clock_hz": "hwmon/hwmon*/freq1_input",
    "temperature_millicelsius": "hwmon/hwmon*/temp1_input",
    "power_microwatts": "hwmon/hwmon*/power1_average",
}
CLANG = Tool(
    "clang-hip",
    "install Clang 17 or later and the HIP headers (Debian: clang-19 libamdhip64-dev)",
    lambda: next(rocm.clangs(), None),
)
_PROFILER = Tool("rocprofv3", "install ROCm's rocprofiler-sdk", lambda: first_of(["rocprofv3"], rocm.program_folders()))


class Hip(Backend):
    name = "hip"
    compiler = Tool(
        "hipcc", rocm.HOW_TO_GET, lambda: found.compiler if (found := rocm.find()) else None, rocm.version_of
    )
    other_tools = (CLANG, _PROFILER)
    needs_gpu = True
    takes_amd_branches = True
    spill_flags = ("-Rpass-analysis=kernel-resource-usage",)
    plugin_flags = ("-no-hip-rt",)
    example_architecture = "gfx1151"
    visibility_variables = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    compiler_variables = (
        *("HIPCXX", "HIPFLAGS", "HIPHOSTCXX", "HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND"),
        *("ROCM_PATH", "HIP_PATH", "HSA_PATH", "HIP_CLANG_PATH", "HIP_LIB_PATH", "HIP_ROCCLR_HOME"),
        *("HIP_PLATFORM", "HIP_COMPILER", "HIP_RUNTIME", "HIP_COMPILE_CXX_AS_HIP", "HIP_CLANG_HCC_COMPAT_MODE"),
        *("HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH", "HCC_AMDGPU_TARGET", "HCC_EXTRA_LIBRARIES"),
    )
    compiler_parts = ("$hipcc/hipcc.*", "$hipcc/hipvars.pm")

    def __init__(self, named: rocm.Rocm | None = None) -> None:
        self._named = named
        if named:
            self.compiler = Tool("hipcc", locate=lambda: named.compiler, ask_version=lambda _: named.version)

    @property
    def _installed(self) -> rocm.Rocm | None:
        return self._named or rocm.find()

    def installed_at(self, folder: str) -> "Hip":
        return Hip(rocm.at(folder))

    def overrides(self) -> dict[str, str]:
        return self._named.overrides if self._named else {}

    def devices(self) -> list[Gpu]:
        return _listed_devices()

    def visible_devices(self) -> list[Gpu]:
        # HIP chooses among those that ROCr leaves. An empty variable names no device, and so hides them all.
        for_hip = os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES"))
        return selected(selected(self.devices(), os.environ.get("ROCR_VISIBLE_DEVICES")), for_hip)

    def unlisted_devices(self) -> list[str]:
        vendors = _kfd_root().parent.parent.glob("drm/renderD*/device/vendor")
        if self.devices() or _AMD_VENDOR not in map(read_value, vendors):
            return []
        return [
            f"An AMD GPU went unused, because the driver does not list it under {_kfd_root()}. "
            "Use a kernel whose amdgpu has HSA_AMD, and give a container /dev/kfd."
        ]

    def processes_on(self, gpu: Gpu) -> set[int] | None:
        with suppress(OSError):
            listed = (folder for folder in (_kfd_root() / "proc").iterdir() if folder.name.isdigit())
            return {int(folder.name) for folder in listed if not _is_elsewhere(folder, gpu)}
        return None

    def sensors(self, gpu: Gpu) -> dict[str, str]:
        assert gpu.sysfs
        readings = {name: next(map(read_value, gpu.sysfs.glob(pattern)), "") for name, pattern in _SENSORS.items()}
        return {name: value for name, value in readings.items() if value}

    def program_folders(self) -> list[str]:
        return [str(self._named.root / "bin")] if self._named else rocm.program_folders()

    def environment(self) -> dict[str, str]:
        return installed.environment if (installed := self._installed) else {}

    def warnings(self) -> list[str]:
        return [] if self._named else rocm.misleading_variables()

    def build_variables(self) -> dict[str, str]:
        """What CMake needs to find HIP, which distributions put in different places."""
        installed = self._installed
        if installed is None:
            return dict.fromkeys(("rocm", "hip_clang", "cmake_prefixes"), "")
        prefixes = installed.environment["CMAKE_PREFIX_PATH"].replace(os.pathsep, ";")
        return {"rocm": str(installed.root), "hip_clang": installed.clang or "", "cmake_prefixes": prefixes}

    def release_used(self, files: Collection[str]) -> str | None:
        installed = self._installed
        if installed is None:
            return None
        # CMake runs Clang without hipcc, and Clang's version does not name the release of ROCm.
        root = re.escape(os.path.realpath(installed.root))
        is_its_own = re.compile(rf"{root}/(include|lib[^/]*(/[^/]+)?/cmake)/hip/").match
        used = any(is_its_own(os.path.realpath(file)) for file in files if "/hip/" in file)
        return rocm.version_now(installed) if used else None

    def kernel_flags(self, architecture: str) -> tuple[str, ...]:
        installed = self._installed
        # hipcc would add these.
        is_bare = installed and installed.compiler == installed.clang
        own = (f"--rocm-path={installed.root}", f"-isystem{installed.root}/include") if installed and is_bare else ()
        return ("-x", "hip", f"--offload-arch={architecture}", "-std=c++17", "-O3", "-w", *own)

    def wave_size(self, architecture: str) -> int:
        return 64 if architecture.startswith("gfx9") else 32

    def recording(self, folder: Path) -> Recording:
        """In its own format: a database from ROCm 7.0, and CSV before. A child process's file may hold its id."""
        flags = ("--kernel-trace", "-d", str(folder), "-o", "trace", "--")
        return Recording((_PROFILER.require(), *flags), ("trace*_results.db", "trace*_kernel_trace.csv"))


HIP = Hip()


def _kfd_root() -> Path:
    return Path(os.environ.get("PATCHFORGE_KFD_DIR", "/sys/class/kfd/kfd"))


def _is_elsewhere(process_folder: Path, gpu: Gpu) -> bool:
    """AMD has one list for all GPUs. An APU may show no VRAM in use, so only memory on another GPU clears a process."""
    used = {file.name for file in process_folder.glob("vram_*") if read_value(file) not in ("", "0")}
    return bool(used) and f"vram_{gpu.kfd_id}" not in used


@cache
def _listed_devices() -> list[Gpu]:
    found = []
    nodes = sorted(_kfd_root().glob("topology/nodes/*"), key=lambda node: node.name.zfill(4))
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
            found.append(Gpu(Hip.name, f"kfd-{node.name}", name, architecture, driver, memory, uuid, sysfs, kfd_id))
    return found


def _gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def _overridden_architecture(node: str) -> str | None:
    """The runtime then loads only code for that architecture, and upstreams' gates see it too."""
    text = os.environ.get(f"HSA_OVERRIDE_GFX_VERSION_{node}") or os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    found = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", text)
    return _gfx_name(*map(int, found.groups())) if found else None
