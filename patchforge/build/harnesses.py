"""Compile and run a harness for the emulator, HIP or CUDA, and tell its faults from the machine's."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchforge.build import instrumenting
from patchforge.build.units import RUNTIME, DoesNotCompile, Unit, UnitCompiler, runtime_digest
from patchforge.devices import llvm
from patchforge.devices.backends import Toolchain, warn_of_unused_gpus
from patchforge.devices.emulator import EMULATOR, REVERSED, SANITIZERS
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.devices.protocol import Backend, Gpu
from patchforge.support import cache, process
from patchforge.support.errors import BadInput, Failed, MachineFault
from patchforge.support.files import digest, encode, write_atomically
from patchforge.support.process import Finished
from patchforge.support.progress import warn_once

SOURCE_NAME = "harness.cpp"
_PROBE_TIMEOUT_S = 60
_STEPS = ("compiles", "links", "starts", "runs")


@dataclass(frozen=True)
class CompilerProbe:
    """How far the smallest harness gets: the steps that worked, and what stopped the next."""

    steps: tuple[str, ...]
    fault: str | None = None

    @property
    def works(self) -> bool:
        return self.steps == _STEPS


@dataclass(frozen=True)
class HarnessCompiler:
    """Turns a harness's source into a program for one backend, or into AMD assembly."""

    backend: Backend
    units: UnitCompiler
    flags: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    gpu: Gpu | None = None
    # Set if its programs run on the emulator's linked runtime, which finds races too.
    watching: llvm.Llvm | None = None

    @staticmethod
    def of(backend: Backend, architecture: str = "", gpu: Gpu | None = None) -> "HarnessCompiler":
        units = UnitCompiler(backend.compiler.require(), backend.compiler.version, backend.environment())
        return HarnessCompiler(backend, units, backend.kernel_flags(architecture), backend.environment(), gpu)

    @staticmethod
    def for_the_emulator() -> "HarnessCompiler":
        """With Clang, on the runtime that `test` uses. Any other compiler gives the sanitizers alone, if it can."""
        if isinstance(clang := llvm.find(), llvm.Llvm):
            flags = (*instrumenting.COMMON, *instrumenting.CXX, "-O1", *instrumenting.DEVICE, "-DEMULATOR_WATCHED")
            units = UnitCompiler(clang.clang, clang.version)
            if (
                not (watched := HarnessCompiler(EMULATOR, units, flags, EMULATOR.environment(), None, clang))
                .try_out()
                .fault
            ):
                return watched
        plain = HarnessCompiler.of(EMULATOR)
        if not plain.sanitized.try_out().fault:
            return plain.sanitized
        plain.require_working()
        warn_once(f"{plain.program} cannot run sanitizers here, so accesses out of bounds may go unseen")
        return plain

    @staticmethod
    def for_checking(backend: Backend) -> "HarnessCompiler":
        return HarnessCompiler.for_timing(backend if backend.needs_gpu and not backend.compiles_shaders else EMULATOR)

    @staticmethod
    def for_timing(backend: Backend) -> "HarnessCompiler":
        """The emulator gives no speed, so it is used only when asked for."""
        require_lifted_kernels(backend)
        warn_of_unused_gpus(backend, first_only=True)
        if backend.is_emulated:
            return HarnessCompiler.for_the_emulator()
        if not backend.needs_gpu:
            raise BadInput(
                "timing kernels needs a GPU with hipcc or nvcc. `--backend emulator` runs them without one, untimed."
            )
        toolchain = Toolchain.of(backend, "any")
        toolchain.require_gpu()
        assert toolchain.gpu
        return HarnessCompiler.of(backend, toolchain.gpu.architecture, toolchain.gpu)

    @property
    def program(self) -> str:
        return self.units.program

    @property
    def version(self) -> str:
        return self.units.version

    @property
    def sanitized(self) -> "HarnessCompiler":
        return replace(self, flags=(*self.flags, *SANITIZERS))

    @property
    def is_sanitized(self) -> bool:
        return bool(self.watching) or SANITIZERS[0] in self.flags

    @property
    def wave_size(self) -> int:
        return self.backend.wave_size(self.gpu.architecture if self.gpu else "")

    def compile(self, source: str, what: str) -> Path:
        """Raises Failed for the source's errors, and MachineFault for the machine's."""
        built = self._build(source, what)
        if isinstance(built, Path):
            return built
        if fault := fault_of(built):
            raise fault
        if fallback := self.backend.fallback_flags:
            second = replace(self, flags=(*self.flags, *fallback))._build(source, what)
            if isinstance(second, Path):
                return second
        self.require_working(start=False)
        kept = cache.LOGS.use() / f"harness-{digest(source)}.cpp"
        write_atomically(kept, encode(self.backend.respelled(source)))
        raise Failed(
            f"{what} does not compile:\n{first_error(built.stderr + built.stdout)}\nThe source is {kept}. "
            "If it lacks a declaration that the checkout has, the harness must provide that."
        )

    @property
    def thread_orders(self) -> tuple["HarnessCompiler", ...]:
        """One for each order in which its programs can run a grid's threads."""
        return (self, self.started_with(REVERSED)) if self.backend.is_emulated else (self,)

    @functools.cached_property
    def second_opinion(self) -> "HarnessCompiler | None":
        """GCC's sanitizer sees faults that Clang's does not, such as a misaligned load of a whole struct."""
        if not self.watching or not EMULATOR.compiler.path or "clang" in EMULATOR.compiler.version:
            return None
        other = HarnessCompiler.of(EMULATOR).sanitized
        return None if other.try_out().fault else other

    def started_with(self, variables: Mapping[str, str]) -> "HarnessCompiler":
        return replace(self, environment={**self.environment, **variables})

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

    def try_out(self, *, start: bool = True, afresh: bool = False) -> CompilerProbe:
        source, links = (RUNTIME / "probe.cpp").read_text(), not {"-S", "-ptx"} & set(self.flags)
        built = self._build(source, afresh=afresh)
        if isinstance(built, Finished):
            if links and isinstance(replace(self, flags=(*self.flags, "-c"))._build(source, afresh=True), Path):
                return CompilerProbe(_STEPS[:1], self._stopped("link", built))
            return CompilerProbe((), self._stopped("compile", built))
        if not (links and start):
            return CompilerProbe(_STEPS[: 2 if links else 1])
        finished = self._start([built], _PROBE_TIMEOUT_S)
        if finished.ok:
            return CompilerProbe(_STEPS)
        started = "harness: " in finished.stderr
        return CompilerProbe(
            _STEPS[: 3 if started else 2], self._stopped("run a kernel" if started else "start", finished)
        )

    def _stopped(self, step: str, finished: Finished) -> str:
        said = first_error(finished.stderr + finished.stdout, context=0).partition("\n")[0] or f"it {finished.ending}"
        advice = f"{said.rstrip('.')}. Repair or reinstall the compiler and its runtime."
        return f"a small test program from {self.program} does not {step}: {fault_of(finished) or advice}"

    def _start(self, argv: Sequence[str | Path], timeout: float | None) -> Finished:
        return process.run(argv, env=self.environment, timeout=timeout)

    def _build(self, source: str, what: str = "a small test program", *, afresh: bool = False) -> Path | Finished:
        """The output, or the compiler's failure."""
        files, arguments = {SOURCE_NAME: self.backend.respelled(source)}, (*self.flags, f"-I{RUNTIME}", SOURCE_NAME)
        try:
            if self.watching and "-c" not in self.flags:
                wave = re.search(r"WARP_SIZE\W+(32|64)\b", source)
                runtime = self.units.compile(instrumenting.device_runtime(int(wave[1]) if wave else 32))
                # It comes first, so that its variables are set up before the harness's.
                arguments = (str(runtime), *arguments, *instrumenting.PROGRAM, instrumenting.report_wraps())
            return self.units.compile(Unit(what, arguments, files, "", runtime_digest()), afresh=afresh)
        except DoesNotCompile as error:
            return error.finished


def require_lifted_kernels(backend: Backend) -> None:
    if backend.compiles_shaders:
        raise BadInput(
            f"the {backend} backend has no lifted kernels, which are HIP or CUDA code. Name one of those, or the "
            f"emulator, with --backend. `test` and `bench` run shaders with `--backend {backend}`."
        )
