"""Compile a harness for the emulator, HIP or CUDA. Programs are cached by all that shapes them."""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from patchforge import paths, process
from patchforge.building import toolchains
from patchforge.building.builder import first_error
from patchforge.building.machine_faults import fault_of
from patchforge.building.unused_gpus import warn_of_unused_gpus
from patchforge.errors import BadInput, Failed, MachineFault
from patchforge.files import digest, encode
from patchforge.hardware import Gpu
from patchforge.patching.source import Source
from patchforge.process import Finished
from patchforge.progress import warn_once

RUNTIME = Path(__file__).parent / "runtime"
# Fibres switch stacks, which the fake stacks would only slow down.
_RUN_ENVIRONMENT = {"ASAN_OPTIONS": "detect_stack_use_after_return=0:detect_leaks=0"}
_PROBE_TIMEOUT_S = 60
_STEPS = ("compiles", "links", "starts", "runs")
_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
_LAUNCH = re.compile(r"(\b[\w:]+(?:\s*<[^<>;(){}]*>)?)\s*<<\s*<(.*?)>>\s*>\s*\(", re.DOTALL)
_DYNAMIC_SHARED = re.compile(r"extern\s+__shared__\s+([\w\s:]+?)\s+(\w+)\s*\[\s*\]\s*;")


@dataclass(frozen=True)
class Trial:
    """How far the smallest harness gets: the steps that worked, and what stopped the next."""

    steps: tuple[str, ...]
    fault: str | None = None

    @property
    def works(self) -> bool:
        return self.steps == _STEPS


