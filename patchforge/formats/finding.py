"""Find the tools' records among a text's other lines: rows of tables, JSON objects, SQL and lines of a known form."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from patchforge.formats import tables
from patchforge.formats.records import BenchRow
from patchforge.formats.text import Unreadable, speaker_of

_RULE = re.compile(r"[\s|:]*-[\s|:-]*")
# After a box's border or llama-bench's closing line, bars are no longer the table's.
_END_OF_A_TABLE = re.compile(r"\s*(?:\+[-=+]{3,}|build: )")
_JSON_OPENING = re.compile(r'(?:^[ \t]*+\[?|,)[ \t]*(\{)(?=\s*(?:"|\Z))', re.MULTILINE)
_JSON_HEAD_CHARS = 4000
_MOST_HEADER_LINES = 4


@dataclass(frozen=True)
class Record:
    tool: "Tool"
    line: int
    # By column, each named as `tables.key_of` spells it.
    cells: dict[str, Any]
    # In a table: each column's heading as it stands there, and the cells of the row above.
    headings: Mapping[str, str] = field(default_factory=dict)
    above: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tool:
    """One form of one program's figures."""

    name: str
    # What its columns mean.
    figures: Callable[[Record], Iterable[BenchRow]]
    # Patterns for the columns that mark it. The first is one that other programs' JSON hardly has.
    columns: tuple[str, ...] = ()
    # Or patterns for lines, whose named groups are the columns. The first starts a record, and the others add to it.
    lines: tuple[str, ...] = ()
    # Whether its output says what it ran on well enough that a repeated test is another round of the same.
    has_rounds: bool = False

    def has(self, names: Collection[str]) -> bool:
        return bool(self.columns) and all(any(re.fullmatch(it, name) for name in names) for it in self.columns)


class Finder:
    """`found` has each record with its figures, in the order of the text."""

    def __init__(self, lines: Sequence[str], tools: Sequence[Tool]) -> None:
        self._lines, self._tools = lines, tools
        self._tool_by_names: dict[tuple[str, ...], Tool | None] = {}
        self.header_lines: list[int] = []
        found = [(it, list(it.tool.figures(it))) for it in (*self._in_json(), *self._in_lines())]
        self.found = sorted([*found, *self._in_tables()], key=lambda pair: pair[0].line)

    def _tool_with(self, names: Iterable[str]) -> Tool | None:
        if (key := tuple(names)) not in self._tool_by_names:
            self._tool_by_names[key] = next((tool for tool in self._tools if tool.has(key)), None)
        return self._tool_by_names[key]

    def _in_lines(self) -> Iterator[Record]:
        """A record may still grow after it is given."""
        for tool in (tool for tool in self._tools if tool.lines):
            first, *others = map(re.compile, tool.lines)
            latest: dict[str, dict[str, Any]] = {}
            for number, line in enumerate(self._lines, 1):
                if found := first.search(line, 0, 1000):
                    latest[speaker_of(line)] = found.groupdict()
                    yield Record(tool, number, latest[speaker_of(line)])
                elif latest and (more := next(filter(None, (it.search(line, 0, 1000) for it in others)), None)):
                    cells = latest.get(speaker_of(line), {})
                    cells.update(more.groupdict() | cells)

    def _in_json(self) -> Iterator[Record]:
        """Objects are read one by one, so that log lines may stand between them, in an array or not."""
        # C prints the speed of no tokens so.
        decoder, text = json.JSONDecoder(), re.sub(r'(?<=": )-?(?:nan|inf)\b', "NaN", "\n".join(self._lines))
        marks = (tool.columns[0].replace("_", "[ _-]") for tool in self._tools if tool.columns)
        marked = re.compile(f'"(?:{"|".join(marks)}|build.commit)"\\s*:', re.IGNORECASE)
        position, line, end_of_the_last = 0, 1, 0
        while opening := _JSON_OPENING.search(text, position):
            start = opening.start(1)
            line, position = line + text.count("\n", position, start), start
            is_the_last = not _JSON_OPENING.search(text, start + 1)
            if not marked.search(text, start, start + _JSON_HEAD_CHARS) and not (end_of_the_last and is_the_last):
                position += 1
                continue
            try:
                fields, end = decoder.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                is_cut = is_the_last and "}" not in text[getattr(error, "pos", start) :]
                why = f"this JSON is damaged ({getattr(error, 'msg', 'too deep or too long')}). Copy the file again."
                raise Unreadable(getattr(error, "lineno", line), tables.CUT_SHORT if is_cut else why) from error
            fields = {tables.key_of(name): value for name, value in fields.items()}
            if tool := self._tool_with(fields):
                yield Record(tool, line, fields)
                line, position, end_of_the_last = line + text.count("\n", start, end), end, end
            else:  # Records may lie inside it.
                position += 1
        if end_of_the_last and re.search(r"(?m)^[ \t]*\[\s*\{", text) and "]" not in text[end_of_the_last:]:
            raise Unreadable(
                line, "the JSON array is never closed, so the file is cut short. Add `]` to keep its rows."
            )

    def _in_tables(self) -> Iterator[tuple[Record, list[BenchRow]]]:
        """A table goes on past log lines. Another table, which is no result, is passed over."""
        lines = [(number, line) for number, line in enumerate(self._lines, 1) if line.strip()]
        table: _Table | None = None
        for at, (number, line) in enumerate(lines):
            if inserted := tables.sql_row(line, number):
                if tool := self._tool_with(inserted):
                    yield (record := Record(tool, number, inserted)), list(tool.figures(record))
                continue
            below = [it for _, it in lines[at + 1 : at + 1 + _MOST_HEADER_LINES]]
            if header := self._header(line, number, below):
                table = header
                self.header_lines.append(number)
            elif table and _END_OF_A_TABLE.match(line):
                table.is_interrupted = True
            elif table and (found := table.row(line, number, below)):
                yield found

    def _header(self, line: str, number: int, below: Sequence[str]) -> "_Table | None":
        bare = line.strip(" ") if "|" in line else line
        is_underlined = bool(below and "|" not in below[0] and _RULE.fullmatch(below[0]))
        header = tables.as_header(bare, number, lambda names: bool(self._tool_with(names)), by_spaces=is_underlined)
        if not header or not (tool := self._tool_with(header.names)):
            return None
        headings = [
            (it, heading) for it, heading in zip(header.names, tables.split(bare, header.separator), strict=True)
        ]
        if twice := [heading for at, (it, heading) in enumerate(headings) if "t/s" in it and it in header.names[:at]]:
            advice = f"Name each after its build, as in `{twice[0].strip()} old` and `{twice[0].strip()} new`"
            raise Unreadable(number, f"two columns of speeds have one heading. {advice}.")
        return _Table(tool, header, {it: heading.strip() for it, heading in headings})


