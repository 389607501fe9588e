"""The commands with which a maintainer gets a pull request's tables, and the files that they need."""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from patchforge.experiment.preparing import Experiment
from patchforge.reporting import markdown
from patchforge.reporting.attachments import Groundwork
from patchforge.results.model import CHECKOUT, PYTHON, ArmRecipe, Recipe, Run, Step
from patchforge.support.files import decode, digest
from patchforge.workspace.targets import script_of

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
        for recipes in groups.values():
            inputs = dict.fromkeys(name for recipe in recipes for name in recipe.inputs)
            brought = f", and {', '.join(inputs)} too" if inputs else ""
            yield markdown.escape(
                f"In a fresh clone, with the attached diffs and scripts copied into its root{brought}. "
                "A table of speeds comes from running the arms' benchmarks in turn, once for each round."
                + edits
                * bool(self._edited)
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
