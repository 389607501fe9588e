"""Make one rendered edit in a text, or find it there and take it out again."""

import difflib
import re
from dataclasses import dataclass

from patchforge.cxx.anchors import Anchor, Match, literal, parse_anchor
from patchforge.cxx.source import BYTE_ORDER_MARK, Source, Span, parse, split_byte_order_mark, split_lines, squeeze
from patchforge.patching import ledger
from patchforge.patching.manifest import Edit
from patchforge.patching.places import Located, locate, may_be_for_plain_text
from patchforge.support.errors import DoesNotFit
from patchforge.support.progress import warn_once

# Inserted lines with this many characters are recognised even after they moved from their anchor.
_DISTINCTIVE_CHARS = 60

Splice = tuple[Span, str]


@dataclass(frozen=True)
class Rendered:
    """An edit with its template and count evaluated."""

    edit: Edit
    path: str
    text: str
    count: int | None  # None takes any number of matches but none.
    indent: int

    @property
    def replaced(self) -> str:
        """The text that it takes away."""
        is_replacement = self.edit.action == "replace"
        return parse_anchor(self.edit.find or "").marked.replace("$$", "$") if is_replacement else self.edit.remove

    @property
    def _origin(self) -> str:
        return f"the template {self.edit.template} (or one that it includes)" if self.edit.template else "its text"

    def make(self, current: str | None) -> str | None:
        action = self.edit.action
        if action == "create":
            if current is None:
                if _is_utf16(self.text):
                    warn_once(f"{self._origin} is UTF-16, so no placeholder is filled, and {self.path} is UTF-16 too")
                return self.text
            raise DoesNotFit(f"{self.path}: expected no such file, since the patch creates it")
        if current is None:
            raise DoesNotFit(f"{self.path}: expected this file, but it does not exist")
        if action == "chmod":
            return current
        if action == "delete":
            if _same_file(current, self.text):
                return None
            raise DoesNotFit(f"{self.path}: expected the content that the patch deletes, found another")
        if _is_utf16(self.text) and "\0" not in current:
            raise DoesNotFit(f"{self.path}: this file is not UTF-16, but {self._origin} is. Save that as UTF-8.")
        mark, current = self._without_mark(current)
        if action == "ledger":
            return mark + ledger.add_entry(self.path, current, self.edit.section, self.text)
        here = locate(self.edit, self.path, current)
        splices = self._replacements(here) if action == "replace" else self._insertions(here)
        if len(splices) != (self.count or max(len(splices), 1)):
            raise here.misfit(self.count or 1, [span for span, _ in splices])
        return mark + _spliced(current, splices)

    def unmake(self, current: str | None, *, loosely: bool = False) -> str | None:
        """Raises NotThere unless the text holds this edit. `loosely` accepts edited lines too."""
        action = self.edit.action
        if action == "create" and (loosely or _same_file(current, self.text)):
            return None
        if action == "delete" and current is None:
            return self.text
        if current is None or action in ("create", "delete"):
            raise NotThere
        if action == "chmod":
            return current
        mark, current = self._without_mark(current)
        if action == "ledger":
            if (without := ledger.remove_entry(current, self.text, by_title=loosely)) is None:
                raise NotThere
            return mark + without
        here = locate(self.edit, self.path, current)
        splices = self._restorations(here) if action == "replace" else self._removals(here, loosely)
        if action == "replace" and not splices and may_be_for_plain_text(self.path, self.text):
            splices = self._restorations(Located(self.edit, self.path, parse(current, False)))
        if len(splices) != self.count and not loosely:
            raise NotThere
        return mark + _spliced(current, splices)

    def _without_mark(self, current: str) -> tuple[str, str]:
        """A byte-order mark belongs to no line, and stays first, unless the edit itself spells one."""
        spelled = (self.text, self.edit.remove, self.edit.find or "")
        return ("", current) if any(BYTE_ORDER_MARK in part for part in spelled) else split_byte_order_mark(current)

    def _replacements(self, here: Located) -> list[Splice]:
        splices = []
        for match in here.matches():
            start, end = match.marked
            if start == end and self.text.endswith(" "):  # It leads up to the next token.
                start = end = match.whole.end - len(here.source.code[start : match.whole.end].lstrip())
            splices.append((Span(start, end), self._inline(here.source, match, self.text)))
        return splices

    def _restorations(self, here: Located) -> list[Splice]:
        anchor = parse_anchor(self.edit.find or "")
        source = here.source
        after_edit = Anchor(anchor.before, literal(parse(self.text, source.is_cxx).code), anchor.after)
        untouched = [match.marked for match in here.matches()]
        splices = []
        for match in here.matches(after_edit) if str(after_edit) else []:
            start, end = match.marked
            if any(old.start <= start and end <= old.end and old != match.marked for old in untouched):
                continue  # `int` for `const int` also matches where the edit was never made.
            written = self._inline(source, match, self.text)
            lead = len(written) - len(parse(written, source.is_cxx).code.lstrip())
            if source.text.startswith(written, start - lead):
                start, end = start - lead, start - lead + len(written)
            elif squeeze(source.text[start:end]) != squeeze(written):
                continue
            splices.append((Span(start, end), self._inline(source, match, anchor.marked.replace("$$", "$"))))
        return splices

    def _inline(self, source: Source, match: Match, text: str) -> str:
        start = match.marked.start
        return text.replace("\n", source.newline(start) + ("" if self.edit.verbatim else source.indentation(start)))

    def _insertions(self, here: Located) -> list[Splice]:
        splices = []
        for match in here.matches():
            point = self._point(here.source, match)
            if (span := self._adjacent(here.source, point, self.edit.remove)) is not None:
                splices.append((span, self._lines(here.source, match, span, self.text)))
        return splices

    def _removals(self, here: Located, loosely: bool) -> list[Splice]:
        source = here.source
        splices: list[Splice] = []
        for match in here.matches():
            point = self._point(source, match, over_comments=False)
            span = self._adjacent(source, point, self.text)
            original = self._adjacent(source, point, self.edit.remove)
            if span is not None and not (original and original.end - original.start > span.end - span.start):
                splices.append((span, self._lines(source, match, span, self.edit.remove)))
        if len(splices) == self.count or self.edit.verbatim or len(squeeze(self.text)) < _DISTINCTIVE_CHARS:
            return splices
        function = self.edit.function if self.edit.find else None
        scopes = here.scopes() if function else [Span(0, len(source.text))]
        search = _resembling if loosely else _anywhere
        return [(span, "") for scope in scopes for span in search(source, scope, self.text)]

    def _point(self, source: Source, match: Match, *, over_comments: bool = True) -> int:
        """Where whole lines go: between lines, or else in the middle of a crowded one."""
        start, end = match.marked
        if self.edit.action == "insert-after":
            if end == len(source.text):
                return end
            line_end = source.line_end(max(end - 1, 0))
            return end if source.code[end:line_end].strip() and not self.edit.verbatim else line_end
        point = source.line_start(start)
        if self.edit.verbatim:
            return point
        if source.code[point:start].strip():
            return start
        while over_comments and point:  # A comment stays with the code below it.
            above = source.line_start(point - 1)
            if source.code[above:point].strip() or not source.text[above:point].strip():
                break
            point = above
        return point

    def _adjacent(self, source: Source, point: int, lines: str) -> Span | None:
        """The span of these lines on the edit's side of the point, however they are spaced there."""
        if not lines:
            return Span(point, point)
        forwards = (self.edit.action == "insert-after") == bool(self.edit.find or self.edit.function)
        exact = lines.replace("\n", source.newline(point))
        if forwards and source.text.startswith(exact, point):
            return Span(point, point + len(exact))
        if not forwards and source.text.endswith(exact, 0, point):
            return Span(point - len(exact), point)
        if not lines.strip() or squeeze(self.text) == squeeze(self.edit.remove):
            return None  # Spacing is all that tells these lines from others.
        room = 4 * len(lines) + 200
        window = Span(point, point + room) if forwards else Span(max(point - room, 0), point)
        for span in _anywhere(source, window, lines):
            if not source.text[min(point, span.end) : max(point, span.start)].strip():
                return span
        return None

    def _lines(self, source: Source, match: Match, span: Span, text: str) -> str:
        if not self.edit.verbatim and text:
            beside = match.marked if self.edit.action == "insert-before" else match.whole
            indentation = source.indentation(beside.start) if self.edit.find else ""
            text = "".join(self._indented(line, indentation, source) for line in split_lines(text))
            text += "" if text.endswith("\n") else "\n"
            if span.start and source.text[span.start - 1] != "\n":
                text = "\n" + text
            if self.edit.macro:
                text = text.replace("\n", " \\\n")
        return text.replace("\n", source.newline(max(span.start - 1, 0)))

    def _indented(self, line: str, indentation: str, source: Source) -> str:
        if not line.strip() or line.startswith("#"):
            return line
        if self.indent and source.indent_unit:
            levels, rest = divmod(len(line) - len(line.lstrip(" ")), self.indent)
            line = source.indent_unit * levels + " " * rest + line.lstrip(" ")
        return indentation + line


