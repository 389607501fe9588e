"""Conflict markers. Real commits and patches hold some too, so a marker alone does not show a conflict."""

import re
from typing import NamedTuple

_CONFLICT = re.compile(r"^<{7} .*?^={7}\r?\n.*?^>{7} ([^\r\n]*)", re.MULTILINE | re.DOTALL)
_MARKER = re.compile(r"^(?:<{7}|={7}|>{7})(?= |\r?$)", re.MULTILINE)


class Conflict(NamedTuple):
    """The indices of its first and last line, and the name after its last marker."""

    first: int
    last: int
    label: str


def conflicts(text: str | None) -> list[Conflict]:
    if not text or "\n>>>>>>> " not in text:
        return []
    found = _CONFLICT.finditer(text)
    return [Conflict(text.count("\n", 0, item.start()), text.count("\n", 0, item.end()), item[1]) for item in found]


def unresolved(text: str | None, label: str) -> list[Conflict]:
    """Those that `rebase` marked for the patch of this name."""
    return [item for item in conflicts(text) if item.label.removesuffix(" (no such file)") == label]


def stray_marker(before: str | None, after: str | None) -> int | None:
    """The line number of a new marker that belongs to no whole conflict."""
    old, new = ([it.string.count("\n", 0, it.start()) for it in _strays(text or "")] for text in (before, after))
    return new[-1] + 1 if len(new) > len(old) else None


def _strays(text: str) -> list[re.Match[str]]:
    return list(_MARKER.finditer(_CONFLICT.sub(lambda found: "\n" * found[0].count("\n"), text)))
