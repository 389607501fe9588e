"""Turn a change into anchored edits. Each edit is tried, forwards and backwards, before it is kept."""

import itertools
import re
from collections.abc import Iterator

import msgspec

from patchforge.errors import DoesNotFit
from patchforge.kernels.declarations import declarations
from patchforge.patching.anchors import literal, parse_anchor
from patchforge.patching.diffs import Hunk, hunks
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.manifest import Edit
from patchforge.patching.source import CXX_ENDINGS, Source, Span, parse, split_lines
from patchforge.trees import FileChange, Mode

_TOKEN = re.compile(r"\w+|\S")
# Fewer names than this could turn up once, somewhere else, in a later upstream.
_MIN_NAMES = 3
_MAX_TOKENS = 120
_WIDENINGS = (0, 1, 3, 10)


def derive(path: str, change: FileChange) -> list[Edit]:
    """Their `text` is literal, not yet a template."""
    before, after = change.before, change.after
    was_executable, executable = (mode is Mode.EXECUTABLE for mode in (change.mode_before, change.mode_after))
    if before is not None and after is not None and (edits := _text_edits(path, before, after)) is not None:
        return edits + (
            [Edit(file=path, action="chmod", executable=executable)] if executable != was_executable else []
        )
    deletion = [] if before is None else [Edit(file=path, action="delete", text=before, executable=was_executable)]
    return deletion + ([] if after is None else [Edit(file=path, action="create", text=after, executable=executable)])


def _text_edits(path: str, before: str, after: str) -> list[Edit] | None:
    lines, wanted = split_lines(before), split_lines(after)
    edits = []
    for hunk in hunks(lines, wanted):
        # Earlier hunks are already made, so this one starts where it does in the new text.
        here = Hunk(hunk.new_start, hunk.new_start + hunk.old_end - hunk.old_start, hunk.new_start, hunk.new_end)
        following = [*lines[: here.old_start], *wanted[here.new_start : here.new_end], *lines[here.old_end :]]
        edit = _anchored(path, lines, following, here)
        if edit is None:  # Mixed line ends, or nothing unique nearby.
            return None
        edits.append(edit)
        lines = following
    return edits


def _anchored(path: str, lines: list[str], following: list[str], hunk: Hunk) -> Edit | None:
    old, new = "".join(lines), "".join(following)
    source = parse(old, path.endswith(CXX_ENDINGS))
    for widening in _WIDENINGS:
        start = sum(map(len, lines[: max(hunk.old_start - widening, 0)]))
        span = Span(start, sum(map(len, lines[: hunk.old_end + widening])))
        for edit, (low, high) in _candidates(path, source, span):
            remove, text = (
                part.replace("\r\n", "\n") for part in (old[low:high], new[low : high + len(new) - len(old)])
            )
            candidate = msgspec.structs.replace(edit, remove=remove, text=text)
            if _works(candidate, old, new):
                return candidate
    return None


def _works(edit: Edit, old: str, new: str) -> bool:
    rendered = Rendered(edit, edit.file, edit.text or "", 1, 0)
    try:
        if rendered.make(old) != new or rendered.unmake(new) != old:
            return False
    except (DoesNotFit, NotThere):
        return False
    try:
        rendered.unmake(old)
    except NotThere:
        return True
    return False  # The original would look patched already.


def _candidates(path: str, source: Source, span: Span) -> Iterator[tuple[Edit, Span]]:
    """Edits with the lines that they replace: the shortest anchors first, within the function if there is one."""
    for function, scope in _scopes(path, source, span):
        found = filter(None, (_shortest(source, scope, span, above=above) for above in (True, False)))
        for find, above, lines in sorted(found, key=lambda item: len(item[0])):
            edit = Edit(
                file=path,
                function=function,
                action="insert-after" if above else "insert-before",
                find=find,
                text="",
                verbatim=True,
            )
            yield edit, lines
    if not source.code[: span.start].strip():
        yield Edit(file=path, action="insert-before", text="", verbatim=True), Span(0, span.end)
    if not source.code[span.end :].strip():
        yield Edit(file=path, action="insert-after", text="", verbatim=True), Span(span.start, len(source.text))


def _scopes(path: str, source: Source, span: Span) -> Iterator[tuple[str | None, Span]]:
    for item in declarations(source) if path.endswith(CXX_ENDINGS) else ():
        if item.span.start < span.start and span.end < item.span.end and source.functions(item.name):
            yield item.name, item.span
    yield None, Span(0, len(source.text))


def _shortest(source: Source, scope: Span, span: Span, *, above: bool) -> tuple[str, bool, Span] | None:
    """The fewest tokens beside the lines that occur once in the scope. Comments in between join the lines."""
    low, high = (max(scope.start, span.start - 4000), span.start) if above else (span.end, scope.end)
    tokens = list(itertools.islice(_TOKEN.finditer(source.code, low, high), None if above else _MAX_TOKENS))
    tokens = tokens[: -_MAX_TOKENS - 1 : -1] if above else tokens
    names = 0
    for count, token in enumerate(tokens, 1):
        names += token[0][0].isalpha() or token[0][0] == "_"
        if names < _MIN_NAMES and count < len(tokens):
            continue
        first, last = (token, tokens[0]) if above else (tokens[0], token)
        find = literal(" ".join(source.code[first.start() : last.end()].split()))
        if len(parse_anchor(find).find(source, scope)) == 1:
            lines = (
                Span(source.line_end(last.start()), span.end)
                if above
                else Span(span.start, source.line_start(first.start()))
            )
            return find, above, lines
    return None
