"""Describe the machine and environment that a result comes from."""

import os
import platform
from collections.abc import Mapping

import psutil

from patchforge.devices import host
from patchforge.devices.protocol import Gpu
from patchforge.results.model import Machine

_RELEVANT = ("GGML_", "LLAMA_", "MLX", "HIP_", "HSA_", "ROC", "GPU_", "AMD_", "CUDA_", "OMP_", "OPENBLAS_")
# Results get shared, so nothing that may be a credential goes into one.
_PRIVATE = ("TOKEN", "KEY", "SECRET", "PASSWORD", "CREDENTIAL", "LOCK")


def this_machine(gpu: Gpu | None) -> Machine:
    return Machine(
        host=platform.node(),
        kernel=f"{platform.system()} {platform.release()}",
        cpu=host.cpu_name(),
        cpus=host.cpu_count(),
        memory_bytes=psutil.virtual_memory().total,
        memory_limits=host.memory_limits() | ({"gpu": gpu.memory} if gpu and not gpu.is_software else {}),
        device=gpu.name if gpu else host.cpu_name(),
        architecture=gpu.architecture if gpu else platform.machine(),
        driver=gpu.driver if gpu else "",
    )


def relevant_environment(extra: Mapping[str, str]) -> dict[str, str]:
    return shareable({name: value for name, value in os.environ.items() if name.startswith(_RELEVANT)} | dict(extra))


def shareable(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in sorted(variables.items()) if not set(name.split("_")) & set(_PRIVATE)}
