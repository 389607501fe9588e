"""Changes that git holds: uncommitted work, commits and renames. The user's index is never touched."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from patchforge.authoring.changeset import Changeset, Description, require_text
from patchforge.authoring.mails import prose_of
from patchforge.support.errors import BadInput
from patchforge.support.files import encode
from patchforge.workspace.git import SUBMODULE_MODE, Git, Revision
from patchforge.workspace.trees import FileChange, Mode, file_changes

MAX_COMMITS = 1000


def snapshot(root: Path, untracked: Iterable[str] = ()) -> str:
    """The work tree as a git tree: what `git add --update` would commit, and these files too."""
    with Git.of_repository(root).on_copy_of_index() as git:
        git.output("add", "--update")
        if present := "".join(f"{path}\0" for path in untracked if os.path.lexists(root / path)):
            git.output("update-index", "--add", "--replace", "-z", "--stdin", given=encode(present))
        return git.line("write-tree", "--missing-ok")


def changed_paths(git: Git, old: str, new: str, among: Collection[str] | None = None) -> list[str]:
    listing = git.output("diff-tree", "-r", "-z", "--no-renames", old, new, "--").split("\0")
    changed = {
        path: it for it, path in zip(listing[::2], listing[1::2], strict=False) if among is None or path in among
    }
    for path, description in changed.items():
        if f"{SUBMODULE_MODE:o}" in description.lstrip(":").split()[:2]:
            raise BadInput(f"{path} is a submodule, which a patch cannot hold. Leave it out of the edit.")
    return list(changed)


def read_commits(root: Path, revisions: str) -> tuple[str, list[Changeset]]:
    """For one commit or OLD..NEW: the commit that they start from, and what each changes, oldest first."""
    with Git.of_repository(root) as git:
        span = git.range(revisions)
        walk = (f"-{MAX_COMMITS + 1}", span.new, f"^{span.old}") if span.old else ("-1", span.new)
        lines = git.output("rev-list", "--parents", *walk, "--").splitlines()
        parents = {commit: its_parents for commit, *its_parents in map(str.split, lines)}
        if not 0 < len(parents) <= MAX_COMMITS:
            count = f"more than {MAX_COMMITS} commits" if parents else "no commit"
            raise BadInput(f"{revisions} holds {count}. Give the commit below your first one, `..`, and your last.")
        if span.old and (merge := next((commit for commit in parents if len(parents[commit]) > 1), None)):
            above = f"{merge[:9]}..{span.new_name}"
            raise BadInput(f"{revisions} holds a merge. Name a range without one, such as {above}.")
        base = git.commit(f"{next(reversed(parents))}^")
        changesets = []
        for new, (old, *_) in reversed(parents.items()):
            files = file_changes(Revision(git, old), Revision(git, new), changed_paths(git, old, new))
            require_text(files)
            changesets.append(Changeset(files, _description(git, new)))
    return base, changesets


def _description(git: Git, commit: str) -> Description:
    text = prose_of(git.log("-1", "--format=%s%x00%b%x00%an <%ae>%x00%aI", commit, "--") or "")
    return Description(*(part.strip() for part in text.split("\0")))


def renames(root: Path, old: str, new: str, paths: Collection[str]) -> dict[str, str]:
    """Where those of the paths that git sees as renamed between two commits went."""
    listing = ("diff-tree", "-r", "-z", "-M", "-l7000", "--diff-filter=R", "--name-status", old, new)
    words = (Git(root).ask(*listing) or "").split("\0")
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
