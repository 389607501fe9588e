"""Turn a change into anchored edits. Each edit is tried, forwards and backwards, before it is kept."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from patchforge.cxx.anchors import literal
from patchforge.cxx.declarations import declarations
from patchforge.cxx.source import (
    BYTE_ORDER_MARK,
    CODE_ENDINGS,
    Source,
    Span,
    parse,
    split_byte_order_mark,
    split_lines,
)
from patchforge.patching.diffs import Hunk, hunks
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.manifest import Edit
from patchforge.patching.places import locate
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChange, Mode

# What a reader takes for one token, so that no mark splits it.
_PIECE = re.compile(r'"(?:[^"\\]|\\.)*"|\w+(?:\.\d\w*)?|[-+*/<>=!&|:]+|\s+|.')
_INCLUDE = re.compile(r"^[ \t]*(#[ \t]*(?:include|extension|version)|import|from \S+ import)\b", re.MULTILINE)
_CLOSER = re.compile(r"\s*([})\]]|#\s*(endif|el))")
# Words that stand everywhere, and so say nothing about a place.
_COMMON = frozenset(
    {"0", "1", "true", "false", "nullptr", "auto", "bool", "float", "int", "void", "const", "constexpr", "static"}
    | {"break", "case", "continue", "default", "else", "for", "if", "return", "template", "typename", "__syncthreads"}
    | {"define", "defined", "endif", "pragma", "unroll", "uint", "layout"}
)
# A neighbour with fewer characters in other words could turn up once, somewhere else, in a later upstream.
_TELLING_CHARS = 10
_SAMPLE_CHARS = 500
# An anchor is compiled at every run, so a longer hunk is quicker as lines to remove.
_MAX_REPLACED_CHARS = 10_000
# How many lines of code an anchor may take beside the hunk, and how many the edit may repeat on the other side.
_REACHES = (1, 2, 3, 4, 6, 10, 20, 50, 200)
_WIDENINGS = (0, 1, 3, 10)
# Each line that an edit depends on costs 1, and these come on top.
_UNRELATED, _BLANK_END, _WEAK, _ON_COMMENT, _FAR_COMMENT, _FILE_EDGE, _ON_INCLUDE = 0.5, 3, 20, 24, 28, 30, 40


def derive(path: str, change: FileChange) -> list[Edit]:
    """Their `text` is literal, not yet a template."""
    before, after = change.before, change.after
    was_executable, executable = (mode is Mode.EXECUTABLE for mode in (change.mode_before, change.mode_after))
    if before is not None and after is not None and (edits := _text_edits(path, before, after)) is not None:
        chmod = Edit(file=path, action="chmod", executable=executable)
        return edits if executable == was_executable else [*edits, chmod]
    deletion = [] if before is None else [Edit(file=path, action="delete", text=before, executable=was_executable)]
    return deletion + ([] if after is None else [Edit(file=path, action="create", text=after, executable=executable)])


def as_rendered(edit: Edit) -> Rendered:
    """A derived edit, ready to be made."""
    return Rendered(edit, edit.file, edit.text or "", 1, 0)


def _text_edits(path: str, before: str, after: str) -> list[Edit] | None:
    """None if some hunk has no exact edit, as where line ends change."""
    (old_mark, old_rest), (new_mark, new_rest) = split_byte_order_mark(before), split_byte_order_mark(after)
    if old_mark == new_mark and BYTE_ORDER_MARK not in old_rest + new_rest:
        before, after = old_rest, new_rest
    old, new = split_lines(before), split_lines(after)
    old_at, new_at = (list(itertools.accumulate(map(len, lines), initial=0)) for lines in (old, new))
    is_cxx = path.endswith(CODE_ENDINGS)
    old_items, new_items = (list(declarations(parse(text))) if is_cxx else [] for text in (before, after))
    edits, current = [], before
    for hunk in _readable_hunks(old, new):
        # Earlier hunks are already made, so the text is the new one above this hunk and the old one below.
        start, old_end = new_at[hunk.new_start], old_at[hunk.old_end]
        following = after[: new_at[hunk.new_end]] + before[old_end:]
        nearby = [
            *[item for item in new_items if item.span.start < start][-1:],
            *[item for item in old_items if item.span.end > old_at[hunk.old_start]][:1],
            *[item for item in old_items if item.span.start >= old_end][:1],
        ]
        names = [name for item in nearby for name in re.findall(r"(\w+)\s*\(", item.head)]
        span = Span(start, start + old_end - old_at[hunk.old_start])
        step = _Step(path, parse(current, is_cxx), following, span, tuple(dict.fromkeys(names)))
        if (edit := next(filter(step.is_made_by, step.candidates()), None)) is None:
            return None
        edits.append(edit)
        current = following
    return edits


def _readable_hunks(old: list[str], new: list[str]) -> list[Hunk]:
    """Hunks that hold whole blocks, and that no mere brace or blank line splits."""
    found = hunks(old, new)
    kept: list[Hunk] = []
    for hunk, limit in zip(found, [*(item.old_start for item in found[1:]), len(old)], strict=False):
        done = kept[-1].old_end if kept else 0
        if hunk.old_start == hunk.old_end or hunk.new_start == hunk.new_end:
            lines, start, end = (new, *hunk[2:]) if hunk.old_start == hunk.old_end else (old, *hunk[:2])
            shift = _best_shift(lines, start, end, up=hunk.old_start - done, down=limit - hunk.old_end)
            hunk = Hunk(*(bound + shift for bound in hunk))
        if kept and hunk.old_start - done <= 3 and not re.search(r"\w", "".join(old[done : hunk.old_start])):
            kept[-1] = kept[-1]._replace(old_end=hunk.old_end, new_end=hunk.new_end)
        else:
            kept.append(hunk)
    return kept


def _best_shift(lines: list[str], start: int, end: int, *, up: int, down: int) -> int:
    """Added or removed lines can slide over equal ones. They read best with both ends between outer blocks."""

    def depth(index: int) -> float:
        line = next((line for line in lines[index : index + 5] if line.strip()), "")
        is_after_gap = index == 0 or not lines[index - 1].strip()
        return len(line) - len(line.lstrip()) + bool(_CLOSER.match(line)) - is_after_gap / 2

    upwards = itertools.takewhile(lambda by: lines[start + by] == lines[end + by], range(-1, -up - 1, -1))
    downwards = itertools.takewhile(lambda by: lines[start + by - 1] == lines[end + by - 1], range(1, down + 1))
    return min((0, *upwards, *downwards), key=lambda by: depth(start + by) + depth(end + by))


class _Hold(NamedTuple):
    """One way to say where a hunk goes."""

    function: str | None
    # The code to anchor on. If it is empty, it is the edge of the function, or else of the file.
    neighbour: Span
    is_above: bool
    # The hunk, with any lines that the edit repeats on the side away from the neighbour.
    lines: Span
    # The neighbour is the comment that touches the hunk.
    is_on_comment: bool = False
    # A blank line is all that it repeats on the far side.
    ends_blank: bool = False

    @property
    def rewritten(self) -> Span:
        """Everything from the neighbour on, since an insertion takes no gap."""
        return (
            Span(self.neighbour.end, self.lines.end) if self.is_above else Span(self.lines.start, self.neighbour.start)
        )


@dataclass(frozen=True)
class _Step:
    """One hunk: `span` of `source` changes, which gives `result`."""

    path: str
    source: Source
    result: str
    span: Span
    nearby_names: tuple[str, ...]  # Some of them are functions around or beside the hunk.

    def is_made_by(self, edit: Edit) -> bool:
        old, rendered = self.source.text, as_rendered(edit)
        if len(locate(edit, self.path, old).matches()) != 1:
            return False
        try:
            if rendered.make(old) != self.result or rendered.unmake(self.result) != old:
                return False
        except (DoesNotFit, NotThere):
            return False
        try:
            rendered.unmake(old)
        except NotThere:
            return True
        return False  # The original would look patched already.

    def candidates(self) -> Iterator[Edit]:
        """The most portable first: on the changed code alone, then on neighbours; within the function if possible."""
        old, new = self._texts(self.span)
        is_change = bool(old.strip() and new.strip())
        # Only both neighbours together show that lines are gone, rather than edited.
        widenings = _WIDENINGS[1:] if self._is_removal else _WIDENINGS
        for function, scope in self._scopes():
            if _words(old) and _words(new):
                yield from self._replacements(function, self.span)
            holds = [hold for above in (True, False) for hold in self._holds(function, scope, widenings, above)]
            for hold in sorted(holds, key=self._cost):
                if is_change and hold.lines == self.span and hold.neighbour.start < hold.neighbour.end:
                    yield from self._replacements(hold.function, _covering(hold.neighbour, self.span))
                yield self._insertion(hold)

    @cached_property
    def _is_removal(self) -> bool:
        old, new = self._texts(self.span)
        return bool(old.strip()) and not re.search(r"\w", new)

    def _texts(self, span: Span) -> tuple[str, str]:
        """What a span around the hunk holds before and after."""
        growth = len(self.result) - len(self.source.text)
        return self.source.text[span.start : span.end], self.result[span.start : span.end + growth]

    def _functions(self) -> Iterator[tuple[str, Span]]:
        for name in self.nearby_names:
            for (start, end), *_ in self.source.functions(name):
                yield name, Span(self.source.line_start(start), self.source.line_end(end - 1))

    def _scopes(self) -> Iterator[tuple[str | None, Span]]:
        for name, scope in self._functions():
            if _covering(scope, self.span) == scope and scope.start < self.span.end and self.span.start < scope.end:
                yield name, scope
        yield None, Span(0, len(self.source.text))

    def _lines(self, text: str, scope: Span, above: bool) -> Iterator[Span]:
        """The lines that are not blank in the source's text or code, going away from the hunk."""
        source, at = self.source, self.span.start if above else self.span.end
        while at > scope.start if above else at < scope.end:
            line = Span(source.line_start(at - 1), at) if above else Span(at, source.line_end(at))
            if text[line.start : line.end].strip():
                yield line
            at = line.start if above else line.end

    def _holds(self, function: str | None, scope: Span, widenings: tuple[int, ...], above: bool) -> Iterator[_Hold]:
        near = list(itertools.islice(self._lines(self.source.code, scope, above), _REACHES[-1]))
        far = list(itertools.islice(self._lines(self.source.text, scope, not above), widenings[-1]))
        neighbours = [(function, _covering(*near[:reach])) for reach in _REACHES if near]
        if function is None:
            edge = scope.start if above else scope.end
            neighbours.append((None, Span(edge, edge)))
            for name, whole in self._functions():
                edge = whole.end if above else whole.start
                if near and edge == (near[0].end if above else near[0].start):
                    neighbours.append((name, Span(edge, edge)))
        # With no line to repeat on the far side, only a hold on that edge of the file will do.
        extents = [(_covering(self.span, *far[:widening]), False) for widening in widenings if far or not widening]
        comments = []
        if self._is_removal:
            touching, opposite = self._touching(above), self._touching(not above)
            if far and opposite != far[0]:
                extents.append((_covering(self.span, opposite), True))
            comments = [it for it in itertools.islice(self._lines(self.source.text, scope, above), 1) if it == touching]
        for lines, ends_blank in extents:
            for within, neighbour in dict.fromkeys(neighbours):
                yield _Hold(within, neighbour, above, lines, ends_blank=ends_blank)
            for comment in (it for it in comments if it not in near[:1]):
                yield _Hold(function, comment, above, lines, True, ends_blank)

    def _touching(self, above: bool) -> Span:
        """The line next to the hunk."""
        source, (start, end) = self.source, self.span
        return Span(source.line_start(max(start - 1, 0)), start) if above else Span(end, source.line_end(end))

    def _context(self, hold: _Hold) -> str:
        return (self.source.text if hold.is_on_comment else self.source.code)[hold.neighbour.start : hold.neighbour.end]

    def _far_comments(self, hold: _Hold) -> int:
        """The sides on which it repeats a comment that does not touch the hunk. Upstream may reword that freely."""
        start, end = hold.rewritten
        sides = (slice(start, self._touching(True).start), slice(self._touching(False).end, end))
        return sum(self.source.text[side].split() != self.source.code[side].split() for side in sides)

    def _cost(self, hold: _Hold) -> float:
        context, (old, new) = self._context(hold), self._texts(hold.rewritten)
        cost: float = context.count("\n") + old.count("\n") + _BLANK_END * hold.ends_blank
        cost += _ON_COMMENT * hold.is_on_comment + _FAR_COMMENT * (self._is_removal and self._far_comments(hold))
        if not context:
            return cost + (0 if hold.function else _FILE_EDGE)
        # The start of a long text says enough about it.
        hunk, old, new = (text[:_SAMPLE_CHARS] for text in ("".join(self._texts(self.span)), old, new))
        words = _words(context[:_SAMPLE_CHARS])
        is_weak = any(sum(map(len, words | _words(text))) < _TELLING_CHARS for text in (old, new))
        is_on_include = bool(_INCLUDE.search(context + old)) and not _INCLUDE.search(hunk)
        return cost + _UNRELATED * words.isdisjoint(_words(hunk)) + _WEAK * is_weak + _ON_INCLUDE * is_on_include

    def _insertion(self, hold: _Hold) -> Edit:
        remove, text = (split_lines(part.replace("\r\n", "\n")) for part in self._texts(hold.rewritten))
        far = -1 if hold.is_above else 0
        while remove and text and remove[far] == text[far] == "\n" and not hold.ends_blank:
            del remove[far], text[far]
        find = _anchor_text(self._context(hold)).strip()
        if not hold.is_above and not remove and find.startswith(("case ", "default:")):
            # Where upstream has put other labels above this one, they would fall through into the new lines.
            ending = self.source.code[: hold.lines.start].rstrip()[-1:]
            if ending in (";", "}") and parse("".join(text)).code.rstrip().endswith(ending):
                find = f"{ending} $[{find}$]"
        is_after = hold.is_above == bool(find or hold.function)
        return Edit(
            file=self.path,
            function=hold.function,
            action="insert-after" if is_after else "insert-before",
            find=find or None,
            match_comments=hold.is_on_comment,
            remove="".join(remove),
            text="".join(text),
            verbatim=True,
        )

    def _replacements(self, function: str | None, anchored: Span) -> Iterator[Edit]:
        source, sides = self.source, self._texts(self.span)
        if max(map(len, sides)) > _MAX_REPLACED_CHARS:
            return
        for head, tail in _unchanged_margins(*sides):
            start, end = self.span.start + head, self.span.end - tail
            old, new = (part.replace("\r\n", "\n") for part in self._texts(Span(start, end)))
            touched = slice(max(start - 1, 0), end + 1)
            # Over several lines, an anchor that skipped comments would drop any that upstream puts between them.
            match_comments = source.is_cxx and ("\n" in old or source.text[touched] != source.code[touched])
            text = source.text if match_comments else source.code
            before = _anchor_text(text[anchored.start : start]).lstrip()
            after = _anchor_text(text[end : anchored.end]).rstrip()
            if not (before + old + after).strip():
                continue
            for verbatim in (False, True):
                line_break = "\n" if verbatim else "\n" + source.indentation(start)
                find = literal(old.replace(line_break, "\n"))
                if before or after:
                    find = f"{before}$[{find}$]{after}" if find else f"{before}$|{after}"
                yield Edit(
                    file=self.path,
                    function=function,
                    action="replace",
                    find=find,
                    match_comments=match_comments,
                    text=new.replace(line_break, "\n"),
                    verbatim=verbatim,
                )


def _unchanged_margins(old: str, new: str) -> Iterator[tuple[int, int]]:
    """How much can stay outside the marks at each end: the equal tokens of a single line, or else only space."""
    head, tail = len(old) - len(old.lstrip()), len(old) - len(old.rstrip())
    if not (new.startswith(old[:head]) and new.endswith(old[len(old) - tail :])):
        return  # An anchor holds no space at its ends.
    if "\n" not in old.strip() + new.strip():
        pieces, others = _PIECE.findall(old), _PIECE.findall(new)
        first = _equal_run(pieces, others)
        last = len(pieces) - _equal_run(pieces[first:][::-1], others[first:][::-1])
        changed = pieces[first:last]
        if all(changed.count(left) == changed.count(right) for left, right in ("()", "[]", "{}")):
            yield len("".join(pieces[:first])), len("".join(pieces[last:]))
    yield head, tail


def _equal_run(one: list[str], other: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, one, other)))


def _anchor_text(code: str) -> str:
    return literal(re.sub(r"\s+", " ", code))


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text)) - _COMMON


def _covering(*spans: Span) -> Span:
    return Span(min(span.start for span in spans), max(span.end for span in spans))
