"""The statistics of `llama-perplexity --kl-divergence`."""

import math
import re

from patchforge.formats.text import Unreadable

_NUMBER = r"-?(?:[\d.]+|nan|inf)"
_LINES = {
    "baseline_perplexity": r"Mean PPL\(base\)",
    "patched_perplexity": r"Mean PPL\(Q\)",
    "mean_kl_divergence": r"Mean +KLD",
    "same_top_token_percent": r"Same top p",
}
# A chunk's number, then running means, each with its uncertainty.
_CHUNK = re.compile(r"^ *(\d+)" + rf" +({_NUMBER}) ± +{_NUMBER}(?: %)?" * 5, re.MULTILINE)


def read(text: str) -> dict[str, float]:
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
