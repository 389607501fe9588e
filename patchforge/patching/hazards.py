"""Where a patch seems to fit a later tree and would still harm it: by doubling a line, or in another place."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from patchforge.cxx.declarations import declarations
from patchforge.cxx.source import CODE_ENDINGS, parse, split_lines, squeeze
from patchforge.patching.catalog import Values
from patchforge.patching.diffs import Hunk
from patchforge.patching.places import locate
from patchforge.patching.render import Renderer
from patchforge.patching.tracing import changed_hunks
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChanges, Tree, file_changes

# In a file that has no functions, lines this close count as one place.
_NEAR_LINES = 10
# Lines that two unrelated changes may well share.
_FILLER = re.compile(r"\W*(?:else|break|continue|return|default|do|try|#\s*(?:else|endif|pragma).*)?\W*")


class Double(NamedTuple):
    """Lines that a patch adds, and that upstream has added in the same function."""

    path: str
    hunk: Hunk
    # Of upstream's copy, in the tree without the patch.
    line: int

    def __str__(self) -> str:
        return f"upstream has added its lines itself, at {self.path}:{self.line + 1}"


def doubles(changes: FileChanges, base: Tree, upstream: Tree, intended: Tree | None = None) -> Iterator[Double]:
    """`changes` are the patch's on a tree that has `upstream`'s. `intended` is the `base` with the patch."""
    for path, change in changes.items():
        then, now = base.read(path), upstream.read(path)
        if then is None or now is None or then == now or change.before is None or change.after is None:
            continue
        old, new = _Lines(path, change.before), _Lines(path, change.after)
        ours = changed_hunks(change.before, change.after)
        gained = Counter(_squeezed(now)) - Counter(_squeezed(then))
        if gained.keys().isdisjoint(line for hunk in ours for line in new.lines[hunk.new_start : hunk.new_end]):
            continue
        earlier, later = _Lines(path, then), _Lines(path, now)
        meant = _Lines(path, intended.read(path) or "") if intended else None
        theirs = defaultdict(list)
        for hunk in changed_hunks(then, now):
            for function, lines in later.novel(hunk, earlier).items():
                theirs[function].append(lines)
        for hunk in ours:
            for function, lines in new.novel(hunk, earlier).items():
                allowed = old.counts[function] | (meant.counts[function] if meant else Counter())
                again = {it for it in lines if old.counts[function][it] and new.counts[function][it] > allowed[it]}
                copies = [at for at, line in old.in_function(function) if line in again and old.is_near(at, hunk)]
                is_alike = (2 * len(again & other) >= min(len(lines), len(other)) for other in theirs[function])
                if copies and any(is_alike):
                    yield Double(path, hunk, copies[0])


def strays(renderer: Renderer, base: Tree, tree: Tree, values: Values, paths: Collection[str]) -> Iterator[str]:
    """Of the edits that name no function, those whose anchor was in one at the base and is in another now."""
    variables: list[dict[str, object]] = []
    for edit in renderer.patch.manifest.edits:
        path, is_scoped = renderer.path_of(edit.file), edit.function or edit.parameters or edit.macro
        if not edit.find or is_scoped or path not in paths or not path.endswith(CODE_ENDINGS):
            continue
        before, after = base.read(path), tree.read(path)
        if before is None or after is None or before == after:
            continue
        variables = variables or [renderer.variables(side, values) for side in (base, tree)]
        if not all(renderer.is_active(edit, side) for side in variables):
            continue
        was = {_function_at(before, it.marked.start) for it in locate(edit, path, before).matches()}
        for match in locate(edit, path, after).matches() if was else ():
            function = _function_at(after, match.marked.start)
            is_renamed = function not in _functions(before)[1] and was.isdisjoint(_functions(after)[1])
            if function not in was and not is_renamed:
                where = f"{path}:{parse(after).line_number(match.marked.start)}"
                yield f"an edit for {min(was) or 'the top level'} would land in {function or 'no function'}, at {where}"


def lookalikes(renderer: Renderer, base: Tree, values: Values, changes: FileChanges) -> Iterator[str]:
    """The changes that land away from where upstream's diff since the base leads, unless their code moved whole."""
    try:
        intended = file_changes(base, renderer.apply(base, values), changes)
    except DoesNotFit:  # Its prerequisites are in no commit.
        return
    for path, then in intended.items():
        now, moves = changes[path], changed_hunks(then.before, changes[path].before)
        meant, made = changed_hunks(then.before, then.after), changed_hunks(now.before, now.after)
        old, new = split_lines(then.before or ""), split_lines(now.before or "")
        for first, second in zip(meant, made, strict=True) if moves and len(meant) == len(made) else ():
            low, high = _carried(first.old_start, moves)[0], _carried(first.old_end, moves)[1]
            is_there = low <= second.old_start and second.old_end <= high
            if not is_there and _with_neighbours(old, first) != _with_neighbours(new, second):
                yield f"an edit for {path}:{low + 1} would land on similar code, at line {second.old_start + 1}"


def _carried(gap: int, moves: Sequence[Hunk]) -> tuple[int, int]:
    """The first and last place between the later lines that this place between the earlier ones may have become."""
    at = bisect(moves, gap, key=lambda hunk: hunk.old_start)
    if not at:
        return gap, gap
    _, old_end, new_start, new_end = moves[at - 1]
    return (new_start, new_end) if gap <= old_end else (gap + new_end - old_end,) * 2


def _with_neighbours(lines: list[str], hunk: Hunk) -> str:
    return squeeze("".join(lines[max(hunk.old_start - 2, 0) : hunk.old_end + 2]))


class _Lines:
    """A file's lines without their spacing, each with the function that it is in."""

    def __init__(self, path: str, text: str) -> None:
        self.lines, self._is_code = _squeezed(text), path.endswith(CODE_ENDINGS)
        ends = accumulate(map(len, split_lines(text)))
        self._functions = [_function_at(text, end - 1) if self._is_code else "" for end in ends]
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._numbers: dict[str, list[int]] = defaultdict(list)
        for number, (function, line) in enumerate(zip(self._functions, self.lines, strict=True)):
            self.counts[function][line] += 1
            self._numbers[function].append(number)

    def novel(self, hunk: Hunk, earlier: "_Lines") -> dict[str, set[str]]:
        """By function, the hunk's lines that the function did not have earlier. Those that it had are its idiom."""
        found = defaultdict(set)
        for at in range(hunk.new_start, hunk.new_end):
            function, line = self._functions[at], self.lines[at]
            if not earlier.counts[function][line] and not _FILLER.fullmatch(line):
                found[function].add(line)
        return found

    def in_function(self, function: str) -> Iterator[tuple[int, str]]:
        return ((at, self.lines[at]) for at in self._numbers[function])

    def is_near(self, line: int, hunk: Hunk) -> bool:
        return self._is_code or hunk.old_start - _NEAR_LINES <= line < hunk.old_end + _NEAR_LINES


@lru_cache(maxsize=8)
def _squeezed(text: str) -> list[str]:
    return list(map(squeeze, split_lines(text)))


@lru_cache(maxsize=8)
def _functions(text: str) -> tuple[list[int], list[str]]:
    """The offsets at which a function or a type starts or ends, and the name that holds up to each."""
    offsets, names = list[int](), [""]
    for item in declarations(parse(text)):
        if (item.is_function or item.is_type) and not item.is_forward:
            offsets += item.span
            names += (item.name, "")
    return offsets, names


def _function_at(text: str, offset: int) -> str:
    offsets, names = _functions(text)
    return names[bisect(offsets, offset)]
