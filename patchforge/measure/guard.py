"""Measure only on an idle GPU: take its lock, wait for quiet, and watch for others during the run."""

import fcntl
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from patchforge.devices.backends import BACKENDS
from patchforge.devices.protocol import Gpu
from patchforge.support.errors import BadInput, GpuBusy
from patchforge.support.files import read_value
from patchforge.support.progress import Ticker, say
from patchforge.workspace.config import GuardSettings
from patchforge.workspace.targets import ForeignGuard


def lock_folder() -> Path:
    """Not the temporary folder, which may differ between users."""
    return Path(os.environ.get("PATCHFORGE_LOCK_DIR", "/tmp"))


def held_by_ancestor(variable: str) -> bool:
    """A guard inside a guard must not wait for the outer one."""
    return os.environ.get(variable) in {str(parent.pid) for parent in psutil.Process().parents()}


@contextmanager
def holding(path: Path, *, shared: bool, wait: Callable[[str], None]) -> Iterator[None]:
    """`wait` is called with the holder's name until the lock is free; it sleeps or raises."""
    with suppress(FileExistsError):
        created = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDONLY, 0o666)
        os.fchmod(created, 0o666)
        os.close(created)
    # Read-only and without O_CREAT: the only way to open another user's file in a sticky folder.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise BadInput(f"the lock {path} is not a regular file. Remove it.")
        while True:
            try:
                fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                wait(f"{_holder(descriptor)}, which holds {path}")
        yield
    finally:
        os.close(descriptor)


def _holder(descriptor: int) -> str:
    inode = f":{os.fstat(descriptor).st_ino}"
    for fields in map(str.split, read_value("/proc/locks").splitlines()):
        if len(fields) > 5 and fields[5].endswith(inode):
            with suppress(psutil.Error, ValueError):
                holder = psutil.Process(int(fields[4]))
                return f"{holder.name()} (pid {holder.pid}, user {holder.username()})"
    return "another guard"


_HELD = "PATCHFORGE_GUARD_HELD"
_INITIAL_PID_NAMESPACE = "pid:[4026531836]"
_SAMPLE_S = 0.5

T = TypeVar("T")


