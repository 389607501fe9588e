"""Print the calls that a GGUF file is likely to make on RDNA, in router.cpp's words, for a machine that has no GPU.

    python3 guessed_calls.py FILE

The matrices have fewer rows, and the batches fewer tokens, so that the emulator gets through them.
"""

import re
import runpy
import sys
from collections.abc import Iterator
from pathlib import Path

_MOST_FOR_MMVQ = 8


def calls_of(case: str) -> Iterator[str]:
    operation, given = case.partition("(")[0], dict(re.findall(r"(\w+)=\[?(\w+)", case))
    if operation == "FLASH_ATTN_EXT":
        group, tokens = int(given["nr23"]), int(given["nb"])
        together = min(group & -group, 8)
        shape = f"hsk={given['hsk']} hsv={given['hsv']} group={group} n={tokens} kv={given['kv']}"
        if tokens * together <= 8:
            yield f"kernel=fattn-tile {shape}"
        else:
            columns = min(1 << (tokens * together - 1).bit_length(), 64)
            yield f"kernel=fattn-mma ncols1={columns // together} ncols2={together} {shape}"
    elif operation.startswith("MUL_MAT") and "q" in given["type_a"].replace("fp4", "q"):
        kind, tokens, experts = given["type_a"], int(given["n"]), given.get("n_mats", 0)
        shape = f"m={given['m']} k={given['k']} n={tokens} experts={experts} used={given.get('n_used', 0)}"
        yield f"kernel={'mmvq' if tokens <= _MOST_FOR_MMVQ else 'mmq'} type={kind} {shape}"
        yield f"kernel=mmvq-batch{'-experts' * bool(experts)} type={kind} n={tokens}{' most=4' * bool(experts)}"


if __name__ == "__main__":
    cases_of = runpy.run_path(str(Path(__file__).parents[1] / "model_cases.py"))["cases_of"]
    cases = cases_of(Path(sys.argv[1]), is_small=True)
    print("\n".join(dict.fromkeys(call for case in cases for call in calls_of(case))))
