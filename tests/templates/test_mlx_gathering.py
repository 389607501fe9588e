"""The patches for experts and for many rows, on a stand-in whose dispatch launches its kernels."""

import re
import subprocess
import sys

import pytest

from patchforge.devices.amd_compilers import amd_compilers
from patchforge.formats.suites import read_unittest
from patchforge.kernels.assembly import inspect_assembly
from patchforge.kernels.harness import LiftedHarness
from patchforge.measure.arms import ComparisonFlags
from patchforge.measure.preparing import prepare
from patchforge.patching.catalog import load_patch
from patchforge.patching.project import Project
from tests.helpers import ROOT, cloned, commit_all, contents, edit, exhaustive, pf, pf_json, state, status
from tests.standins import OVERLAY, QMM, write_mlx
from tests.templates.test_mlx_patches import PLAIN, needs_mlx

DISPATCH, GATHER, FEW_ROWS, ROWS = "mxfp4-gather-dispatch", "mxfp4-gather", "mxfp4-few-rows", "mxfp4-rows"


@pytest.fixture
def fork(tmp_path):
    return commit_all(write_mlx(tmp_path / "fork", gathering=True))


def test_they_go_in_only_when_named_and_a_bare_apply_then_keeps_them(fork):
    before = contents(fork)
    assert DISPATCH in pf("apply", "-C", fork).stderr
    listed = [(item["name"], item["state"]) for item in pf_json("status", "-C", fork)["patches"]]
    assert listed[2:] == [(name, "applicable") for name in (DISPATCH, GATHER, FEW_ROWS, ROWS)]
    assert "wrong results" not in pf("apply", ROWS, "-C", fork).stderr
    added = set((fork / QMM).read_text().splitlines()) - set(before[QMM].decode().splitlines())
    assert max(map(len, added)) <= 80
    pf("apply", "-C", fork)
    colleague = cloned(fork)
    assert [state(colleague, name) for name in (DISPATCH, GATHER, FEW_ROWS, ROWS)] == ["applied"] * 4
    pf("revert", "--force", "-C", colleague)
    assert contents(colleague) == before


def test_the_gather_kernel_follows_the_form_of_the_word_path(fork):
    before = contents(fork)
    pf("apply", GATHER, "-C", fork)
    by_groups = contents(fork)
    pf("apply", "mxfp4-word-path", "-C", fork, *PLAIN)
    assert ("mxfp4_block_qmv" in (fork / QMM).read_text(), state(fork, GATHER)) == (False, "applied")
    refusal = pf("apply", ROWS, "-C", fork, code=3).stderr
    assert "--set words=4" in refusal and "rebase" not in refusal
    assert f"{GATHER}: replaced" in pf("apply", "mxfp4-word-path", GATHER, "-C", fork).stdout
    assert contents(fork) == by_groups
    pf("revert", "-C", fork)
    assert contents(fork) == before


def test_an_edit_below_other_patches_is_named_by_its_line_in_the_file(fork):
    pf("apply", ROWS, "-C", fork)
    edit(fork / QMM, "  grid = fast_grid;", "  grid = fast_grid; // mine")
    number = (fork / QMM).read_text().partition("// mine")[0].count("\n") + 1
    assert status(fork, GATHER)["reason"].endswith(f"{QMM}:{number}")


@pytest.mark.parametrize(
    ("name", "kernel", "verdict"),
    [
        (ROWS, "qmv_warp_shared_batched_kernel<hip_bfloat16, unsigned char, 4, 32, false, 16>", "patch"),
        (DISPATCH, "gather_qmv_kernel<hip_bfloat16, hip_bfloat16, 4, 32, true>", "patch"),
        (DISPATCH, "gather_qmv_kernel<hip_bfloat16, hip_bfloat16, 4, 64, true>", "skip"),
    ],
)
def test_a_profile_counts_the_kernels_whose_work_the_patch_takes_over(fork, tmp_path, name, kernel, verdict):
    (tmp_path / "stats.csv").write_text(f'Name,Calls,TotalDurationNs\n"void {kernel}(int)",9,900\nother_kernel,1,100\n')
    phase = load_patch(ROOT / "templates" / name).manifest.profile.phase
    assert (
        pf_json("profile", name, "-C", fork, "--from", tmp_path / "stats.csv", "--phase", phase)["verdict"] == verdict
    )


