"""Two patches may change the same lines only if one requires the other."""

from collections.abc import Mapping
from functools import lru_cache

from patchforge.cxx.source import split_lines
from patchforge.patching.catalog import Patch, Values
from patchforge.patching.records import Record
from patchforge.patching.render import Renderer
from patchforge.patching.state import Refused, of_absent
from patchforge.patching.tracing import Finding, changed_hunks, is_whole, take_out, trace
from patchforge.workspace.trees import FileChange, FileChanges, Tree, with_changes


def candidates(changes: FileChanges, records: Mapping[str, Record]) -> list[str]:
    """The records that wrote a line which these changes remove or split. Tracing them all would be quadratic."""
    return [
        name
        for name, record in records.items()
        if any(
            not _written(record.files[path]).isdisjoint(_disturbed(changes[path]))
            for path in changes.keys() & record.files
        )
    ]


def refuse(patch: Patch, changes: FileChanges, tree: Tree, records: Mapping[str, Record]) -> None:
    for name, record in records.items():
        for now, then in zip(trace(record.files, tree), trace(record.files, with_changes(tree, changes)), strict=True):
            if now.finding is Finding.INTACT and then.finding is not Finding.INTACT:
                raise _overlap(patch.name, name, now.where)


def blame(renderer: Renderer, values: Values, tree: Tree, records: Mapping[str, Record]) -> None:
    """For a patch that does not fit: name the other one, if it would fit without that."""
    if any(renderer.conditions(renderer.variables(tree, values))):
        return  # The condition's own reason says more.
    for name, record in records.items():
        spots = trace(record.files, tree) if record.files.keys() & renderer.paths else []
        if spots and is_whole(spots) and of_absent(renderer, take_out(tree, record.files, spots), values).result:
            raise _overlap(renderer.patch.name, name, ", ".join(record.files))


@lru_cache(maxsize=4096)
def _written(change: FileChange) -> frozenset[str]:
    """Each line that it wrote, each pair of them in a row, and the pair between which it removed lines."""
    lines = _stripped(change.after)
    written = set()
    for hunk in changed_hunks(change.before, change.after):
        start, end = hunk.new_start, hunk.new_end
        written |= {*lines[start:end], *(_pair(lines, at) for at in range(start + 1, end) or [start] * (start == end))}
    return frozenset(written)


@lru_cache(maxsize=16)
def _disturbed(change: FileChange) -> frozenset[str]:
    """Each line that it removes, and each pair between which it inserts."""
    lines = _stripped(change.before)
    found = changed_hunks(change.before, change.after)
    return frozenset(line for start, end, _, _ in found for line in lines[start:end] or [_pair(lines, start)])


def _stripped(text: str | None) -> list[str]:
    return split_lines((text or "").replace("\r", ""))


def _pair(lines: list[str], at: int) -> str:
    return "".join(lines[max(at - 1, 0) : at + 1])


def _overlap(name: str, other: str, where: str) -> Refused:
    return Refused(
        f"{name} and {other} overlap in {where}.",
        f"Apply only one of them, or rebuild {name} on top of {other} and list that in its `requires`.",
    )
