"""Follow patches through a range of commits, reading git's objects and never the work tree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from patchforge.patching.catalog import Patch
from patchforge.patching.history import History
from patchforge.patching.places import rooted_in
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.patching.state import Refused, State, Status
from patchforge.support.errors import DoesNotFit
from patchforge.support.progress import Ticker, say
from patchforge.workspace.git import Git, Revision


@dataclass
class Stretch:
    """Consecutive commits in which the patches have one state. `patch` is the one that decides it."""

    state: State
    reason: str
    first: str
    subject: str
    last: str
    patch: str
    # Whether `apply` would succeed there.
    fits: bool
    commits: int = 0


def follow(
    project: Project, names: Sequence[str], settings: Mapping[str, object], revisions: str
) -> tuple[list[Stretch], int]:
    """The stretches along the first parents, oldest first, and how many commits had to be read."""
    checkout, catalog = project.checkout, project.catalog
    patches = catalog.with_prerequisites(
        [it.name for it in catalog.select(names, checkout.target.name)], checkout.target.name
    )
    files = [edit.file for patch in patches for edit in patch.manifest.edits]
    stretches: list[Stretch] = []
    watched: set[str] = set()
    visited = 0
    ticker = Ticker()
    with Git.of_repository(checkout.root) as git:
        span = git.range(revisions)
        tip, base = span.new, [span.old] if span.old else []
        walk = ["--reverse", "--first-parent", tip, *(f"^{sha}" for sha in base)]
        commits = [*base, *git.output("rev-list", *walk, "--").split()]
        if commits[-1] != tip:
            say(f"warning: {span.old_name} is ahead of {span.new_name}, so there is no commit between them")
            commits.append(tip)
        touching = {commits[0]}
        for index, sha in enumerate(commits):
            if sha in touching or sha == commits[-1]:
                ticker.show(f"commit {index + 1} of {len(commits)}")
                tree, visited = Revision(git, sha), visited + (sha in touching)
                there = replace(checkout, layout=rooted_in(tree, checkout.layout, files))
                history = History(git, sha, tree)
                status, fits = _verdict(
                    Plan(there, catalog, tree, {}, project.config.parameters, history), names, settings
                )
                # The state can change only with a file that it was read from, included headers too.
                if not tree.paths_read <= watched:
                    watched |= tree.paths_read
                    touching = set(git.output("--literal-pathspecs", "rev-list", *walk, "--", *watched).split())
                if not stretches or (stretches[-1].state, stretches[-1].patch, stretches[-1].fits) != (
                    status.state,
                    status.name,
                    fits,
                ):
                    subject = (git.log("-1", "--format=%s", sha, "--") or "").strip()
                    stretches.append(Stretch(status.state, status.reason, sha, subject, sha, status.name, fits))
            stretches[-1].last = sha
            stretches[-1].commits += 1
    ticker.clear()
    return stretches, visited


def _verdict(plan: Plan, names: Sequence[str], settings: Mapping[str, object]) -> tuple[Status, bool]:
    """Whether `apply` would succeed, by planning it, with the status of the patch in its way or else the last."""
    chosen, trial = plan.wanted(names), plan.fork()

    def status_of(patch: Patch) -> Status:
        return plan.status(
            patch, plan.values(patch, settings) if settings or plan.values(patch, {}) != patch.defaults else None
        )

    try:
        trial.apply(names, settings)
    except DoesNotFit as misfit:
        if isinstance(misfit, Refused) and misfit.status:
            return misfit.status, False
        if not chosen:
            raise
        unfit = (it for it in map(status_of, chosen) if it.state is State.MODIFIED or not it.state.fits)
        cause = misfit.cause if isinstance(misfit, Refused) else str(misfit)
        return next(unfit, Status(chosen[-1].name, State.DRIFTED, cause)), False
    last = next(step.name for step in reversed(trial.steps) if step.action != "skipped")
    return status_of(plan.catalog.named(last)), True
