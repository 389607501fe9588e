"""One arm's test program, and the units of its GPU backend, each of which is compiled when a case first calls it."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from patchforge.build import instrumenting
from patchforge.build.builder import BuildFailed
from patchforge.build.instrumenting import COMMON, CXX, DEVICE, DEVICE_RUNTIME, LINKING, PROGRAM, report_wraps
from patchforge.build.units import RUNTIME, DoesNotCompile, Unit, UnitCompiler, runtime_digest
from patchforge.devices.emulator import EmulatedGpu
from patchforge.devices.llvm import Llvm
from patchforge.devices.machine_faults import fault_of, first_error
from patchforge.emulator.code import SIDES, Code, Side
from patchforge.emulator.loader import Loader
from patchforge.emulator.sides import joined_by_kernels
from patchforge.support import cache
from patchforge.support.errors import MachineFault
from patchforge.support.files import decode, digest, encode, write_atomically
from patchforge.support.process import in_parallel

_HIP_NAME = (
    r"(?:__\w+|hip[A-Zb_]\w*|HIP\w+|(?:unsafe|safe)?[aA]tomic[A-Z]\w*|make_\w+\d|(?:rocwmma|hipcub|rocprim)\w*"
    r"|u?(?:char|short|int|long|longlong|float|double)[1-4])"
)
_GAPS = (
    rf"error: (?:use of undeclared identifier|unknown type name|no template named|use of unknown builtin) "
    rf"'({_HIP_NAME})'",
    r"error: no member named '(\w+)' in (?:namespace )?'(?:emulator::instructions|cooperative_groups|hip\w+)",
    r"is unavailable: the emulator lacks (.*)",
    r"error: (function '.*' is used but not defined in this translation unit)",
    r"error: '((?:hip|roc|rccl)\w*/[^']+)' file not found",
    r"error: (invalid (?:output|input) constraint '[^']*' in asm|invalid instruction mnemonic '[^']*')",
    rf"error: (?:no matching function for call to|call to) '({_HIP_NAME})'",
    r"error: (?:use of overloaded |invalid operands to binary expression )(.*'(?:__half|__hip_|hip_|\w+[234]').*)",
)


class Gap(MachineFault):
    """The emulator lacks something. That says nothing about a patch."""

    def __init__(self, feature: str, where: str) -> None:
        super().__init__(
            f"the emulator lacks {feature}, which is used {where}\n"
            "If HIP has that, this is the emulator's gap and says nothing about the patch. "
            "Test on a GPU, or name other operations with -o."
        )


def gap_in(error: str) -> Gap | None:
    """From the compiler's first error."""
    first = error.partition("\n")[0]
    if "error: redefinition of" in first and "__host__" in error and "__device__" in error:
        return Gap("overloads that differ only in __host__ and __device__", f"here:\n{error}")
    found = next(filter(None, (re.search(pattern, first) for pattern in _GAPS)), None)
    return Gap(found[1], f"here:\n{error}") if found else None


_DEVICE_PASS = "__HIP_DEVICE_COMPILE__"
_LIBRARY = ("-shared", "-fsanitize=address", *LINKING, "-Wl,-z,lazy,-Bsymbolic-functions")
_DEVICE_LIBRARY = ("-Wl,--wrap=getenv",)
_EXPORTS = "exports"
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

    llvm: Llvm
    compiler: UnitCompiler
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


