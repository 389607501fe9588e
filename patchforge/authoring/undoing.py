"""Judge one step of a refit: an edit taken out of the wanted `text`, on the way back to the tree's own `base`."""

from collections import Counter
from contextlib import suppress

from patchforge.cxx.anchors import tokens
from patchforge.cxx.source import shared_ends, squeeze
from patchforge.patching.edits import NotThere, Rendered
from patchforge.patching.recognise import is_telling
from patchforge.patching.tracing import changed_hunks, is_gone, is_whole, lines_of, trace_text
from patchforge.support.errors import DoesNotFit
from patchforge.workspace.trees import FileChange

_CONTEXT_CHARS = 200


def undone(
    item: Rendered, base: str | None, text: str | None, earlier: str | None
) -> tuple[Rendered, str | None] | None:
    """The edit and the text without it, if that is a step towards `base` from which the edit leads back exactly.

    With `earlier`, the text of the edits before it, it may also lie in lines that those wrote or changed.
    """
    try:
        without = item.unmake(text)
        if without == text or item.make(without) != text:
            return None
    except (NotThere, DoesNotFit):
        return None
    if without is None or text is None:
        return (item, without) if without == base else None
    if base is not None and _leads_back_plainly(base, text, without):
        return item, without
    spots = trace_text(FileChange(without, text), base)
    if base is not None and is_gone(spots):
        return item, without
    if earlier is None or is_whole(spots) or lines_between(base, without) > lines_between(base, text):
        return None
    saved = _tokens_between(base, text) - _tokens_between(base, without)
    is_nearer = item.edit.action == "replace" and saved == _tokens_between(without, text)
    return (item, without) if is_nearer or (earlier and squeeze(item.replaced) in squeeze(earlier)) else None


def _leads_back_plainly(base: str, text: str, without: str) -> bool:
    """The restored lines stand once in `base`, with their neighbours. That spares comparing whole files."""
    lead, trail = shared_ends(text, without)
    start = without.rfind("\n", 0, max(without.rfind("\n", 0, lead), 0)) + 1
    restored, edited = (side[start : len(side) - trail + _CONTEXT_CHARS] for side in (without, text))
    return base.count(restored) == 1 and edited not in base


def stands_apart(item: Rendered, base: str | None, text: str | None, without: str | None) -> bool:
    """Whether the edit fits the tree alone, and no other change lies at or beside its lines."""
    is_plain = base and text and without and _leads_back_plainly(base, text, without)
    others = () if is_plain else changed_hunks(without, base)
    if any(a <= end and start <= b for a, b, _, _ in others for start, end, _, _ in changed_hunks(without, text)):
        return False
    with suppress(DoesNotFit):
        return item.make(base) != base
    return False


def is_merged(item: Rendered, base: str | None, text: str | None) -> bool:
    """Whether the tree has the edit's text without the patch."""
    with suppress(NotThere):
        return item.unmake(base) != base
    counts = [squeeze(side or "").count(squeeze(item.text)) for side in (base, text)]
    return is_telling(item) and 0 < counts[0] >= counts[1]


def lines_between(one: str | None, other: str | None) -> int:
    return sum(hunk.old_end - hunk.old_start + hunk.new_end - hunk.new_start for hunk in changed_hunks(one, other))


def _tokens_between(one: str | None, other: str | None) -> int:
    old, new, total = lines_of(one), lines_of(other), 0
    for a, b, c, d in changed_hunks(one, other):
        removed, added = Counter(tokens("".join(old[a:b]))), Counter(tokens("".join(new[c:d])))
        total += (removed - added).total() + (added - removed).total()
    return total
