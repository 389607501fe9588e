"""Write a model with random weights and no tokenizer: enough for timing, useless for text.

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

Type = gguf.GGMLQuantizationType

# The bytes with which a block starts, or for Q6_K ends, for weights of about 0.005. Those with a sign come in both.
_SCALES = {
    "Q4_0": np.array([[-0.001], [0.001]], np.float16).view(np.uint8),
    "Q8_0": np.array([[-0.00007], [0.00007]], np.float16).view(np.uint8),
    "MXFP4": np.array([[117], [118]], np.uint8),
    "Q4_K": np.array([[0.00002, 0.00015]], np.float16).view(np.uint8),
    "Q6_K": np.array([[-0.000004], [0.000004]], np.float16).view(np.uint8),
}
_FILE_TYPES = {"MXFP4": "MXFP4_MOE", "Q4_K": "Q4_K_M"}
_ARCHITECTURES = ("qwen3moe", "qwen3", "gpt-oss")
# Puts about half of all tokens on the most popular tenth of the experts.
_SKEW = 0.7
# Quantizing is slow, so a larger vocabulary repeats these.
_DISTINCT_EMBEDDINGS = 4096


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    kv_heads: int
    head_width: int
    vocabulary: int
    architecture: str = "qwen3moe"
    # A dense model has a feed_forward_width, and the others have the three below it.
    feed_forward_width: int = 0
    experts: int = 0
    experts_used: int = 0
    expert_width: int = 0
    # The type of the feed-forward matrices, and that of attention and the output.
    type: str = "Q4_0"
    other_type: str = "Q4_0"
    # As in llama.cpp's mixes: for the output, and for the values and down matrices of half the layers.
    finer_type: str = ""
    quantized_embeddings: bool = False
    skewed: bool = False

    def __post_init__(self) -> None:
        if self.architecture not in _ARCHITECTURES or {self.type, self.other_type, self.finer_type or self.type} - {
            *_SCALES
        }:
            raise ValueError(f"The architectures are {', '.join(_ARCHITECTURES)}, and the types {', '.join(_SCALES)}")
        if self.architecture == "qwen3" and not self.feed_forward_width:
            raise ValueError("qwen3 needs a feed_forward_width")
        if self.architecture != "qwen3" and not (self.experts and self.experts_used and self.expert_width):
            raise ValueError(f"{self.architecture} needs experts, experts_used and expert_width")


def router(shape: Shape, random: np.random.Generator) -> NDArray[np.float32]:
    weights = random.standard_normal((shape.experts, shape.width), np.float32) / np.float32(shape.width**0.5)
    weights[:, 0] = -_SKEW * np.log(random.permutation(shape.experts) + 1) if shape.skewed else 0
    return weights


def embeddings(shape: Shape, random: np.random.Generator) -> NDArray[np.float32]:
    tokens = min(shape.vocabulary, _DISTINCT_EMBEDDINGS) if shape.quantized_embeddings else shape.vocabulary
    table = random.standard_normal((tokens, shape.width), np.float32)
    table[:, 0] = 1
    return table


def write_model(path: Path, shape: Shape) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, shape.architecture)
    _describe(writer, shape)
    is_gpt_oss = shape.architecture == "gpt-oss"
    blocks: dict[tuple[object, ...], NDArray[np.uint8]] = {}

    def bias(name: str, *dimensions: int) -> None:
        if is_gpt_oss:
            writer.add_tensor(f"{name}.bias", random.standard_normal(dimensions, np.float32) * np.float32(0.01))

    def quantized(name: str, kind: str, *dimensions: int) -> None:
        if (kind, dimensions) not in blocks:  # Equal shapes share their bytes here, but not in the GPU's memory.
            block_values, block_bytes = gguf.GGML_QUANT_SIZES[Type[kind]]
            count = int(np.prod(dimensions)) // block_values
            data = np.frombuffer(bytearray(random.bytes(count * block_bytes)), np.uint8).reshape(count, -1)
            start = block_bytes - 2 if kind == "Q6_K" else 0
            data[:, start : start + _SCALES[kind].shape[1]] = random.choice(_SCALES[kind], count)
            blocks[kind, dimensions] = data.reshape(*dimensions[:-1], -1)
        writer.add_tensor(f"{name}.weight", blocks[kind, dimensions], raw_dtype=Type[kind])
        if name != "output":
            bias(name, *dimensions[:-1])

    def ones(name: str, width: int) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    if shape.quantized_embeddings:
        kind = Type[shape.other_type.replace("Q4_K", "Q4_0").replace("Q6_K", "Q8_0")]  # gguf cannot quantize to those.
        table = gguf.quantize(embeddings(shape, random), kind)
        writer.add_tensor("token_embd.weight", np.resize(table, (shape.vocabulary, table.shape[1])), raw_dtype=kind)
    else:
        writer.add_tensor("token_embd.weight", embeddings(shape, random))
    ones("output_norm", shape.width)
    quantized("output", shape.finer_type or shape.other_type, shape.vocabulary, shape.width)
    for index in range(shape.layers):
        layer, eighth = f"blk.{index}", shape.layers // 8
        is_finer = not eighth <= index < 7 * shape.layers // 8 or (index - eighth) % 3 == 2
        finer_type = shape.finer_type if is_finer else ""
        ones(f"{layer}.attn_norm", shape.width)
        if is_gpt_oss:
            ones(f"{layer}.post_attention_norm", shape.width)
            ones(f"{layer}.attn_sinks", shape.heads)
        else:
            ones(f"{layer}.ffn_norm", shape.width)
            ones(f"{layer}.attn_q_norm", shape.head_width)
            ones(f"{layer}.attn_k_norm", shape.head_width)
        quantized(f"{layer}.attn_q", shape.other_type, shape.heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_k", shape.other_type, shape.kv_heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_v", finer_type or shape.other_type, shape.kv_heads * shape.head_width, shape.width)
        quantized(f"{layer}.attn_output", shape.other_type, shape.width, shape.heads * shape.head_width)
        if shape.experts:
            writer.add_tensor(f"{layer}.ffn_gate_inp.weight", router(shape, random))
            bias(f"{layer}.ffn_gate_inp", shape.experts)
        ending, stack = ("_exps", (shape.experts,)) if shape.experts else ("", ())
        inner = shape.expert_width or shape.feed_forward_width
        quantized(f"{layer}.ffn_gate{ending}", shape.type, *stack, inner, shape.width)
        quantized(f"{layer}.ffn_up{ending}", shape.type, *stack, inner, shape.width)
        quantized(f"{layer}.ffn_down{ending}", finer_type or shape.type, *stack, shape.width, inner)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe(writer: gguf.GGUFWriter, shape: Shape) -> None:
    writer.add_name("synthetic MoE" if shape.experts else "synthetic dense")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{_FILE_TYPES.get(shape.type, shape.type)}"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(shape.vocabulary)
    writer.add_context_length(32768)
    writer.add_block_count(shape.layers)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.feed_forward_width or shape.expert_width * shape.experts_used)
    if shape.experts:
        writer.add_expert_feed_forward_length(shape.expert_width)
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_key_length(shape.head_width)
    writer.add_value_length(shape.head_width)
    writer.add_layer_norm_rms_eps(1e-6)
    if shape.architecture == "gpt-oss":
        writer.add_sliding_window(128)


if __name__ == "__main__":
    try:
        words = dict(word.split("=") for word in sys.argv[2:])
        values = {key: it if Shape.__annotations__.get(key) is str else json.loads(it) for key, it in words.items()}
        write_model(Path(sys.argv[1]), Shape(**values))
    except OSError as error:
        sys.exit(str(error))
    except (IndexError, TypeError, ValueError) as error:
        sys.exit(f"{error}. Give a file, and KEY=VALUE words for {', '.join(Shape.__annotations__)}")
