"""Other anchors for an edit whose text stays as it is. These are guesses, which `refit` tries in turn."""

import re
import textwrap
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from patchforge.cxx.anchors import literal, parse_anchor, tokens
from patchforge.cxx.declarations import Declaration, declarations
from patchforge.cxx.source import Source, Span, parse, shared_ends, split_lines, squeeze
from patchforge.patching.diffs import Hunk
from patchforge.patching.edits import Rendered
from patchforge.patching.manifest import Edit
from patchforge.patching.places import is_read_as_code
from patchforge.patching.tracing import changed_hunks

_REACHES = (1, 2, 3, 5, 8)  # In lines of code.
_NO_SCOPE = dict.fromkeys(("function", "parameters", "macro", "above", "below"))


def candidates(rendered: Rendered, base: str, patched: str) -> Iterator[Edit]:
    """`patched` is `base` with this edit's text and perhaps more. The smallest changes to the edit come first."""
    edit = rendered.edit
    source = parse(patched, is_read_as_code(edit, rendered.path))
    old, new = split_lines(base), split_lines(patched)
    if isinstance(edit.count, int) and edit.count > 1:
        yield from (replace(edit, count=count) for count in range(1, 2 * edit.count + 1))
    for hunk in changed_hunks(base, patched):
        start = sum(map(len, new[: hunk.new_start]))
        changed = Span(start, start + sum(map(len, new[hunk.new_start : hunk.new_end])))
        for span in _occurrences(rendered, source, changed):
            scoped = list(_scoped(edit, source, span))
            yield from scoped
            for item in scoped:
                if edit.action == "replace":
                    yield from _replacements(item, source, span, changed, _text(old, hunk))
                else:
                    yield from _insertions(item, source, span, _text(old, hunk))


def _text(old: list[str], hunk: Hunk) -> str:
    return "".join(old[hunk.old_start : hunk.old_end]).replace("\r\n", "\n")


def _occurrences(rendered: Rendered, source: Source, changed: Span) -> Iterator[Span]:
    """Where the text stands, at least partly within the changed lines."""
    if not (words := tokens(rendered.text.replace("$", " $ "))):
        yield from [changed] if rendered.edit.action != "replace" else []
        return
    room = 2 * len(rendered.text)
    pattern = re.compile(r"[\s\\]*".join(map(re.escape, words)))
    for found in pattern.finditer(source.text, max(changed.start - room, 0), changed.end + room):
        if found.start() < changed.end and changed.start < found.end():
            yield Span(*found.span())


@lru_cache(maxsize=4)
def _declarations(source: Source) -> list[Declaration]:
    return list(declarations(source))


def _scoped(edit: Edit, source: Source, span: Span) -> Iterator[Edit]:
    yield edit
    key = next((key for key in ("parameters", "above", "below") if getattr(edit, key)), "function")
    around = [item for item in _declarations(source) if item.span.start <= span.start < item.span.end]
    for name in (item.name for item in around if item.name and source.functions(item.name)):
        yield replace(edit, **_NO_SCOPE | {key: name})
        yield replace(edit, **_NO_SCOPE | {"function": name})
    if edit.find:
        yield replace(edit, **_NO_SCOPE)


def _replacements(edit: Edit, source: Source, span: Span, changed: Span, old: str) -> Iterator[Edit]:
    markings = [parse_anchor(edit.find or "").marked]
    head, tail = source.text[changed.start : span.start], source.text[span.end : changed.end].replace("\r\n", "\n")
    if changed.start <= span.start and span.end <= changed.end:  # Upstream may have changed the replaced tokens.
        lead, trail = shared_ends(old, f"{head}\0{tail}")
        markings.append(literal(old[lead : len(old) - trail].strip()))
    for reach in (0, *_REACHES):
        above = _code_above(source, source.line_start(span.start), reach)
        below = _code_below(source, source.line_end(span.end - 1), reach)
        before, after = (
            literal(re.sub(r"\s+", " ", source.code[a:b])) for a, b in ((above, span.start), (span.end, below))
        )
        for marked in markings:
            if f"{before}{marked}{after}".strip():
                yield replace(edit, find=f"{before}$[{marked}$]{after}".strip())


def _insertions(edit: Edit, source: Source, span: Span, old: str) -> Iterator[Edit]:
    start = source.text.rfind("\n", 0, span.start) + 1
    end = span.start if span.start == span.end else source.text.find("\n", span.end - 1) + 1 or len(source.text)
    removals = dict.fromkeys((edit.remove, old if edit.verbatim else textwrap.dedent(old), ""))
    yield from (replace(edit, remove=remove) for remove in removals)
    for reach in _REACHES:
        above = _anchor(source.code[_code_above(source, start, reach) : start])
        below = _anchor(source.code[end : _code_below(source, end, reach)])
        finds = {"insert-after": above, "insert-before": below}
        sides = [replace(edit, action=action, find=find) for action, find in finds.items() if find]
        for side in sorted(sides, key=lambda side: (not re.search(r"\w", side.find or ""), side.action != edit.action)):
            yield from (replace(side, remove=remove) for remove in removals)


def _code_above(source: Source, offset: int, lines: int) -> int:
    while lines and offset:
        start = source.line_start(offset - 1)
        lines, offset = lines - bool(squeeze(source.code[start:offset])), start
    return offset


def _code_below(source: Source, offset: int, lines: int) -> int:
    while lines and offset < len(source.code):
        end = source.line_end(offset)
        lines, offset = lines - bool(squeeze(source.code[offset:end])), end
    return offset


def _anchor(code: str) -> str:
    return literal(" ".join(code.split()))
