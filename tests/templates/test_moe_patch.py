"""moe-compact-grid on real llama.cpp trees."""

import shutil
import subprocess

import pytest

from patchforge.devices.backends import tool_named
from patchforge.kernels.listings import AmdListing
from patchforge.measure.arms import BuildOptions, ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.project import Project
from tests.helpers import MMQ_CU, MMQ_CUH, ROOT, cloned, contents, edit, exhaustive, git, pf, pf_json, state, status

NAME = "moe-compact-grid"
LAYOUTS = ["0.3.17", "0.3.34", "0.3.36"]
STATES = {
    **dict.fromkeys(["0.3.8", "0.3.9", "0.3.14", "0.3.16"], "too-old"),
    **dict.fromkeys(["0.3.17", "0.3.20", "0.3.21", "0.3.34", "0.3.35", "0.3.36"], "applicable"),
    "0.3.38": "superseded",
}
# No other test needs these downloads.
ONLY_HERE = ("0.3.8", "0.3.9", "0.3.14", "0.3.20")
TUNED = ["--set", "switch=true", "--set", "architectures=rdna4,RDNA3.5,nvidia", "--set", "tile_width=1.5"]


@pytest.mark.parametrize(
    ("version", "expected"), [exhaustive(*it) if it[0] in ONLY_HERE else it for it in STATES.items()]
)
def test_state_of_each_snapshot(snapshot, version, expected):
    tree = snapshot(version)
    assert state(tree) == expected
    pf("apply", NAME, "--dry-run", "-C", tree, code=0 if expected == "applicable" else 3)
    assert git(tree, "status", "--porcelain") == ""


@pytest.mark.parametrize("version", [*LAYOUTS, "0.3.35"])
@pytest.mark.parametrize("settings", [[], TUNED], ids=["default", "tuned"])
def test_apply_and_revert_with_and_without_a_record(mmq_repo, version, settings):
    repo = mmq_repo(version)
    before = contents(repo)
    diff = pf("apply", "--dry-run", "-C", repo, *settings).stdout
    assert contents(repo) == before
    git(repo, "apply", "--whitespace=error", input=diff.encode())
    by_git = contents(repo)
    git(repo, "checkout", ".")

    pf("apply", "-C", repo, *settings)
    assert contents(repo) == by_git != before
    colleague = cloned(repo)
    assert status(colleague) == status(repo)
    assert state(colleague) == "applied"
    for checkout in (repo, colleague):
        pf("revert", "-C", checkout, "--force")
        assert contents(checkout) == before


@pytest.mark.parametrize("version", LAYOUTS)
def test_default_diff_is_small_plain_and_free_of_measuring_aids(snapshot, version):
    diff = pf("apply", NAME, "--dry-run", "-C", snapshot(version)).stdout
    added = [line for line in diff.splitlines() if line.startswith("+") and not line.startswith("+++")]
    assert 100 < len(added) <= 150
    assert diff.isascii()
    assert "return GGML_CUDA_CC_IS_RDNA3_5(cc);" in diff
    assert not any(word in diff.lower() for word in ("patchforge", "getenv", "true ||", "mm_ids_helper"))


@pytest.mark.parametrize("version", [*LAYOUTS, "0.3.35"])
def test_measuring_mode_reaches_both_arms_but_not_the_diff(snapshot, version):
    project, choice = Project(snapshot(version)), ComparisonFlags((NAME,))
    with (
        prepare(project, choice, BuildOptions("cuda")) as measured,
        prepare(project, choice, BuildOptions("hip")) as plain,
    ):
        assert measured.subject.diff_hash == plain.subject.diff_hash
        assert measured.subject.measuring and not plain.subject.measuring
        for arm in measured.arms:
            assert any(
                forced in arm.tree.read(MMQ_CUH) for forced in ("if (true || !args.use_s", "(false && stream_k)")
            )
        assert "return true || GGML_CUDA_CC_IS_RDNA3_5" in measured.arms[1].tree.read(MMQ_CU)
        assert "true ||" not in plain.arms[1].tree.read(MMQ_CU)


def test_a_launch_that_the_patch_would_miss_is_drift(llama):
    edit(llama / MMQ_CUH, "need_check><<<block_nums_stream_k", "need_check><<<another_grid")
    assert state(llama) == "drifted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "settings"), [exhaustive("0.3.17", []), ("0.3.34", []), exhaustive("0.3.36", TUNED)]
)
def test_check_passes_and_catches_every_mutation(snapshot, version, settings):
    result = pf_json("check", NAME, "-C", snapshot(version), "--backend", "emulator", *settings)
    assert (result["passed"], result["executed"], result["level"]) == (True, True, "emulated")
    assert len(result["cases"]) > 300
    assert [item["caught"] for item in result["mutations"]] == [True] * 7


@pytest.mark.slow
def test_check_runs_the_checkouts_own_code_so_a_missing_barrier_fails_it(llama):
    pf("apply", "-C", llama)
    edit(llama / MMQ_CU, "        }\n        __syncthreads();\n", "        }\n")
    result = pf_json("check", "-C", llama, "--backend", "emulator", code=1)
    assert any(case["outcome"] == "failed" for case in result["cases"])


def compile_units(snapshot, version, folder, compiler, units):
    shutil.copytree(snapshot(version) / "ggml", folder / "ggml")
    pf("apply", NAME, "-C", folder, *TUNED)
    includes = [f"-I{folder}/ggml/include", f"-I{folder}/ggml/src", f"-I{ROOT}/tests/glue"]
    for unit in units:
        output = folder / "unit.out"
        finished = subprocess.run([*compiler, *includes, folder / unit, "-o", output], capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr[:3000]
        yield output.read_bytes()


UNITS = [MMQ_CU, "ggml/src/ggml-cuda/template-instances/mmq-instance-q8_0.cu"]


@pytest.mark.slow
@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("version", ["0.3.17", exhaustive("0.3.34"), exhaustive("0.3.36")])
def test_patched_units_compile_with_nvcc(snapshot, version, tmp_path):
    nvcc = [tool_named("nvcc").path, "-std=c++17", "-arch=sm_90", "-extended-lambda", "-Xptxas=-O0", "-c"]
    host, instance = compile_units(snapshot, version, tmp_path, nvcc, UNITS)
    assert b"mmq_build_moe_block_map" in host
    assert b"ggml_cuda_mmq_moe_block_map" in instance


@pytest.mark.slow
@pytest.mark.parametrize("version", [exhaustive("0.3.17"), exhaustive("0.3.34"), "0.3.36"])
def test_patched_units_compile_for_gfx1151(assembler, snapshot, version, tmp_path):
    clang = assembler
    command = [clang.program, *clang.flags, "-DGGML_USE_HIP", "-D__HIP_PLATFORM_AMD__", "-DGGML_HIP_NO_VMM"]
    host, instance = (text.decode() for text in compile_units(snapshot, version, tmp_path, command, UNITS))
    assert [it.spills for it in AmdListing(host).figures(["mmq_build_moe_block_map"]).values()] == [0]
    assert "v_wmma_i32" in instance
