"""Say which GPUs a run leaves idle, and why."""

from collections import Counter

from patchforge import hardware
from patchforge.building import toolchains
from patchforge.hardware import Gpu
from patchforge.progress import warn_once


def unused_gpus(backend: str, *, first_only: bool = False) -> tuple[str, ...]:
    """One sentence for each kind. An upstream's program may use all of a backend's GPUs; a harness, the first only."""
    visible = hardware.gpus()
    used = [gpu for gpu in visible if gpu.backend == backend][: 1 if first_only else None]
    idle = Counter((gpu.name, _why(gpu, backend, gpu in visible)) for gpu in hardware.all_gpus() if gpu not in used)
    notes = [
        f"{f'{count} x ' * (count > 1)}{name} went unused, because {reason}." for (name, reason), count in idle.items()
    ]
    if hardware.has_amd_gpu_without_compute():
        notes.append(
            f"An AMD GPU went unused, because the driver does not list it under {hardware.kfd_root()}. "
            "Use a kernel whose amdgpu has HSA_AMD, and give a container /dev/kfd."
        )
    return tuple(notes)


def warn_of_unused_gpus(backend: str, *, first_only: bool = False) -> None:
    """Before the work starts, and not only in its result."""
    for note in unused_gpus(backend, first_only=first_only):
        warn_once(note)


def _why(gpu: Gpu, backend: str, is_visible: bool) -> str:
    compiler = toolchains.COMPILERS[gpu.backend]
    if not is_visible:
        return f"{' or '.join(hardware.hiding_variables(gpu))} hides it"
    if not toolchains.find(compiler):
        return f"{compiler} was not found. To get it: {toolchains.HOW_TO_GET[compiler]}"
    if gpu.backend == backend:
        return f"only the first GPU runs the kernels. Choose one with {hardware.VISIBILITY_VARIABLES[gpu.backend][0]}"
    return f"the backend is {backend}. `--backend {gpu.backend}` uses it"
