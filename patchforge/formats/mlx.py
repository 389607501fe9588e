"""The benchmarks of MLX's two users: `mlx_lm benchmark` and `mlxcel-bench-decode`."""

import re
import statistics
from pathlib import PurePosixPath

from msgspec.structs import replace

from patchforge.formats import tables
from patchforge.formats.apart import kept_apart
from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import Unreadable, clean_lines
from patchforge.results.bench_settings import PROMPT
from patchforge.support.errors import listed

_TIMING = re.compile(r"Timing with prompt_tokens=(\d+)(?:,| and) generation_tokens=(\d+)(?:, batch_size=(\d+))?")
_SPEEDS = re.compile(r"(?:(Trial \d+)|Averages): +prompt_tps=([\d.]+), generation_tps=([\d.]+)")
# With the program's defaults.
_SIZE_FLAGS = {"-p|--prompt-tokens": "512", "-g|--generation-tokens": "1024", "-b|--batch-size": "1"}
_UNFINISHED = "expected the trials and averages of `mlx_lm benchmark`. Check that it ran to its end."


def _row(test: str, speeds: list[str]) -> BenchRow:
    samples = tuple(tables.measurement(speed, 0, "a speed") for speed in speeds)
    return BenchRow("", test, statistics.fmean(samples), statistics.pstdev(samples), samples)


def is_mlx_lm(text: str) -> bool:
    return "Timing with prompt_tokens=" in text or "Averages: prompt_tps=" in text


def is_mlxcel(text: str) -> bool:
    return "[Profile Results]" in text


def read_mlx_lm(text: str) -> BenchLog:
    """People often post only the command and its averages."""
    lines, rows, sizes, trials = clean_lines(text), list[BenchRow](), None, list[tuple[str, ...]]()
    for number, line in enumerate(lines, 1):
        if timing := _TIMING.search(line):
            if trials:
                raise Unreadable(number, _UNFINISHED)
            sizes = timing.groups("1")
        elif re.search(r"mlx_lm[. ]benchmark ", line):
            flags = ((re.search(rf" (?:{flag})[ =](\S+)", line), usual) for flag, usual in _SIZE_FLAGS.items())
            sizes = tuple(found[1] if found else usual for found, usual in flags)
        elif speeds := _SPEEDS.search(line):
            if speeds[1]:
                trials.append(speeds.groups()[1:])
                continue
            if not sizes or not all(map(str.isdigit, sizes)):
                raise Unreadable(number, "nothing says how many tokens this run had. Add its `Timing with` line.")
            prefill, decode = map(list, zip(*(trials or [speeds.groups()[1:]]), strict=True))
            fields = {} if sizes[2] == "1" else {"batch_size": sizes[2]}
            run = {"process": len(rows) // 2, "line": number}
            rows.append(replace(_row(f"pp{sizes[0]}", prefill), fields=fields, **run))
            rows.append(replace(_row(f"tg{sizes[1]}", decode), fields=fields | {PROMPT: int(sizes[0])}, **run))
            sizes, trials = None, []
    if sizes or trials or not rows:
        raise Unreadable(None, _UNFINISHED)
    return BenchLog(kept_apart(rows, lines, lambda _: 0), model=_model_in(text))


def _model_in(text: str) -> str:
    named = re.findall(r"(?:--model[ =]|mlxcel\S* +-m )\s*['\"]?([^\s'\"]+)", text)
    if len(models := {PurePosixPath(path).name for path in named if "$" not in path}) > 1:
        raise Unreadable(None, f"it holds runs of several models ({listed(sorted(models))}). Give each its own file.")
    return min(models, default="")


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
