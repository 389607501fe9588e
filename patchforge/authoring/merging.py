"""Git's three-way merge of one patch's change into a tree, in a repository of its own."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from patchforge.authoring.changes import in_style_of, with_line_ends_of
from patchforge.authoring.scratch import commit_command, scratch_repository
from patchforge.cxx.source import split_lines
from patchforge.patching.hazards import Double
from patchforge.workspace.git import GitFailed
from patchforge.workspace.trees import (
    Edited,
    FileChange,
    FileChanges,
    Folder,
    Tree,
    file_changes,
    with_changes,
    without_changes,
)

_SETTINGS = ("user.name=nobody", "user.email=nobody@localhost", "merge.directoryRenames=false")


@dataclass(frozen=True)
class Merge:
    changes: FileChanges  # To the tree. Those of a file in conflict hold the markers.
    conflicted: list[str]


def merge(name: str, changes: FileChanges, tree: Tree) -> Merge:
    """`name` labels the patch's side of a conflict."""
    changes = {path: in_style_of(tree.read(path), tree.mode(path), change) for path, change in changes.items()}
    base, patched = without_changes(tree, changes), with_changes(tree, changes)
    if not file_changes(base, tree, changes):
        return Merge(changes, [])
    with scratch_repository() as scratch:
        sides = (("upstream", tree), ("patch", patched))
        commits = [commit_command(branch, side, changes, parent="base") for branch, side in sides]
        scratch.add_commits([commit_command("base", base, changes), *commits])
        scratch.git.output("checkout", "--quiet", "--force", "upstream")
        options = [word for setting in _SETTINGS for word in ("-c", setting)]
        finished = scratch.git.run(*options, "merge", "--no-commit", "--no-ff", "patch")
        unmerged = scratch.git.output("ls-files", "--unmerged", "-z").split("\0")
        conflicted = [path for path in changes if any(entry.endswith(f"\t{path}") for entry in unmerged)]
        if not conflicted and not finished.ok:
            raise GitFailed(finished)
        merged = Folder(scratch.folder)
        texts = {path: merged.read(path) for path in changes}
        modes = {path: merged.mode(path) for path in changes}
    for path in conflicted:
        texts[path] = _labelled(name, texts[path] or "", tree.read(path), patched.read(path))
    return Merge(file_changes(tree, Edited(tree, texts, modes), changes), conflicted)


def marked_as_conflicts(name: str, changes: FileChanges, doubles: Iterable[Double]) -> FileChanges:
    """The files in which git's merge would double lines, with markers around the patch's."""
    marked: dict[str, FileChange] = {}
    for path, hunk in sorted({(double.path, double.hunk) for double in doubles}, reverse=True):
        change = marked.get(path, changes[path])
        old, new = split_lines(change.before or ""), split_lines(change.after or "")
        ours, theirs = "".join(old[hunk.old_start : hunk.old_end]), "".join(new[hunk.new_start : hunk.new_end])
        new[hunk.new_start : hunk.new_end] = [with_line_ends_of(change.after, _labelled(name, "", ours, theirs)) or ""]
        marked[path] = replace(change, after="".join(new))
    return marked


def _labelled(name: str, text: str, ours: str | None, theirs: str | None) -> str:
    if "\n>>>>>>> patch" in text:
        return text.replace("\n>>>>>>> patch", f"\n>>>>>>> {name}")
    # Git marks no conflict about a whole file, and this one must not pass for resolved.
    sides = [side if not side or side.endswith("\n") else f"{side}\n" for side in (ours, theirs)]
    labels = [
        label if side is not None else f"{label} (no such file)"
        for label, side in zip(("HEAD", name), sides, strict=True)
    ]
    return f"<<<<<<< {labels[0]}\n{sides[0] or ''}=======\n{sides[1] or ''}>>>>>>> {labels[1]}\n"
