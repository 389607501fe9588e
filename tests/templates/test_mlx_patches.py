"""The MLX patches, on stand-ins of the fork and of mlxcel."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from patchforge.build.units import RUNTIME
from patchforge.devices.backends import tool_named
from patchforge.formats.suites import read_cargo_test, read_unittest
from patchforge.patching.catalog import Catalog
from patchforge.patching.plan import Plan
from patchforge.patching.project import Project
from patchforge.workspace.trees import Folder
from tests.helpers import ROOT, cloned, commit_all, contents, edit, exhaustive, git, pf, pf_json, state
from tests.standins import HERE, LEDGER, OLD_OVERLAY, OVERLAY, QMM, write_mlx

WORD_PATH = "mxfp4-word-path"
RUN_TESTS = ROOT / "targets/mlx/run_tests.py"
PLAIN = ["--set", "words=1"]
needs_mlx = pytest.mark.skipif(not importlib.util.find_spec("mlx"), reason="needs MLX's CPU package")


def scale_sizes(root, tmp_path):
    """Compiles the whole file, so a second definition or a missing one fails too."""
    command = [
        "c++",
        "-std=c++17",
        "-w",
        f"-I{root}",
        f"-I{RUNTIME}",
        HERE / "dispatch.cpp",
        "-o",
        tmp_path / "dispatch",
    ]
    subprocess.run(command, check=True)
    return subprocess.run([tmp_path / "dispatch"], capture_output=True, text=True, check=True).stdout.split()


def test_the_fork_gets_the_scale_fix_along_with_the_word_path_and_loses_it_again(fork, tmp_path):
    before = contents(fork)
    assert scale_sizes(fork, tmp_path) == ["4", "2", "4", "2"]
    assert "GatherQMM" in pf("apply", WORD_PATH, "-C", fork).stderr
    assert scale_sizes(fork, tmp_path) == ["4", "2", "1", "1"]
    assert state(cloned(fork), "mxfp4-scale-type") == "applied"
    assert "requires" in pf("revert", "mxfp4-scale-type", "-C", fork, code=2).stderr
    pf("revert", WORD_PATH, "--force", "-C", fork)
    assert contents(fork) == before


def test_mlxcel_has_the_scale_fix_and_its_gather_word_path_is_not_ours(mlxcel):
    assert (state(mlxcel, "mxfp4-scale-type"), state(mlxcel, WORD_PATH)) == ("superseded", "applicable")
    assert pf_json("status", "-C", mlxcel / OVERLAY)["layout"] == "mlxcel"


@pytest.mark.parametrize(
    ("paths", "only"),
    [
        ([QMM, "LOCAL_FIXES.md", "python/tests/test_mine.py"], "test_quantized*.py,test_mine.py"),
        (["mlx/backend/rocm/rms_norm.hip", "mlx/backend/rocm/flash_attention.hip"], "test_fast.py,test_fast_sdpa.py"),
        ([QMM, "mlx/backend/rocm/allocator.cpp"], None),
    ],
)
def test_the_changed_files_choose_the_tests(fork, paths, only):
    assert Project(fork).checkout.layout.test.concerned_by(paths) == only


def test_the_tests_run_through_the_forks_own_runner(tmp_path):
    skipping = "print('Skipping T.test_aborts'); unittest.main(module=module, argv=[*argv, '-k', 'test_fine'])"
    (tmp_path / "mlx_tests.py").write_text(f"import unittest\ndef MLXTestRunner(module, argv): {skipping}\n")
    cases = "import os, unittest\nclass T(unittest.TestCase):\n test_aborts = os.abort\n def test_fine(self): pass\n"
    for name in "abc":
        (tmp_path / f"test_{name}.py").write_text(cases)
    command = [sys.executable, RUN_TESTS, tmp_path, "-p", "test_a.py,test_b*"]
    finished = subprocess.run(command, capture_output=True, text=True)
    log = read_unittest(finished.stdout + finished.stderr)
    assert (log.counts, log.problem) == ({"passed": 2, "failed": 0, "unsupported": 1}, None)


def test_mlxcel_is_followed_across_the_move_of_its_overlay(mlxcel):
    def move(old, new):
        (mlxcel / new).parent.mkdir(parents=True, exist_ok=True)
        git(mlxcel, "mv", old, new.rstrip("/"))
        commit_all(mlxcel)

    before = contents(mlxcel)
    move(OVERLAY, OLD_OVERLAY)
    assert pf_json("status", "-C", mlxcel / OLD_OVERLAY)["root"] == str(mlxcel)
    assert OLD_OVERLAY + QMM in pf_json("apply", "-C", mlxcel)["files"]
    commit_all(mlxcel)
    move(OLD_OVERLAY, OVERLAY)
    stretches = pf_json("drift", WORD_PATH, "HEAD", "-C", mlxcel)["stretches"]
    assert [(item["state"], item["commits"]) for item in stretches] == [("applicable", 2), ("applied", 2)]
    pf("revert", "--force", "-C", mlxcel)
    assert contents(mlxcel) == before


def test_folders_left_at_mlxcels_other_root_hide_nothing(mlxcel):
    (mlxcel / OLD_OVERLAY).parent.mkdir()
    (mlxcel / OVERLAY).rename(mlxcel / OLD_OVERLAY)
    (mlxcel / OVERLAY / QMM).parent.mkdir(parents=True)
    assert state(mlxcel, WORD_PATH) == "applicable"


@pytest.mark.parametrize("with_record", [True, False], ids=["record", "clone"])
@pytest.mark.slow
def test_an_edited_decode_helper_is_still_the_patchs(fork, with_record):
    before = contents(fork)
    pf("apply", "-C", fork)
    repo = fork if with_record else cloned(fork)
    edit(repo / QMM, "(nibble & 0x7) << 9", "(nibble & 0x7) << 8")
    assert state(repo, WORD_PATH) == "modified"
    pf("revert", "--force", "-C", repo)
    assert contents(repo) == before


def test_settings_that_a_bare_apply_drops_are_named(fork):
    pf("apply", "-C", fork, *PLAIN, "--set", "kernels=shared")
    assert "no longer has kernels=shared." in pf("apply", "-C", fork, "--set", "words=4").stderr


def test_a_fork_from_before_the_batched_kernel_takes_the_other_two(tmp_path):
    fork = write_mlx(tmp_path / "fork", batched=False)
    assert "too-old" in pf("apply", WORD_PATH, "-C", fork, code=3).stderr
    assert state(fork, WORD_PATH, "--set", "kernels=shared,noshared") == "applicable"
    edit(write_mlx(fork) / QMM, "qmv_warp_shared_batched_kernel", "qmv_batched_kernel")
    assert state(fork, WORD_PATH) == "drifted"


@pytest.mark.slow
@pytest.mark.parametrize("helper", ["none", "above", "below", "header"])
@pytest.mark.parametrize("settings", [[], PLAIN], ids=["default", "plain"])
def test_there_is_exactly_one_decode_helper(tmp_path, helper, settings):
    repo = commit_all(write_mlx(tmp_path / "mlxcel", overlay=True, helper=helper, chunk=1024))
    before = contents(repo)
    pf("apply", "-C", repo, *settings)
    assert b"".join(contents(repo).values()).count(b"fp4_e2m1_to_float_scaled(uint32_t nibble) {") == 1
    assert scale_sizes(repo / OVERLAY, tmp_path)[2:] == ["1", "1"]
    colleague = cloned(repo)
    pf("revert", "--force", "-C", colleague)
    assert contents(colleague) == before


@pytest.mark.slow
def test_every_rendering_is_recognised_without_a_record_and_fits_80_columns(fork):
    project = Project(fork)
    patch = Catalog().named(WORD_PATH)
    for values in patch.combinations(patch.defaults, {}):
        plan = Plan(project.checkout, project.catalog, Folder(fork), {})
        plan.apply([WORD_PATH], values)
        added = set(plan.tree.read(QMM).splitlines()) - set((fork / QMM).read_text().splitlines())
        assert max(map(len, added)) <= 80
        assert plan.tree.read(QMM).count("if constexpr (is_mxfp4<") == len(values["kernels"])
        has_one_form = values["kernels"] == ("noshared",)
        assert ("mxfp4_lane_sums" in plan.tree.read(QMM)) == (values["words"] == 4 and not has_one_form)
        forgetful = Plan(project.checkout, project.catalog, plan.tree, {})
        assert forgetful.status(patch).found.values == (values | {"words": 4} if has_one_form else values)
        forgetful.revert(forgetful.select([]))
        assert forgetful.tree.read(QMM) == (fork / QMM).read_text()


def test_a_fork_from_before_the_shared_kernels_is_too_old_and_a_renamed_kernel_is_drift(fork):
    text = (fork / QMM).read_text().replace("qmv_warp_shared_kernel", "qmv_warp_kernel")
    (fork / QMM).write_text(text)
    assert state(fork, WORD_PATH) == "drifted"
    (fork / QMM).write_text(text.replace("shared_x", "x_group_shared").replace("scale_tag", "ScaleType"))
    assert {item["state"] for item in pf_json("status", "-C", fork)["patches"]} == {"too-old"}


def test_the_ledger_gets_the_next_number_in_the_kernel_section(mlxcel):
    ledger = mlxcel / OVERLAY / "LOCAL_FIXES.md"
    pf("apply", "-C", mlxcel)
    lines = ledger.read_text().splitlines()
    entry = lines[lines.index("6. **Gather word path.** Text.") + 1]
    assert re.fullmatch(r"8\. \*\*[^*]+\.\*\* .*`mlx/backend/rocm/quantized/qmm.hip`.*", entry)
    edit(ledger, "\n\n## Dropped", "\n9. **Later.** Text.\n\n## Dropped")
    pf("apply", "-C", mlxcel, "--set", "kernels=shared")
    edit(ledger, "\n\n## Runtime", "\n10. **Later still.** Text.\n\n## Runtime")
    pf("apply", "-C", mlxcel, "--set", "kernels=noshared")
    assert re.findall(r"(?m)^(\d+)\. ", ledger.read_text()) == ["1", "2", "3", "6", "8", "10", "4", "7", "5", "9"]
    edit(ledger, "\n10. **Later still.** Text.", "")
    assert "batched_kernel" not in ledger.read_text()
    assert "lacks the number 8" in pf("revert", "-C", mlxcel).stderr
    assert ledger.read_text() == LEDGER.replace("\n\n## Dropped", "\n9. **Later.** Text.\n\n## Dropped")
    pf("apply", "-C", mlxcel)
    assert "lacks" not in pf("revert", "-C", mlxcel).stderr


@pytest.mark.slow
@pytest.mark.parametrize(("helper", "settings"), [("header", []), ("above", PLAIN), exhaustive("none", [])])
def test_check_passes_and_catches_every_mutation(tmp_path, helper, settings):
    repo = write_mlx(tmp_path / "mlx", overlay=helper != "none", helper=helper)
    if helper == "none":  # The call must also do without the batched kernel's own pointers.
        (repo / QMM).write_text((repo / QMM).read_text().replace("_batch_ptr", "_of_batch"))
    result = pf_json("check", "-C", repo, "--backend", "emulator", *settings)
    assert (result["passed"], result["executed"], result["subject"]["stand_in"]) == (True, True, True)
    assert len(result["cases"]) > 700
    assert len(result["mutations"]) >= 4
    assert all(item["caught"] and "error" in item["by"] for item in result["mutations"])
    if tool_named("clang-hip").path:
        assert result["assembly"]["unchanged"] == 9
        assert all(
            item["patched"]["loop_branches"] < item["baseline"]["loop_branches"]
            for item in result["assembly"]["kernels"]
        )


@pytest.mark.slow
def test_check_fails_on_a_read_out_of_bounds_a_survivor_and_a_change_to_other_modes(fork, tmp_path):
    own = shutil.copytree(ROOT / "templates" / WORD_PATH, tmp_path / "own" / WORD_PATH)
    edit(own / "patch.toml", 'text = "0x7"', 'text = "0x0F"')
    pf("apply", "-C", fork, "--set", "kernels=noshared", "--patches", own.parent)
    survived = pf_json("check", "-C", fork, "--patches", own.parent, code=1)
    assert [item["name"] for item in survived["mutations"] if not item["caught"]] == ["sign-bit"]

    edit(fork / QMM, "k < k_end;", "k <= k_end;")
    edit(fork / QMM, "!AFFINE && BITS == 4 && GROUP_SIZE == 32", "!AFFINE && BITS == 4")
    broken = pf_json("check", "-C", fork, code=1)
    assert {item["caught"] for item in broken["mutations"]} == {None}
    failures = str([case for case in broken["cases"] if case["outcome"] == "failed"])
    assert "bad read" in failures or "heap-buffer-overflow" in failures  # With Clang, and without.
    assert "outside the patch" in failures or not tool_named("clang-hip").path


@needs_mlx
def test_the_reference_agrees_with_mlx(tmp_path):
    import mlx.core as mx

    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (252, 32), dtype=np.uint8)
    scales = np.repeat(np.arange(1, 253, dtype=np.uint8)[:, None], 2, axis=1)[1:]
    codes = codes[1:]
    subprocess.run(["c++", f"-I{ROOT}/targets/mlx/harness", HERE / "reference.cpp", "-o", tmp_path / "ref"], check=True)
    ours = subprocess.run(
        [tmp_path / "ref", str(scales.size)], input=codes.tobytes() + scales.tobytes(), capture_output=True
    )
    theirs = mx.dequantize(mx.array(codes.view(np.uint32)), mx.array(scales), mode="mxfp4", dtype=mx.float32)
    assert np.array_equal(np.frombuffer(ours.stdout, np.float32), np.array(theirs).ravel())


@needs_mlx
@pytest.mark.slow
def test_the_rendered_python_test_passes_on_mlx_and_fails_without_the_sign_bit(fork):
    def run():
        command = [sys.executable, RUN_TESTS, fork / "python/tests", "-p", "test_quantized*.py"]
        return read_unittest(subprocess.run(command, capture_output=True, text=True).stderr)

    pf("apply", "-C", fork)
    assert (run().count("passed"), run().problem) == (3, None)
    edit(fork / "python/tests/test_quantized_mxfp4.py", "matmul(x, w_q,", "matmul(x, w_q & 0x77777777,")
    assert (run().count("passed"), run().count("failed")) == (0, 3)


@pytest.mark.slow
@pytest.mark.needs("rustc")
def test_the_rendered_rust_test_compiles_passes_and_fails_with_any_kernel_broken(mlxcel, tmp_path):
    pf("apply", "-C", mlxcel)
    test, rustc = mlxcel / "tests/rocm_mxfp4_quant.rs", ["rustc", "--edition=2024", "-O", "--out-dir", tmp_path]
    subprocess.run([*rustc, "--crate-type=lib", HERE / "mlxcel_core.rs"], check=True)
    subprocess.run([*rustc, "--test", "-Dwarnings", test, "-L", tmp_path, "--extern", "mlxcel_core"], check=True)
    if shutil.which("rustfmt"):
        subprocess.run(["rustfmt", "--edition=2024", "--check", test], check=True)
    for extra, outcome in (
        ({}, "passed"),
        *(({"BROKEN": name}, "failed") for name in ("shared", "batched", "noshared")),
    ):
        output = subprocess.run(
            [tmp_path / test.stem, "--test-threads=1"], env=os.environ | extra, capture_output=True, text=True
        )
        assert [case.outcome for case in read_cargo_test(output.stdout).cases] == [outcome]
