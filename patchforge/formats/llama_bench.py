"""llama-bench's Markdown, CSV, JSON, JSONL and SQL, and the table of compare-llama-bench.py."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from patchforge.formats import tables
from patchforge.formats.bench_origins import Surroundings, has_banner
from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import NoResult, Unreadable, clean_lines, last_trouble
from patchforge.results.bench_settings import FIGURES, UNSTATED

_TEST_NAME = re.compile(r"(?:pp|tg)\d+(?:\+tg\d+)?(?: @ d\d+)?")
# Consoles turn ± into the letters or box parts that their code page has for its bytes, or into question marks.
_PLUS_MINUS = re.compile(r"[^\W\x00-\x7f]?±|┬▒|\ufffd+|\+/-|(?<= )(?:[^\W\x00-\x7f]|[─-▟?]){1,2}(?= )")
_SPEED_COLUMN = re.compile(r"t/s(?:_.+)?|.+_t/s")
_OF_THE_PROGRAM = re.compile(
    r"^(?:ggml|llama)_\w+: |/ggml[\w-]*\.\w+:\d+: (?!\d|error|warning)|^main: |HSA_|ROCm error|CUDA error|^radv|vk::",
    re.MULTILINE,
)
_OF_ITS_RESULTS = re.compile(r"avg.?ts|t/s|build.?commit", re.IGNORECASE)
_OF_A_DOCUMENT = re.compile(r"\A\s*#+ \w|^```", re.MULTILINE)
# What stands before each line in a quotation, a job's log and journalctl.
_LINE_PREFIX = re.compile(
    r"^(?:> ?)+|^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?\]? "
    r"|^[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ \S+\[\d+\]: ?"
)
# docker compose's looks like a table's first cell, unless a table or JSON begins after it.
_CONTAINER_PREFIX = re.compile(r"[\w.-]{1,80}[-_]\d+ +\|(?= [|{\[])")

# A row's line, and its cells by column.
_Record = tuple[int, dict[str, Any]]


def recognises(text: str) -> bool:
    """A run that died before its first result still has the program's own lines."""
    return bool(_OF_ITS_RESULTS.search(text) or _OF_THE_PROGRAM.search(text)) or has_banner(text)


def read(text: str) -> BenchLog:
    lines = [_LINE_PREFIX.sub("", line) for line in clean_lines(text)]
    if container := next(filter(None, map(_CONTAINER_PREFIX.match, lines)), None):
        lines = [line.removeprefix(f"{container[0]} ").removeprefix(container[0]) for line in lines]
    header_lines: list[int] = []
    records = sorted([*_json_records(lines), *_table_records(lines, header_lines)], key=lambda record: record[0])
    trouble = last_trouble(lines)
    if not records:
        raise _no_result(lines, trouble, bool(header_lines))
    around = Surroundings(lines, header_lines, {line for line, _ in records})
    rows = [
        replace(
            _row(fields, line),
            origin=around.origin(line, fields),
            process=around.process(line),
            crash=around.crash(line),
            environment=around.environment(line),
        )
        for line, fields in records
    ]
    return replace(BenchLog.of(with_variants(rows), trouble), failed_runs=around.failed_runs)


def _no_result(lines: list[str], trouble: tuple[int, str] | None, has_header: bool) -> NoResult:
    text = "\n".join(lines)
    if trouble:
        is_a_run = has_header or has_banner(text) or (_OF_THE_PROGRAM.search(text) and not _OF_A_DOCUMENT.search(text))
        cause = f"llama-bench wrote no result, after: {trouble[1]}. Fix that and run it again."
        return NoResult(trouble[0], cause, trouble[1] if is_a_run else "")
    if has_header or has_banner(text):
        cause = "there is no llama-bench result in it, only the start of a run. Check that its output went here too."
        return NoResult(1, cause, NoResult.UNEXPLAINED)
    return NoResult(1, "there is no llama-bench result in it. Expected its Markdown, CSV, JSON, JSONL or SQL.")


def _json_records(lines: list[str]) -> Iterator[_Record]:
    """Objects are read one by one, so that log lines may stand between them, in an array or not."""
    decoder, text = json.JSONDecoder(), "\n".join(lines)
    position, line = 0, 1
    opening = re.compile(r'(?:^[ \t]*\[?|,)[ \t]*(\{)(?=\s*(?:"|\Z))', re.MULTILINE)
    while found := opening.search(text, position):
        start = found.start(1)
        line += text.count("\n", position, start)
        try:
            fields, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            at = getattr(error, "lineno", line)
            is_cut = not opening.search(text, start + 1) and "}" not in text[getattr(error, "pos", start) :]
            damaged = f"this JSON is damaged ({getattr(error, 'msg', 'too deep or too long')}). Copy the file again."
            raise Unreadable(at, tables.CUT_SHORT if is_cut else damaged) from error
        fields = {tables.key_of(name): value for name, value in fields.items()}
        if "avg_ts" in fields:
            yield line, fields
        line, position = line + text.count("\n", start, end), end
    if position and re.search(r"^\s*\[\s*\{", text, re.MULTILINE) and "]" not in text[position:]:
        raise Unreadable(line, "the JSON array is never closed, so the file is cut short. Add `]` to keep its rows.")


