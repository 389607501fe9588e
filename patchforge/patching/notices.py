"""What the user should hear about a plan that is sound."""

from collections.abc import Iterable, Iterator, Mapping

from patchforge.patching import ledger
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.history import History
from patchforge.patching.recognise import Recognised
from patchforge.patching.removals import telling_line
from patchforge.patching.render import Renderer
from patchforge.patching.state import Status
from patchforge.patching.tracing import Finding, Spot, is_whole, lines_of, take_out, trace
from patchforge.support.errors import listed
from patchforge.workspace.trees import FileChanges, Tree


def committed_lines(removed: Iterable[Recognised], result: Tree, history: History) -> Iterator[tuple[str, str]]:
    """For patches that were taken out in this order: those with lines that a commit holds, and that commit."""
    if (committed := history.committed) is None:
        return
    peeled = committed
    for found in removed:
        spots = trace(found.changes, peeled)
        pairs = zip(spots, trace(found.changes, result), strict=True)
        held = [then for then, now in pairs if then.finding is Finding.INTACT and now.finding is not Finding.INTACT]
        peeled = take_out(peeled, found.changes, spots) if is_whole(spots) else peeled
        is_undone = any(lines_of(result.read(spot.path)) != lines_of(committed.read(spot.path)) for spot in held)
        if is_undone and (commit := commit_of(held, history)):
            yield found.form.name, history.describe(commit)


def staged_files(changes: FileChanges, history: History) -> Iterator[str]:
    if changes and (staged := history.staged(changes)):
        yield f"git's index still has other text for {listed(staged)}. `git restore --staged` drops that"


def commit_of(spots: Iterable[Spot], history: History) -> str | None:
    """The commit that wrote the most telling of these committed spots."""
    spot = max(spots, key=lambda spot: (bool(spot.lines), len("".join(spot.lines or spot.original))))
    if not spot.lines:
        return history.last_to_change(spot.path, telling_line(spot) if spot.part == "lines" else "")
    offset, line = max(enumerate(spot.lines), key=lambda item: (item[1] not in spot.original, len(item[1])))
    head = ((history.committed and history.committed.read(spot.path)) or "").split("\n")
    number = spot.start + offset
    if number < len(head) and head[number].strip() == line.strip():
        return history.author_of_line(spot.path, number + 1)
    return history.last_to_change(spot.path, line.strip()) or history.last_to_change(spot.path)


def ledger_gaps(renderers: Iterable[Renderer], before: Tree, after: Tree) -> Iterator[str]:
    """Later entries are not renumbered, since other texts cite them by number."""
    paths = {
        renderer.path_of(edit.file)
        for renderer in renderers
        for edit in renderer.patch.manifest.edits
        if edit.action == "ledger"
    }
    for path in sorted(paths):
        for number in sorted(ledger.gaps(after.read(path) or "") - ledger.gaps(before.read(path) or "")):
            yield f"{path} now lacks the number {number}. Renumber the later entries to close the gap"


def withdrawn_settings(patch: Patch, found: Recognised | None) -> Iterator[str]:
    """Of an earlier form that is being replaced."""
    if found and found.form is not patch:
        offered = patch.offered(found.values)
        gone = {name: it for name, it in found.values.items() if name not in offered}
        if lost := found.form.settings(gone):
            yield f"today's {patch.name} does not offer {' '.join(lost)}, which the checkout had"


def dropped_settings(patch: Patch, status: Status, values: Values, settings: Mapping[str, object]) -> Iterator[str]:
    held = status.found.settings_for(patch) if status.found else {}
    dropped = {
        name: value for name, value in held.items() if name in values.keys() - settings and value != values[name]
    }
    if lost := patch.settings(dropped):
        yield f"{patch.name} no longer has {' '.join(lost)}. To keep a setting, give it with --set"
