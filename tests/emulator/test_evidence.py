"""What counts as evidence that a change is right, where a line that ran could mislead."""

import platform

import pytest

from tests.emulator.commands import DOUBLING, emulate, faults, lines, patched
from tests.helpers import commit_all, edit

pytestmark = pytest.mark.slow
GUARD = "    if (n > 100000) {"
LAUNCH = "    scale_kernel<<<"


def notes(result):
    return " ".join(result["notes"])


@pytest.mark.parametrize(("factor", "conclusion"), [("1", "passed"), ("7", "failed")])
def test_the_baselines_race_hides_no_wrong_result(tiny, factor, conclusion):
    edit(tiny / "gpu/reverse.cu", "__syncthreads();", "__syncwarp();")
    commit_all(tiny)
    patched(tiny, "reverse.cu", "= row[n", f"= (n > 32 ? {factor} : 1) * row[n")
    result = emulate(tiny, code=int(conclusion != "passed"))
    assert (result["conclusion"], result["shared_failures"], faults(result)) == (conclusion, [], [])
    assert {kind for kind, _ in faults(result, "upstream_faults")} == {"race"}
    assert not any("race" in case["detail"] for case in result["cases"])


@pytest.mark.parametrize(("factor", "conclusion"), [("1", "passed"), ("7", "failed")])
def test_a_kernel_goes_on_after_the_baselines_division_by_zero_as_on_a_gpu(tiny, factor, conclusion):
    divisions = ("i % zero", "unsigned(i) / zero", "i / long(zero)", "size_t(i) % zero")
    unused = "int zero = n - n; volatile long kept;" + "".join(f"kept = {it};" for it in divisions)
    edit(tiny / "gpu/scale.cu", GUARD, f"    {unused}\n{GUARD}")
    commit_all(tiny)
    patched(tiny, "scale.cu", DOUBLING, f"y[i] = {factor} * (x[i] + x[i]);")
    result = emulate(tiny, code=int(conclusion != "passed"))
    assert (result["conclusion"], result["shared_failures"], faults(result)) == (conclusion, [], [])
    assert {kind for kind, _ in faults(result, "upstream_faults")} == {"division"}


@pytest.mark.parametrize(("line", "kinds"), [(GUARD, {"division"}), (LAUNCH, {"division", "crash"})])
def test_a_new_division_by_zero_fails_and_on_the_host_it_may_crash(tiny, line, kinds):
    patched(tiny, "scale.cu", line, f"    volatile int kept = n / (n - n);\n{line}")
    expected = kinds if platform.machine() == "x86_64" else {"division"}
    assert {kind for kind, _ in faults(emulate(tiny, code=1))} == expected


def test_a_change_that_a_failing_case_runs_too_has_not_passed(tiny):
    edit(tiny / "gpu/scale.cu", DOUBLING, f"{DOUBLING} if (n == 100)\n y[i] = 0;")
    commit_all(tiny)
    edit(tiny / "gpu/scale.cu", "100)\n y[i] = 0;", "100)\n y[i] = 5;")
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    result = emulate(tiny, code=1)
    assert (result["conclusion"], lines(result)) == ("undecided", {20: "ran", 21: "unknown"})
    assert "would hide a wrong result" in notes(result)
    assert emulate(tiny, "--", "-p", "n=64")["conclusion"] == "passed"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (GUARD, f"#ifdef __GFX12__\n    no C++ at all\n#endif\n{GUARD}"),
        ("    if (i >= n) {", "#ifdef __GFX12__\n    if (i > n) {\n#else\n    if (i >= n) {\n#endif"),
        ("#ifdef __GFX9__", "#if defined(__GFX9__) || defined(__GFX12__)"),
        (f"#ifdef __GFX9__\n    y[i] = x[i] << 1;\n#else\n    {DOUBLING}\n#endif", f"    {DOUBLING}"),
    ],
    ids=["new branch", "new branch before the old code", "wider condition", "branch removed"],
)
def test_an_if_that_changes_nothing_for_this_gpu_did_not_run(tiny, old, new):
    patched(tiny, "scale.cu", old, new)
    result = emulate(tiny, code=1)
    assert (result["conclusion"], set(lines(result).values())) == ("undecided", {"not-compiled"})


def test_an_if_that_now_takes_the_other_branch_ran(tiny):
    patched(tiny, "scale.cu", "#ifdef __GFX9__", "#ifdef __HIP_DEVICE_COMPILE__")
    assert lines(emulate(tiny)) == {17: "ran"}


def test_host_code_does_not_see_the_macros_of_the_device(tiny):
    edit(tiny / "gpu/scale.cu", "constexpr int", "#ifdef __GFX11__\n#define RDNA3\n#endif\nconstexpr int")
    commit_all(tiny)
    patched(tiny, "scale.cu", LAUNCH, f"#ifdef RDNA3\n    n += 0;\n#else\n    n = 1;\n#endif\n{LAUNCH}")
    result = emulate(tiny, code=1)
    assert result["conclusion"] == "failed" and {"ran", "not-compiled"} <= set(lines(result).values())


def test_a_kernel_with_launch_bounds_is_compiled_even_if_it_never_runs(tiny):
    kernel = "__launch_bounds__(64, 1)\nstatic __global__ void idle(int * y) {\n    y[0] = 1;\n}\n"
    patched(tiny, "scale.cu", "void scale(", kernel + "void scale(")
    assert set(lines(emulate(tiny, "-o", "SCALE", code=1)).values()) == {"not-run"}


@pytest.mark.parametrize(("call", "state"), [("", "not-run"), ("store(0);", "ran")])
@pytest.mark.parametrize("kind", ["int", "auto"])
def test_a_lambdas_body_ran_only_if_it_was_called(tiny, kind, call, state):
    patched(tiny, "scale.cu", GUARD, f"    auto store = [&]({kind} value) {{\n y[i] = value;\n }}; {call}\n{GUARD}")
    assert lines(emulate(tiny))[15] == state


def test_a_hand_edit_beside_a_patch_is_tested_against_another_commit(tiny):
    patched(tiny, "scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    edit(tiny / "gpu/sum.cu", "= total;", "= total * 5;")
    result = emulate(tiny, "--baseline", "HEAD", code=1)
    assert (result["new_failures"], lines(result)) == (["SUM(n=32)"], {8: "ran", 20: "ran"})
    assert "gpu/sum.cu that no patch makes" in notes(result)
    assert "edits to gpu/sum.cu. To test those, add --baseline HEAD" in notes(emulate(tiny))


def test_a_file_that_is_not_built_is_said_to_have_no_effect(tiny):
    (tiny / "flags.cmake").write_text("add_compile_definitions(FAST)\n")
    edit(tiny / "gpu/scale.cu", DOUBLING, "y[i] = x[i] + x[i];")
    assert "had no effect: flags.cmake" in notes(emulate(tiny, "--baseline", "HEAD"))


def test_a_sample_has_the_case_that_the_change_adds(tiny):
    edit(tiny / "tests/expected.h", '{"SUM",', '{"SCALE", OP_SCALE, 1000}, {"SUM",')
    patched(tiny, "scale.cu", DOUBLING, "y[i] = n == 1000 ? 0 : 2 * x[i];")
    assert emulate(tiny, "--sample", "1", code=1)["new_failures"] == ["SCALE(n=1000)"]
