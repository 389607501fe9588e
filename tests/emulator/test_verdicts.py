"""`test --backend emulator` on a backend of four kernels: what passes, what fails, and whose fault it is."""

import shutil

import pytest

from tests.emulator.commands import DOUBLING, emulate, faults, lines, patched, refused
from tests.helpers import commit_all, contents, edit, pf, pf_json

pytestmark = pytest.mark.slow


@pytest.mark.quick
def test_a_hand_edit_passes_with_no_operation_named_and_no_witness_written(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    before = contents(tiny)
    result = emulate(tiny)
    assert (result["conclusion"], result["level"], result["execution"]) == ("passed", "emulated", "seen")
    assert (result["only"], lines(result)) == ("SCALE", {20: "ran"})
    assert [result["suites"]["patched"][key] for key in ("passed", "failed", "unsupported")] == [2, 0, 1]
    assert not result.get("comparisons") and contents(tiny) == before


@pytest.mark.parametrize(
    ("file", "old", "new", "fault"),
    [
        ("scale.cu", "i >= n", "i > n", ("bad write", "gpu/scale.cu:20")),
        ("scale.cu", DOUBLING, "y[i] = 2 * x[i] + 0 * x[i - 1];", ("bad read", "gpu/scale.cu:20")),
        ("scale.cu", DOUBLING, "y[i] = 2 * x[i] + 0 * (n * 100000000);", ("overflow", "gpu/scale.cu:20")),
        ("scale.cu", DOUBLING, "y[i] = 2 * x[i]; *(volatile int *) 8 = 0;", ("crash", "gpu/scale.cu:20")),
        ("scale.cu", "threads = 64", "threads = 2048", ("launch", "gpu/scale.cu:25")),
        ("reverse.cu", "n * sizeof(int)", "(n - 1) * sizeof(int)", ("bad write", "gpu/reverse.cu:5")),
        ("reverse.cu", "__syncthreads();", "__syncwarp();", ("race", "gpu/reverse.cu:5")),
    ],
)
def test_a_fault_fails_the_patch_and_names_its_line(tiny, file, old, new, fault):
    patched(tiny, file, old, new)
    result = emulate(tiny, code=1)
    assert result["conclusion"] == "failed" and fault in faults(result)
    assert fault[1] in pf("results", "show").stdout


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("scale.cu", DOUBLING, "y[i] = 3 * x[i];"),
        ("scale.cu", DOUBLING, "y[i] += 2 * x[i];"),
        ("scale.cu", DOUBLING, "__shared__ int zero; y[i] = 2 * x[i] + zero;"),
        ("scale.cu", DOUBLING, "y[i] = i == 64 ? y[0] + 384 : 2 * x[i];"),
        ("sum.cu", "distance, 32", "distance, 16"),
        ("dispatch.cu", "n <= 1024", "n <= 64"),
    ],
    ids=["wrong", "unwritten memory", "unwritten shared memory", "order of blocks", "shuffle's width", "unsupported"],
)
def test_a_wrong_result_fails_the_patch(tiny, file, old, new):
    patched(tiny, file, old, new)
    result = emulate(tiny, "-o", "SCALE,SUM", code=1)
    assert result["conclusion"] == "failed" and (result["new_failures"] or result["newly_unsupported"])


def test_the_baselines_fault_is_listed_apart_and_hides_no_new_one(tiny):
    patched(tiny, "shift.cu", "const int i = threadIdx.x;", "const int t = threadIdx.x;\n    const int i = t;")
    result = emulate(tiny)
    assert (faults(result), faults(result, "upstream_faults")) == ([], [("bad read", "gpu/shift.cu:7")])
    edit(tiny / "gpu/shift.cu", "? next : 0;", "? next : 0 * x[n + 1];")
    pf("refresh", "mine", "-C", tiny)
    assert faults(emulate(tiny, code=1)) == [("bad read", "gpu/shift.cu:8")]


def test_a_worse_access_on_the_line_of_the_baselines_fault_is_new(tiny):
    patched(tiny, "shift.cu", "x[i + 1];", "x[i + 1] + 0 * x[i - 1];")
    assert faults(emulate(tiny, code=1)) == [("bad read", "gpu/shift.cu:6")]


def test_the_baselines_bad_read_stays_its_own_when_another_line_of_the_function_does_it_too(tiny):
    patched(tiny, "shift.cu", "? next : 0;", "? next + 0 * x[i + 1] : 0;")
    assert faults(emulate(tiny)) == []


def test_the_baselines_fault_is_not_new_in_a_case_that_only_the_change_has(tiny):
    edit(tiny / "tests/expected.h", '{"SUM",', '{"SHIFT", OP_SHIFT, 16}, {"SUM",')
    patched(tiny, "shift.cu", "? next : 0;", "? next + 0 : 0;")
    result = emulate(tiny, "--", "-p", "n=16")
    assert (faults(result), faults(result, "upstream_faults")) == ([], [("bad read", "gpu/shift.cu:6")])


