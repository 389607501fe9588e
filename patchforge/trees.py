"""Source trees as values: a folder, or edits laid over another tree."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Protocol

from patchforge.errors import BadInput
from patchforge.files import decode

Changes = Mapping[str, str | None]  # None deletes the file.


class Tree(Protocol):
    def read(self, path: str) -> str | None:
        """A file's text, with its own line ends, or None if there is no such file."""


def safe_path(root: Path, path: str) -> Path:
    """Where `path` really lies, unless that is outside `root` or in a git directory."""
    resolved = (root / path).resolve()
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

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            file = safe_path(self.root, path)
            self._texts[path] = decode(file.read_bytes()) if file.is_file() else None
        return self._texts[path]


class Edited:
    def __init__(self, base: Tree, changes: Changes) -> None:
        self.base: Tree = base.base if isinstance(base, Edited) else base
        self.changes: Changes = {**base.changes, **changes} if isinstance(base, Edited) else dict(changes)

    def read(self, path: str) -> str | None:
        return self.changes[path] if path in self.changes else self.base.read(path)


def differences(before: Tree, after: Tree) -> dict[str, str | None]:
    """What turns one tree into the other. Both are, or are edits of, the same base."""
    paths = {path for tree in (before, after) if isinstance(tree, Edited) for path in tree.changes}
    return {path: after.read(path) for path in sorted(paths) if after.read(path) != before.read(path)}
