"""A folder of generated files, in which the user writes too. Their own words are never replaced or removed."""

import itertools
from collections.abc import Iterable
from pathlib import Path

from patchforge.support.files import encode, file_sha256, read_value, write_atomically
from patchforge.support.progress import say

_INDEX = ".generated"


class GeneratedFolder:
    """Write into it, and end with `finish`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: list[Path] = []
        self._is_new = not path.exists() or not any(path.iterdir())
        lines = (line.partition(" ") for line in read_value(path / _INDEX).splitlines())
        self._checksums = {name: checksum for checksum, _, name in lines}

    def write(self, name: str, text: str) -> None:
        self.set_aside(name, encode(text))
        write_atomically(self.path / name, encode(text))
        self.files.append(self.path / name)

    def write_keeping_edits(self, name: str, text: str) -> None:
        """The author writes in this file, so once it is edited it stays, and the text goes beside it."""
        stem, numbers = name.removesuffix(".md"), itertools.count(2)
        names = itertools.chain((name, f"{stem}.new.md"), (f"{stem}.new{number}.md" for number in numbers))
        self.write(next(it for it in names if not self._is_edited(it, encode(text))), text)

    def set_aside(self, name: str, coming: bytes | None = None) -> None:
        """Renames the file if it is the user's."""
        if self._is_edited(name, coming):
            names = (self.path / f"{name}.edited{number if number > 1 else ''}" for number in itertools.count(1))
            kept = (self.path / name).rename(next(path for path in names if not path.exists()))
            say(f"{name} was edited, so it is kept as {kept}")

    def _is_edited(self, name: str, coming: bytes | None = None) -> bool:
        file = self.path / name
        return file.is_file() and file_sha256(file) != self._checksums.get(name) and file.read_bytes() != coming

    def add(self, files: Iterable[Path]) -> None:
        self.files += files

    def finish(self) -> None:
        """Removes what an earlier run wrote and this one did not, unless it was edited."""
        written = {file.relative_to(self.path).as_posix(): file_sha256(file) for file in self.files}
        for name, checksum in self._checksums.items():
            file = self.path / name
            is_ours = file.is_file() and file.resolve().is_relative_to(self.path.resolve())
            if name not in written and is_ours and file_sha256(file) == checksum:
                file.unlink()
        write_atomically(self.path / _INDEX, encode("".join(f"{it} {name}\n" for name, it in written.items())))

    def hide_from_git(self) -> None:
        """A folder that already held other files is left as it is."""
        if self._is_new:
            write_atomically(self.path / ".gitignore", b"*\n")
