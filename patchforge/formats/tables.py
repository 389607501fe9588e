"""Delimited tables, also after a trip through a spreadsheet."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from patchforge.formats.text import Unreadable

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 10_000
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([,. '\xa0\u202f])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")

csv.field_size_limit(1 << 20)  # Kernel names with all their template arguments.


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: list[str]

    def column(self, *candidates: str) -> int | None:
        return next((self.names.index(name) for name in candidates if name in self.names), None)


def key_of(name: str) -> str:
    """`Kernel Name`, `kernel_name` and `KERNEL-NAME` are one column."""
    return re.sub(r"[\s_-]+", "_", name.strip(" \t\"'\ufeff").lower())


def is_total(label: str) -> bool:
    """The label of a row that someone added below the data in a spreadsheet."""
    return key_of(label).rstrip(":") in ("total", "totals", "grand_total", "sum", "average", "mean")


def as_header(line: str, number: int, accepts: Callable[[list[str]], bool]) -> Header | None:
    for separator in _SEPARATORS:
        if separator in line and len(line) < 10_000:
            names = [key_of(cell) for cell in split(line, separator)]
            if accepts(names):
                return Header(number, separator, names)
    return None


def find_header(lines: Iterator[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """Consumes the log lines and titles above the header, and the header itself."""
    for number, line in zip(range(1, _MAX_LINES_ABOVE_HEADER), lines, strict=False):
        if header := as_header(line.rstrip("\r\n"), number, accepts):
            return header
    return None


def split(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def number(cell: object, line: int, column: str, *, whole: bool = False) -> float:
    """`whole` says that the column never has a fraction, which settles what `1,234` means."""
    text = str(cell).strip().lstrip("'").removeprefix("=").strip('"')
    if grouped := _GROUPED.fullmatch(text):
        mark = grouped[1]
        certain = whole or mark not in ",." or text.count(mark) > 1 or {",", "."} <= set(text)
        if certain:
            text = text.replace(mark, "")
        elif mark == ",":
            raise Unreadable(
                line,
                f"{column} is '{text}', where the comma may mark decimals or thousands. "
                "Save the file with a decimal point and no thousands separator.",
            )
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in text:
        raise Unreadable(line, f"{column} is '{str(cell)[:40]}', which is not a number. Correct that value.")
    return value
