"""The diffs that a pull request's own rests on, and the form in which upstream's repository takes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from patchforge.cxx.source import split_lines
from patchforge.experiment.preparing import Experiment
from patchforge.patching import diffs
from patchforge.patching.catalog import Patch
from patchforge.patching.tracing import is_whole, take_out, trace
from patchforge.project import Project
from patchforge.support.files import decode
from patchforge.workspace.revisions import committed_tree
from patchforge.workspace.trees import FileChanges, Tree, file_changes, past_links


@dataclass(frozen=True)
class Groundwork:
    """What lies between the last commit and the tree that the patch's diff is for."""

    # Each prerequisite's diff, on the tree with only those below it.
    needed: dict[str, str]
    # From the last commit: the prerequisites in, and the patch out if it is committed. The user's other edits are not.
    base_diff: str
    # Whether the patch's diff fits after that, or needs one of those other edits.
    suffices: bool = True
    # The number of files with such edits.
    edited_files: int = 0


def groundwork_of(project: Project, experiment: Experiment) -> Groundwork:
    below = _prerequisites(project, experiment.patches[0], experiment.subject.prerequisites)
    needed = {name: diffs.unified(past_links(before), past_links(after)) for name, (before, after) in below.items()}
    if (committed := committed_tree(experiment.checkout)) is None:
        return Groundwork(needed, "".join(needed.values()))
    own = file_changes(past_links(experiment.base), past_links(experiment.change.tree))
    steps = [file_changes(past_links(before), past_links(after)) for before, after in below.values()]
    tree = committed
    for changes in reversed((*steps, own)):
        tree = _without(tree, changes)
    for changes in steps:
        tree = _without(tree, {path: change.reversed() for path, change in changes.items()})
    base = experiment.base_sources
    texts = {path: decode(base.read(path)) if path in base.files else None for path in experiment.uncommitted_paths()}
    edited = sum(_plain(text) != _plain(tree.read(path)) for path, text in texts.items())
    return Groundwork(needed, diffs.unified(committed, tree), _fits(own, tree), edited)


def as_committed(diff: str, committed: Tree | None) -> str:
    """With `core.autocrlf`, the work tree has line ends that the repository does not."""

    def of_file(section: re.Match[str]) -> str:
        text = committed.read(section[1]) if committed else None
        return section[0].replace("\r\n", "\n") if text and "\r\n" not in text else section[0]

    return re.sub(r"(?ms)^--- a/([^\t\n]+)\t?\n\+\+\+ .*?(?=^diff --git |\Z)", of_file, diff)


def _prerequisites(project: Project, patch: Patch, names: Sequence[str]) -> dict[str, tuple[Tree, Tree]]:
    found = {}
    with project.planning() as plan:
        plan.add_prerequisites([patch])
        stack = plan.catalog.stack_of(patch)
        involved = set(names)
        for other in stack:
            involved |= {other.name} if involved & set(other.manifest.requires) else set()
        for other in reversed(stack):
            if other.name in involved and plan.presence(other):
                after = plan.tree
                plan.take_out(other, force=True)
                found[other.name] = plan.tree, after
    return {name: found[name] for name in names}


def _without(tree: Tree, changes: FileChanges) -> Tree:
    return take_out(tree, changes, spots) if changes and is_whole(spots := trace(changes, tree)) else tree


def _plain(text: str | None) -> str:
    return (text or "").replace("\r\n", "\n")


def _fits(changes: FileChanges, tree: Tree) -> bool:
    """As for `git apply`, each hunk needs its context."""
    for path, change in changes.items():
        lines, there = split_lines(_plain(change.before)), _plain(tree.read(path))
        hunks = diffs.hunks(lines, split_lines(_plain(change.after)))
        if any("".join(lines[max(it.old_start - 3, 0) : it.old_end + 3]) not in there for it in hunks):
            return False
    return True
