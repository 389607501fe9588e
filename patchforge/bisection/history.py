"""The commits between two ends, and which of them can change a build."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import translate

from patchforge.support.errors import BadInput
from patchforge.workspace.git import Git
from patchforge.workspace.targets import Layout


@dataclass(frozen=True)
class Stretch:
    """From the good end to the bad one, along first parents."""

    line: tuple[str, ...]
    titles: Mapping[str, str]
    candidates: frozenset[str]
    # For a merge, its other parent.
    merged: Mapping[str, str]


def stretch_between(git: Git, good_name: str, bad_name: str, layout: Layout, backend: str) -> Stretch:
    good, bad = git.commit(good_name), git.commit(bad_name)
    if good == bad:
        raise BadInput(f"{good_name} and {bad_name} are the same commit. Name an older, good one first.")
    if git.ask("merge-base", "--is-ancestor", good, bad) is None:
        base = (git.ask("merge-base", good, bad) or "").strip()
        advice = f"try their common ancestor, {base[:9]}" if base else "fetch the history between them"
        advice = "name the older one first" if base == bad else advice
        raise BadInput(f"{good_name} is not an ancestor of {bad_name}. To bisect, {advice}.")
    options = ("--reverse", "--first-parent", "--diff-merges=first-parent", "--no-renames", "--no-relative")
    listing = git.log(*options, "--name-only", "-z", "--format=%x00%x00%x00%H %P%n%s", bad, f"^{good}", "--")
    if listing is None:
        raise BadInput(f"git cannot list the commits from {good_name} to {bad_name}. Run `git fsck`, or fetch again.")
    is_unread = _unread_files(layout, backend).match
    line: list[str] = []
    merged: dict[str, str] = {}
    titles, candidates = {}, set()
    for names, title, paths in re.findall(r"\0\0\0(\w[\w ]*)\n([^\0]*)\0\n?((?:[^\0]+\0)*)", listing):
        commit, *parents = names.split()
        # Where the good end lies on a merged branch, the line starts at the first parent of its first commit.
        line += [*([] if line or parents[:1] in ([], [good]) else parents[:1]), commit]
        titles[commit] = title
        candidates |= set() if all(map(is_unread, paths.split("\0")[:-1])) else {commit}
        merged |= {commit: parents[1]} if parents[1:] else {}
    return Stretch((good, *line), titles, frozenset(candidates | set(line) - titles.keys()), merged)


def _unread_files(layout: Layout, backend: str) -> re.Pattern[str]:
    own = {pattern for name, settings in layout.backends.items() if name == backend for pattern in settings.sources}
    others = {pattern for settings in layout.backends.values() for pattern in settings.sources} - own
    return re.compile("|".join(map(translate, (*layout.unbuilt, *others))) or "(?!)")