class Guard:
    """With no settings it does nothing, and results are marked unguarded."""

    def __init__(self, gpu: Gpu | None, settings: GuardSettings | None, foreign: Sequence[ForeignGuard] = ()) -> None:
        self.gpu = gpu
        self._settings = settings
        self._foreign = foreign
        self._waited = 0.0
        self._needs_quiet, self._is_held = True, False
        self._ticker = Ticker()
        self._announced = ""
        self.blind = self._why_blind()

    @property
    def guarded(self) -> bool:
        return self.blind is None

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"Unguarded: {self.blind}."] if self.blind else []
        if self.gpu and (visible := len(BACKENDS[self.gpu.backend].visible_devices())) > 1:
            variable = BACKENDS[self.gpu.backend].visibility_variables[0]
            notes.append(
                f"{visible} GPUs were visible, and a benchmark may spread over them, but only the first is guarded "
                f"and recorded. Choose one with {variable}."
            )
        return tuple(notes)

    @contextmanager
    def holding(self) -> Iterator["Guard"]:
        with ExitStack() as stack:
            if self._settings and not self._is_held:
                self._is_held = True
                stack.callback(setattr, self, "_is_held", False)
                if self.blind:
                    say(f"warning: {self.blind}, so the result is marked unguarded")
                # Shared, because a machine-wide guard must wait for us while our other GPUs stay usable.
                for other in self._foreign:
                    path = Path(os.environ.get(other.lock_variable) or other.lock)
                    self._lock(stack, path, other.held_variable, shared=True)
                own = lock_folder() / f"patchforge-{self.gpu.id if self.gpu else 'cpu'}.lock"
                self._lock(stack, own, _HELD, shared=False)
            yield self

    def attempts(self, action: Callable[[], T]) -> Iterator[tuple[T, list[str]]]:
        """Yields each attempt and who disturbed it. It ends after a clean one, or raises GpuBusy."""
        if self._settings is None:
            yield action(), []
            return
        for _ in range(max(self._settings.attempts, 1)):
            if self._needs_quiet:
                self._wait_for_quiet(self._settings)
            with self._watching() as culprits:
                outcome = action()
            self._needs_quiet = bool(culprits)
            yield outcome, culprits
            if not culprits:
                return
            say(f"contended by {', '.join(culprits)}: that attempt is left out")
        raise GpuBusy(f"every attempt was contended, the last by {', '.join(culprits)}. Stop that and try again.")

    def clean(self, action: Callable[[], T]) -> T:
        return [outcome for outcome, _ in self.attempts(action)][-1]

    def _lock(self, stack: ExitStack, path: Path, held_variable: str, *, shared: bool) -> None:
        if not held_by_ancestor(held_variable):
            stack.enter_context(holding(path, shared=shared, wait=self._wait_for))
            os.environ[held_variable] = str(os.getpid())
            stack.callback(os.environ.pop, held_variable, None)

    def _wait_for(self, culprit: str) -> None:
        assert self._settings
        left = self._settings.max_wait_seconds - self._waited
        if left <= 0:
            raise GpuBusy(f"gave up after {self._waited:.0f} s of waiting for {culprit}. Stop it, or raise --max-wait.")
        message = f"waiting for {culprit}"
        if message != self._announced:
            self._announced = message
            say(f"{message} (at most {left:.0f} s)")
        self._ticker.show(f"{message}; giving up in {left:.0f} s")
        time.sleep(_SAMPLE_S)
        self._waited += _SAMPLE_S

    def _wait_for_quiet(self, settings: GuardSettings) -> None:
        if settings.idle_seconds:
            say(f"waiting for {settings.idle_seconds:g} s with no other GPU process or compiler")
        quiet_since = time.monotonic()
        while True:
            if culprits := self._others():
                self._wait_for(", ".join(culprits))
                quiet_since = time.monotonic()
                continue
            left = settings.idle_seconds - (time.monotonic() - quiet_since)
            if left <= 0:
                break
            self._ticker.show(f"idle; starting in {left:.0f} s")
            time.sleep(min(_SAMPLE_S, left))
        self._ticker.clear()

    @contextmanager
    def _watching(self) -> Iterator[list[str]]:
        culprits: list[str] = []
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_S):
                culprits.extend(name for name in self._others() if name not in culprits)
            culprits.extend(name for name in self._others() if name not in culprits)

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield culprits
        finally:
            done.set()
            watcher.join()

    def _others(self) -> list[str]:
        """Live GPU processes and compilers that are not ours."""
        assert self._settings
        on_gpu = set() if _is_in_a_container() else self._gpu_pids() or set()
        found = []
        for pid in psutil.pids():
            with suppress(psutil.Error):
                other = psutil.Process(pid)
                name = other.name()
                if pid in on_gpu or re.fullmatch(self._settings.compilers, name):
                    ours = pid == os.getpid() or any(parent.pid == os.getpid() for parent in other.parents())
                    if not ours and other.status() != psutil.STATUS_ZOMBIE:
                        found.append(f"{name} (pid {pid})")
        return found

    def _gpu_pids(self) -> set[int] | None:
        return BACKENDS[self.gpu.backend].processes_on(self.gpu) if self.gpu else set()

    def _why_blind(self) -> str | None:
        if self._settings is None:
            return "the guard was turned off"
        if self._gpu_pids() is None:
            return "the driver does not list the GPU's processes"
        if self.gpu and not self.gpu.is_software and BACKENDS[self.gpu.backend].compiles_shaders:
            return "the driver lists the GPU's compute programs, but not all that use Vulkan"
        return "the GPU's processes outside this container cannot be seen" if _is_in_a_container() else None


def _is_in_a_container() -> bool:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid") != _INITIAL_PID_NAMESPACE and "PATCHFORGE_KFD_DIR" not in os.environ
    return False
