"""Patches that upstream has taken in, wholly or in part."""

from patchforge.authoring.bases import OnBase
from patchforge.authoring.merging import merge
from patchforge.authoring.rebase_state import Outcome
from patchforge.patching.catalog import Patch
from patchforge.patching.notices import commit_of
from patchforge.patching.plan import Plan
from patchforge.patching.recognise import Recogniser
from patchforge.patching.removals import telling_line
from patchforge.patching.tracing import Finding, Spot, is_gone, is_whole, lines_of, take_out, trace
from patchforge.workspace.trees import FileChanges, Tree, with_changes

# Upstream's own commit of a patch is looked for among this many that add or remove its longest line.
_CANDIDATE_COMMITS = 10


def merged_outcome(plan: Plan, patch: Patch, changes: FileChanges, commit: str | None = None) -> Outcome:
    """For a patch whose changes the checkout has. Its manifest is marked only if they came from upstream."""
    history = plan.history
    spots = trace(changes, history.committed) if history.committed else []
    is_committed = is_whole(spots) or [it.lines for it in spots] == [it.lines for it in trace(changes, plan.tree)]
    if not commit and not (history.head and is_committed):
        return Outcome(patch.name, "merged", "the work tree has the change already")
    intact = [spot for spot in spots if spot.finding is Finding.INTACT]
    marked = commit or history.last_to_change_any(changes)
    named = commit or (commit_of(intact, history) if intact else None) or marked or "HEAD"
    # With no remote, only a record shows that the user committed what patchforge had applied.
    is_own = named in history.own_commits(None, changes) and (history.has_remotes or patch.name in plan.records)
    if is_own:
        return Outcome(patch.name, "merged", f"your own commit {history.describe(named)} has it")
    return Outcome(patch.name, "merged", f"upstream has it from {history.describe(named)}", merged_by=marked)


def commit_that_held(plan: Plan, old: OnBase) -> str | None:
    """Upstream may have taken the patch in, and changed its lines since."""
    spots = [spot for spot in trace(old.changes, with_changes(plan.tree, old.changes)) if spot.part != "mode"]
    lines = [(line.strip(), spot.path) for spot in spots for line in spot.lines or [telling_line(spot)]]
    if not old.commit or not lines:
        return None
    line, path = max(lines, key=lambda item: len(item[0]))
    for commit in plan.history.changing(path, line, since=old.commit)[::-1][:_CANDIDATE_COMMITS]:
        tree = plan.history.at(commit)
        if is_whole(trace(old.changes, tree)) and not merge("", old.changes, tree).changes:
            return commit
    return None


def was_taken_back(plan: Plan, patch: Patch) -> bool:
    """Whether the lines that its `merged` commit had of the patch are all as they were before it again."""
    found = Recogniser(plan.renderer(patch), plan.history.at(patch.manifest.merged)).whole()
    changes = found.changes if found else {}
    # A file that was renamed has taken the lines along.
    has_moved = any(
        it.before is not None and it.after is not None and plan.tree.read(path) is None for path, it in changes.items()
    )
    return bool(changes) and not has_moved and is_gone(trace(changes, plan.tree))


def moved_removal(changes: FileChanges, tree: Tree) -> str | None:
    """Where a line that the patch removes stands now, if upstream has only moved it."""
    for spot in trace(changes, tree):
        line, before = telling_line(spot), changes[spot.path].before
        then, now = ([other.strip() for other in lines_of(text)] for text in (before, tree.read(spot.path)))
        is_removed = not spot.lines and line not in map(str.strip, lines_of(changes[spot.path].after))
        if is_removed and then.count(line) == now.count(line) == 1 and any(map(str.isalnum, line)):
            return f"{spot.path}:{now.index(line) + 1}"
    return None


def merged_parts(changes: FileChanges, tree: Tree) -> list[Spot]:
    intact = (spot for spot in trace(changes, tree) if spot.finding is Finding.INTACT)
    return [spot for spot in intact if any(map(str.isalnum, "".join(spot.lines + spot.original)))]


def taken_by_upstream(plan: Plan, patch: Patch, changes: FileChanges) -> list[bool]:
    """For an applied patch's spots, whether a pull has brought each since it went in. Empty if none."""
    history, record = plan.history, plan.records.get(patch.name)
    since = (record and record.head) or patch.manifest.base
    if not since or since == history.head or history.committed is None or not history.resolve(since):
        return []
    pairs = list(zip(trace(changes, history.at(since)), trace(changes, history.committed), strict=True))
    taken = [now.finding is Finding.INTACT and then.finding is not Finding.INTACT for then, now in pairs]
    commit = any(taken) and commit_of((now for (_, now), it in zip(pairs, taken, strict=True) if it), history)
    return taken if commit and not (history.has_remotes and commit in history.own_commits(since, changes)) else []


def take_out_uncommitted(plan: Plan, patch: Patch) -> FileChanges:
    """Takes an applied patch out, but for the lines that are upstream's by now. Returns what it had changed."""
    whole, changes = plan.tree, plan.take_out(patch).changes
    if taken := taken_by_upstream(plan, patch, changes):
        spots = [spot for spot, is_taken in zip(trace(changes, whole), taken, strict=True) if not is_taken]
        plan.tree = take_out(whole, changes, spots)
    return changes
