"""MLX's build, test and bench commands, as far as they can run without ROCm."""

import json
import shutil

import pytest

from tests.helpers import pf, pf_json
from tests.standins import HERE

pytestmark = pytest.mark.slow


def tiny_model(folder):
    import mlx.core as mx
    from mlx.utils import tree_flatten
    from mlx_lm.models import llama
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    config = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 1, "intermediate_size": 64}
    config |= {"num_attention_heads": 2, "rms_norm_eps": 1e-5, "vocab_size": 256}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    weights = llama.Model(llama.ModelArgs.from_dict(config)).parameters()
    mx.save_safetensors(str(folder / "model.safetensors"), dict(tree_flatten(weights)))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(), decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "!"}')
    return folder


def test_the_fork_is_tested_traced_and_timed_with_real_mlx_lm(fork, tmp_path):
    pytest.importorskip("mlx_lm")
    shutil.copy(HERE / "CMakeLists.txt", fork)
    model, text = tiny_model(tmp_path / "model"), tmp_path / "text.txt"
    text.write_text("twenty characters...")
    tests, outputs = pf_json("test", "-C", fork, "--backend", "cpu", "-m", model, "--text", text, code=1)["results"]
    assert (tests["suites"]["patched"]["passed"], tests["executed"]) == (3, False)
    assert (outputs["figures"]["positions"], outputs["figures"]["mismatches"]) == (20, 0)

    bench = pf_json("bench", "-C", fork, "--backend", "cpu", "-m", model, "--", "-p", "8", "-g", "4", "-n", "2", code=1)
    assert [(item["test"], item["verdict"]) for item in bench["comparisons"]] == [("pp8", None), ("tg4", None)]
    assert all(len(sample["raw"]) == 2 for sample in bench["samples"])


@pytest.mark.needs("cargo")
@pytest.mark.parametrize("layout", [{}, {"RUSTC_BOOTSTRAP": "1", "CARGO_UNSTABLE_BUILD_DIR_NEW_LAYOUT": "true"}])
def test_mlxcel_is_driven_through_cargo(mlxcel, tmp_path, pretend_gfx1151, monkeypatch, layout):
    for name, value in {
        **layout,
        "CARGO_TARGET_DIR": str(tmp_path / "own"),
        "CARGO_BUILD_BUILD_DIR": str(tmp_path / "own"),
    }.items():
        monkeypatch.setenv(name, value)
    (mlxcel / "Cargo.toml").write_text(
        '[package]\nname = "mlxcel"\nedition = "2024"\n[features]\nrocm = []\n'
        '[lib]\nname = "mlxcel_core"\npath = "core.rs"\n[[bin]]\nname = "mlxcel-bench-decode"\npath = "bench.rs"\n'
    )
    shutil.copy(HERE / "mlxcel_core.rs", mlxcel / "core.rs")
    shutil.copy(HERE / "bench_decode.rs", mlxcel / "bench.rs")
    tests = pf_json("test", "-C", mlxcel, code=1)
    assert (tests["backend"], tests["machine"]["architecture"], tests["suites"]["patched"]["passed"]) == (
        "hip",
        "gfx1151",
        1,
    )
    assert tests["executed"] is False
    bench = pf_json("bench", "-C", mlxcel, "-m", tmp_path, code=1)
    assert [(item["test"], item["patched"]["median"]) for item in bench["comparisons"]] == [
        ("pp512", 512),
        ("tg128", 63.62),
    ]


@pytest.mark.quick
@pytest.mark.parametrize("command", ["test", "bench"])
def test_with_no_gpu_it_says_what_can_be_done(fork, command):
    said = pf(command, "-C", fork, code=2).stderr
    assert "`patchforge check`" in said and "--on ssh://HOST" in said and "--backend emulator" not in said
