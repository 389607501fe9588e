"""Choose the backend, compiler and GPU for one command."""

from dataclasses import dataclass

from patchforge.backends.protocol import Backend, Gpu
from patchforge.support.errors import BadInput
from patchforge.support.progress import warn_once


@dataclass(frozen=True)
class Toolchain:
    """The compiler and GPU with which code is built and run."""

    backend: Backend
    compiler: str
    architecture: str
    gpu: Gpu | None

    @staticmethod
    def of(backend: Backend, architecture: str | None = None) -> "Toolchain":
        """Without an architecture, that of the backend's first GPU."""
        compiler, gpu = backend.compiler.require(), backend.device
        for warning in backend.warnings():
            warn_once(warning)
        if backend.compiles_shaders:
            return Toolchain(backend, compiler, "", gpu)
        architecture = architecture or (gpu.architecture if gpu else "")
        if backend.needs_gpu and not architecture:
            raise BadInput(
                f"no {backend} GPU was found. To build for one all the same, "
                f"pass --arch {backend.example_architecture}."
            )
        return Toolchain(backend, compiler, architecture, gpu)

    def require_gpu(self) -> None:
        if self.backend.needs_gpu and self.gpu is None:
            raise BadInput(
                f"the {self.backend} backend needs a GPU to run on, and none was found. {self.backend.why_no_device()}"
            )
