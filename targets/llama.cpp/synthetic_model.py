"""Write a MoE model with random Q4_0 weights and no tokenizer: enough for timing, useless for text.

    python3 synthetic_model.py FILE experts=128 experts_used=8 ... skewed=false

It needs `pip install gguf`. The same arguments give the same bytes.

Every layer adds little to the residual stream, so the router keeps seeing the token's own random
embedding and does not collapse onto a few experts. The first coordinate of every embedding is 1,
which gives the router a bias to skew with.
"""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

_BLOCK_VALUES, _BLOCK_BYTES = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType.Q4_0]
_WEIGHT_SCALE = 0.001
# Puts about half of all tokens on the most popular tenth of the experts.
_SKEW = 0.7


@dataclass(frozen=True)
class Shape:
    experts: int
    experts_used: int
    layers: int
    width: int
    expert_width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    skewed: bool = False


def router(shape: Shape, random: np.random.Generator) -> NDArray[np.float32]:
    weights = random.standard_normal((shape.experts, shape.width), np.float32) / np.float32(shape.width**0.5)
    weights[:, 0] = -_SKEW * np.log(random.permutation(shape.experts) + 1) if shape.skewed else 0
    return weights


def embeddings(shape: Shape, random: np.random.Generator) -> NDArray[np.float32]:
    table = random.standard_normal((shape.vocabulary, shape.width), np.float32)
    table[:, 0] = 1
    return table


def write_moe(path: Path, shape: Shape) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "qwen3moe")
    _describe(writer, shape)
    blocks: dict[tuple[int, ...], NDArray[np.uint8]] = {}

    def quantized(name: str, *dimensions: int) -> None:
        if dimensions not in blocks:  # Equal shapes share their bytes here, but not in the GPU's memory.
            count = int(np.prod(dimensions)) // _BLOCK_VALUES
            data = np.frombuffer(bytearray(random.bytes(count * _BLOCK_BYTES)), np.uint8).reshape(count, -1)
            signs = random.choice(np.array([-_WEIGHT_SCALE, _WEIGHT_SCALE], np.float16), (count, 1))
            data[:, :2] = signs.view(np.uint8)
            blocks[dimensions] = data.reshape(*dimensions[:-1], -1)
        writer.add_tensor(f"{name}.weight", blocks[dimensions], raw_dtype=gguf.GGMLQuantizationType.Q4_0)

    def norm(name: str, width: int) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    writer.add_tensor("token_embd.weight", embeddings(shape, random))
    norm("output_norm", shape.width)
    quantized("output", shape.vocabulary, shape.width)
    for layer in (f"blk.{index}" for index in range(shape.layers)):
        norm(f"{layer}.attn_norm", shape.width)
        norm(f"{layer}.ffn_norm", shape.width)
        norm(f"{layer}.attn_q_norm", shape.head_width)
        norm(f"{layer}.attn_k_norm", shape.head_width)
        quantized(f"{layer}.attn_q", shape.heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_k", shape.kv_heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_v", shape.kv_heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_output", shape.width, shape.heads * shape.head_width)
        writer.add_tensor(f"{layer}.ffn_gate_inp.weight", router(shape, random))
        quantized(f"{layer}.ffn_gate_exps", shape.experts, shape.expert_width, shape.width)
        quantized(f"{layer}.ffn_up_exps", shape.experts, shape.expert_width, shape.width)
        quantized(f"{layer}.ffn_down_exps", shape.experts, shape.width, shape.expert_width)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_name("synthetic MoE")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(32768)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.expert_width * shape.experts_used)
    writer.add_expert_feed_forward_length(shape.expert_width)
    writer.add_expert_count(shape.experts)
    writer.add_expert_used_count(shape.experts_used)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)


if __name__ == "__main__":
    try:
        sizes = dict(word.split("=") for word in sys.argv[2:])
        write_moe(Path(sys.argv[1]), Shape(**{name: json.loads(value) for name, value in sizes.items()}))
    except (IndexError, TypeError, ValueError) as error:
        sys.exit(f"{error}. Give a file, and KEY=NUMBER for each of {', '.join(Shape.__annotations__)}")
