"""Read and write the rows of a table in C++, each of which is one line in one function."""

import re
import string
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from patchforge.cxx.source import parse
from patchforge.tuning.schema import Cell

Row = Mapping[str, Cell]


def cell_of(text: str) -> Cell:
    return int(text) if text.isdecimal() else text


def rows_in(text: str, function: str, form: str) -> list[Row] | None:
    """None if the text does not define that function. `form` is a row with `{column}` for each cell."""
    found = _matches(text, function, form)
    return None if found is None else list(map(_row_of, found))


def with_rows(text: str, function: str, form: str, rows: Iterable[Row], key: Sequence[str]) -> str:
    """Each takes the place of the row with its key, or else goes below the last one that sorts before it."""
    for row in rows:
        old = {order_of(_row_of(it), key): it for it in reversed(_matches(text, function, form) or ())}
        order, line, source = order_of(row, key), form.format_map(row), parse(text)
        if same := old.get(order):
            text = text[: same.start()] + line + text[same.end() :]
            continue
        earlier = [it for it in old if it < order]
        beside = old[max(earlier) if earlier else min(old)].start()
        at = source.line_end(beside) if earlier else source.line_start(beside)
        text = text[:at] + source.indentation(beside) + line + source.newline(beside) + text[at:]
    return text


def order_of(row: Row, key: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{cell:09}" if isinstance(cell := row[column], int) else cell for column in key)


def _row_of(match: re.Match[str]) -> Row:
    return {column: cell_of(text) for column, text in match.groupdict().items()}


def _matches(text: str, function: str, form: str) -> list[re.Match[str]] | None:
    source = parse(text)
    if not (functions := source.functions(function)):
        return None
    return list(_pattern_of(form).finditer(source.code, *functions[0].body))


@cache
def _pattern_of(form: str) -> re.Pattern[str]:
    tokens: list[str] = []
    for literal, column, _, _ in string.Formatter().parse(form):
        tokens += map(re.escape, re.findall(r"\w+|\S", literal))
        tokens += [rf"(?P<{column}>\w+)"] if column else []
    return re.compile(r"\b" + r"\s*".join(tokens))
