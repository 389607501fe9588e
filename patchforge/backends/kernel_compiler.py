"""Compile a harness for the emulator, HIP or CUDA. A program is kept while all that its compiler read is unchanged."""

import functools
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchforge.backends import drivers, inputs, rocm, tools
from patchforge.backends.emulator import EMULATOR, REVERSED, SANITIZERS
from patchforge.backends.hip import HIP
from patchforge.backends.inputs import Inputs
from patchforge.backends.machine_faults import fault_of, first_error
from patchforge.backends.protocol import Backend, Gpu
from patchforge.backends.toolchains import Toolchain
from patchforge.backends.unused_gpus import warn_of_unused_gpus
from patchforge.support import cache, process
from patchforge.support.errors import BadInput, Failed, MachineFault, listed
from patchforge.support.files import digest, encode
from patchforge.support.process import Finished
from patchforge.support.progress import warn_once

RUNTIME = Path(__file__).parent / "runtime"
_PROBE_TIMEOUT_S = 60
_STEPS = ("compiles", "links", "starts", "runs")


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

    backend: Backend
    program: str
    version: str
    flags: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    gpu: Gpu | None = None
    # What its programs so far were made from. They are compared with each other, so none of it may change.
    _seen: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    @staticmethod
    def of(backend: Backend, architecture: str = "", gpu: Gpu | None = None) -> "KernelCompiler":
        compiler, flags = backend.compiler, backend.kernel_flags(architecture)
        return KernelCompiler(backend, compiler.require(), compiler.version, flags, backend.environment(), gpu)

    @staticmethod
    def for_checking(backend: Backend) -> "KernelCompiler":
        return KernelCompiler.for_timing(backend if backend.needs_gpu and not backend.compiles_shaders else EMULATOR)

    @staticmethod
    def for_timing(backend: Backend) -> "KernelCompiler":
        """The emulator gives no speed, so it is used only when asked for."""
        require_lifted_kernels(backend)
        warn_of_unused_gpus(backend, first_only=True)
        if backend.is_emulated:
            return KernelCompiler.of(backend).sanitized_if_possible()
        if not backend.needs_gpu:
            raise BadInput(
                "timing kernels needs a GPU with hipcc or nvcc. `--backend emulator` runs them without one, untimed."
            )
        toolchain = Toolchain.of(backend, "any")
        toolchain.require_gpu()
        assert toolchain.gpu
        return KernelCompiler.of(backend, toolchain.gpu.architecture, toolchain.gpu)

    @property
    def sanitized(self) -> "KernelCompiler":
        return replace(self, flags=(*self.flags, *SANITIZERS))

    @property
    def is_sanitized(self) -> bool:
        return SANITIZERS[0] in self.flags

    @property
    def wave_size(self) -> int:
        return self.backend.wave_size(self.gpu.architecture if self.gpu else "")

    def sanitized_if_possible(self) -> "KernelCompiler":
        if not self.sanitized.try_out().fault:
            return self.sanitized
        self.require_working()
        warn_once(f"{self.program} cannot run sanitizers here, so accesses out of bounds may go unseen")
        return self

    def compile(self, source: str, what: str) -> Path:
        """Raises Failed for the source's errors, and MachineFault for the machine's."""
        built = self._build(source)
        if isinstance(built, Path):
            return built
        if fault := fault_of(built):
            raise fault
        if fallback := self.backend.fallback_flags:
            second = replace(self, flags=(*self.flags, *fallback))._build(source)
            if isinstance(second, Path):
                return second
        self.require_working(start=False)
        kept = self._record(source).with_suffix(".cpp")
        raise Failed(
            f"{what} does not compile:\n{first_error(built.stderr + built.stdout)}\nThe source is {kept}. "
            "If it lacks a declaration that the checkout has, the harness must provide that."
        )

    @property
    def thread_orders(self) -> tuple["KernelCompiler", ...]:
        """One for each order in which its programs can run a grid's threads."""
        return (
            (self, replace(self, environment={**self.environment, **REVERSED})) if self.backend.is_emulated else (self,)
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
        return process.run(argv, env=self.environment, timeout=timeout)

    def _record(self, source: str) -> Path:
        """The file that says what the source's last program was made from."""
        environment = process.environment(self.environment)
        ambient = [environment.get(name) for name in drivers.VARIABLES]
        key = digest(source, self.backend.name, self.version, self.program, self.flags, ambient, runtime_digest())
        return cache.KERNELS.entry(f"{key}.json")

    def _build(self, source: str, *, afresh: bool = False) -> Path | Finished:
        """The output, or the compiler's failure."""
        record, environment = self._record(source), process.environment(self.environment)
        read = None if afresh else inputs.load(record, Inputs)
        if read and _output(record, read).exists() and not read.changes(environment):
            self._require_steady(read)
            return _output(record, read)
        with tempfile.TemporaryDirectory(dir=record.parent) as scratch:
            file, built, depfile, log = (Path(scratch, name) for name in ("harness.cpp", "program", "d", "headers"))
            argv: list[str | Path] = [self.program, *self.flags, f"-I{RUNTIME}", file, "-o", built]
            started = time.time_ns()
            # The second run is for the messages, which -v would bury.
            for telling in (["-v", "-MD", "-MF", str(depfile)], []):
                file.write_bytes(encode(self.backend.respelled(source)))
                finished = process.run([*argv, *telling], env=environment | drivers.header_log(log))
                if finished.ok and built.exists():
                    break
            else:
                os.replace(file, record.with_suffix(".cpp"))
                return finished
            driver = drivers.traced(self.program, finished.stderr + finished.stdout, environment)
            driver.reads.files |= drivers.dependencies(drivers.text_of(depfile)) | drivers.logged_headers(log)
            complete = driver.is_understood and depfile.exists()
            if not complete:
                warn_once(f"{self.program} does not tell what it reads, so each command compiles its kernels again")
            read = Inputs.of(driver.reads, environment, (Path(scratch), RUNTIME), complete=complete)
            self._require_steady(read, read.written_since(started, Inputs()))
            os.replace(built, _output(record, read))
        inputs.save(record, read)
        return _output(record, read)

    def _require_steady(self, read: Inputs, written: Sequence[str] = ()) -> None:
        if changes := written or read.disagreements(Inputs(self._seen)):
            raise MachineFault(
                f"{listed(changes, 3)} changed while this command was compiling kernels, so they cannot be compared. "
                "Run it again when no upgrade is under way."
            )
        self._seen.update(read.states)


def require_lifted_kernels(backend: Backend) -> None:
    if backend.compiles_shaders:
        raise BadInput(
            f"the {backend} backend has no lifted kernels, which are HIP or CUDA code. Name one of those, or the "
            f"emulator, with --backend. `test` and `bench` run shaders with `--backend {backend}`."
        )


def _output(record: Path, read: Inputs) -> Path:
    return cache.KERNELS.entry(digest(record.stem, read.digest, read.only_for))


@functools.cache
def amd_assembler(architecture: str, *, afresh: bool = False) -> KernelCompiler | str:
    """The first Clang that can compile a small program for the architecture, or else why there is none."""
    root, faults = rocm.headers_root(), []
    located = (f"--rocm-path={root}",)
    # Debian's Clang finds its device libraries only when it is not told where ROCm is.
    ways = [() if root == rocm.SYSTEM else located, (*located, "-nogpulib", "-DPATCHFORGE_NO_DEVICE_LIBRARIES")]
    for clang in rocm.clangs():
        for way in ways:
            flags = ("-x", "hip", f"--offload-arch={architecture}", "--cuda-device-only", *way)
            compiler = KernelCompiler(HIP, clang, tools.version_of(clang), (*flags, "-std=c++17", "-O3", "-S", "-w"))
            if not (fault := compiler.try_out(afresh=afresh).fault):
                return compiler
        faults.append(fault)
    return next(filter(None, faults), "that needs Clang and the HIP headers")


@functools.cache
def runtime_digest() -> str:
    return digest([path.read_text() for path in sorted(RUNTIME.rglob("*")) if path.suffix in (".h", ".cpp")])
