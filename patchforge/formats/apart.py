"""Keep apart the figures of one log that may not be of the same thing."""

import re
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from patchforge.formats.records import BenchRow
from patchforge.results.bench_settings import FIGURES, SEQUENCES, UNSTATED, model_file_name
from patchforge.results.points import grouped

HEADING = re.compile(r"\s*(#{1,6}) +(.{1,80})")
# What else people write above a table to tell it from the next.
_CAPTION = re.compile(
    r"\s*(?:\*\*([^*]{1,80})\*\*:?|.*<summary>(.{1,120}?)</summary>.*|(?!Found \d|SYCL )([A-Za-z][^:|={]{0,100}):"
    r"|((?i:before|after|master|main|base|baseline|pr|this pr|patched|old|new)))\s*"
)
_ROUND = re.compile(r"(?:run|round|trial|iteration|try|pass|repeat)\W*\d+", re.IGNORECASE)
_COMMAND = re.compile(r"(?:([\w.+-]+)/)??(?:bin/)?(?:llama-(?:\w+-)?bench|test-backend-ops)(?:\.exe)? +(?:-|perf)")
_MODEL_FILE = re.compile(r" (?:-m|--model)[ =]+[\"']?([^\s\"']+)")
# After the six levels of headings.
_OF_THE_CAPTION, _OF_THE_FOLDER, _OF_THE_MODEL = 6, 7, 8


def kept_apart(rows: Sequence[BenchRow], lines: Sequence[str], run_of: Callable[[int], int]) -> tuple[BenchRow, ...]:
    """Rows that would be averaged get the titles in which they differ, or else the number of their run.

    `run_of` takes a row's index. Rows for which it gives the same are rounds or repeats.
    """
    told = list(rows)
    repeated = [own for own in grouped(range(len(rows)), lambda at: _identity(rows[at])).values() if own[1:]]
    titles = list(_titles(lines)) if repeated else []
    for alike in repeated:
        by_titles = grouped(alike, lambda at: titles[bisect(titles, rows[at].line, key=lambda it: it[0]) - 1][1])
        telling = [len(set(column)) > 1 for column in zip(*by_titles, strict=True)]
        for own_titles, own in by_titles.items():
            section = ", ".join(title for title, tells in zip(own_titles, telling, strict=True) if title and tells)
            for number, of_one_run in enumerate((runs := grouped(own, run_of)).values(), 1):
                settings = {"section": section} if any(telling) else {}
                settings |= {"run": str(number)} if len(runs) > 1 else {}
                for at in of_one_run:
                    told[at] = replace(rows[at], fields=rows[at].fields | settings)
    return with_variants(told)


def _identity(row: BenchRow) -> object:
    settings = sorted((name, str(value)) for name, value in row.fields.items() if name not in FIGURES)
    return row.origin, row.environment, row.model, row.test, *settings


def _titles(lines: Sequence[str]) -> Iterator[tuple[int, tuple[str, ...]]]:
    """All that hold from each line on."""
    held = [""] * (_OF_THE_MODEL + 1)
    yield 0, tuple(held)
    for number, whole in enumerate(lines, 1):
        if command := _COMMAND.search(line := whole[:500]):
            model = _MODEL_FILE.search(line)
            held[_OF_THE_FOLDER:] = command[1] or "", model_file_name(model[1]) if model else ""
        elif found := HEADING.fullmatch(line.rstrip()) or _CAPTION.fullmatch(line):
            level = len(found[1]) - 1 if found.re is HEADING else _OF_THE_CAPTION
            title = re.sub(r"<[^>]*>", "", "".join(found.groups(""))).strip(" *:#")
            if not _ROUND.fullmatch(title):
                held[level:_OF_THE_FOLDER] = title, *[""] * (_OF_THE_CAPTION - level)
        else:
            continue
        yield number, tuple(held)


def with_variants(rows: Sequence[BenchRow]) -> tuple[BenchRow, ...]:
    """Rows of one model and test are told apart by the settings in which they differ, and by their sequences."""
    groups = grouped(rows, lambda row: (row.model, row.test))
    varying = {
        key: [
            name
            for name in dict.fromkeys(name for row in group for name in row.fields)
            if name == SEQUENCES or (name not in FIGURES and len({str(row.fields.get(name)) for row in group}) > 1)
        ]
        for key, group in groups.items()
    }
    return tuple(
        replace(row, variant=" ".join(f"{it}={row.fields.get(it, UNSTATED)}" for it in varying[row.model, row.test]))
        for row in rows
    )
