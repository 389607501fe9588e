"""The commits between two ends, and which of them can change a build."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import translate

from patchforge.support.errors import BadInput
from patchforge.workspace.git import Git
from patchforge.workspace.targets import Layout


@dataclass(frozen=True)
class Stretch:
    """From the good end to the bad one, along the first parents that descend from the good end."""

    line: tuple[str, ...]
    titles: Mapping[str, str]
    candidates: frozenset[str]
    # For a merge, its parent on the line and then its others.
    merged: Mapping[str, tuple[str, ...]]


def stretch_between(git: Git, good_name: str, bad_name: str, layout: Layout, backend: str) -> Stretch:
    good, bad = git.commit(good_name), git.commit(bad_name)
    if good == bad:
        raise BadInput(f"{good_name} and {bad_name} are the same commit. Name an older, good one first.")
    if git.ask("merge-base", "--is-ancestor", good, bad) is None:
        base = _common_ancestor(git, good, bad)
        advice = f"try their common ancestor, {base[:9]}" if base else "fetch the history between them"
        advice = "name the older one first" if base == bad else advice
        raise BadInput(f"{good_name} is not an ancestor of {bad_name}. To bisect, {advice}.")
    options = ("--ancestry-path", "--diff-merges=first-parent", "--no-renames", "--no-relative", "--name-only", "-z")
    listing = git.log(*options, "--format=%x00%x00%x00%H %P%n%s", bad, f"^{good}", "--")
    if listing is None:
        raise BadInput(f"git cannot list the commits from {good_name} to {bad_name}. Run `git fsck`, or fetch again.")
    found = re.findall(r"\0\0\0(\w+) ([\w ]*)\n([^\0]*)\0\n?((?:[^\0]+\0)*)", listing)
    descendants = {commit: (parents.split(), title, paths) for commit, parents, title, paths in found}
    is_unread, line = _unread_files(layout, backend).match, [bad]
    titles, candidates, merged = {}, set(), {}
    while (commit := line[-1]) != good:
        parents, titles[commit], paths = descendants[commit]
        line.append(next(parent for parent in parents if parent == good or parent in descendants))
        if line[-1] != parents[0] or not all(map(is_unread, paths.split("\0")[:-1])):
            candidates.add(commit)
        if others := [parent for parent in parents if parent != line[-1]]:
            merged[commit] = (line[-1], *others)
    return Stretch(tuple(reversed(line)), titles, frozenset(candidates), merged)


def ways_inside(git: Git, parents: Sequence[str]) -> str:
    """For each branch that a merge brought to the first of its parents, how to go on."""
    own, *others = parents
    sentences = []
    for other in others:
        if base := _common_ancestor(git, own, other):
            sentences.append(f"It merges {other[:9]}; to look inside, bisect from {base[:9]} to that.")
        else:
            sentences.append(f"It merges {other[:9]}, whose history is a separate one.")
    return " ".join(sentences)


def _common_ancestor(git: Git, one: str, other: str) -> str:
    return (git.ask("merge-base", one, other) or "").strip()


def _unread_files(layout: Layout, backend: str) -> re.Pattern[str]:
    own = {pattern for name, settings in layout.backends.items() if name == backend for pattern in settings.sources}
    others = {pattern for settings in layout.backends.values() for pattern in settings.sources} - own
    return re.compile("|".join(map(translate, (*layout.unbuilt, *others))) or "(?!)")
