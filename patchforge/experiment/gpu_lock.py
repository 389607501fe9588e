"""Machine-wide locks that every user can take, and that the kernel frees when their holder dies."""

import fcntl
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from patchforge.support.errors import BadInput
from patchforge.support.files import read_value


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
