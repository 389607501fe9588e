"""llama-bench's Markdown, CSV, JSON, JSONL and SQL, with whatever columns and log lines they have."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from patchforge.formats import tables
from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import Unreadable, clean_lines, last_trouble

_RESULT_FIELDS = {"avg_ns", "stddev_ns", "avg_ts", "stddev_ts", "samples_ns", "samples_ts", "test_time"}
_SQL_INSERT = re.compile(r"\s*INSERT INTO \w+ \((.*?)\) VALUES \((.*)", re.IGNORECASE)
_SQL_VALUE = re.compile(r"'(.*?)'(?:, ?(?=')|\);\s*$)")
_TEST_NAME = re.compile(r"(?:pp|tg)\d+(?:\+tg\d+)?(?: @ d\d+)?")
# Consoles turn ± into the letters or box parts that their code page has for its bytes, or into question marks.
_PLUS_MINUS = re.compile(r"[^\W\x00-\x7f]?±|┬▒|\ufffd+|\+/-|(?<= )(?:[^\W\x00-\x7f]|[─-▟?]){1,2}(?= )")
_CUT_SHORT = "the file is cut short here. Copy it again, or delete this line to keep the rows above it."


def read(text: str) -> BenchLog:
    lines = clean_lines(text)
    rows = [*_json_rows(lines), *_table_rows(lines)]
    trouble = last_trouble(lines)
    if not rows:
        if trouble:
            raise Unreadable(
                trouble[0], f"llama-bench wrote no result, after: {trouble[1]}. Fix that and run it again."
            )
        raise Unreadable(1, "there is no llama-bench result in it. Expected its Markdown, CSV, JSON, JSONL or SQL.")
    facts = {}
    for name, pattern in (("build", r"^build: (\w+)"), ("architecture", r"Device \d+: .*?\b(gfx\w+)")):
        if found := re.search(pattern, "\n".join(lines), re.MULTILINE):
            facts[name] = found[1]
    if found := re.search(r"(?:Device \d+: |ggml_vulkan: \d+ = )([^,|\n]+)", "\n".join(lines)):
        facts["device"] = found[1].strip()
    first = rows[0].fields
    facts = {"build": str(first.get("build_commit") or ""), "device": str(first.get("gpu_info") or "")} | facts
    warnings = (f"line {trouble[0]} reports: {trouble[1]}",) if trouble else ()
    return BenchLog(_with_variants(rows), {name: value for name, value in facts.items() if value}, warnings)


def _json_rows(lines: list[str]) -> Iterator[BenchRow]:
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
            raise Unreadable(at, _CUT_SHORT if is_cut else damaged) from error
        fields = {tables.key_of(name): value for name, value in fields.items()}
        if "avg_ts" in fields:
            yield _row(fields, line)
        line, position = line + text.count("\n", start, end), end
    if position and re.search(r"^\s*\[\s*\{", text, re.MULTILINE) and "]" not in text[position:]:
        raise Unreadable(line, "the JSON array is never closed, so the file is cut short. Add `]` to keep its rows.")


def _is_header(names: list[str]) -> bool:
    return {"avg_ts", "n_prompt", "n_gen"} <= set(names) or {"test", "t/s"} <= set(names)


def _table_rows(lines: list[str]) -> Iterator[BenchRow]:
    header = None
    for number, line in enumerate(lines, 1):
        if insert := _SQL_INSERT.match(line):
            names, values = (
                [tables.key_of(name) for name in insert[1].split(",")],
                _SQL_VALUE.findall(insert[2]),
            )
            if len(names) != len(values):
                raise Unreadable(number, _CUT_SHORT)
            yield _row(dict(zip(names, values, strict=True)), number)
        elif line.lstrip().upper().startswith("INSERT INTO"):
            raise Unreadable(number, _CUT_SHORT)
        elif found := tables.as_header(line.strip(" ") if "|" in line else line, number, _is_header):
            header = found
        elif header and (fields := _cells(header, line, number)):
            yield _row(fields, number)


def _cells(header: tables.Header, line: str, number: int) -> dict[str, str] | None:
    """None for a line that is not a row: a log line, a rule or a blank."""
    is_markdown = header.separator == "|" and header.names[0] == ""
    cells = line.strip().split("|") if is_markdown else tables.split(line, header.separator)
    cells = [cell.strip() for cell in cells]
    if not re.search(r"[^\s|:,;\"-]", line) or (is_markdown and cells[0]) or any(map(tables.is_total, cells[:2])):
        return None
    needed = len(header.names) if is_markdown else max(i for i, name in enumerate(header.names) if name) + 1
    if len(cells) < needed or (not is_markdown and line.count('"') % 2):
        if is_markdown or line.startswith('"') or len(cells) > len(header.names) // 2:
            raise Unreadable(number, _CUT_SHORT)
        return None
    if any(cells[len(header.names) :]):
        raise Unreadable(number, "this row has more cells than the header. Quote values that hold the separator.")
    return {name: cell for name, cell in zip(header.names, cells, strict=False) if name}


def _row(fields: Mapping[str, Any], line: int) -> BenchRow:
    if "t/s" in fields:
        mean, _, stddev = _PLUS_MINUS.sub("±", str(fields["t/s"])).partition("±")
        test = re.sub(r"(?<=pp|tg) ", "", " ".join(str(fields["test"]).lower().split()))
        if not _TEST_NAME.fullmatch(test):
            raise Unreadable(line, f"'{test[:40]}' is not a llama-bench test such as pp512. Correct that cell.")
    else:
        mean, stddev, test = fields["avg_ts"], fields.get("stddev_ts", 0), _test_name(fields, line)
    speed = tables.number(mean, line, "the speed")
    if speed <= 0:
        raise Unreadable(line, f"the speed is {speed}, so this test did not run. Delete the row.")
    samples = fields.get("samples_ts")
    return BenchRow(
        model=str(fields.get("model_type") or fields.get("model") or fields.get("model_filename") or "unnamed"),
        test=test,
        mean=speed,
        stddev=tables.number(stddev or 0, line, "the deviation"),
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


def _with_variants(rows: list[BenchRow]) -> tuple[BenchRow, ...]:
    """Rows of one model and test are told apart by the settings in which they differ."""
    groups: dict[tuple[str, str], list[BenchRow]] = defaultdict(list)
    for row in rows:
        groups[row.model, row.test].append(row)
    varying = {
        key: [
            name
            for name in group[0].fields
            if name not in _RESULT_FIELDS and len({str(row.fields.get(name)) for row in group}) > 1
        ]
        for key, group in groups.items()
    }
    return tuple(
        msgspec.structs.replace(
            row, variant=" ".join(f"{name}={row.fields.get(name)}" for name in varying[row.model, row.test])
        )
        for row in rows
    )
