"""Compile single files for the emulator. Each output is kept under a key of all that went into it."""

import os
import tempfile
import threading
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from patchforge.backends import drivers, host, inputs
from patchforge.backends.inputs import Inputs, Reads
from patchforge.backends.kernel_compiler import RUNTIME
from patchforge.backends.llvm import Llvm
from patchforge.backends.machine_faults import fault_of
from patchforge.support import cache, process
from patchforge.support.errors import Failed, MachineFault, listed
from patchforge.support.files import digest, encode, locked
from patchforge.support.progress import Ticker, say


class DoesNotCompile(Failed):
    """Its argument is all that the compiler said."""


class _Generation(msgspec.Struct, frozen=True):
    """The compiler and the system's headers that a set of outputs was made with."""

    name: str
    inputs: Inputs
    include_folders: set[str]


class Compiler:
    """Safe to use from many threads. Use it in a `with`, which checks that the toolchain held still."""

    def __init__(self, llvm: Llvm, own_folders: Sequence[Path]) -> None:
        self.llvm, self.folder = llvm, cache.EMULATOR.use()
        self.compiled = 0
        self._own = (self.folder, RUNTIME, *own_folders)
        self._environment = process.environment()
        ambient = [self._environment.get(name) for name in drivers.VARIABLES]
        self._record = cache.EMULATOR.entry(f"{digest(llvm.clang, llvm.version, ambient, host.cpu_name())}.toolchain")
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, str] = {}
        self._ticker = Ticker()

    def __enter__(self) -> "Compiler":
        with self._record_lock():
            known = inputs.load(self._record, _Generation)
            if known and (changes := known.inputs.changes(self._environment)):
                say(f"compiling from the start, because of a change to {listed(changes, 3)}")
                known = None
            if known is None:
                reads = drivers.probe(self.llvm.clang, ["-fsanitize=address"], ".cpp", self._environment).reads
                known = _Generation(
                    uuid.uuid4().hex, Inputs.of(reads, self._environment, self._own), reads.include_folders
                )
                inputs.save(self._record, known)
        self.generation = known.name
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._ticker.clear()
        known = inputs.load(self._record, _Generation)
        if kind is None and (not known or known.name != self.generation or known.inputs.changes(self._environment)):
            raise MachineFault(
                "the compiler or a system header changed while the emulator ran, so the arms cannot be compared. "
                "Run the command again when no upgrade is under way."
            )

    def make(self, what: str, arguments: Sequence[str], files: Mapping[str, str], ending: str, *more: object) -> Path:
        """Runs Clang in a folder that holds just `files`. `more` stands for whatever else it reads of ours."""
        output = self.folder / (digest(self.generation, arguments, files, more) + ending)
        with self._locks[output.name]:
            if output.name in self._failures:
                raise DoesNotCompile(self._failures[output.name])
            with suppress(FileNotFoundError):
                os.utime(output)
                return output
            self._ticker.show(f"compiling {what}")
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                for path, text in files.items():
                    Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, path).write_bytes(encode(text))
                made, depfile = Path(scratch, ".output"), Path(scratch, ".d")
                argv = [self.llvm.clang, *arguments, "-MD", "-MF", depfile.name, "-o", made.name]
                finished = process.run(argv, cwd=Path(scratch))
                if not finished.ok:
                    self._failures[output.name] = finished.stderr
                    raise fault_of(finished) or DoesNotCompile(finished.stderr)
                self._remember(drivers.dependencies(drivers.text_of(depfile)))
                with made.open("rb") as stream:
                    os.fsync(stream.fileno())
                os.replace(made, output)
            self.compiled += "-E" not in arguments
        return output

    def symbols_of(self, library: Path) -> set[str]:
        argv: list[str | Path] = [self.llvm.tools["llvm-nm"], "-D", "--defined-only", "-j", library]
        return set(process.run(argv).require().stdout.split())

    def _record_lock(self) -> AbstractContextManager[None]:
        return locked(self._record.with_suffix(".lock"), "the emulator's cache")

    def _remember(self, headers: set[str]) -> None:
        with self._locks[""], self._record_lock():
            known = inputs.load(self._record, _Generation)
            if known and known.name == self.generation:
                reads = Reads(files=headers, include_folders=known.include_folders)
                read = Inputs.of(reads, self._environment, self._own)
                if read.states.keys() - known.inputs.states.keys():
                    inputs.save(self._record, msgspec.structs.replace(known, inputs=known.inputs | read))
