"""The closing statistics of `llama-perplexity --kl-divergence`."""

import re

from patchforge.readers.text import Unreadable

_LINES = {
    "baseline_perplexity": r"Mean PPL\(base\)",
    "patched_perplexity": r"Mean PPL\(Q\)",
    "mean_kl_divergence": r"Mean +KLD",
    "same_top_token_percent": r"Same top p",
}


def read(text: str) -> dict[str, float]:
    figures = {}
    for name, label in _LINES.items():
        found = re.search(rf"{label} *: *(-?(?:[\d.]+|nan|inf))", text)
        if not found:
            raise Unreadable(
                None,
                "llama-perplexity printed no KL statistics. The text must fill two contexts (1024 tokens).",
            )
        figures[name] = float(found[1])
    return figures
