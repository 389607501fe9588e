"""Source trees as values: a folder, or edits laid over another tree."""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path, PurePosixPath
from typing import Protocol

from patchforge.support.errors import BadInput
from patchforge.support.files import decode

Changes = Mapping[str, str | None]  # None deletes the file.


class Mode(StrEnum):
    """The kinds of file that git tells apart, spelled as it does."""

    PLAIN = "100644"
    EXECUTABLE = "100755"
    LINK = "120000"


class Tree(Protocol):
    def read(self, path: str) -> str | None:
        """A file's text, with its own line ends, or None if there is no such file."""

    def mode(self, path: str) -> Mode:
        """Plain if there is no such file."""


@dataclass(frozen=True)
class FileChange:
    """One file before and after. None stands for no file."""

    before: str | None
    after: str | None
    mode_before: Mode = Mode.PLAIN
    mode_after: Mode = Mode.PLAIN

    def reversed(self) -> "FileChange":
        return FileChange(self.after, self.before, self.mode_after, self.mode_before)


FileChanges = Mapping[str, FileChange]


def safe_path(root: Path, path: str) -> Path:
    """Where `path` really lies, unless that is outside `root` or in a git directory."""
    if "\0" in path:
        raise BadInput(f"{path!r} holds a NUL, which no file's name can. Correct it.")
    resolved = Path(os.path.realpath(root / path))
    parts = PurePosixPath(path).parts
    if resolved.is_relative_to(root) and ".." not in parts and not PurePosixPath(path).is_absolute():
        names = {part.lower() for part in (*parts, *resolved.relative_to(root).parts)}
        if ".git" not in names:
            return resolved
    raise BadInput(
        f"'{path}' leads outside the checkout or into .git, which no edit may do. "
        "Name a file by its plain path from the checkout's root."
    )


class Folder:
    """Each file is read once, so that a plan sees one consistent state."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self._texts: dict[str, str | None] = {}
        self._modes: dict[str, Mode] = {}

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            file = safe_path(self.root, path)
            self._texts[path] = decode(file.read_bytes()) if file.is_file() else None
        return self._texts[path]

    def mode(self, path: str) -> Mode:
        if path not in self._modes:
            file = self.root / path
            runs = file.is_file() and file.stat().st_mode & stat.S_IXUSR
            self._modes[path] = Mode.LINK if file.is_symlink() else Mode.EXECUTABLE if runs else Mode.PLAIN
        return self._modes[path]


class Edited:
    """A tree with some files' texts or modes replaced."""

    def __init__(self, base: Tree, changes: Changes, modes: Mapping[str, Mode] | None = None) -> None:
        self.base: Tree = base.base if isinstance(base, Edited) else base
        self.changes: Changes = {**base.changes, **changes} if isinstance(base, Edited) else dict(changes)
        self.modes: Mapping[str, Mode] = {**(base.modes if isinstance(base, Edited) else {}), **(modes or {})}

    def read(self, path: str) -> str | None:
        return self.changes[path] if path in self.changes else self.base.read(path)

    def mode(self, path: str) -> Mode:
        if path in self.changes and self.changes[path] is None:
            return Mode.PLAIN
        return self.modes[path] if path in self.modes else self.base.mode(path)


def past_links(tree: Tree) -> Tree:
    """The same tree, with each edit under the name of the file that it really changes."""
    if not isinstance(tree, Edited) or not isinstance(folder := tree.base, Folder):
        return tree
    real = {path: str(safe_path(folder.root, path).relative_to(folder.root)) for path in (*tree.changes, *tree.modes)}
    modes = {real[path]: mode for path, mode in tree.modes.items() if mode is not Mode.LINK}
    return Edited(folder, {real[path]: text for path, text in tree.changes.items()}, modes)


def with_changes(tree: Tree, changes: FileChanges) -> Edited:
    """The tree with these files as they are after their changes."""
    texts = {path: change.after for path, change in changes.items()}
    return Edited(tree, texts, {path: change.mode_after for path, change in changes.items()})


def without_changes(tree: Tree, changes: FileChanges) -> Edited:
    """The tree with these files as they were before their changes."""
    return with_changes(tree, {path: change.reversed() for path, change in changes.items()})


def file_changes(before: Tree, after: Tree, paths: Iterable[str] | None = None) -> dict[str, FileChange]:
    """The files whose text or mode differs. Without `paths`, both trees are, or are edits of, the same base."""
    if paths is None:
        paths = {path for tree in (before, after) if isinstance(tree, Edited) for path in (*tree.changes, *tree.modes)}
    pairs = {
        path: FileChange(before.read(path), after.read(path), before.mode(path), after.mode(path))
        for path in sorted(paths)
    }
    return {path: change for path, change in pairs.items() if change != change.reversed()}


def differences(before: Tree, after: Tree) -> dict[str, str | None]:
    """The texts that turn one tree into the other. Both are, or are edits of, the same base."""
    return {path: item.after for path, item in file_changes(before, after).items() if item.after != item.before}
