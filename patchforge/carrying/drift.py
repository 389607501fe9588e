"""Follow a patch through a range of commits, reading git's objects and never the work tree."""

from dataclasses import dataclass, replace

from patchforge import gitrepo
from patchforge.errors import BadInput
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.places import rooted_in
from patchforge.patching.plan import Plan
from patchforge.patching.state import State
from patchforge.progress import Ticker
from patchforge.project import Project


@dataclass
class Stretch:
    """Consecutive commits in which the patch has one state."""

    state: State
    reason: str
    first: str
    subject: str
    last: str
    commits: int = 0


def follow(project: Project, patch: Patch, values: Values | None, revisions: str) -> tuple[list[Stretch], int]:
    """The stretches along the first parents, oldest first, and how many commits had to be read."""
    checkout = project.checkout
    start, dots, end = revisions.partition("..")
    if end.startswith("."):
        raise BadInput(f"'{revisions}' is not a line of history. Use OLD..NEW, or one commit for all up to it.")
    stretches: list[Stretch] = []
    watched: set[str] = set()
    visited = 0
    ticker = Ticker()
    with gitrepo.repository(checkout.root) as repo:
        tip = gitrepo.resolve(repo, (end or "HEAD") if dots else start)
        base = [gitrepo.resolve(repo, start or "HEAD")] if dots else []
        walk = ["--reverse", "--first-parent", tip, *(f"^{sha}" for sha in base)]
        commits = [*base, *repo.git.rev_list(*walk, "--").split()]
        touching = {commits[0]}
        for index, sha in enumerate(commits):
            if sha in touching:
                ticker.show(f"commit {index + 1} of {len(commits)}")
                tree, visited = gitrepo.Commit(repo, sha), visited + 1
                layout = rooted_in(tree, checkout.layout, [edit.file for edit in patch.manifest.edits])
                status = Plan(replace(checkout, layout=layout), project.catalog, tree, {}).status(patch, values)
                # The state can change only with a file that it was read from, included headers too.
                if not tree.paths_read <= watched:
                    watched |= tree.paths_read
                    touching = set(repo.git.rev_list(*walk, "--", *(f":(literal){path}" for path in watched)).split())
                if not stretches or stretches[-1].state is not status.state:
                    stretches.append(Stretch(status.state, status.reason, sha, str(repo.commit(sha).summary), sha))
            stretches[-1].last = sha
            stretches[-1].commits += 1
    ticker.clear()
    return stretches, visited
