"""The benchmarks of MLX's two users: `mlx_lm benchmark` and `mlxcel-bench-decode`."""

import re
import statistics
from pathlib import PurePosixPath

from msgspec.structs import replace

from patchforge.formats import tables
from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import Unreadable, clean_lines
from patchforge.results.bench_settings import PROMPT
from patchforge.support.errors import listed


def _row(test: str, speeds: list[str]) -> BenchRow:
    samples = tuple(tables.measurement(speed, 0, "a speed") for speed in speeds)
    return BenchRow("", test, statistics.fmean(samples), statistics.pstdev(samples), samples)


def is_mlx_lm(text: str) -> bool:
    return "Timing with prompt_tokens=" in text


def is_mlxcel(text: str) -> bool:
    return "[Profile Results]" in text


def read_mlx_lm(text: str) -> BenchLog:
    runs = re.split(r"(?=\bprompt_tokens=\d)", "\n".join(clean_lines(text)))[1:] or [""]
    rows = tuple(replace(row, process=number) for number, run in enumerate(runs) for row in _mlx_lm_rows(run))
    return BenchLog(rows, model=_model_in(text))


def _model_in(text: str) -> str:
    named = re.findall(r"(?:--model[ =]|mlxcel\S* +-m )\s*['\"]?([^\s'\"]+)", text)
    if len(models := {PurePosixPath(path).name for path in named}) > 1:
        raise Unreadable(None, f"it holds runs of several models ({listed(sorted(models))}). Give each its own file.")
    return min(models, default="")


def _mlx_lm_rows(run: str) -> list[BenchRow]:
    sizes = re.match(r"prompt_tokens=(\d+)(?:,| and) generation_tokens=(\d+)(?:, batch_size=(\d+))?", run)
    trials = re.findall(r"^ *Trial \d+: +prompt_tps=([\d.]+), generation_tps=([\d.]+)", run, re.MULTILINE)
    if not sizes or not trials or "Averages:" not in run:
        raise Unreadable(None, "expected the trials and averages of `mlx_lm benchmark`. Check that it ran to its end.")
    prefill, decode = map(list, zip(*trials, strict=True))
    fields = {} if sizes[3] in (None, "1") else {"batch_size": sizes[3]}
    return [
        replace(_row(f"pp{sizes[1]}", prefill), fields=fields),
        replace(_row(f"tg{sizes[2]}", decode), fields=fields | {PROMPT: int(sizes[1])}),
    ]


def read_mlxcel(text: str) -> BenchLog:
    plain = "\n".join(clean_lines(text)).rpartition("[Profile Results]")[2]
    rows = []
    for prefix, count, phase in (("pp", "Prompt", "Prefill"), ("tg", "Generated", "Decode")):
        size = re.search(rf"{count} tokens: +(\d+)", plain)
        speed = re.search(rf"{phase}: +[\d.]+ ms \(([\d.]+) tok/s\)", plain)
        if not size or not speed:
            raise Unreadable(
                None,
                f"expected mlxcel's `{phase}:` line under [Profile Results]. Check that it ran to its end.",
            )
        rows.append(_row(prefix + size[1], [speed[1]]))
    return BenchLog(tuple(rows), model=_model_in(text))
