"""A folder of generated files, in which the user writes too. Their own words are never replaced or removed."""

from collections.abc import Iterable
from pathlib import Path

from patchforge.support.files import encode, file_sha256, read_value, write_atomically

_INDEX = ".generated"


class GeneratedFolder:
    """Write into it, and end with `finish`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: list[Path] = []
        self._is_new = not path.exists() or not any(path.iterdir())

    def write(self, name: str, text: str) -> None:
        write_atomically(self.path / name, encode(text))
        self.files.append(self.path / name)

    def write_keeping_edits(self, name: str, text: str) -> None:
        """The author writes in this file, so a copy of what was generated tells whether it may be replaced."""
        file, copy = self.path / name, self.path / f".{name}.generated"
        if file.exists() and not (copy.exists() and copy.read_bytes() == file.read_bytes()):
            self.write(file.with_suffix(".new.md").name, text)
        else:
            write_atomically(copy, encode(text))
            self.write(name, text)

    def add(self, files: Iterable[Path]) -> None:
        self.files += files

    def finish(self) -> None:
        """Removes what an earlier run wrote and this one did not, unless it was edited."""
        written = {file.relative_to(self.path).as_posix(): file_sha256(file) for file in self.files}
        for checksum, _, name in (line.partition(" ") for line in read_value(self.path / _INDEX).splitlines()):
            file = self.path / name
            is_ours = file.is_file() and file.resolve().is_relative_to(self.path.resolve())
            if name not in written and is_ours and file_sha256(file) == checksum:
                file.unlink()
        write_atomically(self.path / _INDEX, encode("".join(f"{it} {name}\n" for name, it in written.items())))

    def hide_from_git(self) -> bool:
        """Returns whether it is hidden. A folder that already held other files is left as it is."""
        if self._is_new:
            write_atomically(self.path / ".gitignore", b"*\n")
        return read_value(self.path / ".gitignore") == "*"
