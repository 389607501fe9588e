"""The cache's parts and their bounds.

A command holds a shared lock on each part from its first use until it ends, and pruning needs the lock alone.
"""

import fcntl
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from patchforge.support.files import cache_dir

GIB = 1 << 30
_DISCARDED = ".discarded"
# What an interrupted command leaves.
_LEFTOVERS = (".part", ".partial", ".stale", ".tmp", _DISCARDED)


@dataclass(frozen=True)
class Part:
    """One folder of the cache. Beyond its bound, the entries that were used longest ago go."""

    name: str
    holds: str
    max_entries: int | None = None
    max_bytes: int | None = None

    @property
    def path(self) -> Path:
        return cache_dir() / self.name

    def use(self) -> Path:
        """Its folder, from which nothing is pruned while this command runs."""
        with _ONE_THREAD:
            if self.path not in _held:
                lock = self._lock()
                fcntl.flock(lock, fcntl.LOCK_SH)
                _held[self.path] = lock
        self.path.mkdir(exist_ok=True)
        return self.path

    def entry(self, name: str) -> Path:
        """As `use`, for one file or folder in it, which need not exist. It counts as just used."""
        with suppress(FileNotFoundError):
            os.utime(path := self.use() / name)
        return path

    def entries(self) -> list[Path]:
        """The last used first."""
        found = {}
        for path in self.path.glob("*"):
            with suppress(FileNotFoundError):
                found[path] = path.lstat().st_mtime
        return sorted((path for path in found if path.suffix != ".lock"), key=found.__getitem__, reverse=True)

    def beyond_the_bound(self) -> Iterator[Path]:
        kept, total = 0, 0
        for path in self.entries():
            is_leftover = path.suffix in _LEFTOVERS or path.name.startswith("tmp")
            kept += not is_leftover
            total += size_of(path) if self.max_bytes and not is_leftover else 0
            is_over = kept > (self.max_entries or kept) or total > (self.max_bytes or total)
            if is_leftover or (is_over and kept > 1):
                yield path

    def unused_for(self, seconds: float) -> Iterator[Path]:
        return (path for path in self.entries() if not seconds or time.time() - path.lstat().st_mtime > seconds)

    def prune(self, choose: Callable[["Part"], Iterator[Path]]) -> bool:
        """Returns False, with nothing removed, if another command is using it."""
        with self._alone() as is_alone:
            for path in list(choose(self)) if is_alone else ():
                if path.is_dir() and not path.is_symlink():
                    # Renamed first, so that half of one is never taken for the whole.
                    shutil.rmtree(path.rename(path.with_name(f"{time.time_ns()}{_DISCARDED}")), ignore_errors=True)
                else:
                    path.unlink()
            for lock in self.path.glob("*.lock") if is_alone else ():
                lock.unlink()
        return is_alone

    @contextmanager
    def _alone(self) -> Iterator[bool]:
        with _held.pop(self.path, None) or self._lock() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def _lock(self) -> IO[str]:
        cache_dir().mkdir(parents=True, exist_ok=True)
        return self.path.with_suffix(".lock").open("a")


PARTS = (
    WORK := Part("work", "A build folder for each toolchain and set of flags", max_entries=8),
    BUILDS := Part("builds", "The binaries of arms", max_entries=24),
    UNITS := Part("units", "Harnesses, and files compiled for the emulator or for `asm`", max_bytes=6 * GIB),
    COMPILERS := Part("compilers", "The downloaded Clang for AMD's GPUs", max_entries=1),
    MODELS := Part("models", "Synthetic models", max_bytes=32 * GIB),
    SNAPSHOTS := Part("snapshots", "The checkouts that `run` works on", max_entries=4),
    DOWNLOADS := Part("downloads", "Source packages", max_bytes=GIB),
    REMOTE := Part("remote", "Dependencies for other machines", max_entries=4),
    TRACES := Part("traces", "Profilers' traces", max_bytes=16 * GIB),
    LOGS := Part("logs", "What builds, tests and benchmarks printed", max_bytes=GIB),
    HASHES := Part("hashes", "Files' checksums", max_entries=200),
    SCRATCH := Part("scratch", "Temporary files that may be large", max_entries=1),
)
_held: dict[Path, IO[str]] = {}
_ONE_THREAD = threading.Lock()


def parts_in_use() -> list[Part]:
    """By this command."""
    return [part for part in PARTS if part.path in _held]


def size_of(path: Path) -> int:
    files = (f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in files if path.is_dir() and not path.is_symlink() else (path,):
        with suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total
