"""Record a kernel trace with the profiler of a GPU's backend."""

from collections.abc import Callable, Sequence
from pathlib import Path

from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.registry import BACKENDS
from patchforge.support import process
from patchforge.support.errors import BadInput, Failed
from patchforge.support.process import Finished


def backend_with_profiler(gpu: Gpu | None) -> Backend:
    """The GPU's backend, once it is known to have a profiler."""
    if gpu is None:
        raise BadInput("recording a trace needs a GPU, and none was found. Read one from elsewhere with --from FILE.")
    BACKENDS[gpu.backend].recording(Path())
    return BACKENDS[gpu.backend]


def record(backend: Backend, folder: Path, execute: Callable[[Path, Sequence[str]], Finished]) -> Path:
    """Returns the trace. `execute` gets a log beside it, where phase marks are looked for, and the profiler's words."""
    folder.mkdir(parents=True, exist_ok=True)
    log, recording = folder / "bench.log", backend.recording(folder)
    log.unlink(missing_ok=True)
    recording.trace.unlink(missing_ok=True)
    finished = execute(log, recording.launcher)
    if finished.ok and recording.conversion:
        finished = process.run(recording.conversion, log=log)
    if not finished.ok or not recording.trace.exists():
        raise Failed(
            f"{Path(recording.launcher[0]).name} {finished.ending} and left no whole trace: {finished.tail(3)}\n"
            f"Its files are in {folder}"
        )
    return recording.trace