@dataclass
class _Table:
    tool: Tool
    header: tables.Header
    headings: Mapping[str, str]
    above: Mapping[str, Any] = field(default_factory=dict)
    # Since its last row: whether something else with bars has begun, and the columns of that, if it is a table.
    is_interrupted: bool = False
    other_names: Sequence[str] = ()

    def row(self, line: str, number: int, below: Sequence[str]) -> tuple[Record, list[BenchRow]] | None:
        if self._is_of_the_other_table(line):
            return None
        try:
            if not (cells := tables.cells_of(self.header, line, number)):
                self._notice_a_header(line, below)
                return None
            figures = list(self.tool.figures(record := Record(self.tool, number, cells, self.headings, self.above)))
        except Unreadable:
            could_be_a_row = not self.is_interrupted or self._has_its_width(line) or "±" in line
            if self._notice_a_header(line, below) or not could_be_a_row:
                return None
            raise
        self.above, self.is_interrupted, self.other_names = cells, False, ()
        return record, figures

    def _has_its_width(self, line: str) -> bool:
        return len(tables.split(line.strip(" "), self.header.separator)) == len(self.header.names)

    def _is_of_the_other_table(self, line: str) -> bool:
        """A backend may list its devices between the header and the first row, in as many columns."""
        if not self.other_names or len(tables.split(line.strip(), "|")) != len(self.other_names):
            return False
        is_a_listing = not self.above and not any(set(self.other_names) & set(self.header.names))
        return not (is_a_listing and self._has_its_width(line) and "±" in line)

    def _notice_a_header(self, line: str, below: Sequence[str]) -> bool:
        """Only one whose first cell is empty may have further lines above its rule."""
        if "|" not in line or _RULE.fullmatch(line):
            return False
        names = [tables.key_of(cell) for cell in tables.split(line.strip(), "|")]
        rule = next((it for it in below[: 1 if any(names[:2]) else None] if _RULE.fullmatch(it)), "")
        if "|" in rule:
            self.is_interrupted, self.other_names = True, names
        return "|" in rule
