"""One arm's test program, and the units of its GPU backend, each of which is compiled when a case first calls it."""

import functools
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from patchforge.backends.emulator import EmulatedGpu
from patchforge.backends.kernel_compiler import RUNTIME, runtime_digest
from patchforge.backends.machine_faults import first_error
from patchforge.emulation.code import Code
from patchforge.emulation.compiler import Compiler, DoesNotCompile
from patchforge.emulation.gaps import gap_in
from patchforge.emulation.providers import likely_providers
from patchforge.experiment.builder import BuildFailed
from patchforge.support import cache, process
from patchforge.support.files import decode, digest, encode, write_atomically
from patchforge.support.parallel import in_parallel

HANG_SECONDS = 30
_COMMON = ("-w", "-fPIC", "-march=native", "-fsigned-char", "-ffile-compilation-dir=.", "-fno-color-diagnostics")
_DEVICE_PASS = "__HIP_DEVICE_COMPILE__"
_CXX = ("-x", "c++", "-std=c++17")
_CHECKS = (
    "address,signed-integer-overflow,integer-divide-by-zero,shift-exponent,array-bounds,float-cast-overflow,"
    "alignment,bool"
)
_DEVICE = (
    # Optimized, an MMQ type runs twice as fast and takes five times as long to compile.
    *("-O0", "-gline-tables-only", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"),
    # WMMA tiles are cast to wide vectors, which a GPU does not need aligned.
    "-fmax-type-align=4",
    *(f"-fsanitize={_CHECKS}", "-fsanitize-recover=all", "-fsanitize-address-use-after-return=never"),
    "-fno-sanitize-address-use-after-scope",
)
_LIBRARY = ("-shared", "--rtlib=compiler-rt", "--unwindlib=libgcc", "-Wl,-z,lazy,-Bsymbolic-functions")
# The counters are mapped from their file, so that they outlive a crash.
_COVERAGE = (
    "-fprofile-instr-generate",
    "-fcoverage-mapping",
    "-mllvm",
    "-runtime-counter-relocation",
    "-mllvm",
    "-emptyline-comment-coverage=false",
)


@dataclass(frozen=True)
class Setup:
    """What all the arms of one command are built with."""

    compiler: Compiler
    gpu: EmulatedGpu
    cases: Path
    prelude: Path
    defines: tuple[str, ...]
    jobs: int

    @cached_property
    def digest(self) -> str:
        return digest(runtime_digest(), self.headers, decode(self.prelude.read_bytes()))

    @cached_property
    def headers(self) -> list[str]:
        """The target's own, which any file may include."""
        found = {*self.cases.parent.glob("*.h"), *self.prelude.parent.glob("*.h")} - {self.prelude}
        return [decode(path.read_bytes()) for path in sorted(found)]


class Build:
    """Safe to use from many threads. Units that read one of the `watched` files count which of their lines run."""

    def __init__(self, label: str, code: Code, setup: Setup, watched: Collection[str] = ()) -> None:
        self.label, self.code, self.setup, self._watched = label, code, setup, set(watched)
        self._libraries: dict[str, Path] = {}
        self._symbols: set[str] = set()
        self._lock = threading.Lock()

    @property
    def libraries(self) -> dict[str, Path]:
        """Of the units so far."""
        with self._lock:
            return dict(self._libraries)

    @cached_property
    def files(self) -> set[str]:
        """All of the checkout's that may be compiled."""
        code = self.code
        return code.device_files | code.read_by(*code.host_units, *code.included_in(self._cases_text))

    def is_watched(self, unit: str) -> bool:
        return bool(self._watched & self.code.read_by(unit))

    def start(self, units: Sequence[str] = ()) -> None:
        """Makes the program, the dispatcher's unit and these."""
        first = dict.fromkeys((*units, self.code.dispatching_unit))
        jobs: list[Callable[[], object]] = [*(partial(self.load, unit) for unit in first), *self._objects()]
        in_parallel(lambda job: job(), jobs, self.setup.jobs)
        objects = [str(make()) for make in self._objects()]
        flags = ("-fsanitize=address", "-pie", "-rdynamic", "-pthread", "--rtlib=compiler-rt", "--unwindlib=libgcc")
        self.program = self._make("the test program", (*flags, *objects, "-ldl"), {}, ".run")

    def load(self, unit: str) -> None:
        flags = (*self._device_flags, *_LIBRARY, *_wraps(), *(_COVERAGE if self.is_watched(unit) else ()))
        # Each has its own copy, since a call into another library is slower.
        routines = self._of_runtime(RUNTIME / "emulated_hip" / "routines.cpp")
        library = self._make(
            unit, (*flags, unit, "-x", "none", str(routines)), self._files_of(unit), ".so", self.setup.digest
        )
        symbols = self.setup.compiler.symbols_of(library)
        with self._lock:
            self._libraries[unit] = library
            self._symbols |= symbols

    def provide(self, symbol: str) -> None:
        name = process.output_of([self.setup.compiler.llvm.tools["llvm-cxxfilt"], symbol]) or symbol
        for unit in likely_providers(self.code, name):
            if symbol not in self._symbols and unit not in self.libraries:
                self.load(unit)
        if symbol not in self._symbols:
            raise self._failure(f"error: undefined reference to {name}")

    def preprocessed(self, unit: str, for_host: bool = False) -> str:
        """With its macros defined, but not expanded. `for_host` leaves out those of hipcc's pass for the GPU."""
        undefined = (f"-U{name}" for name in (_DEVICE_PASS, *self.setup.gpu.macros) if for_host)
        flags = (*self._device_flags, *undefined, "-E", "-fdirectives-only", unit)
        return self._make(unit, flags, self._files_of(unit), ".i", self.setup.digest).read_text(errors="replace")

    @cached_property
    def digest(self) -> str:
        """Of all that decides how a case comes out, whichever units it calls."""
        files = {path: self.code.compiled_text(path) for path in self.code.device_files}
        return digest(self.program.name, files, self._device_flags, self.setup.digest)

    @cached_property
    def _cases_text(self) -> str:
        return decode(self.setup.cases.read_bytes())

    @cached_property
    def _includes(self) -> tuple[str, ...]:
        own = (RUNTIME, RUNTIME / "emulated_hip", self.setup.cases.parent)
        return tuple(f"-I{folder}" for folder in (*self.code.settings.include_folders, *own))

    @cached_property
    def _device_flags(self) -> tuple[str, ...]:
        setup, ours = self.setup, (*_COMMON, *_CXX, *_DEVICE, "-DEMULATOR_LINKED", *self._includes)
        return (
            *ours,
            *setup.gpu.flags,
            f"-D{_DEVICE_PASS}",
            *self.code.settings.device_flags,
            *setup.defines,
            "-include",
            str(setup.prelude),
        )

    def _objects(self) -> list[Callable[[], Path]]:
        """The slowest first."""
        code, setup = self.code, self.setup
        host = (*_COMMON, "-c", *self._includes, *code.settings.host_flags)

        def cases() -> Path:
            text = self._cases_text
            files = {path: code.text(path) for path in code.read_by(*code.included_in(text))}
            header = (RUNTIME / "emulated_suite" / "suite.h").read_text()
            return self._make(
                "the cases", (*host, *_CXX, "-O1", str(setup.cases)), files, ".o", text, header, setup.headers
            )

        def of_upstream(unit: str) -> Path:
            language = ("-x", "c", "-std=c11", "-O2") if unit.endswith(".c") else (*_CXX, "-O1")
            files = {path: code.text(path) for path in code.read_by(unit)}
            return self._make(unit, (*host, *language, unit), files, ".o", setup.headers)

        units = sorted(code.host_units, key=lambda unit: -len(code.text(unit)))
        runtime = sorted(RUNTIME.glob("emulated_*/*.cpp"))
        return [
            cases,
            *(partial(of_upstream, unit) for unit in units),
            *(partial(self._of_runtime, file) for file in runtime),
        ]

    def _of_runtime(self, file: Path) -> Path:
        flags = (*_COMMON, *_CXX, "-c", "-O2", "-fno-strict-aliasing", *self._includes, *self.setup.gpu.flags)
        defines = ("-DEMULATOR_LINKED", f"-DEMULATOR_HANG_SECONDS={HANG_SECONDS}")
        return self._make("the emulator", (*flags, *defines, str(file)), {}, ".o", runtime_digest())

    def _files_of(self, unit: str) -> dict[str, str]:
        return {path: self.code.compiled_text(path) for path in self.code.read_by(unit)}

    def _make(self, what: str, flags: Sequence[str], files: dict[str, str], ending: str, *more: object) -> Path:
        try:
            return self.setup.compiler.make(what, flags, files, ending, *more)
        except DoesNotCompile as error:
            raise self._failure(str(error)) from error

    def _failure(self, output: str) -> Exception:
        log = cache.LOGS.use() / f"build-{digest(output)}.log"
        write_atomically(log, encode(output))
        error = first_error(output).removeprefix("./")
        return gap_in(error) or BuildFailed(self.label, error, log)


@functools.cache
def _wraps() -> tuple[str, ...]:
    """Sends the sanitizers' reports to the functions in sanitizers.h."""
    text = (RUNTIME / "emulated_suite" / "sanitizers.h").read_text()
    sizes = ("1", "2", "4", "8", "16", "_n")
    names = (
        *(f"__asan_report_{access}{size}_noabort" for access in ("load", "store") for size in sizes),
        *re.findall(r"__wrap_(\w+)\(", text),
        *(f"__ubsan_handle_{name}" for name in re.findall(r"^UNDEFINED\((\w+)", text, re.MULTILINE)),
    )
    return ("-Wl," + ",".join(f"--wrap={name}" for name in names),)
