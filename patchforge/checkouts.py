"""Recognise a checkout from its files."""

import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from patchforge import paths
from patchforge.errors import BadInput
from patchforge.files import digest
from patchforge.targets import Layout, Target


@dataclass(frozen=True)
class Checkout:
    root: Path
    target: Target
    layout: Layout

    @property
    def git_dir(self) -> Path | None:
        """Read without git itself, whose start would be a large part of `status`."""
        entry = self.root / ".git"
        if entry.is_file():  # A submodule or a linked worktree.
            entry = self.root / os.fsdecode(entry.read_bytes()).removeprefix("gitdir:").strip()
        return entry.resolve() if (entry / "HEAD").is_file() else None

    @property
    def state_dir(self) -> Path:
        if git_dir := self.git_dir:
            return git_dir / "patchforge"
        return paths.data_dir() / "checkouts" / digest(self.root)


def find_checkout(start: Path, targets: Iterable[Target]) -> Checkout:
    """The outermost match within one repository: an overlay inside a project belongs to the project."""
    if not start.is_dir():
        raise BadInput(f"{start} is not a folder. Name a checkout with -C, or get one with `checkout`.")
    known = list(targets)
    found = None
    start = start.resolve()
    for folder in (start, *start.parents):
        here = _recognise(folder, known)
        if here and (found is None or here.target.name == found.target.name):
            found = here
        if (folder / ".git").exists():
            break
    if found is None:
        raise BadInput(
            f"{start} is not a checkout of {' or '.join(target.name for target in known)}. "
            "Name one with -C DIR, or get one with `patchforge checkout TARGET DIR`."
        )
    return found


def _recognise(folder: Path, targets: list[Target]) -> Checkout | None:
    for target in reversed(targets):  # The user's own come last, and win.
        for declared in target.layouts:
            for names, layout in itertools.product(declared.markers, declared.at_each_root()):
                if all((folder / name.replace("{root}", layout.root)).exists() for name in names):
                    return Checkout(folder, target, layout)
    return None
