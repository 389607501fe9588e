"""The commands with which a reviewer repeats a pull request's results, and the diffs that they need."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from patchforge.cxx.source import split_lines
from patchforge.measure.preparing import Experiment
from patchforge.patching import diffs
from patchforge.patching.catalog import Patch
from patchforge.patching.project import Project
from patchforge.patching.recognise import Recognised
from patchforge.patching.render import Renderer
from patchforge.patching.tracing import is_whole, take_out, trace
from patchforge.reporting import markdown
from patchforge.results.model import CHECKOUT, PYTHON, ArmRecipe, Recipe, Run, Step
from patchforge.support.errors import DoesNotFit
from patchforge.support.files import decode, digest
from patchforge.workspace.revisions import committed_tree
from patchforge.workspace.targets import script_of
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
    needed = {name: diffs.unified(past_links(before), past_links(after)) for name, (before, after, _) in below.items()}
    if (committed := committed_tree(experiment.checkout)) is None:
        return Groundwork(needed, "".join(needed.values()))
    own = file_changes(past_links(experiment.base), past_links(experiment.change.tree))
    steps = [file_changes(past_links(before), past_links(after)) for before, after, _ in below.values()]
    with project.planning() as plan:
        there = plan.on(_without(committed, own), plan.history)
        for patch in map(plan.catalog.named, reversed(below)):
            if there.presence(patch):
                there.take_out(patch, force=True)
    tree = there.tree
    has_all = True
    for (name, (_, _, held)), changes in zip(below.items(), steps, strict=True):
        before, undoing = tree, {path: change.reversed() for path, change in changes.items()}
        try:
            if is_whole(trace(undoing, tree)):
                tree = _without(tree, undoing)
            else:  # Other edits lie among its lines.
                tree = Renderer(held.form, experiment.checkout.layout).apply(tree, held.form.values(held.values))
            needed[name] = diffs.unified(before, tree)
        except DoesNotFit:
            has_all = False
    base = experiment.base_sources
    texts = {path: decode(base.read(path)) if path in base.files else None for path in experiment.uncommitted_paths()}
    edited = sum(_plain(text) != _plain(tree.read(path)) for path, text in texts.items())
    return Groundwork(needed, diffs.unified(committed, tree), has_all and _fits(own, tree), edited)


def as_committed(diff: str, committed: Tree | None) -> str:
    """With `core.autocrlf`, the work tree has line ends that the repository does not."""

    def of_file(section: re.Match[str]) -> str:
        text = committed.read(section[1]) if committed else None
        return section[0].replace("\r\n", "\n") if text and "\r\n" not in text else section[0]

    return re.sub(r"(?ms)^--- a/([^\t\n]+)\t?\n\+\+\+ .*?(?=^diff --git |\Z)", of_file, diff)


def _prerequisites(project: Project, patch: Patch, names: Sequence[str]) -> dict[str, tuple[Tree, Tree, Recognised]]:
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
                held = plan.take_out(other, force=True)
                found[other.name] = plan.tree, after, held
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


DIFF_NAME = "change.diff"
_BASE_DIFF_NAME = "base.diff"
_PLACEHOLDERS = {CHECKOUT: '"$PWD"', PYTHON: '"$(command -v python3)"'}


class Reproduction:
    """Writes the sections of one pull request, and collects in `files` what their commands read."""

    def __init__(self, experiment: Experiment, groundwork: Groundwork) -> None:
        self._experiment, self._base_diff, self._edited = experiment, groundwork.base_diff, groundwork.edited_files
        self.files: dict[str, str] = {}

    def sections(self, runs: Sequence[Run]) -> Iterator[str]:
        """Runs that built the same arms share one script."""
        groups: dict[object, list[Recipe]] = {}
        for run in runs:
            if run.recipe and all(arm.commit or not arm.ref for arm in run.recipe.arms):
                sources = tuple((arm.label, arm.commit, arm.diff) for arm in run.recipe.arms)
                groups.setdefault((sources, run.backend, run.flags), []).append(run.recipe)
            else:
                why = "its baseline is a folder without a commit" if run.recipe else "they were not recorded with it"
                yield f"There are no commands for the {run.kind} result of {run.started[:10]}: {why}."
        edits = f" The author's tree also had other edits, which are not attached (files: {self._edited})."
        rounds = " A table of speeds comes from running the arms' benchmarks in turn, once for each round."
        for recipes in groups.values():
            inputs = dict.fromkeys(name for recipe in recipes for name in recipe.inputs)
            brought = f", and {', '.join(inputs)} too" if inputs else ""
            yield markdown.escape(
                f"In a fresh clone, with the attached diffs and scripts copied into its root{brought}."
                + rounds * any(run.kind == "bench" for run in runs)
                + edits * bool(self._edited)
            )
            yield markdown.fenced(
                "\n".join(("(", *self._script(recipes), ")")), "sh"
            )  # A subshell keeps its exports in.

    def _script(self, recipes: Sequence[Recipe]) -> Iterator[str]:
        for name in dict.fromkeys(name for recipe in recipes for name in recipe.scripts):
            self.files[Path(name).name] = decode(script_of(self._experiment.checkout.target, name).read_bytes())
        builds = [step.environment for recipe in recipes for arm in recipe.arms for step in arm.build] or [{}]
        shared = {name: value for name, value in builds[0].items() if all(it.get(name) == value for it in builds)}
        yield from (f"export {assignment}" for assignment in _assignments(shared))
        yield from _lines((step for recipe in recipes for step in recipe.setup), shared)
        for versions in zip(*(recipe.arms for recipe in recipes), strict=True):
            arm, patches = versions[0], self._diff_names(versions[0])
            commit = arm.commit or self._experiment.subject.commit
            yield f"\n# {' '.join(arm.label.split())}"
            yield from [f"git checkout --detach {shlex.quote(commit)}"] if commit else ()
            yield from (f"git apply {name}" for name in patches)
            yield from _lines((step for version in versions for step in version.build), shared)
            yield from _lines((step for version in versions for step in version.work), shared)
            yield from (f"git apply --reverse {name}" for name in reversed(patches))

    def _diff_names(self, arm: ArmRecipe) -> list[str]:
        """The files that lead from the arm's commit to its sources."""
        names = []
        if not arm.ref and self._base_diff:
            self.files[_BASE_DIFF_NAME] = self._base_diff
            names.append(_BASE_DIFF_NAME)
        if arm.diff is None:
            names += [DIFF_NAME] if self._experiment.subject.diff else []
        elif arm.diff:
            names.append(re.sub(r"\W", "-", arm.label) + f"-{digest(arm.diff)[:6]}.diff")
            self.files[names[-1]] = arm.diff
        return names


def _assignments(variables: Mapping[str, str]) -> list[str]:
    return [f"{name}={_quoted(value)}" for name, value in variables.items() if name.isidentifier()]


def _lines(steps: Iterable[Step], exported: Mapping[str, str]) -> list[str]:
    lines = []
    for step in steps:
        assignments = _assignments(
            {name: value for name, value in step.environment.items() if exported.get(name) != value}
        )
        program, *arguments = step.argv or ("true",)
        lines.append(
            " ".join([*assignments, "python3" if program == PYTHON else _quoted(program), *map(_quoted, arguments)])
        )
    return list(dict.fromkeys(lines))


def _quoted(word: str) -> str:
    parts = re.split(f"({'|'.join(_PLACEHOLDERS)})", word)
    return "".join(_PLACEHOLDERS.get(part) or shlex.quote(part) for part in parts if part) or "''"
