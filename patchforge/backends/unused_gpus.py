"""Say which GPUs a run leaves idle, and why."""

import os
from collections import Counter

from patchforge.backends.cpu import CPU
from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import GPU_BACKENDS, KERNEL_BACKENDS
from patchforge.backends.vulkan import VULKAN
from patchforge.support.progress import warn_once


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
