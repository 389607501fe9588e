"""Conflict markers. Real commits and patches hold some too, so a marker alone does not show a conflict."""

import re
from typing import NamedTuple

_MARKER = re.compile(r"^(?:(<{7}) .*|={7}\r?|(>{7}) (.*))$", re.MULTILINE)


class Conflict(NamedTuple):
    """The indices of its first and last line, and the name after its last marker."""

    first: int
    last: int
    label: str


def conflicts(text: str | None) -> list[Conflict]:
    return sorted(_read(text)[0]) if text and "\n>>>>>>> " in text else []


def unresolved(text: str | None, label: str) -> list[Conflict]:
    """Those that `rebase` marked for the patch of this name."""
    return [item for item in conflicts(text) if item.label.removesuffix(" (no such file)") == label]


def stray_marker(before: str | None, after: str | None) -> int | None:
    """The line number of a new marker that belongs to no whole conflict."""
    old, new = (_read(text or "")[1] for text in (before, after))
    return new[-1] + 1 if len(new) > len(old) else None


def _read(text: str) -> tuple[list[Conflict], list[int]]:
    """The conflicts, which may nest, and the indices of the markers outside them."""
    whole, strays, opened = [], [], list[int]()
    line = position = 0
    for marker in _MARKER.finditer(text):
        line, position = line + text.count("\n", position, marker.start()), marker.start()
        if marker[1]:
            opened.append(line)
        elif not opened:
            strays.append(line)
        elif marker[2]:
            whole.append(Conflict(opened.pop(), line, marker[3].strip()))
    return whole, sorted(strays + opened)
