"""What the user should hear about a plan that is sound."""

from collections.abc import Iterable, Iterator, Mapping

from patchforge.patching import ledger
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.history import History
from patchforge.patching.recognise import Recognised
from patchforge.patching.removals import telling_line
from patchforge.patching.render import Renderer
from patchforge.patching.state import Status
from patchforge.patching.tracing import Finding, Spot, changed_hunks, is_whole, lines_of, take_out, trace
from patchforge.support.errors import listed
from patchforge.workspace.trees import FileChanges, Tree

_NEAR = 10  # Lines.
_PLAIN_CHARS = 8  # A line no longer than this is a brace or a keyword, which recur.


def committed_lines(removed: Iterable[Recognised], result: Tree, history: History) -> Iterator[str]:
    """For patches that were taken out in this order: those whose lines a commit holds."""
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
            yield (
                f"the lines of {found.form.name} are committed, in {history.describe(commit)}. "
                f"The work tree now undoes that; `patchforge apply {found.form.name}` brings them back"
            )


def near_doubles(patch: Patch, changes: FileChanges, history: History) -> Iterator[str]:
    """Lines that the patch adds close to a copy that upstream has added since the patch's base."""
    base = patch.manifest.base
    if not base or history.committed is None or base == history.head or not history.resolve(base):
        return
    for path, change in changes.items():
        old, new = lines_of(change.before), lines_of(change.after)
        for start, end, first, last in changed_hunks(change.before, change.after):
            line = max(new[first:last], key=len, default="")
            if len(line.strip()) > _PLAIN_CHARS and line in old[max(start - _NEAR, 0) : start] + old[end : end + _NEAR]:
                then, now = history.at(base).read(path), history.committed.read(path)
                if then is not None and lines_of(now).count(line) > lines_of(then).count(line):
                    yield possible_double(patch.name, f"{path}:{first + 1}")


def possible_double(name: str, where: str) -> str:
    return f"{name} adds lines that upstream now has too, near {where}. Look for a double"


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


def dropped_settings(patch: Patch, status: Status, values: Values, settings: Mapping[str, object]) -> Iterator[str]:
    held = status.found.values if status.found else {}
    dropped = {
        name: value for name, value in held.items() if name in values.keys() - settings and value != values[name]
    }
    if lost := patch.settings(dropped):
        yield f"{patch.name} no longer has {' '.join(lost)}. To keep a setting, give it with --set"