class EmulatedBuild:
    """Safe to use from many threads. Units that read one of the `watched` files count which of their lines run."""

    def __init__(self, label: str, code: Code, setup: Setup, watched: Collection[str] = ()) -> None:
        self.label, self.code, self.setup, self.watched = label, code, setup, set(watched)
        self.loader = Loader(self)

    @cached_property
    def files(self) -> set[str]:
        """All of the checkout's that may be compiled."""
        code = self.code
        return code.device_files | code.read_by(*code.host_units) | self.test_files

    @cached_property
    def test_files(self) -> set[str]:
        return self.code.read_by(*self.code.included_in(self._cases_text))

    def is_watched(self, unit: str) -> bool:
        return bool(self.watched & self.code.read_by(unit))

    def start(self, units: Sequence[str] = ()) -> None:
        """Makes the program, the dispatcher's unit and these."""
        first = dict.fromkeys((*units, self.code.dispatching_unit))
        jobs: list[Callable[[], object]] = [*(partial(self.loader.load, unit) for unit in first), *self._objects()]
        in_parallel(lambda job: job(), jobs, self.setup.jobs)
        objects = [str(make()) for make in self._objects()]
        self.program = self._make("the test program", (*objects, *PROGRAM), {}, ".run")

    def both_sides(self, unit: str) -> dict[Side, Path]:
        """Two libraries that go together."""
        # Other threads mostly wait for the same unit.
        compiled = in_parallel(partial(self._object, unit), SIDES, min(len(SIDES), self.setup.jobs))
        objects, kernels = joined_by_kernels(dict(zip(SIDES, compiled, strict=True)), unit, self.setup.llvm.tools)
        return {"host": self._library(unit, objects["host"]), "device": self._library(unit, objects["device"], kernels)}

    def host_side_alone(self, unit: str) -> Path:
        """A library that lacks its kernels."""
        return self._library(unit, self._object(unit, "host"))

    def stand_ins(self, symbols: Collection[str]) -> Path:
        files = {"stand_ins.cpp": "".join(f"STAND_IN({symbol})\n" for symbol in sorted(symbols))}
        flags = (*COMMON, "-shared", "-include", str(RUNTIME / "emulated_suite" / "stand_in.h"), *files)
        return self._make("the kernels' stand-ins", flags, files, ".so", runtime_digest())

    def _object(self, unit: str, side: Side) -> Path:
        return self._of_side(unit, side, ("-c", *(_COVERAGE if self.is_watched(unit) else ())), ".o")

    def _library(self, unit: str, compiled: Path, kernels: Sequence[str] | None = None) -> Path:
        """The device's side shows nothing but its `kernels`."""
        # Each has its own copy, since a call into another library is slower.
        routines = self._of_runtime(RUNTIME / "emulated_hip" / "routines.cpp")
        flags = (str(compiled), str(routines), *_LIBRARY, report_wraps(), *_COVERAGE[: self.is_watched(unit)])
        if kernels is None:
            return self._make(unit, flags, {}, ".so")
        files = {_EXPORTS: f"{{ global: {''.join(f'{it}; ' for it in kernels) or 'none;'} local: *; }};"}
        return self._make(unit, (*flags, *_DEVICE_LIBRARY, f"-Wl,--version-script={_EXPORTS}"), files, ".so")

    def preprocessed(self, unit: str, side: Side) -> str:
        """With its macros defined, but not expanded."""
        return self._of_side(unit, side, ("-E", "-fdirectives-only"), ".i").read_text(errors="replace")

    def _of_side(self, unit: str, side: Side, flags: Sequence[str], ending: str) -> Path:
        only_the_devices = (_DEVICE_PASS, *self.setup.gpu.macros)
        own = ("-DEMULATOR_HOST_SIDE", *(f"-U{name}" for name in only_the_devices)) if side == "host" else ()
        files = {path: self.code.compiled_text(path, side) for path in self.code.read_by(unit)}
        return self._make(unit, (*self._device_flags, *own, *flags, unit), files, ending, self.setup.digest)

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
        return tuple(f"-I{folder}" for folder in (*self.code.units.include_folders, *own))

    @cached_property
    def _device_flags(self) -> tuple[str, ...]:
        # Optimized, an MMQ type runs twice as fast and takes five times as long to compile.
        setup, ours = self.setup, (*COMMON, *CXX, "-O0", *DEVICE, "-DEMULATOR_LINKED", *self._includes)
        return (
            *ours,
            *setup.gpu.flags,
            f"-D{_DEVICE_PASS}",
            *self.code.units.flags,
            *setup.defines,
            "-include",
            str(setup.prelude),
        )

    def _objects(self) -> list[Callable[[], Path]]:
        """The slowest first."""
        code, setup = self.code, self.setup
        host = (*COMMON, "-c", *self._includes, *code.settings.host_flags)

        def cases() -> Path:
            text = self._cases_text
            files = {path: code.substituted(path) for path in self.test_files}
            header = (RUNTIME / "emulated_suite" / "suite.h").read_text()
            return self._make(
                "the cases", (*host, *CXX, "-O1", str(setup.cases)), files, ".o", text, header, setup.headers
            )

        def of_upstream(unit: str) -> Path:
            language = ("-x", "c", "-std=c11", "-O2") if unit.endswith(".c") else (*CXX, "-O1")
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
        if file == DEVICE_RUNTIME:
            return self._compiled(instrumenting.device_runtime(self.setup.gpu.wave_size))
        return self._compiled(instrumenting.runtime_object(file, *self.setup.gpu.flags))

    def _make(self, what: str, flags: Sequence[str], files: dict[str, str], ending: str, *more: object) -> Path:
        return self._compiled(Unit(what, tuple(flags), files, ending, more))

    def _compiled(self, unit: Unit) -> Path:
        try:
            return self.setup.compiler.compile(unit)
        except DoesNotCompile as error:
            raise fault_of(error.finished) or self.failure(str(error)) from error

    def failure(self, output: str) -> Exception:
        log = cache.LOGS.use() / f"build-{digest(output)}.log"
        write_atomically(log, encode(output))
        error = first_error(output).removeprefix("./")
        absent = self.code.builtins.absent if self.code.builtins else ()
        is_the_codes = any(f"'{name}'" in error.partition("\n")[0] for name in absent)
        return (None if is_the_codes else gap_in(error)) or BuildFailed(self.label, error, log)
