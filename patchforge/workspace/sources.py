"""All the files of one arm, by content, and their mirror in a build's own folder."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from patchforge.support import paths
from patchforge.support.errors import Failed
from patchforge.support.files import digest, encode, write_atomically
from patchforge.workspace.git import Git
from patchforge.workspace.trees import Changes

# Larger files are models or traces that happen to lie in the checkout.
MAX_FILE_BYTES = 32 << 20
_FILE, _EXECUTABLE, _LINK = 0o100644, 0o100755, 0o120000
# A file changed this recently could change again without its times showing it.
_SETTLED_NS = 50_000_000


class Blob(NamedTuple):
    """A file by git's name for its content, and its mode."""

    sha: str
    mode: int

    @property
    def is_link(self) -> bool:
        return self.mode == _LINK


@dataclass(frozen=True)
class Sources:
    """Every file by its path, and a way to read one."""

    files: Mapping[str, Blob]
    read: Callable[[str], bytes]

    @cached_property
    def digest(self) -> str:
        return digest(sorted(self.files.items()))

    def with_changes(self, changes: Changes) -> "Sources":
        data = {path: encode(text) for path, text in changes.items() if text is not None}
        files = {path: blob for path, blob in self.files.items() if path not in changes}
        for path, content in data.items():
            files[path] = Blob(blob_id(content), self.files[path].mode if path in self.files else _FILE)
        return Sources(files, lambda path: data[path] if path in data else self.read(path))


def blob_id(data: bytes) -> str:
    """Git's name for the content, so that a commit's files compare without being read."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def of_folder(root: Path, *, any_size: bool = False) -> Sources:
    """The work tree as it is: tracked files and untracked ones that git does not ignore."""

    def read(path: str) -> bytes:
        file = root / path
        return os.fsencode(os.readlink(file)) if file.is_symlink() else file.read_bytes()

    cache_file = paths.cache_dir() / "hashes" / f"{digest(root)}.json"
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        known = json.loads(cache_file.read_bytes())
    files, settled, now = {}, {}, time.time_ns()
    for path, status in _listing(root):
        if status.st_size > MAX_FILE_BYTES and not any_size:
            continue
        signature = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        sha = known[path][1] if path in known and known[path][0] == signature else blob_id(read(path))
        is_link = stat.S_ISLNK(status.st_mode)
        files[path] = Blob(sha, _LINK if is_link else _EXECUTABLE if status.st_mode & 0o100 else _FILE)
        if now - status.st_ctime_ns > _SETTLED_NS:
            settled[path] = [signature, sha]
    if settled != known:
        write_atomically(cache_file, json.dumps(settled).encode())

    def read_unchanged(path: str) -> bytes:
        data = read(path)
        if blob_id(data) != files[path].sha:
            raise Failed(f"{root / path} changed while the arms were being built. Run the command again.")
        return data

    return Sources(files, read_unchanged)


def _listing(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    listed = None
    if (root / ".git").exists():
        listed = Git(root).ask("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for path in sorted(set(listed.split("\0")) - {""}) if listed is not None else _walk(root):
        with suppress(FileNotFoundError, NotADirectoryError):
            status = os.lstat(f"{root}/{path}")
            if stat.S_ISDIR(status.st_mode):  # A submodule.
                yield from ((f"{path.rstrip('/')}/{inner}", item) for inner, item in _listing(root / path))
            elif stat.S_ISLNK(status.st_mode) or stat.S_ISREG(status.st_mode):
                yield path, status


def _walk(root: Path) -> Iterator[str]:
    own = {str(paths.data_dir()), str(paths.cache_dir())}
    for folder, subfolders, names in os.walk(root):
        generated = {"CMakeCache.txt", "CACHEDIR.TAG", "pyvenv.cfg"} & set(names)
        if folder in own or (generated and folder != str(root)):
            subfolders.clear()
            continue
        subfolders[:] = sorted(set(subfolders) - {".git", "__pycache__", "node_modules"})
        links = (name for name in subfolders if os.path.islink(f"{folder}/{name}"))
        prefix = f"{folder}/"[len(str(root)) + 1 :]
        yield from (prefix + name for name in (*names, *links) if name != ".git")


def mirrored(folder: Path) -> dict[str, Blob | None]:
    """What `mirror` last put there. None stands for a file whose copy was interrupted."""
    if folder.is_dir():
        with suppress(OSError, ValueError, TypeError, AttributeError):
            listed = json.loads(_index(folder).read_bytes())
            return {path: Blob(*blob) if blob else None for path, blob in listed.items()}
    return {}


def forget(folder: Path) -> None:
    """For a mirror that is about to be deleted, so that half of one is never taken for the whole."""
    _index(folder).unlink(missing_ok=True)


def mirror(sources: Sources, folder: Path) -> set[str]:
    """Make the folder hold these sources, writing only what differs. Returns the paths that did."""
    index, present, wanted = _index(folder), mirrored(folder), dict(sources.files)
    changed = {path for path in present.keys() | wanted.keys() if present.get(path, ()) != wanted.get(path)}
    if changed:
        # Marked as unknown first, so that an interrupted copy is never taken for a finished one.
        write_atomically(index, json.dumps(present | dict.fromkeys(changed)).encode())
        for path in changed:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                (folder / path).unlink()
        for path in changed & wanted.keys():
            _write(folder / path, sources.read(path), sources.files[path].mode)
        write_atomically(index, json.dumps(wanted).encode())
    return changed


def _index(folder: Path) -> Path:
    return folder.with_suffix(".json")


def _write(file: Path, data: bytes, mode: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():  # Emptied just before, as its files are no longer among the sources.
        for emptied, _, _ in os.walk(file, topdown=False):
            os.rmdir(emptied)
    if mode == _LINK:
        file.symlink_to(os.fsdecode(data))
    else:
        file.write_bytes(data)
        file.chmod(mode & 0o777)
