"""Logit traces: for each position of a text, the best tokens and their logits."""

import re
from dataclasses import dataclass

from patchforge.formats import tables
from patchforge.formats.text import Unreadable, clean_lines

_COLUMNS = 6


@dataclass(frozen=True)
class Position:
    line: int
    chunk: int
    position: int
    target: int
    top_ids: tuple[int, ...]
    top_logits: tuple[float, ...]
    # The loss sums over all tokens, so it also shows a NaN that is not among the best.
    loss_is_nan: bool = False


def read(text: str) -> list[Position]:
    positions = []
    for number, line in enumerate(clean_lines(text), 1):
        # Anything else is metadata, a header, or a log line.
        if found := re.match(r'\s*"?\d+(?:\.0+)?"?\s*([\t;,|])', line):
            positions.append(_position(tables.split(line.strip(), found[1]), number))
        elif re.fullmatch(r"\s*\d+\s*", line):
            raise Unreadable(number, "this row is cut short. Record the trace again.")
    if not positions:
        raise Unreadable(1, "no logit trace in it. Expected rows of chunk, pos, target, nll, top_ids and top_logits.")
    return positions


def _position(cells: list[str], line: int) -> Position:
    if len(cells) < _COLUMNS or not cells[_COLUMNS - 1].strip() or any(cells[_COLUMNS:]):
        raise Unreadable(line, f"expected {_COLUMNS} columns, found {len(cells)}. The row is cut short or damaged.")
    chunk, position, target = (int(tables.number(cell, line, "an index", whole=True)) for cell in cells[:3])
    ids = tuple(int(tables.number(item, line, "a token id")) for item in cells[4].split(","))
    try:
        logits = tuple(map(float, cells[5].split(",")))  # A broken kernel's NaN is a finding, not bad input.
    except ValueError as error:
        raise Unreadable(line, f"'{cells[5][:40]}' is not a list of logits. Record the trace again.") from error
    if len(ids) != len(logits) or len(ids) < 2:
        raise Unreadable(line, f"{len(ids)} ids and {len(logits)} logits; expected two or more of each, and as many.")
    return Position(line, chunk, position, target, ids, logits, "nan" in cells[3].lower())
