"""Atomic writes, locks and content hashes."""

import fcntl
import hashlib
import json
import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from patchforge.support.progress import say


def data_dir() -> Path:
    """Results and records: worth backing up."""
    home = os.environ.get("PATCHFORGE_HOME")
    return Path(home).expanduser().absolute() if home else platformdirs.user_data_path("patchforge")


def cache_dir() -> Path:
    """Downloads, builds and synthetic models: safe to delete."""
    if os.environ.get("PATCHFORGE_HOME"):
        return data_dir() / "cache"
    return platformdirs.user_cache_path("patchforge")


def bundled(name: str) -> Path:
    """The shipped `templates` or `targets` folder, in a wheel or in a source checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "bundled" / name
    return in_wheel if in_wheel.is_dir() else package.parent / name


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(data: bytes) -> str:
    """Any bytes become text that `encode` turns back into the same bytes."""
    return data.decode("utf-8", "surrogateescape")


def digest(*parts: object) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def read_value(path: Path | str) -> str:
    """A small file's text, such as a driver's, or nothing if it cannot be read."""
    with suppress(OSError):
        return Path(path).read_text(errors="replace").strip()
    return ""


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_synced(path: Path, data: bytes, mode: int | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        if mode is not None:
            os.fchmod(stream.fileno(), mode)
        stream.write(data)
        stream.flush()
        os.fsync(stream.fileno())


def write_atomically(path: Path, data: bytes, mode: int | None = None) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        write_synced(temporary, data, mode)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def write_output(path: Path, data: bytes) -> None:
    """For a path that the user named. A link, pipe or device is written through, and a file keeps its mode."""
    mode = None
    with suppress(FileNotFoundError):
        mode = path.stat().st_mode
    if mode is None or stat.S_ISREG(mode):
        write_atomically(Path(os.path.realpath(path)), data, mode and stat.S_IMODE(mode))
    else:
        path.write_bytes(data)


@contextmanager
def locked(path: Path, what: str) -> Iterator[None]:
    """Hold a lock that the kernel frees when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another patchforge that is using {what}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
