"""Record a kernel trace with the profiler of a GPU's backend."""

from collections.abc import Callable, Sequence
from pathlib import Path

from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import BACKENDS
from patchforge.support import process
from patchforge.support.errors import BadInput, Failed
from patchforge.support.process import Finished


def profiler_for(gpu: Gpu | None) -> Backend:
    """The GPU's backend, once it is known to have a profiler."""
    if gpu is None:
        raise BadInput("recording a trace needs a GPU, and none was found. Read one from elsewhere with --from FILE.")
    BACKENDS[gpu.backend].recording(Path())
    return BACKENDS[gpu.backend]


def record(
    backend: Backend, command: Sequence[str], folder: Path, execute: Callable[[list[str], Path], Finished]
) -> Path:
    """Returns the trace. The program's output goes beside it, where its phase marks will be found."""
    folder.mkdir(parents=True, exist_ok=True)
    log, recording = folder / "bench.log", backend.recording(folder)
    log.unlink(missing_ok=True)
    recording.trace.unlink(missing_ok=True)
    finished = execute([*recording.launcher, *command], log)
    if finished.ok and recording.conversion:
        finished = process.run(recording.conversion, log=log)
    if not finished.ok or not recording.trace.exists():
        raise Failed(
            f"{Path(recording.launcher[0]).name} {finished.ending} and left no whole trace: {finished.tail(3)}\n"
            f"Its files are in {folder}"
        )
    return recording.trace
