"""Changes that git holds: uncommitted work, commits and renames. The user's index is never touched."""

import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from patchforge.authoring.changeset import Changeset, Description, require_text
from patchforge.authoring.series import STAMP_NAME
from patchforge.patching.history import Revision
from patchforge.support.errors import BadInput
from patchforge.support.files import decode
from patchforge.workspace import gitrepo
from patchforge.workspace.trees import FileChange, Mode, file_changes

if TYPE_CHECKING:
    import git

MAX_COMMITS = 1000
# What patch, merge tools and editors leave behind.
_LEFTOVER = re.compile(r"\.(orig|rej|sw[a-p])$|~$|(^|/)(\.?#|\.pc/)")
_SUBMODULE = "160000"


@contextmanager
def scratch_index(repo: "git.Repo") -> Iterator[Path]:
    """Has git use an index of our own, `index` in the folder that this yields."""
    with tempfile.TemporaryDirectory() as scratch, repo.git.custom_environment(GIT_INDEX_FILE=f"{scratch}/index"):
        yield Path(scratch)


def snapshot(root: Path, created: Iterable[str] = ()) -> str:
    """The work tree as a git tree: what `git add --all` would commit, and these files even if git ignores them."""
    with gitrepo.repository(root) as repo, scratch_index(repo) as scratch:
        if (index := Path(repo.git_dir, "index")).exists():
            shutil.copy2(index, scratch / "index")  # It spares git from reading every file.
        repo.git.add("--all")
        if present := [path for path in created if (root / path).is_file()]:
            repo.git.update_index("--add", "--", *present)
        return str(repo.git.write_tree("--missing-ok"))


def changed_paths(root: Path, old: str, new: str) -> list[str]:
    listing = (gitrepo.query(root, "diff-tree", "-r", "-z", "--no-renames", old, new) or "").split("\0")
    for description, path in zip(listing[::2], listing[1::2], strict=False):
        if _SUBMODULE in description.lstrip(":").split()[:2]:
            raise BadInput(f"{path} is a submodule, which a patch cannot hold. Leave it out of the edit.")
    return listing[1::2]


def edited_paths(root: Path, old: str, new: str, patch_folders: Iterable[Path]) -> list[str]:
    """Between two states of the work tree, without leftovers and the patches themselves."""
    folders, earlier = [folder.resolve() for folder in patch_folders], Revision(root, old)

    def is_work(path: str) -> bool:
        if any((root / path).is_relative_to(folder) for folder in folders if not root.is_relative_to(folder)):
            return False
        is_exported = "/" in path and (root / path).with_name(STAMP_NAME).exists()
        return (
            not (_LEFTOVER.search(path) or path == "patchforge.toml" or is_exported) or earlier.read(path) is not None
        )

    return list(filter(is_work, changed_paths(root, old, new)))


def read_commits(root: Path, revisions: str) -> tuple[str, list[Changeset]]:
    """For one commit or OLD..NEW: the commit that they start from, and what each changes, oldest first."""
    start, dots, end = revisions.partition("..")
    if end.startswith("."):
        raise BadInput(f"'{revisions}' is not a line of history. Use OLD..NEW, or one commit.")
    with gitrepo.repository(root) as repo:
        tip = gitrepo.resolve(repo, (end or "HEAD") if dots else start)
        walk = (tip, f"^{gitrepo.resolve(repo, start or 'HEAD')}") if dots else (tip, "--no-walk")
        commits = [repo.commit(sha) for sha in repo.git.rev_list(f"-{MAX_COMMITS + 1 if dots else 1}", *walk).split()]
        if not 0 < len(commits) <= MAX_COMMITS:
            count = f"more than {MAX_COMMITS} commits" if commits else "no commit"
            raise BadInput(f"{revisions} holds {count}. Give the commit below your first one, `..`, and your last.")
        if merge := next((commit for commit in commits if dots and len(commit.parents) > 1), None):
            above = f"{merge.hexsha[:9]}..{end or 'HEAD'}"
            raise BadInput(f"{revisions} holds a merge. Name a range without one, such as {above}.")
        base = gitrepo.resolve(repo, f"{commits[-1].hexsha}^")
        changesets = []
        for commit in reversed(commits):
            old, new = commit.parents[0].hexsha, commit.hexsha
            files = file_changes(gitrepo.Commit(repo, old), gitrepo.Commit(repo, new), changed_paths(root, old, new))
            require_text(files)
            changesets.append(Changeset(files, _description(root, new)))
    return base, changesets


def _description(root: Path, commit: str) -> Description:
    listing = (
        "-c",
        "log.showSignature=false",
        "log",
        "-1",
        "--encoding=UTF-8",
        "--format=%s%x00%b%x00%an <%ae>%x00%aI",
    )
    text = (gitrepo.query(root, *listing, commit, "--") or "").encode(errors="replace")
    return Description(*(part.strip() for part in decode(text).split("\0")))


def renames(root: Path, old: str, new: str, paths: Collection[str]) -> dict[str, str]:
    """Where those of the paths that git sees as renamed between two commits went."""
    listing = ("diff-tree", "-r", "-z", "-M", "-l7000", "--diff-filter=R", "--name-status", old, new)
    words = (gitrepo.query(root, *listing) or "").split("\0")
    return {source: target for source, target in zip(words[1::3], words[2::3], strict=False) if source in paths}


def with_line_ends_of(model: str | None, text: str | None) -> str | None:
    """Git may have given the work tree other line ends than its commits have."""
    if not model or not text or "\n" not in model or ("\r\n" in model) == ("\r\n" in text):
        return text
    is_uniform = model.count("\r\n") in (0, model.count("\n"))
    return text.replace("\r\n", "\n").replace("\n", "\r\n" if "\r\n" in model else "\n") if is_uniform else text


def in_style_of(model: str | None, mode: Mode, change: FileChange) -> FileChange:
    """The change as it reads in a file with the model's line ends and this mode."""
    before = with_line_ends_of(model, change.before)
    after = change.after if before == change.before else with_line_ends_of(model, change.after)
    keeps_mode = change.mode_before == change.mode_after and None not in (before, after, model)
    return FileChange(before, after, *((mode, mode) if keeps_mode else (change.mode_before, change.mode_after)))
