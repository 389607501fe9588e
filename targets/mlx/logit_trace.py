"""Print a teacher-forced logit trace of an mlx_lm model: logit_trace.py MODEL TEXT_FILE

Tokens go in one at a time, as in decode, since a wider batch would bypass the qmv kernels.
"""

import sys
from itertools import pairwise
from pathlib import Path

import mlx.core as mx
from mlx_lm import load
from mlx_lm.models.cache import make_prompt_cache

POSITIONS = 256
TOP = 8


def main(model_folder: str, text_file: str) -> None:
    model, tokenizer = load(model_folder)[:2]
    tokens = tokenizer.encode(Path(text_file).read_text(encoding="utf-8-sig", errors="replace"))
    cache = make_prompt_cache(model)
    print(f"# model\t{model_folder}")
    print("# columns\tchunk\tpos\ttarget\tnll\ttop_ids\ttop_logits")
    for position, (token, target) in enumerate(pairwise(tokens[: POSITIONS + 1])):
        logits = model(mx.array([[token]]), cache=cache)[0, -1].astype(mx.float32)
        best = mx.argsort(-logits)[:TOP]
        loss = (mx.logsumexp(logits) - logits[target]).item()
        ids = ",".join(map(str, best.tolist()))
        values = ",".join(f"{value:.6f}" for value in logits[best].tolist())
        print(f"0\t{position}\t{target}\t{loss:.6f}\t{ids}\t{values}")


if __name__ == "__main__":
    main(*sys.argv[1:])