@pytest.mark.parametrize(
    ("small", "is_new"),
    [("careful<<<1, n>>>(x, y, n)", False), ("hipMemset(y + n - 1, 0, 4), shift_kernel<<<1, n - 1>>>(x, y, n)", True)],
)
def test_a_kernel_keeps_its_own_fault_when_the_change_sends_more_cases_to_it(tiny, small, is_new):
    careful = "{\n    y[threadIdx.x] = threadIdx.x + 1 < n ? x[threadIdx.x + 1] : 0;\n}"
    source = tiny / "gpu/shift.cu"
    edit(source, "void shift(", f"static __global__ void careful(const int * x, int * y, int n) {careful}\nvoid shift(")
    edit(source, "    shift_kernel<<<1, n>>>", f"    if (n <= 32) {small};\n    else shift_kernel<<<1, n>>>")
    patched(commit_all(tiny), "shift.cu", "n <= 32", "n <= 16")
    result = emulate(tiny, "--", "-p", "n=32", code=int(is_new))
    assert faults(result, "new_faults" if is_new else "upstream_faults") == [("bad read", "gpu/shift.cu:6")]


def test_a_case_that_the_baseline_fails_is_no_evidence(tiny):
    edit(tiny / "gpu/sum.cu", "distance = 16", "distance = 8")
    commit_all(tiny)
    patched(tiny, "sum.cu", "= total;", "= total + 0;")
    result = emulate(tiny, "-o", "SUM,SCALE", code=1)
    assert (result["conclusion"], result["shared_failures"]) == ("undecided", ["SUM(n=32)"])


def test_a_patch_that_mends_the_baselines_failure_passes(tiny):
    edit(tiny / "gpu/sum.cu", "distance = 16", "distance = 8")
    commit_all(tiny)
    patched(tiny, "sum.cu", "distance = 8", "distance = 16")
    assert lines(emulate(tiny)) == {5: "ran"}


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [("y[i] = 0;", "y[i] = 1;", "not-run"), ("value + 1", "value + 2", "not-run"), ("<< 1", "<< 2", "not-compiled")],
)
def test_a_patch_none_of_whose_lines_ran_has_not_passed(tiny, old, new, state):
    patched(tiny, "scale.cu", old, new)
    result = emulate(tiny, "-o", "SCALE", code=1)
    assert (result["conclusion"], result["execution"], *lines(result).values()) == ("undecided", "not-run", state)


