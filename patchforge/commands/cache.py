"""`cache` and `cache prune`, and the trimming that ends every command which used the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patchforge.patching.records import load_records
from patchforge.support import cache
from patchforge.support.cache import Part
from patchforge.support.errors import BadInput
from patchforge.workspace.git import Git, Revision
from patchforge.workspace.trees import Folder, Tree, file_changes, without_changes


@dataclass(frozen=True)
class Pruned:
    name: str
    freed_bytes: int
    # A running command uses the part, so it was left as it is.
    in_use: bool
    # Snapshots that someone has worked in.
    kept: list[Path]


def prune(parts: Sequence[Part], keep_days: float) -> list[Pruned]:
    outcomes = []
    for part in parts:
        before, kept = cache.size_of(part.path), list[Path]()
        is_done = part.prune(_sparing_work(lambda it: it.unused_for(keep_days * 24 * 3600), kept))
        outcomes.append(Pruned(part.name, is_done * (before - cache.size_of(part.path)), not is_done, kept))
    return outcomes


def trim() -> None:
    """A part that another command is using is left for that one to trim."""
    for part in cache.parts_in_use():
        with suppress(OSError):  # The command's own outcome matters more.
            part.prune(_sparing_work(Part.beyond_the_bound, []))


def _sparing_work(choose: Callable[[Part], Iterator[Path]], kept: list[Path]) -> Callable[[Part], Iterator[Path]]:
    def sparing(part: Part) -> Iterator[Path]:
        for path in choose(part):
            if part is cache.SNAPSHOTS and (path / ".git").is_dir() and _holds_work(path):
                kept.append(path)
            else:
                yield path

    return sparing


def _holds_work(snapshot: Path) -> bool:
    """Whether it has a commit, a stash, a linked work tree, or a change that `apply` did not write."""
    git_dir = snapshot / ".git"
    try:
        # Unpacking leaves git's logs out.
        if any(file.is_file() for folder in ("logs", "worktrees") for file in git_dir.glob(f"{folder}/**/*")):
            return True
        tree: Tree = Folder(snapshot)
        for record in reversed(load_records(git_dir / "patchforge").values()):
            if all(tree.read(path) == change.after for path, change in record.files.items()):
                tree = without_changes(tree, record.files)
        with Git(snapshot) as git:
            if git.output("diff-index", "--cached", "--name-only", "HEAD"):
                return True
            listing = git.output("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
            return bool(file_changes(Revision(git, "HEAD"), tree, (it[3:] for it in listing.split("\0") if it)))
    except (BadInput, OSError):
        return True
