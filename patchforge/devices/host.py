"""The machine around the GPU: its processor, memory limits and power settings."""

import os
import platform
import re

from patchforge.support.files import read_value

_SENSORS = {
    "platform_profile": "/sys/firmware/acpi/platform_profile",
    "cpu_governor": "/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor",
}
_MEMORY_LIMITS = {
    "cgroup_max": "/sys/fs/cgroup/memory.max",
    "ttm_pages_limit": "/sys/module/ttm/parameters/pages_limit",
    "amdgpu_gttsize": "/sys/module/amdgpu/parameters/gttsize",
}


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", read_value("/proc/cpuinfo"))
    return found[1] if found else platform.machine()


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_limits() -> dict[str, str]:
    return {name: value for name, path in _MEMORY_LIMITS.items() if (value := read_value(path))}


def sensors() -> dict[str, str]:
    return {name: value for name, path in _SENSORS.items() if (value := read_value(path))}
