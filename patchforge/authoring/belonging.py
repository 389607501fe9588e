"""Which of the work tree's changed files go into a patch. The others are listed, and stay as they are."""

import posixpath
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.authoring.series import STAMP_NAME
from patchforge.patching.plan import Plan
from patchforge.patching.tracing import changed_hunks, lines_of
from patchforge.support.errors import BadInput, listed
from patchforge.support.files import decode
from patchforge.workspace import needed, work_tree
from patchforge.workspace.git import Git
from patchforge.workspace.revisions import uncommitted_paths, untracked_paths
from patchforge.workspace.trees import FileChanges, Tree

# What patch, merge tools and editors leave behind.
_LEFTOVER = re.compile(r"\.(orig|rej|bak|sw[a-p])$|~$|(^|/)(\.?#|\.pc/)")
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
}
_NAME = re.compile(r"[A-Za-z_]\w{2,}")
_INCLUDE = re.compile(r"#\s*include.*")
MAX_NEW_FILE_BYTES = 16 << 20


@dataclass(frozen=True)
class Wishes:
    """What the user has said of a patch's files."""

    # Those that hold their patches. Nothing in them is a change to the checkout.
    folders: Sequence[Path]
    # Files and folders to take in any case.
    added: Sequence[Path] = ()


@dataclass(frozen=True)
class Belonging:
    taken: list[str]
    # Those of them that git does not track.
    untracked: list[str]
    left: list[str]


def notices_of(left_out: Sequence[str]) -> list[str]:
    return [f"left out: {listed(left_out, 20)}. To take a file in, name it with --add"] * bool(left_out)


def require_no_git_operation(plan: Plan) -> None:
    """The work tree then holds other people's changes, which no commit has yet."""
    git_dir = plan.checkout.git_dir
    for mark, operation in _OPERATIONS.items() if git_dir else ():
        if git_dir and (git_dir / mark).exists():
            raise BadInput(
                f"a `git {operation}` is under way, so its changes cannot be told from yours. "
                f"End it first, with `git {operation} --continue` or `--abort`."
            )
    if git_dir and (git_dir / "SQUASH_MSG").exists() and plan.history.staged(()):
        raise BadInput(
            "a `git merge --squash` is under way, so its changes cannot be told from yours. "
            "Commit it first. If those changes are meant for the patch, `git reset` makes them ordinary edits."
        )


def belonging(
    plan: Plan,
    wishes: Wishes,
    own: Collection[str] | None,
    since: Tree | None = None,
    moving: FileChanges | None = None,
) -> Belonging:
    """`own` are the files of the patch. With None it is a new one, which takes every tracked file.

    `since` is the tree from which edits count, if that is not the last commit. A file also belongs if it has gained
    lines of `moving`, as when the user follows code that upstream moved.
    """
    checkout, before = plan.checkout, since or plan.history.committed
    assert before
    named = [_within(checkout.root, path) for path in wishes.added]
    tracked = [path for path in uncommitted_paths(checkout) if _is_work(checkout.root, path, wishes, before)]
    staged = set(plan.history.staged(())) | {path for path in tracked if before.read(path) is None}
    loose = [path for path in untracked_paths(checkout) if _is_work(checkout.root, path, wishes, before)]
    loose += [path for path in named if path not in (*loose, *tracked) and _is_ignored_file(checkout.root, path)]
    if since:
        tracked = [path for path in tracked if lines_of(_text(checkout.root, path)) != lines_of(since.read(path))]
    if unchanged := [name for name in named if not any(_is_in(path, [name]) for path in (*tracked, *loose))]:
        raise BadInput(f"{listed(unchanged)} has no change to take. Check the path after --add.")
    taken = {path for path in tracked if own is None or path in staged}
    taken |= {path for path in (*tracked, *loose) if path in (own or ()) or _is_in(path, named)}
    if moved := {line for it in (moving or {}).values() for line in _telling(_added_lines(it.before, it.after))}:
        gained = {path: _added_lines(before.read(path), _text(checkout.root, path)) for path in tracked}
        taken |= {path for path, lines in gained.items() if moved & _telling(lines)}
    wanted = _needed(plan, [path for path in loose if path not in taken], taken, before)
    taken, loose = taken | wanted, [*loose, *wanted.difference(loose)]
    for path in taken.intersection(loose):
        if (checkout.root / path).lstat().st_size > MAX_NEW_FILE_BYTES:
            raise BadInput(f"{path} has over {MAX_NEW_FILE_BYTES >> 20} MiB, too much for a patch. Have git ignore it.")
    return Belonging(sorted(taken), sorted(taken.intersection(loose)), sorted({*tracked, *loose} - taken))