class NotThere(Exception):
    """The text does not hold the edit."""


def _is_utf16(text: str) -> bool:
    """Templates are read as bytes, and in UTF-16 every other byte of ASCII is a NUL."""
    return "\0" in text and re.search(r"[^\0]\0[^\0]\0", text) is not None


def _same_file(current: str | None, expected: str) -> bool:
    return current is not None and expected in (current, current.replace("\r\n", "\n"))


def _spliced(text: str, splices: list[Splice]) -> str:
    for (start, end), replacement in sorted(splices, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


def _anywhere(source: Source, scope: Span, lines: str) -> list[Span]:
    """Where these lines stand, with other spacing allowed but not other words or comments."""
    wanted, region = squeeze(lines), source.text[scope.start : scope.end]
    squeezed = squeeze(region)
    if wanted not in squeezed:
        return []
    offsets = [scope.start + index for index, character in enumerate(region) if not character.isspace()]
    return [
        _with_blank_lines(source, Span(offsets[found.start()], offsets[found.end() - 1] + 1), lines)
        for found in re.finditer(re.escape(wanted), squeezed)
    ]


def _with_blank_lines(source: Source, span: Span, lines: str) -> Span:
    text = source.text
    start, end = span
    for _ in range(lines[: len(lines) - len(lines.lstrip())].count("\n") + 1):
        previous = text.rfind("\n", 0, start - 1 if start < span.start else start) + 1
        if start == span.start == previous:  # Already at the start of its line.
            span = Span(span.start + 1, span.end)
        elif not text[previous:start].strip():
            start = previous
    for _ in range(lines[len(lines.rstrip()) :].count("\n") or 1):
        following = text.find("\n", end) + 1 or len(text)
        end = end if text[end:following].strip() else following
    return Span(start, end)


def _resembling(source: Source, scope: Span, lines: str) -> list[Span]:
    """The lines that most of these lines can be aligned with, edits between them included."""
    wanted = [squeeze(line) for line in split_lines(lines.strip())]
    base = source.text.rfind("\n", 0, scope.start) + 1
    present = split_lines(source.text[base : scope.end])
    squeezed = [squeeze(line) for line in present]
    matcher = difflib.SequenceMatcher(None, squeezed, wanted, autojunk=False)
    core = matcher.find_longest_match()
    low = max(core.a - core.b - len(wanted) // 2, 0)
    matcher.set_seq1(squeezed[low : core.a - core.b + 2 * len(wanted)])
    blocks = matcher.get_matching_blocks()[:-1]
    if 2 * sum(block.size for block in blocks) < len(wanted):
        return []
    first = max(low + blocks[0].a - blocks[0].b, 0)
    last = low + blocks[-1].a + len(wanted) - blocks[-1].b
    start, end = (base + sum(map(len, present[:index])) for index in (first, last))
    body = source.text[start:end]
    return [_with_blank_lines(source, Span(end - len(body.lstrip()), start + len(body.rstrip())), lines)]