def test_mlxcel_has_a_gather_word_path_of_its_own(mlxcel):
    assert state(mlxcel, GATHER) == "superseded"


@pytest.fixture
def overlay(tmp_path):
    return commit_all(write_mlx(tmp_path / "mlxcel", overlay=True, gathering=True))


def test_mlxcel_gets_the_rows_beside_its_gather_word_path_with_a_ledger_entry_for_each(overlay):
    before = contents(overlay)
    files = pf_json("apply", ROWS, "-C", overlay)["files"]
    assert sorted(files) == [OVERLAY + "LOCAL_FIXES.md", OVERLAY + QMM, "tests/rocm_mxfp4_quant.rs"]
    assert [state(overlay, name) for name in (GATHER, FEW_ROWS, ROWS)] == ["superseded", "applied", "applied"]
    entries = re.findall(r"(?m)^(\d+)\. \*\*mxfp4 (\w+)", (overlay / OVERLAY / "LOCAL_FIXES.md").read_text())
    assert entries == [("8", "word"), ("9", "weights"), ("10", "prefill")]
    assert "|| !wmma_qmm_wavefront_ok() ||" in (overlay / OVERLAY / QMM).read_text()
    colleague = cloned(overlay)
    pf("revert", "--force", "-C", colleague)
    assert contents(colleague) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", [exhaustive(FEW_ROWS), ROWS])
def test_check_passes_on_mlxcel_through_the_launch_alone(overlay, name):
    result = pf_json("check", name, "-C", overlay, "--backend", "emulator")
    assert (result["passed"], result["execution"]) == (True, "seen")
    assert [item["caught"] for item in result["mutations"]] == [True] * (6 if name == ROWS else 5)
    assert "two eval_gpu did not run" in str(result["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "word_path"), [(DISPATCH, []), (GATHER, []), exhaustive(GATHER, PLAIN), (FEW_ROWS, []), (ROWS, [])]
)
def test_check_passes_through_the_dispatch_and_catches_every_mutation(fork, name, word_path):
    pf("apply", "mxfp4-word-path", "-C", fork, *word_path)
    result = pf_json("check", name, "-C", fork, "--backend", "emulator")
    assert (result["passed"], result["execution"]) == (True, "seen")
    assert len(result["cases"]) > 80
    assert [item["caught"] for item in result["mutations"]].count(True) >= (2 if word_path is PLAIN else 3)


@pytest.mark.slow
def test_the_scale_fix_has_a_check_that_fails_without_it(fork):
    result = pf_json("check", "mxfp4-scale-type", "-C", fork, "--backend", "emulator")
    assert (result["passed"], [item["caught"] for item in result["mutations"]]) == (True, [True])


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kernel"), [(GATHER, "warp_shared_kernel<hip_b"), (FEW_ROWS, "<hip_bfloat16, 1>")])
def test_one_row_takes_under_three_instructions_a_weight_on_a_gfx1151(fork, name, kernel):
    if not any(compiler.is_current for compiler in amd_compilers()):
        pytest.skip("needs a current Clang")
    with prepare(Project(fork), ComparisonFlags((name,))) as experiment:
        figures = inspect_assembly(LiftedHarness.of(experiment, experiment.patches[0])).figures
    loops = [item.patched.loop_instructions for item in figures.kernels if kernel in item.kernel]
    assert loops and all(2 < count / (4 * 32) < 3 for count in loops)


@needs_mlx
@pytest.mark.slow
def test_the_rendered_python_tests_pass_on_mlx_and_fail_without_the_sign_bit(fork):
    def run(file):
        command = [sys.executable, "-m", "unittest", "discover", "-v", "-s", file.parent, "-p", file.name]
        return read_unittest(subprocess.run(command, capture_output=True, text=True).stderr)

    pf("apply", ROWS, "-C", fork)
    names = ("gather_modes", "gather_mxfp4", "few_rows_mxfp4", "rows_mxfp4")
    files = [fork / f"python/tests/test_quantized_{name}.py" for name in names]
    assert [{case.outcome for case in run(file).cases} for file in files] == [{"passed"}] * 4
    for file in files[:3]:  # The last has its reference from the third.
        edit(file, "mx.dequantize(w_q,", "mx.dequantize(w_q & 0x77777777,")
    assert [{case.outcome for case in run(file).cases} for file in files] == [{"failed"}] * 4
