"""mxfp4-mmvq on real llama.cpp trees."""

import re
import shutil
import subprocess

import pytest

from patchforge.build.assemblers import amd_assembler
from patchforge.devices.backends import tool_named
from tests.helpers import ROOT, cloned, commit_all, contents, edit, exhaustive, git, pf, pf_json, state, status

NAME = "mxfp4-mmvq"
FITTING = ["0.3.34", "0.3.35", "0.3.36", "0.3.38"]
SETTINGS = {
    "default": [],
    "none": ["--set", "shape_for=none"],
    "amd": ["--set", "shape_for=rdna3.5", "--set", "warps=2", "--set", "rows=4"],
    "narrow": ["--set", "warps=1", "--set", "rows=1", "--set", "batch_rows=1"],
}
CUDA = "ggml/src/ggml-cuda"


@pytest.fixture
def ggml_of(snapshot, tmp_path):
    """A repository with the headers and the GPU backend of a snapshot. `folder` is where ggml lies in it."""

    def make(version, folder="ggml"):
        source, root = snapshot(version) / "ggml", tmp_path / f"{version}-{len(folder)}"
        for part in ("include", "src/ggml-cuda"):
            shutil.copytree(source / part, root / folder / part)
        for file in (*source.glob("src/*.h"), source / "src/ggml.c"):
            shutil.copy(file, root / folder / "src")
        (root / "tests").mkdir()
        shutil.copy(snapshot(version) / "tests/test-backend-ops.cpp", root / "tests")
        return commit_all(root)

    return make


@pytest.mark.parametrize(
    ("version", "expected"),
    [exhaustive("0.3.8", "too-old"), ("0.3.21", "too-old"), *((version, "applicable") for version in FITTING)],
)
def test_state_of_each_snapshot(snapshot, version, expected):
    assert state(snapshot(version), NAME) == expected


@pytest.mark.parametrize(
    ("version", "settings"),
    [*((it, "default") for it in FITTING), ("0.3.34", "amd"), ("0.3.36", "narrow"), ("0.3.38", "none")],
)
def test_apply_and_revert_with_and_without_a_record(ggml_of, version, settings):
    repo, command = ggml_of(version), ["apply", NAME, *SETTINGS[settings]]
    before = contents(repo)
    git(repo, "apply", "--whitespace=error", input=pf(*command, "--dry-run", "-C", repo).stdout.encode())
    by_git = contents(repo)
    git(repo, "checkout", ".")

    pf(*command, "-C", repo)
    assert contents(repo) == by_git != before
    colleague = cloned(repo)
    assert status(colleague, NAME) == status(repo, NAME)
    assert state(colleague, NAME) == "applied"
    for checkout in (repo, colleague):
        pf("revert", "-C", checkout, "--force")
        assert contents(checkout) == before


def test_it_is_on_by_default_and_comes_out_from_under_the_moe_patch(ggml_of):
    repo = ggml_of("0.3.34")  # Here both change mmq.cuh.
    pf("apply", "moe-compact-grid", "-C", repo)
    with_moe_alone = contents(repo)
    pf("apply", "-C", repo)
    assert state(repo, NAME) == "applied"
    pf("revert", NAME, "-C", repo)
    assert contents(repo) == with_moe_alone


def test_ggml_gets_the_same_change(ggml_of):
    diffs = [pf("apply", NAME, "--dry-run", "-C", ggml_of("0.3.38", folder)).stdout for folder in ("ggml", ".")]
    assert diffs[0].replace("/ggml/src/", "/src/") == diffs[1] != ""


def test_it_is_superseded_once_upstream_gives_a_thread_a_whole_block(ggml_of):
    repo = ggml_of("0.3.38")
    edit(repo / CUDA / "vecdotq.cuh", "VDR_MXFP4_Q8_1_MMVQ 2", "VDR_MXFP4_Q8_1_MMVQ 4")
    assert state(repo, NAME) == "superseded"
    pf("apply", NAME, "-C", repo, code=3)