@dataclass(frozen=True)
class KernelCompiler:
    """Turns a harness's source into a program for one backend, or into AMD assembly."""

    backend: str
    program: str
    flags: tuple[str, ...]
    gpu: Gpu | None = None

    @staticmethod
    def for_checking(backend: str | None) -> "KernelCompiler":
        is_emulated = (backend or toolchains.best_backend()) in ("emulator", "cpu")
        return KernelCompiler.for_timing("emulator" if is_emulated else backend)

    @staticmethod
    def for_timing(backend: str | None) -> "KernelCompiler":
        """The emulator gives no speed, so it is used only when asked for."""
        backend = backend or toolchains.best_backend()
        warn_of_unused_gpus(backend, first_only=True)
        if backend == "emulator":
            return KernelCompiler.best_emulator()
        name = next((name for name in toolchains.GPU_BACKENDS if name == backend), None)
        if name is None:
            raise BadInput(
                "timing kernels needs a GPU with hipcc or nvcc. `--backend emulator` runs them without one, untimed."
            )
        toolchain = toolchains.select(name, "any")
        toolchain.require_gpu()
        assert toolchain.gpu
        return KernelCompiler.for_gpu(name, toolchain.gpu.architecture, toolchain.gpu)

    @staticmethod
    def emulators() -> tuple["KernelCompiler", "KernelCompiler"]:
        """With sanitizers, and without."""
        program = toolchains.require("c++")
        flags = ("-x", "c++", "-std=c++17", "-O1", "-w", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE")
        return KernelCompiler("emulator", program, (*flags, *_SANITIZERS)), KernelCompiler("emulator", program, flags)

    @staticmethod
    def best_emulator() -> "KernelCompiler":
        sanitized, plain = KernelCompiler.emulators()
        if not sanitized.try_out().fault:
            return sanitized
        plain.require_working()
        warn_once(f"{plain.program} cannot run sanitizers here, so accesses out of bounds may go unseen")
        return plain

    @staticmethod
    def for_gpu(backend: str, architecture: str, gpu: Gpu | None = None) -> "KernelCompiler":
        if backend == "hip":
            flags = ("-x", "hip", f"--offload-arch={architecture}")
            return KernelCompiler(backend, toolchains.require("hipcc"), (*flags, "-std=c++17", "-O3", "-w"), gpu)
        flags = ("-x", "cu", f"-arch={architecture}")
        return KernelCompiler(backend, toolchains.require("nvcc"), (*flags, "-std=c++17", "-O3", "-w"), gpu)

    @property
    def version(self) -> str:
        return toolchains.version_of(self.program)

    @property
    def is_sanitized(self) -> bool:
        return _SANITIZERS[0] in self.flags

    def compile(self, source: str, what: str) -> Path:
        """Raises Failed for the source's errors, and MachineFault for the machine's."""
        built = self._build(source)
        if isinstance(built, Path):
            return built
        if fault := fault_of(built):
            raise fault
        self.require_working(start=False)
        kept = self._cached(source).with_suffix(".cpp")
        raise Failed(
            f"{what} does not compile:\n{first_error(built.stderr + built.stdout)}\nThe source is {kept}. "
            "If it lacks a declaration that the checkout has, the harness must provide that."
        )

    def run(self, argv: Sequence[str | Path], timeout: float | None) -> Finished:
        """Run a program from `compile`. A crash is returned only if the machine is not the cause."""
        finished = self._start(argv, timeout)
        if not finished.ok and not finished.timed_out:
            if fault := fault_of(finished):
                raise fault
            self.require_working()
        return finished

    def require_working(self, *, start: bool = True) -> None:
        if fault := self.try_out(start=start, afresh=not start).fault:
            raise MachineFault(f"{fault}\nThis is the machine's fault, and no patch's. See `patchforge doctor`.")

    def try_out(self, *, start: bool = True, afresh: bool = False) -> Trial:
        source, links = (RUNTIME / "probe.cpp").read_text(), "-S" not in self.flags
        built = self._build(source, afresh=afresh)
        if isinstance(built, Finished):
            if links and isinstance(replace(self, flags=(*self.flags, "-c"))._build(source, afresh=True), Path):
                return Trial(_STEPS[:1], self._stopped("link", built))
            return Trial((), self._stopped("compile", built))
        if not (links and start):
            return Trial(_STEPS[: 2 if links else 1])
        finished = self._start([built], _PROBE_TIMEOUT_S)
        if finished.ok:
            return Trial(_STEPS)
        started = "harness: " in finished.stderr
        return Trial(_STEPS[: 3 if started else 2], self._stopped("run a kernel" if started else "start", finished))

    def _stopped(self, step: str, finished: Finished) -> str:
        said = first_error(finished.stderr + finished.stdout, context=0).partition("\n")[0] or f"it {finished.ending}"
        advice = f"{said.rstrip('.')}. Repair or reinstall the compiler and its runtime."
        return f"a small test program from {self.program} does not {step}: {fault_of(finished) or advice}"

    def _start(self, argv: Sequence[str | Path], timeout: float | None) -> Finished:
        return process.run(argv, env=_RUN_ENVIRONMENT | toolchains.environment_for(self.backend), timeout=timeout)

    def _cached(self, source: str) -> Path:
        key = digest(source, self.backend, self.version, self.program, self.flags, _runtime_digest())
        return paths.cache_dir() / "kernels" / key

    def _build(self, source: str, *, afresh: bool = False) -> Path | Finished:
        """The output, or the compiler's failure."""
        output = self._cached(source)
        if output.exists() and not afresh:
            return output
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
            file, built = Path(scratch, "harness.cpp"), Path(scratch, "program")
            file.write_bytes(encode(for_emulator(source) if self.backend == "emulator" else source))
            argv: list[str | Path] = [self.program, *self.flags, f"-I{RUNTIME}", file, "-o", built]
            finished = process.run(argv, env=toolchains.environment_for(self.backend))
            if not finished.ok or not built.exists():
                os.replace(file, output.with_suffix(".cpp"))
                return finished
            os.replace(built, output)
        return output


@cache
def _runtime_digest() -> str:
    return digest([path.read_text() for path in sorted(RUNTIME.rglob("*.h"))])


def for_emulator(text: str) -> str:
    """Respell the two pieces of GPU syntax that no macro can: launches and dynamic shared memory."""
    source = Source(text)
    for launch in reversed(list(_LAUNCH.finditer(source.skeleton))):
        end = source.after_brackets(launch.end() - 1) or launch.end()
        call = launch[1] + text[launch.end() - 1 : end]
        text = f"{text[: launch.start()]}EMULATED_LAUNCH(({launch[2]}), {call}){text[end:]}"
    return _DYNAMIC_SHARED.sub(r"EMULATED_DYNAMIC_SHARED(\1, \2);", text)