def _needed(plan: Plan, loose: list[str], taken: set[str], before: Tree) -> set[str]:
    """The untracked files that the new lines name, that a removed file became, or that the build finds by itself."""
    root = plan.checkout.root
    texts = {path: (before.read(path), _text(root, path)) for path in taken}
    added = {path: "".join(_added_lines(*pair)) for path, pair in texts.items()}
    has_includes = any("include" in text for text in added.values())
    if not loose and not has_includes:
        return set()
    sources = [path for path in loose if needed.is_source(path)]
    built = work_tree.of_checkout(root, plan.checkout.layout) if sources or has_includes else None
    held = [*taken, *Git(root).output("ls-files", "-z").split("\0")]
    candidates = needed.Candidates({*loose, *(built.ignored if built else ())} - taken, held, is_sparing=True)
    found = candidates.named_by(added, lambda path: added[path] if path in added else _text(root, path) or "")
    gone = {path: old for path, (old, new) in texts.items() if old and new is None}
    patched = (it.files[path].after for it in plan.records.values() for path in gone.keys() & it.files)
    for removed in (set(lines_of(text)) for text in (*gone.values(), *patched)):
        found |= {path for path in loose if 2 * len(removed.intersection(lines_of(_text(root, path)))) > len(removed)}
    known = {word for old, _ in texts.values() for word in _NAME.findall(old or "")}
    new_names = {word for text in added.values() for word in _NAME.findall(_INCLUDE.sub("", text))} - known
    folders = set(map(posixpath.dirname, held))
    for path in (it for it in sources if built and it in built.files and posixpath.dirname(it) in folders):
        if not taken or not new_names.isdisjoint(_NAME.findall(_text(root, path) or "")):
            found.add(path)
    return found


def _added_lines(old: str | None, new: str | None) -> Iterable[str]:
    lines = lines_of(new)
    hunks = changed_hunks("".join(lines_of(old)), "".join(lines))
    return (line for hunk in hunks for line in lines[hunk.new_start : hunk.new_end])


def _telling(lines: Iterable[str]) -> set[str]:
    return {line.strip() for line in lines if _NAME.search(line) and not line.lstrip().startswith("#e")}


def _text(root: Path, path: str) -> str | None:
    """Of a file that is too large for a patch, nothing."""
    file = root / path
    return (decode(file.read_bytes()) if file.stat().st_size <= MAX_NEW_FILE_BYTES else "") if file.is_file() else None


def _is_work(root: Path, path: str, wishes: Wishes, before: Tree) -> bool:
    folders = (folder.resolve() for folder in wishes.folders)
    if any((root / path).is_relative_to(folder) for folder in folders if not root.is_relative_to(folder)):
        return False
    is_exported = "/" in path and (root / path).with_name(STAMP_NAME).exists()
    return not (_LEFTOVER.search(path) or path == "patchforge.toml" or is_exported) or before.read(path) is not None


def _within(root: Path, path: Path) -> str:
    """From the current folder, or else from the checkout's root."""
    for place in (path.absolute(), root / path):
        if (real := place.parent.resolve() / place.name).is_relative_to(root):
            return real.relative_to(root).as_posix()
    raise BadInput(f"{path} is not in the checkout {root}. Check the path after --add.")


def _is_ignored_file(root: Path, path: str) -> bool:
    return (root / path).is_file() and Git(root).ask("check-ignore", "-q", "--", path) is not None


def _is_in(path: str, places: Iterable[str]) -> bool:
    return any(Path(path).is_relative_to(place) for place in places)
