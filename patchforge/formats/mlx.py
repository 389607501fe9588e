"""The benchmarks of MLX's two users: `mlx_lm benchmark` and `mlxcel-bench-decode`."""

import re
import statistics

from patchforge.formats.records import BenchLog, BenchRow
from patchforge.formats.text import Unreadable, clean_lines


def _row(test: str, speeds: list[str]) -> BenchRow:
    samples = tuple(map(float, speeds))
    return BenchRow("", test, statistics.fmean(samples), statistics.pstdev(samples), samples)


def read_mlx_lm(text: str) -> BenchLog:
    plain = "\n".join(clean_lines(text))
    sizes = re.search(r"prompt_tokens=(\d+), generation_tokens=(\d+)", plain)
    trials = re.findall(r"^Trial \d+: +prompt_tps=([\d.]+), generation_tps=([\d.]+)", plain, re.MULTILINE)
    if not sizes or not trials or "Averages:" not in plain:
        raise Unreadable(None, "expected the trials and averages of `mlx_lm benchmark`. Check that it ran to its end.")
    prefill, decode = map(list, zip(*trials, strict=True))
    return BenchLog((_row(f"pp{sizes[1]}", prefill), _row(f"tg{sizes[2]}", decode)))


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
    return BenchLog(tuple(rows))