@pytest.mark.parametrize(
    ("file", "old", "new"), [("vecdotq.cuh", "0x0B0705FC", "0x0B0705FD"), ("mmvq.cu", "== 1 ? 32 :", "== 1 ? 48 :")]
)
@pytest.mark.parametrize("has_a_record", [True, False])
def test_an_edited_form_is_taken_neither_for_upstreams_nor_for_a_smaller_one(ggml_of, file, old, new, has_a_record):
    repo = ggml_of("0.3.38")
    before = contents(repo)
    if has_a_record:
        pf("apply", NAME, "-C", repo)
    else:
        git(repo, "apply", input=pf("apply", NAME, "--dry-run", "-C", repo).stdout.encode())
    edit(repo / CUDA / file, old, new)
    assert state(repo, NAME) == "modified"
    pf("revert", "-C", repo, code=3)
    if has_a_record:
        pf("revert", "--force", "-C", repo)
        assert contents(repo) == before


@pytest.mark.parametrize(("settings", "most_lines"), [("default", 175), ("none", 105)])
def test_the_diff_is_small_plain_and_free_of_measuring_aids(snapshot, settings, most_lines):
    diff = pf("apply", NAME, "--dry-run", "-C", snapshot("0.3.38"), *SETTINGS[settings]).stdout
    assert 50 < len(re.findall(r"(?m)^\+(?!\+\+)", diff)) <= most_lines
    assert diff.isascii() and not re.search("(?i)patchforge|getenv", diff)
    assert ("HOPPER" in diff) == (settings == "default")


@pytest.mark.parametrize(
    ("version", "settings"),
    [
        ("0.3.38", "default"),
        *(exhaustive(version, "default") for version in FITTING[:-1]),
        exhaustive("0.3.34", "narrow"),
        exhaustive("0.3.36", "none"),
        exhaustive("0.3.38", "amd"),
    ],
)
def test_check_passes_and_catches_every_mutation(snapshot, version, settings):
    result = pf_json("check", NAME, "-C", snapshot(version), "--backend", "emulator", *SETTINGS[settings])
    assert (result["passed"], result["executed"], result["level"]) == (True, True, "emulated")
    assert len(result["cases"]) > 200
    assert result["assembly"] or isinstance(amd_assembler("gfx1151"), str)
    assert [item["caught"] for item in result["mutations"]] == [True] * (8 if settings == "default" else 7)


@pytest.mark.exhaustive
def test_the_benchmark_stays_within_its_memory(snapshot):
    pf("bench", NAME, "--kernel", "-C", snapshot("0.3.38"), "--backend", "emulator")


def compiled(repo, compiler, source):
    pf("apply", NAME, "-C", repo)
    includes = [f"-I{repo}/ggml/include", f"-I{repo}/ggml/src", f"-I{repo}/{CUDA}", f"-I{ROOT}/tests/glue"]
    finished = subprocess.run([*compiler, *includes, source, "-o", repo / "unit.out"], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[:3000]
    return (repo / "unit.out").read_text()


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("version", [exhaustive("0.3.34"), exhaustive("0.3.38")])
def test_nvcc_has_no_warning_for_it(ggml_of, version):
    repo = ggml_of(version)
    nvcc = [tool_named("nvcc").path, "-std=c++17", "-arch=sm_90", "-extended-lambda", "-Werror=all-warnings", "-ptx"]
    assert "shf.r.clamp.b32" in compiled(repo, nvcc, repo / CUDA / "mmvq.cu")


def test_amds_compiler_agrees_with_upstreams_table(assembler, ggml_of):
    """The emulator's v_perm_b32 is ours. The compiler's own is a second opinion on its selectors 8 to 15."""
    clang = assembler
    command = [clang.program, *clang.flags, "-DGGML_USE_HIP", "-D__HIP_PLATFORM_AMD__", "-DGGML_HIP_NO_VMM"]
    listing = compiled(ggml_of("0.3.36"), command, ROOT / "tests/templates/folded_lookup.cu")
    assert "agrees_on_all_codes" in listing and "disagrees" not in listing
