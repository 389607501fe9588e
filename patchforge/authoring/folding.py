"""Carry a hand edit of generated lines back into the template lines that they came from."""

import itertools
import re
from collections.abc import Iterator

from patchforge.authoring.quoting import as_template
from patchforge.cxx.source import shared_ends, split_lines
from patchforge.patching.diffs import Hunk
from patchforge.patching.tracing import Lines, changed_hunks, resembles


def folded(template: str, old: Lines, new: Lines, hunk: Hunk) -> Iterator[str]:
    """Versions of the template that may turn this hunk of the generated file from `old` into `new`."""
    lines = split_lines(template if template.endswith("\n") else template + "\n")
    removed, added = old[hunk.old_start : hunk.old_end], new[hunk.new_start : hunk.new_end]
    bare = [line.strip() for line in lines]

    def joined(start: int, end: int, texts: list[str]) -> str:
        text = "".join([*lines[:start], *texts, *lines[end:]])
        return text if template.endswith("\n") else text.removesuffix("\n")

    def is_at(at: int, wanted: list[str]) -> bool:
        if removed and added:  # New text in place of a placeholder would freeze it.
            return bare[at : at + len(wanted)] == wanted
        found = bare[at : at + len(wanted)]
        return len(found) == len(wanted) and all(map(_may_render, found, wanted))

    # An insertion is placed by the line above it or else below, and anything else by the lines that it removes.
    marks = [(hunk.old_start, hunk.old_end, 0, 0)] if removed else []
    marks = marks or [(hunk.old_start - 1, hunk.old_start, 1, 0), (hunk.old_start, hunk.old_start + 1, 0, 1)]
    for start, end, above, below in marks:
        wanted = [as_template(line).strip() for line in old[max(start, 0) : end]]
        for at in (at for at in range(len(lines)) if wanted and is_at(at, wanted)):
            there, here = _indentation(old[start]), _indentation(lines[at])
            kept = sum(shared_ends(there, here))
            extra, missing = there[: len(there) - kept], here[: len(here) - kept]
            texts = [missing + as_template(line.removeprefix(extra)) if line.strip() else line for line in added]
            yield joined(at + above, at + len(wanted) - below, texts)
    for line, edited in itertools.product(removed, added):  # A line may have a placeholder beside the edited words.
        if resembles(line, [edited]):
            yield from _with_words_changed(template, line, edited)


def borders_on_a_block(template: str, edited: str) -> bool:
    """Whether added lines stand beside a `{% %}` tag. The generated file does not show which side they belong on."""
    lines = split_lines(template)
    grown = (
        hunk
        for hunk in changed_hunks(template, edited)
        if hunk.new_end - hunk.new_start > hunk.old_end - hunk.old_start
    )
    return any("{%" in "".join(lines[max(hunk.old_start - 1, 0) : hunk.old_end + 1]) for hunk in grown)


def _may_render(template_line: str, line: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, re.split(r"\{\{.*?\}\}", template_line))), line))


def _with_words_changed(template: str, old: str, new: str) -> Iterator[str]:
    lead, trail = shared_ends(old, new)
    for left, right in ((8, 8), (8, 0), (0, 8), (1, 1), (1, 0), (0, 1)):
        start, rest = max(lead - left, 0), max(trail - right, 1)
        before, after = old[start : len(old) - rest], new[start : len(new) - rest]
        if before and template.count(before) == 1:
            yield template.replace(before, as_template(after))


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]
