"""A real llama.cpp, built, tested and benchmarked on the CPU through the command line."""

import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest

from patchforge.workspace.targets import load_targets
from tests.helpers import ROOT, git, pf, pf_json

# Only the C++ goes unoptimised, to halve the build. Nothing here is timed.
QUICK = ["--backend", "cpu", "-D", "CMAKE_CXX_FLAGS_RELEASE=-O0"]
WRITER = runpy.run_path(ROOT / "targets/llama.cpp/synthetic_model.py")
SHAPES = {
    name: WRITER["Shape"](**{key: value for key, value in sizes.items() if key != "default_on"})
    for name, sizes in load_targets()["llama.cpp"].models.items()
}


def small(shape):
    return replace(shape, layers=2, width=256, heads=8, vocabulary=512, experts=min(shape.experts, 4))


def write_model_with_tokenizer(path, monkeypatch):
    def add_bytes_as_tokens(writer, _):
        writer.add_string("tokenizer.ggml.model", "llama")
        names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
        writer.add_token_list(names + [f"unused{index}" for index in range(len(names), SHAPES["moe-small"].vocabulary)])

    monkeypatch.setattr(gguf.GGUFWriter, "add_tokenizer_model", add_bytes_as_tokens)
    WRITER["write_model"](path, SHAPES["moe-small"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_whole_pipeline_on_the_newest_snapshot(snapshot, tmp_path, monkeypatch):
    tree = tmp_path / "llama.cpp"
    git(tmp_path, "clone", "-q", snapshot("0.3.38"), tree)
    assert [arm["compiled"] > 100 for arm in pf_json("build", "-C", tree, *QUICK)["arms"]] == [True, False]

    write_model_with_tokenizer(tmp_path / "model.gguf", monkeypatch)
    (tmp_path / "text.txt").write_text("the quick brown fox " * 60)
    quality = ["-m", tmp_path / "model.gguf", "--text", tmp_path / "text.txt"]
    # The patch is for GPUs, so nothing that runs here can pass.
    tests, outputs = pf_json("test", "-C", tree, *QUICK, *quality, "--", "-p", "type_a=q4_0.*m=512", code=1)["results"]
    assert tests["suites"]["patched"]["passed"] > 50 and tests["conclusion"] == "undecided"
    assert [(it["batch"], it["figures"]["mean_kl_divergence"] < 1e-4) for it in outputs["batches"]] == [
        (512, True),
        (4, True),
        (1, True),
    ]
    nothing = pf_json("test", "-C", tree, *QUICK, "-o", "NO_SUCH_OP", code=1)
    assert "no test case matches" in nothing["suites"]["patched"]["problem"]

    bench = pf_json("bench", "-C", tree, *QUICK, "--", "-p", "32,64", "-n", "8", "-t", "1", code=1)
    assert [(item["test"], item["verdict"]) for item in bench["comparisons"]] == [
        ("pp32", None),
        ("pp64", None),
        ("tg8", None),
    ]
    assert "did not run" in pf("results", "show").stdout

    for name in ("gpt-oss-20b", "dense-8b-mxfp4"):
        WRITER["write_model"](tmp_path / "small.gguf", small(SHAPES[name]))
        work = ("-m", tmp_path / "small.gguf", "--", "-p", "4", "-n", "2", "-t", "1")
        assert len(pf_json("bench", "-C", tree, *QUICK, *work, code=1)["comparisons"]) == 2

    pf("pr", "mxfp4-mmvq", "-C", tree, "--out", tmp_path / "pr", code=1)
    text = (tmp_path / "pr/PR.md").read_text()
    assert (
        "llama-bench -m moe-small.gguf" in text and "-o MUL_MAT,MUL_MAT_ID" in text and str(tmp_path.parent) not in text
    )

    exported = tmp_path / "arms.jsonl"
    labels = pf("results", "export", bench["id"], "--format", "llama-bench", "-o", exported).stderr.split()[-4:]
    script = [sys.executable, tree / "scripts/compare-llama-bench.py", "-t", "llama-bench", "-i", exported, *labels]
    compared = subprocess.run(script, capture_output=True, text=True, cwd=tree)
    assert "pp64" in compared.stdout and "Speedup" in compared.stdout, compared.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_real_build_tests_and_times_the_users_own_shapes(snapshot, tmp_path):
    tree = tmp_path / "llama.cpp"
    git(tmp_path, "clone", "-q", snapshot("0.3.38"), tree)
    where = ("-C", tree, *QUICK, "--baseline", "HEAD")
    product, large = "MUL_MAT(type_a=q4_0,m=2881,n=1,k=2880)", "CLAMP(type=f32,ne=[33,1,1,1],values=large)"
    first, second, *_ = (it["name"] for it in pf_json("test", *where, "--case", product, "--case", large)["cases"])
    assert "m=2881,n=1,k=2880,bs=[1,1]" in first and second.endswith(",values=large)")
    assert "type_a cannot be q4_9" in pf("test", *where, "--case", "MUL_MAT(type_a=q4_9)", code=2).stderr
    assert "MUL_MAT_ID" in pf_json("test", *where, "--model", "synthetic:moe-small")["only"]
    (timed,) = pf_json("bench", *where, "--margin", "50", "--case", product)["comparisons"]
    assert "m=2881" in timed["test"]

    parallel = ("bench", *where, "--margin", "50", "--sequences", "4,1", "--", "-npp", "8", "-ntg", "4")
    result = pf_json(*parallel)
    assert [it["test"] for it in result["comparisons"]] == [
        f"{it} sequences={n}" for n in (1, 4) for it in ("pp8", "tg4")
    ]
    assert len(result["samples"]) == 2 * 3 * 4
    assert "tg4 against sequences" in Path(pf_json("report")["files"][0]).read_text()
    assert "left out 4 sequences" in pf(*parallel, "-npp", "300", "-c", "1024", "-kvu", code=2).stderr


@pytest.mark.parametrize(
    ("name", "types"),
    [("gpt-oss-20b", ("MXFP4", "Q8_0")), ("dense-8b-mxfp4", ("MXFP4", "MXFP4")), ("dense-8b-q4_0", ("Q4_0", "Q4_0"))],
)
def test_a_synthetic_model_has_the_real_ones_types_and_tame_weights(name, types, tmp_path):
    WRITER["write_model"](tmp_path / "small.gguf", small(SHAPES[name]))
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "small.gguf").tensors}
    up = tensors.get("blk.1.ffn_up_exps.weight") or tensors["blk.1.ffn_up.weight"]
    assert (up.tensor_type.name, tensors["blk.1.attn_q.weight"].tensor_type.name) == types
    assert 0.001 < gguf.dequantize(up.data, up.tensor_type).std() < 0.01


@pytest.mark.parametrize(("skewed", "low", "high"), [(False, 0.09, 0.15), (True, 0.35, 0.65)])
def test_share_of_the_busiest_tenth_of_experts(skewed, low, high):
    shape, random = replace(SHAPES["moe-128"], skewed=skewed), np.random.default_rng(0)
    logits = WRITER["embeddings"](shape, random) @ WRITER["router"](shape, random).T
    counts = np.sort(np.bincount(np.argsort(-logits)[:, : shape.experts_used].ravel()))
    assert low < counts[-13:].sum() / counts.sum() < high
