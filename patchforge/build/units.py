"""The one compiler of single translation units, for harnesses, the emulator and assembly.

An output is kept under a key of the unit and of the toolchain's generation. A generation lasts while every program,
header and library that any of its units read is unchanged.
"""

import functools
import os
import tempfile
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from patchforge.build import drivers, inputs
from patchforge.build.inputs import Inputs
from patchforge.devices import host
from patchforge.support import cache, process
from patchforge.support.errors import Failed, MachineFault, listed
from patchforge.support.files import decode, digest, encode, locked, write_atomically
from patchforge.support.process import Finished
from patchforge.support.progress import Ticker, say, warn_once

RUNTIME = Path(__file__).parents[1] / "runtime"


@dataclass(frozen=True)
class Unit:
    """One run of a compiler, in a folder that holds just `files`. Its arguments decide what kind of output it makes."""

    # For progress and errors.
    title: str
    arguments: tuple[str, ...]
    files: Mapping[str, str] = field(default_factory=dict)
    ending: str = ""
    # Stands for whatever it reads in the compiler's `own_folders`.
    own_inputs: object = None
    # For `messages_of`.
    keeps_messages: bool = False


class DoesNotCompile(Failed):
    def __init__(self, finished: Finished) -> None:
        super().__init__(finished.stderr + finished.stdout)
        self.finished = finished


class _Generation(msgspec.Struct, frozen=True):
    name: str
    inputs: Inputs


class UnitCompiler:
    """One compiler program, for one command. It is safe to use from many threads."""

    def __init__(
        self, program: str, version: str, environment: Mapping[str, str] = {}, own_folders: Sequence[Path] = ()
    ) -> None:
        self.program, self.version, self.folder = program, version, cache.UNITS.use()
        # The titles of those that were not in the cache.
        self.compiled: list[str] = []
        self._own = (self.folder, RUNTIME, *own_folders)
        self._environment = process.environment(environment)
        ambient = [self._environment.get(name) for name in drivers.VARIABLES]
        self._record = cache.UNITS.entry(f"{digest(program, version, ambient, host.cpu_name())}.toolchain")
        self._locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._failures: dict[str, Finished] = {}
        self._generation: _Generation | None = None
        self._ticker = Ticker()

    def compile(self, unit: Unit, *, afresh: bool = False) -> Path:
        """Raises DoesNotCompile, or MachineFault if the toolchain has changed since this command's first unit."""
        key = digest(self._current().name, unit.arguments, unit.files, unit.own_inputs)
        output = self.folder / (key + unit.ending)
        with self._locks[key]:
            if key in self._failures and not afresh:
                raise DoesNotCompile(self._failures[key])
            if not afresh:
                with suppress(FileNotFoundError):
                    if unit.keeps_messages:
                        os.utime(_messages_file(output))
                    os.utime(output)
                    return output
            self._ticker.show(f"compiling {unit.title}")
            try:
                self._run(unit, output)
            except DoesNotCompile as error:
                self._failures[key] = error.finished
                raise
            finally:
                self._ticker.clear()
        self.compiled.append(unit.title)
        return output

    def _run(self, unit: Unit, output: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            made, depfile, log = (Path(scratch, name) for name in (".output", ".d", ".headers"))
            started, environment = time.time_ns(), self._environment | drivers.header_log(log)
            # The second run is for the messages, which -v would bury.
            for telling in (["-v", "-MD", "-MF", depfile.name], []):
                for path, text in unit.files.items():
                    Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(scratch, path).write_bytes(encode(text))
                argv = [self.program, *unit.arguments, *telling, "-o", made.name]
                if (finished := process.run(argv, cwd=Path(scratch), env=environment)).ok and made.exists():
                    break
            else:
                raise DoesNotCompile(finished)
            driver = drivers.traced(self.program, finished.stderr + finished.stdout, self._environment)
            driver.reads.files |= drivers.dependencies(drivers.text_of(depfile)) | drivers.logged_headers(log)
            driver.reads.tested_headers |= inputs.headers_tested_in(encode("\n".join(unit.files.values())))
            is_complete = driver.is_understood and (depfile.exists() or driver.logs_headers or driver.links_only)
            if not is_complete:
                warn_once(f"{self.program} does not tell what it reads, so each command compiles its kernels again")
            self._remember(Inputs.of(driver.reads, self._environment, self._own, complete=is_complete), started)
            with made.open("rb") as stream:
                os.fsync(stream.fileno())
            if unit.keeps_messages:
                write_atomically(_messages_file(output), encode(finished.stderr + finished.stdout))
            os.replace(made, output)

    def _current(self) -> _Generation:
        with self._locks[""]:
            if self._generation is None:
                with self._record_lock():
                    known = inputs.load(self._record, _Generation)
                    if known and (changes := known.inputs.changes(self._environment)):
                        if not known.inputs.only_for:
                            say(f"compiling from the start, because of a change to {listed(changes, 3)}")
                        known = None
                    self._generation = known or _Generation(uuid.uuid4().hex, Inputs())
                    if not known:
                        inputs.save(self._record, self._generation)
            return self._generation

    def _remember(self, read: Inputs, started_ns: int) -> None:
        """The outputs of one command are compared with each other, so nothing that they read may change under it."""
        known = self._current()
        with self._locks[""], self._record_lock():
            known = self._generation or known
            if changes := read.disagreements(known.inputs) or read.written_since(started_ns, known.inputs):
                raise MachineFault(
                    f"{listed(changes, 3)} changed while this command was compiling kernels, so they cannot be "
                    "compared. Run it again when no upgrade is under way."
                )
            self._generation = _Generation(known.name, known.inputs | read)
            stored = inputs.load(self._record, _Generation)
            if stored and stored.name == known.name and (grown := stored.inputs | read) != stored.inputs:
                inputs.save(self._record, _Generation(known.name, grown))

    def _record_lock(self) -> AbstractContextManager[None]:
        return locked(self._record.with_suffix(".lock"), "the compiler's cache")


def messages_of(output: Path) -> str:
    """What the compiler said while it made this."""
    return decode(_messages_file(output).read_bytes())


def _messages_file(output: Path) -> Path:
    return output.with_suffix(".messages")


@functools.cache
def runtime_digest() -> str:
    return digest([path.read_text() for path in sorted(RUNTIME.rglob("*")) if path.suffix in (".h", ".cpp")])
