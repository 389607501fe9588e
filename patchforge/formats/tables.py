"""Delimited tables, also after a trip through a spreadsheet."""

import csv
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from patchforge.formats.text import Unreadable

_SEPARATORS, _SPACES = ",;\t|", "  "
_MAX_LINES_ABOVE_HEADER = 10_000
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([,. '\xa0\u202f])\d{3})(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_BOLD = re.compile(r"\*\*([^*]+)\*\*")
_SQL_INSERT = re.compile(r"\s*INSERT INTO \w+ \((.*?)\) VALUES \((.*)", re.IGNORECASE)
_SQL_VALUE = re.compile(r"'(.*?)'(?:, ?(?=')|\);\s*$)")
CUT_SHORT = "the file is cut short here. Copy it again, or delete this line to keep the rows above it."
# No speed in tokens a second, and no time in microseconds, lies outside this.
_SMALLEST, _LARGEST = 1e-6, 1e12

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


def as_header(
    line: str, number: int, accepts: Callable[[list[str]], bool], *, by_spaces: bool = False
) -> Header | None:
    for separator in (*_SEPARATORS, *[_SPACES] * by_spaces):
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
    if separator == _SPACES:
        return re.split(r" {2,}", line.strip())
    try:
        return next(csv.reader([line.replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]


def sql_row(line: str, number: int) -> dict[str, str] | None:
    if not line.lstrip().upper().startswith("INSERT INTO"):
        return None
    insert = _SQL_INSERT.match(line)
    if not insert or len(names := insert[1].split(",")) != len(values := _SQL_VALUE.findall(insert[2])):
        raise Unreadable(number, CUT_SHORT)
    return dict(zip(map(key_of, names), values, strict=True))


def cells_of(header: Header, line: str, number: int) -> dict[str, str] | None:
    """None for a line that is not a row: a log line, a rule or a blank."""
    is_markdown = header.separator == "|" and header.names[0] == ""
    cells = _markdown_cells(header, line) if is_markdown else split(line, header.separator)
    cells = [cell.strip() for cell in cells]
    if not re.search(r"[^\s|:,;\"-]", line) or (is_markdown and cells[0]) or any(map(is_total, cells[:2])):
        return None
    if header.separator == _SPACES and len(cells) != len(header.names):
        return None
    needed = len(header.names) if is_markdown else max(i for i, name in enumerate(header.names) if name) + 1
    if len(cells) < needed or (not is_markdown and line.count('"') % 2):
        if is_markdown or line.startswith('"') or len(cells) > len(header.names) // 2:
            raise Unreadable(number, CUT_SHORT)
        return None
    if any(cells[len(header.names) :]):
        raise Unreadable(number, "this row has more cells than the header. Quote values that hold the separator.")
    # Such as `<-- master`, after a row's last bar.
    remark = {"remark": cells[-1].strip("<-=> ")} if is_markdown and cells[-1] and not header.names[-1] else {}
    return {name: cell for name, cell in zip(header.names, cells, strict=False) if name} | remark


def _markdown_cells(header: Header, line: str) -> list[str]:
    """llama-bench does not escape the bars in the regular expression of its column `ot`."""
    cells = [_BOLD.sub(r"\1", cell.replace("\\|", "|")) for cell in re.split(r"(?<!\\)\|", line.strip())]
    at, surplus = header.column("ot", "tensor_overrides"), len(cells) - len(header.names)
    if at is not None and surplus > 0:
        cells[at : at + surplus + 1] = ["|".join(cells[at : at + surplus + 1])]
    return cells


def measurement(cell: object, line: int, column: str) -> float:
    """Zero, or a number of a size that a benchmark can give."""
    value = number(cell, line, column)
    if value and not _SMALLEST <= value <= _LARGEST:
        raise Unreadable(line, f"{column} is {value:g}, which no benchmark gives. Correct or delete that row.")
    return value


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
