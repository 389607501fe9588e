"""Recognise a checkout from its files."""

import itertools
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from patchforge.support.errors import BadInput
from patchforge.support.files import data_dir, digest
from patchforge.workspace.git import Git
from patchforge.workspace.targets import Layout, Target

T = TypeVar("T")


@dataclass(frozen=True)
class Checkout:
    """A folder that holds a target's sources, in one of that target's layouts."""

    root: Path
    target: Target
    layout: Layout

    def part(self, value: T | None, what: str) -> T:
        if value is None:
            raise BadInput(
                f"the target {self.target.name} ({self.layout.name}) does not describe {what}. "
                "Add it to the target file, or use `patchforge check`, which needs no build."
            )
        return value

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
        return data_dir() / "checkouts" / digest(self.root)


def find_checkout(start: Path, targets: Iterable[Target], *, named: bool = True) -> Checkout:
    """The nearest checkout at or above `start`, within one repository.

    A folder that the user `named`, unlike the current one, leads upwards only if git tracks files in it
    or it is a build folder.
    """
    if not start.is_dir():
        raise BadInput(f"{start} is not a folder. Name a checkout with -C, or get one with `checkout`.")
    known = list(targets)
    start = start.resolve()
    folders = _up_to_the_repository(start)
    matches = filter(None, (_recognise(folder, known) for folder in folders))
    nearest = next(matches, None)
    if nearest is None:
        raise BadInput(
            f"{start} is not a checkout of {' or '.join(target.name for target in known)}. "
            "Name one with -C DIR, or get one with `patchforge checkout TARGET DIR`."
        )
    found = next((outer for outer in matches if _is_overlay_of(nearest, outer)), nearest)
    if named and start != nearest.root and not ((folders[-1] / ".git").exists() and _is_part_of_it(start)):
        raise BadInput(
            f"{start} is not a checkout, and git does not track it as part of the {found.target.name} checkout "
            f"around it. If you mean that one, name {shlex.quote(str(found.root))} instead."
        )
    return found


def _up_to_the_repository(start: Path) -> list[Path]:
    folders = [start]
    for parent in start.parents:
        if (folders[-1] / ".git").exists():
            break
        folders.append(parent)
    return folders


def _is_overlay_of(inner: Checkout, outer: Checkout) -> bool:
    """Or its copy of another upstream, as llama.cpp has of ggml."""
    shared = outer.layout.shares.get(inner.target.name, {})
    if any(outer.root / path == inner.root / same for path, same in shared.items()):
        return True
    overlays = (outer.root / root for root in outer.layout.earlier_roots)
    return inner.target.name == outer.target.name and inner.root in overlays


def _is_part_of_it(folder: Path) -> bool:
    listing = Git(folder).ask("ls-files") or ""
    # The empty folder of a submodule that was never fetched lists itself.
    return listing.strip() not in ("", "./") or (folder / "CMakeCache.txt").is_file()


def _recognise(folder: Path, targets: list[Target]) -> Checkout | None:
    for target in reversed(targets):  # The user's own come last, and win.
        for declared in target.layouts:
            for names, layout in itertools.product(declared.markers, declared.at_each_root()):
                if all((folder / name.replace("{root}", layout.root)).exists() for name in names):
                    return Checkout(folder, target, layout)
    return None
