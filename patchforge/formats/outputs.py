"""A model's outputs: logit traces, and what llama-perplexity prints."""

import math
import re
from dataclasses import dataclass

from patchforge.formats import tables
from patchforge.formats.text import Unreadable, clean_lines

_COLUMNS = 6


@dataclass(frozen=True)
class Position:
    line: int
    chunk: int
    position: int
    target: int
    top_ids: tuple[int, ...]
    top_logits: tuple[float, ...]
    # The loss sums over all tokens, so it also shows a NaN that is not among the best.
    loss_is_nan: bool = False


def read_logit_trace(text: str) -> list[Position]:
    positions = []
    for number, line in enumerate(clean_lines(text), 1):
        # Anything else is metadata, a header, or a log line.
        if found := re.match(r'\s*"?\d+(?:\.0+)?"?\s*([\t;,|])', line):
            positions.append(_position(tables.split(line.strip(), found[1]), number))
        elif re.fullmatch(r"\s*\d+\s*", line):
            raise Unreadable(number, "this row is cut short. Record the trace again.")
    if not positions:
        raise Unreadable(1, "no logit trace in it. Expected rows of chunk, pos, target, nll, top_ids and top_logits.")
    return positions


def _position(cells: list[str], line: int) -> Position:
    if len(cells) < _COLUMNS or not cells[_COLUMNS - 1].strip() or any(cells[_COLUMNS:]):
        raise Unreadable(line, f"expected {_COLUMNS} columns, found {len(cells)}. The row is cut short or damaged.")
    chunk, position, target = (int(tables.number(cell, line, "an index", whole=True)) for cell in cells[:3])
    ids = tuple(int(tables.number(item, line, "a token id")) for item in cells[4].split(","))
    try:
        logits = tuple(map(float, cells[5].split(",")))  # A broken kernel's NaN is a finding, not bad input.
    except ValueError as error:
        raise Unreadable(line, f"'{cells[5][:40]}' is not a list of logits. Record the trace again.") from error
    if len(ids) != len(logits) or len(ids) < 2:
        raise Unreadable(line, f"{len(ids)} ids and {len(logits)} logits; expected two or more of each, and as many.")
    return Position(line, chunk, position, target, ids, logits, "nan" in cells[3].lower())


_NUMBER = r"-?(?:[\d.]+|nan|inf)"
_LINES = {
    "baseline_perplexity": r"Mean PPL\(base\)",
    "patched_perplexity": r"Mean PPL\(Q\)",
    "mean_kl_divergence": r"Mean +KLD",
    "same_top_token_percent": r"Same top p",
}
# A chunk's number, then running means, each with its uncertainty.
_CHUNK = re.compile(r"^ *(\d+)" + rf" +({_NUMBER}) ± +{_NUMBER}(?: %)?" * 5, re.MULTILINE)


def read_divergence(text: str) -> dict[str, float]:
    """Some trees exit before their logger has printed the summary. The running means then stand in for it."""
    found = {name: re.search(rf"{label} *: *({_NUMBER})", text) for name, label in _LINES.items()}
    figures = {name: float(match[1]) for name, match in found.items() if match}
    if len(figures) == len(_LINES):
        return figures
    if not (chunks := _CHUNK.findall(text)):
        raise Unreadable(None, "llama-perplexity printed no KL statistics. The text must fill two contexts.")
    count, perplexity, log_ratio, divergence, _, same_top = map(float, chunks[-1])
    running = (perplexity / math.exp(log_ratio), perplexity, divergence, same_top)
    return dict(zip(_LINES, running, strict=True)) | {"over_the_first_chunks": count}