def test_each_patch_of_several_must_run(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    patched(tiny, "scale.cu", "value + 1", "value + 2", "idle")
    result = emulate(tiny, code=1)
    assert lines(result) == {6: "not-run", 20: "ran"} and "No line of idle ran" in result["notes"][-1]


def test_a_constant_counts_when_code_that_ran_uses_it(tiny):
    patched(tiny, "scale.cu", "threads = 64", "threads = 32")
    assert lines(emulate(tiny)) == {3: "used"}


def test_a_wave64_device_takes_its_own_branch(tiny):
    patched(tiny, "scale.cu", "<< 1", "<< 2")
    assert emulate(tiny, "--arch", "gfx906", code=1)["new_failures"] == ["SCALE(n=100)", "SCALE(n=64)"]
    assert "gfx1151" in refused(tiny, "--arch", "sm_90")


def test_lanes_that_count_on_lockstep_pass_with_a_remark(tiny):
    patched(tiny, "reverse.cu", "__syncthreads();", "if (n > 32) __syncthreads();")
    result = emulate(tiny)
    assert faults(result, "lockstep") == [("lockstep", "gpu/reverse.cu:7")]
    assert "NVIDIA's need a __syncwarp" in pf("results", "show").stdout


def test_lockstep_is_found_when_the_first_blocks_have_no_work(tiny):
    edit(tiny / "gpu/reverse.cu", "<<<1,", "<<<5,")
    patched(tiny, "reverse.cu", "__syncthreads();", "if (blockIdx.x != 2) return; if (n > 32) __syncthreads();")
    assert faults(emulate(tiny), "lockstep") == [("lockstep", "gpu/reverse.cu:7")]


def test_a_race_in_a_later_block_is_named_once_the_case_fails(tiny):
    edit(tiny / "gpu/reverse.cu", "<<<1,", "<<<5,")
    patched(tiny, "reverse.cu", "__syncthreads();", "if (blockIdx.x != 2) return; __syncwarp();")
    assert ("race", "gpu/reverse.cu:5") in faults(emulate(tiny, code=1))


def test_a_failure_that_may_come_from_lockstep_says_so(tiny):
    shuffles = "if (threadIdx.x % 2) total += __shfl_xor(total, distance);\n else total += __shfl_xor(total, distance);"
    patched(tiny, "sum.cu", "total += __shfl_xor(total, distance, 32);", shuffles)
    assert emulate(tiny, code=1)["emulated"]["lockstep_failures"] == ["SUM(n=32)"]
    assert "lack of lockstep" in pf("results", "show").stdout


@pytest.mark.parametrize(
    "use", ["__builtin_amdgcn_ds_permute(1, 2);", "__builtin_amdgcn_ds_swizzle(1, 0xc000);", 'asm volatile("v_nop");']
)
def test_what_the_emulator_lacks_is_not_the_patchs_fault(tiny, use):
    patched(tiny, "scale.cu", DOUBLING, f"{DOUBLING} {use}")
    said = refused(tiny)
    assert "the emulator lacks" in said and "scale.cu:20" in said
    assert pf_json("results", "list")["results"] == []


def test_code_that_does_not_compile_is_the_patchs_fault(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = 2 * z[i];")
    assert "the patched arm failed to build:\ngpu/scale.cu:20" in refused(tiny, code=1)


def test_only_what_changed_is_compiled_again(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] * 2;")

    def compiled():
        return [arm["compiled"] for arm in pf_json("build", "-C", tiny, "--backend", "emulator")["arms"]]

    compiled()
    assert compiled() == [0, 0]
    edit(tiny / "gpu/scale.cu", "x[i] * 2;", "x[i] * 2 + 0;")
    assert compiled() == [0, 1]


def test_a_sample_is_drawn_from_the_cases_that_reach_the_patch(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    manifest = isolated / "patches/mine/patch.toml"
    manifest.write_text(manifest.read_text() + '[reached_by]\ncases = "n=64"\n')
    for size in ("64", "100"):
        edit(manifest, "n=64", f"n={size}")
        cases = emulate(tiny, "--sample", "2")["cases"]
        assert {case["name"] for case in cases if case["outcome"] == "passed"} == {f"SCALE(n={size})"}
    assert emulate(tiny)["suites"]["patched"]["passed"] == 2
    edit(manifest, "n=100", "(")
    assert "not a regular expression" in refused(tiny)


def test_an_operation_is_found_under_the_name_that_this_tree_has_for_it(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    targets = isolated / "patches/targets"
    own = shutil.copytree(targets, isolated / "targets")
    targets.unlink()
    edit(own.rename(targets) / "tiny.toml", '"test-backend-ops"', '"test-backend-ops", synonyms = [["MUL1", "SCALE"]]')
    edit(isolated / "patches/mine/patch.toml", "summary", 'operations = ["MUL1"]\nsummary')
    assert emulate(tiny)["suites"]["patched"]["passed"] == 2


def test_a_sample_says_that_it_is_one(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    assert emulate(tiny, "--sample", "1")["emulated"]["left_out"] == 1
    assert "This is a sample: 1 more" in pf("results", "show").stdout
    assert emulate(tiny, "--", "-p", "n=64")["suites"]["patched"]["passed"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "SCAEL"], "'SCALE'"),
        (["--", "-p", "("], "not a regular expression"),
        (["--", "-p", "n=7$"], "no case of SCALE matches"),
        (["--", "--output", "sql"], "cannot pass on"),
        (["-DNO_SUCH=1"], "tests no macro NO_SUCH"),
    ],
)
def test_bad_input_names_its_cause(tiny, arguments, cause):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    assert cause in refused(tiny, *arguments)


@pytest.mark.quick
def test_a_missing_clang_names_the_packages(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    assert "apt install clang-19 llvm-19 libclang-rt-19-dev" in refused(tiny, env={"PATCHFORGE_CLANG": "g++"})


def test_run_without_a_gpu_runs_the_patched_code_and_the_pr_folder_shows_it(tiny, isolated):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    *_, tests = pf_json("run", "mine", "-C", tiny, "--backend", "emulator")["results"]
    assert (tests["kind"], tests["level"], tests["execution"]) == ("test", "emulated", "seen")
    items = {it["name"]: it for it in pf_json("pr", "mine", "-C", tiny, "--out", "pr", code=1)["readiness"]}
    assert not items["test evidence"]["ok"] and "from CPU emulator, not" in items["test evidence"]["detail"]
    text = (isolated / "pr/PR.md").read_text()
    assert "### CPU emulator" in text and "On an emulated gfx1151" in text and "| gpu/scale.cu | ran | 20 |" in text


def test_an_emulated_failure_stays_open_after_a_narrower_pass(tiny):
    patched(tiny, "scale.cu", "i >= n", "i > n")
    failed = emulate(tiny, code=1)
    emulate(tiny, "--", "-p", "n=64")
    items = {it["name"]: it for it in pf_json("pr", "mine", "-C", tiny, "--out", "pr", code=1)["readiness"]}
    assert items["test evidence"]["detail"] == f"failed on CPU emulator ({failed['id']})"
    assert "--backend emulator" in items["test evidence"]["command"]


@pytest.mark.parametrize(("refused_from", "is_loss"), [(64, False), (8, True)])
def test_to_refuse_cases_is_a_loss_only_if_one_of_them_passed(tiny, refused_from, is_loss):
    edit(tiny / "gpu/scale.cu", DOUBLING, "y[i] = (n > 64 ? 3 : 2) * x[i];")
    commit_all(tiny)
    patched(tiny, "dispatch.cu", "n <= 1024", f"n <= {refused_from}")
    result = emulate(tiny, "-o", "SCALE", code=(0, 1))
    assert result["suites"]["baseline"]["failed"] and not result["new_failures"]
    assert (bool(result["newly_unsupported"]), result["conclusion"] == "failed") == (is_loss, is_loss)
