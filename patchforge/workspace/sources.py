"""All the files of one arm, by content, and their mirror in a build's own folder."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from patchforge.support.files import digest, encode, write_atomically
from patchforge.workspace.trees import Changes, Mode

FILE, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
_LONG_AGO_S = 86400


class Blob(NamedTuple):
    """A file by git's name for its content, and its mode."""

    sha: str
    mode: int

    @property
    def is_link(self) -> bool:
        return self.mode == LINK


@dataclass(frozen=True)
class Sources:
    """Every file by its path, and a way to read one."""

    files: Mapping[str, Blob]
    read: Callable[[str], bytes]
    # Those that git ignores. A build in the checkout may have made them.
    ignored: frozenset[str] = frozenset()

    @cached_property
    def digest(self) -> str:
        return digest(sorted(self.files.items()))

    def with_changes(self, changes: Changes, modes: Mapping[str, Mode] | None = None) -> "Sources":
        kept = {path: self.files[path].mode for path in changes if path in self.files}
        texts = {path: text for path, text in changes.items() if text is not None}
        new = of_texts(texts, kept | {path: int(mode, 8) for path, mode in (modes or {}).items()})
        return replace(joined([self.without(changes), new]), ignored=self.ignored)

    def without(self, paths: Iterable[str]) -> "Sources":
        unwanted = set(paths)
        return replace(self, files={path: blob for path, blob in self.files.items() if path not in unwanted})

    def within(self, paths: Collection[str]) -> "Sources":
        """The files at these paths, and below those that are links to folders elsewhere."""
        folders = tuple(f"{path}/" for path in paths if path not in self.files)
        return self.without(path for path in self.files if path not in paths and not path.startswith(folders))

    def under(self, folder: str) -> "Sources":
        files = {f"{folder}/{path}": blob for path, blob in self.files.items()}
        return Sources(files, lambda path: self.read(path.removeprefix(f"{folder}/")))

    def differing_from(self, other: "Sources") -> list[str]:
        return sorted({path for path, _ in self.files.items() ^ other.files.items()})


def blob_id(data: bytes) -> str:
    """Git's name for the content, so that a commit's files compare without being read."""
    return hashlib.sha1(b"blob %d\0" % len(data) + data, usedforsecurity=False).hexdigest()


def of_texts(texts: Mapping[str, str], modes: Mapping[str, int] | None = None) -> Sources:
    data = {path: encode(text) for path, text in texts.items()}
    return Sources(
        {path: Blob(blob_id(it), (modes or {}).get(path, FILE)) for path, it in data.items()}, data.__getitem__
    )


def joined(parts: Sequence[Sources]) -> Sources:
    """A later part's file takes the place of an earlier one's."""
    holders = {path: part for part in parts for path in part.files}
    ignored = frozenset(path for part in parts for path in part.ignored if holders.get(path) is part)
    return Sources({path: part.files[path] for path, part in holders.items()}, lambda it: holders[it].read(it), ignored)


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
            if path in sources.ignored:  # If it is an output, the build tool must make it again.
                os.utime(folder / path, (_LONG_AGO_S, _LONG_AGO_S), follow_symlinks=False)
        write_atomically(index, json.dumps(wanted).encode())
    return changed


def _index(folder: Path) -> Path:
    return folder.with_suffix(".json")


def _write(file: Path, data: bytes, mode: int) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.is_dir():  # Emptied just before, as its files are no longer among the sources.
        for emptied, _, _ in os.walk(file, topdown=False):
            os.rmdir(emptied)
    if mode == LINK:
        file.symlink_to(os.fsdecode(data))
    else:
        file.write_bytes(data)
        file.chmod(mode & 0o777)
