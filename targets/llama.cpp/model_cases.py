"""Print the matrix products, attention and norms of a GGUF file as cases of test-backend-ops, one a line.

    python3 model_cases.py FILE [small]

With `small` they have fewer rows, experts and tokens, but end in the same part of a tile.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import gguf

_TILE_ROWS = 128
# Matrices that are looked up or convolved, and vectors that are stacked for the experts.
_NO_PRODUCT = re.compile(r"\.bias$|conv|pos|token_types|per_layer_token_embd|ssm_[ad]\b")


def cases_of(path: Path, *, is_small: bool) -> Iterator[str]:
    readers = [gguf.GGUFReader(part) for part in _parts_of(path)]
    fields, batches = readers[0].fields, (1, 4, 33) if is_small else (1, 4, 512)

    def numbers(key: str) -> list[int]:
        """Some are given for each layer."""
        field = fields.get(f"{fields['general.architecture'].contents()}.{key}")
        found = field.contents() if field else []
        return found if isinstance(found, list) else [found]

    tensors = [tensor for reader in readers for tensor in reader.tensors if not _NO_PRODUCT.search(tensor.name)]
    if not tensors:
        sys.exit("it has no weights")
    has_output = any(tensor.name == "output.weight" for tensor in tensors)
    for tensor in (it for it in tensors if not (has_output and it.name == "token_embd.weight")):
        width, rows, experts = [*map(int, tensor.shape), 1, 1][:3]
        types = f"type_a={re.sub('_k$', '_K', tensor.tensor_type.name.lower())},type_b=f32"
        sizes = f"m={min(rows, _TILE_ROWS + rows % _TILE_ROWS) if is_small else rows},k={width}"
        used = min([experts, *numbers("expert_used_count")])
        # Only the last token of a batch goes through the output matrix.
        for tokens in batches if tensor.name.startswith("blk.") else batches[:2]:
            if rows == 1 and "norm" in tensor.name:
                yield f"RMS_NORM(type=f32,ne=[{width},{tokens},1,1],eps=0.000001)"
            elif "_exps" in tensor.name:
                count, is_shared = min(experts, 2 * used) if is_small else experts, int("down" not in tensor.name)
                yield f"MUL_MAT_ID({types},n_mats={count},n_used={used},b={is_shared},{sizes},n={tokens})"
            elif rows > 1:
                count = min(experts, 2) if is_small else experts
                yield f"MUL_MAT({types},{sizes},n={tokens},bs=[{count},1],nr=[1,1])"

    for heads in filter(None, numbers("attention.head_count")):
        key = (numbers("attention.key_length") or [numbers("embedding_length")[0] // heads])[0]
        value = (numbers("attention.value_length") or [key])[0]
        for groups in (it for it in numbers("attention.head_count_kv") or [heads] if it and heads % it == 0):
            shape = f"hsk={key},hsv={value},nh={1 if is_small else groups},nr23=[{heads // groups},1]"
            for tokens in batches:
                yield f"FLASH_ATTN_EXT({shape},kv={256 if is_small else 1024},nb={tokens},mask=1,type_K=f16)"


def _parts_of(path: Path) -> list[Path]:
    """A large model comes in numbered files."""
    found = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", path.name)
    if not found:
        return [path]
    return [path.with_name(f"{found[1]}-{part:05}-of-{found[2]}.gguf") for part in range(1, int(found[2]) + 1)]


if __name__ == "__main__":
    print("\n".join(dict.fromkeys(cases_of(Path(sys.argv[1]), is_small=sys.argv[2:] == ["small"]))))
