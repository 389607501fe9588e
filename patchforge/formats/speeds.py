"""The speeds in a log or a post, whichever of the known benchmarks gave them."""

import re

from msgspec.structs import replace

from patchforge.formats.apart import kept_apart
from patchforge.formats.bench_origins import Surroundings, has_banner
from patchforge.formats.finding import Finder, Record
from patchforge.formats.records import BenchLog, BenchRow, LogSource
from patchforge.formats.speed_tools import TOOLS
from patchforge.formats.text import ABORT, NoResult, clean_lines, is_fatal, last_trouble

_OF_THE_PROGRAM = re.compile(
    r"^(?:ggml|llama)_\w+: |^main: |"
    rf"^{ABORT.pattern}|^ROCm error|^CUDA error.*\s+current device|"
    r"^radv|^terminate .*vk::|^ *what\(\): +vk::|HSA_STATUS_ERROR|^usage: \S*llama-(?:batched-)?bench|"
    r"llama-(?:batched-)?bench(?:\.exe)?: (?:error|symbol lookup|No such|command not|cannot execute|/)",
    re.MULTILINE,
)
_NAMES_A_BENCHMARK = re.compile(r"\bllama-(?:\w+-)?bench\b")
_DID_NOT_START = re.compile(r"bench(?:\.exe)?: (?:No such|command not|cannot execute|/.*not found)")
_OF_A_DOCUMENT = re.compile(
    r"\A\s*#+ \w|\A#!|^```|:\d+:\d+: (?:fatal )?error|^CMake Error|^ninja: |^Traceback ", re.MULTILINE
)
_OF_ANOTHER_PROGRAM = re.compile(
    r"\b(?:srv|slot) +\w+: |server is listening|^sampler |^perplexity: |\bllama-(?![\w-]*bench)[a-z-]+(?:\.exe)? +-",
    re.MULTILINE,
)
# What stands before each line in a quotation, a job's log and journalctl.
_LINE_PREFIX = re.compile(
    r"^(?:> ?)+|^\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d(?:[.,]\d+)?Z?\]? "
    r"|^[A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \S+ \S+\[\d+\]: ?"
)
# docker compose's looks like a table's first cell, unless a table or JSON begins after it.
_CONTAINER_PREFIX = re.compile(r"[\w.-]{1,80}[-_]\d+ +\|(?= [|{\[])")
_AROUND_GENERATED_TEXT = "=" * 10


class NotRecognised(NoResult):
    """The text has no mark of any of the benchmarks."""


def read(text: str) -> BenchLog:
    lines = _own_lines(text)
    finder = Finder(lines, TOOLS)
    if not (found := [(record, figure) for record, figures in finder.found for figure in figures]):
        raise _no_result(lines, bool(finder.header_lines))
    found = _once_each(found)
    row_lines = {record.line for record, _ in found}
    around = Surroundings(lines, finder.header_lines, row_lines)
    placed = [_placed(record, figure, around) for record, figure in found]
    rows = kept_apart(placed, lines, lambda at: _run_of(found[at][0], placed[at]))
    # What the program went on from was no failure.
    last = max(row_lines)
    trouble = last_trouble([line if at > last or is_fatal(line) else "" for at, line in enumerate(lines, 1)])
    programs = ", ".join(dict.fromkeys(record.tool.name for record, _ in found))
    return replace(BenchLog.of(rows, trouble), failed_runs=around.failed_runs, programs=programs)


def _own_lines(text: str) -> list[str]:
    """Without what was put before each, and without the text that mlx_lm.generate made up."""
    lines = [_LINE_PREFIX.sub("", line) for line in clean_lines(text)]
    if container := next(filter(None, map(_CONTAINER_PREFIX.match, lines)), None):
        lines = [line.removeprefix(f"{container[0]} ").removeprefix(container[0]) for line in lines]
    # A command that goes on over several lines is read at its first.
    for at in reversed(range(len(lines) - 1)):
        if lines[at].endswith(" \\") and lines[at + 1].lstrip().startswith("-"):
            lines[at : at + 2] = lines[at][:-1] + lines[at + 1].strip()[:1000], ""
    rules = list[int]()
    for at, line in enumerate(lines):
        if line.strip() == _AROUND_GENERATED_TEXT:
            rules.append(at)
        elif rules and "tokens-per-sec" in line and not "".join(lines[rules[-1] + 1 : at]).strip():
            start, rules = rules[-2:][0], []
            lines[start:at] = [""] * (at - start)
    return lines


def _once_each(found: list[tuple[Record, BenchRow]]) -> list[tuple[Record, BenchRow]]:
    """With `-oe md`, llama-bench prints each figure in a table too."""
    exact = {(it.model, it.test, f"{it.mean:.2f}") for record, it in found if "avg_ts" in record.cells}
    return [
        (record, it)
        for record, it in found
        if "avg_ts" in record.cells or (it.model, it.test, f"{it.mean:.2f}") not in exact
    ]


def _placed(record: Record, figure: BenchRow, around: Surroundings) -> BenchRow:
    line, fields = record.line, figure.fields
    if not record.tool.has_rounds:
        # Two programs time the same test in different ways.
        fields = {"program": record.tool.name} | (around.settings(line) if record.headings else {}) | fields
    return replace(
        figure,
        model=figure.model or around.model(line),
        fields=fields,
        line=line,
        origin=around.origin(line, fields) if figure.origin == LogSource() else figure.origin,
        process=around.process(line),
        crash=around.crash(line),
        environment=around.environment(line),
    )


def _run_of(record: Record, row: BenchRow) -> int:
    """Where nothing shows that they ran the same code, each table is a run of its own, and so is each request."""
    if record.tool.has_rounds and (row.origin.build or not record.headings):
        return 0
    return record.line if record.tool.lines else row.process


def _no_result(lines: list[str], has_header: bool) -> NoResult:
    """A run that died before its first result still has the program's own lines."""
    text, trouble = "\n".join(lines), last_trouble(lines)
    trouble = trouble or next(((at, it.strip()) for at, it in enumerate(lines, 1) if _DID_NOT_START.search(it)), None)
    has_started = has_header or has_banner(text)
    is_a_run = has_started or (trouble and _OF_THE_PROGRAM.search(text) and not _OF_A_DOCUMENT.search(text))
    if not is_a_run or (not has_header and _OF_ANOTHER_PROGRAM.search(text) and not _NAMES_A_BENCHMARK.search(text)):
        return NotRecognised(1, "there is no benchmark's result in it.")
    if trouble:
        cause = f"the benchmark wrote no result, after: {trouble[1]}. Fix that and run it again."
        return NoResult(trouble[0], cause, trouble[1])
    cause = "there is no result in it, only the start of a run. Check that its output went here too."
    return NoResult(1, cause, NoResult.UNEXPLAINED)