def _is_header(names: list[str]) -> bool:
    has_speeds = "test" in names and any(map(_SPEED_COLUMN.fullmatch, names))
    return has_speeds or {"avg_ts", "n_prompt", "n_gen"} <= set(names)


def _table_records(lines: list[str], header_lines: list[int]) -> Iterator[_Record]:
    header, builds = None, {}
    for number, line in enumerate(lines, 1):
        bare = line.strip(" ") if "|" in line else line
        if inserted := tables.sql_row(line, number):
            if "avg_ts" in inserted:
                yield number, inserted
        elif found := tables.as_header(bare, number, _is_header):
            header, builds = found, _builds_by_column(found, bare)
            header_lines.append(number)
        elif header and (fields := tables.cells_of(header, line, number)):
            if not builds:
                yield number, fields
            shared = {name: cell for name, cell in fields.items() if name not in (*builds, "speedup")}
            for column, build in builds.items():
                yield number, shared | {"t/s": fields[column]} | ({"build_commit": build} if build else {})


def _builds_by_column(header: tables.Header, line: str) -> dict[str, str]:
    """A table that sets builds side by side names each in its heading, as in `t/s master`."""
    headings = zip(header.names, tables.split(line, header.separator), strict=True)
    columns = [(name, heading) for name, heading in headings if _SPEED_COLUMN.fullmatch(name)]
    if len(dict(columns)) < len(columns):
        cause = "two columns of speeds have one heading. Name each after its build, as in `t/s old` and `t/s new`."
        raise Unreadable(header.line, cause)
    if "test" not in header.names or [name for name, _ in columns] == ["t/s"]:
        return {}
    return {name: re.sub("(?i)t/s", "", heading).strip(" ()") for name, heading in columns}


def _row(fields: Mapping[str, Any], line: int) -> BenchRow:
    if "t/s" in fields:
        mean, _, stddev = _PLUS_MINUS.sub("±", str(fields["t/s"])).partition("±")
        test = re.sub(r"(?<=pp|tg) ", "", " ".join(str(fields["test"]).lower().replace("@", " @ ").split()))
        if not _TEST_NAME.fullmatch(test):
            raise Unreadable(line, f"'{test[:40]}' is not a llama-bench test such as pp512. Correct that cell.")
    else:
        mean, stddev, test = fields["avg_ts"], fields.get("stddev_ts", 0), _test_name(fields, line)
    speed = tables.measurement(mean, line, "the speed")
    if not speed:
        raise Unreadable(line, f"the speed is {speed}, so this test did not run. Delete the row.")
    samples = fields.get("samples_ts")
    return BenchRow(
        model=str(fields.get("model_type") or fields.get("model") or fields.get("model_filename") or "unnamed"),
        test=test,
        mean=speed,
        stddev=tables.measurement(stddev or 0, line, "the deviation"),
        samples=tuple(tables.number(item, line, "a sample") for item in samples) if isinstance(samples, list) else (),
        fields={name: value for name, value in fields.items() if name not in ("t/s", "test")},
    )


def _test_name(fields: Mapping[str, Any], line: int) -> str:
    prompt, generated, depth = (
        int(tables.number(fields.get(name) or 0, line, name, whole=True)) for name in ("n_prompt", "n_gen", "n_depth")
    )
    if not prompt and not generated:
        raise Unreadable(line, "the row has neither n_prompt nor n_gen, so it names no test. Delete it.")
    name = "+".join(f"{kind}{count}" for kind, count in (("pp", prompt), ("tg", generated)) if count)
    return f"{name} @ d{depth}" if depth else name


def with_variants(rows: Sequence[BenchRow]) -> tuple[BenchRow, ...]:
    """Rows of one model and test are told apart by the settings in which they differ."""
    groups: dict[tuple[str, str], list[BenchRow]] = defaultdict(list)
    for row in rows:
        groups[row.model, row.test].append(row)
    varying = {
        key: [
            name
            for name in dict.fromkeys(name for row in group for name in row.fields)
            if name not in FIGURES and len({str(row.fields.get(name)) for row in group}) > 1
        ]
        for key, group in groups.items()
    }
    return tuple(
        replace(row, variant=" ".join(f"{it}={row.fields.get(it, UNSTATED)}" for it in varying[row.model, row.test]))
        for row in rows
    )
