"""Say which GPUs a run leaves idle, and why."""

import os
from collections import Counter

from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import GPU_BACKENDS
from patchforge.support.progress import warn_once


def unused_gpus(chosen: Backend, *, first_only: bool = False) -> tuple[str, ...]:
    """One sentence for each kind. An upstream's program may use all of a backend's GPUs; a harness, the first only."""
    used = chosen.visible_devices()[: 1 if first_only else None]
    idle = Counter(
        (gpu.name, _why(gpu, owner, chosen)) for owner in GPU_BACKENDS for gpu in owner.devices() if gpu not in used
    )
    notes = [
        f"{f'{count} x ' * (count > 1)}{name} went unused, because {reason}." for (name, reason), count in idle.items()
    ]
    return (*notes, *(note for backend in GPU_BACKENDS for note in backend.unlisted_devices()))


def warn_of_unused_gpus(chosen: Backend, *, first_only: bool = False) -> None:
    """Before the work starts, and not only in its result."""
    for note in unused_gpus(chosen, first_only=first_only):
        warn_once(note)


def _why(gpu: Gpu, owner: Backend, chosen: Backend) -> str:
    if gpu not in owner.visible_devices():
        return f"{' or '.join(name for name in owner.visibility_variables if name in os.environ)} hides it"
    if not owner.compiler.path:
        return f"{owner.compiler.name} was not found. To get it: {owner.compiler.how_to_get}"
    if owner is chosen:
        return f"only the first GPU runs the kernels. Choose one with {owner.visibility_variables[0]}"
    return f"the backend is {chosen}. `--backend {owner}` uses it"
