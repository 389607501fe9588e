"""`check` on a kernel of a few lines: what it may claim, and what fails it."""

import shutil

import pytest

from patchforge.build.assemblers import amd_assembler
from tests.helpers import ROOT, edit, pf, pf_json

pytestmark = pytest.mark.slow
needs_clang = pytest.mark.needs("clang-hip")


@pytest.fixture
def patch(toy, isolated):
    """It edits the kernel `scale`, beside which stands `shift`. Both call `load`."""
    folder = shutil.copytree(ROOT / "tests/toy/kernels", isolated / "patches/halved")
    shutil.move(folder / "kernels.cu", toy)
    return folder


def check(toy, code=0):
    return pf_json("check", "halved", "-C", toy, "--backend", "emulator", code=code)


def also_edit_the_helper(patch):
    with (patch / "patch.toml").open("a") as manifest:
        manifest.write('[[edits]]\nfile = "kernels.cu"\naction = "replace"\nfind = "$[return$] x[0]"\n')
        manifest.write('text = "return x[1] +"\n')


@needs_clang
def test_with_no_pattern_only_the_kernels_that_the_patch_edits_may_differ(toy, patch):
    result = check(toy)
    assert (result["execution"], result["assembly"]["held_fixed"], result["cases"][0]["name"]) == ("seen", 1, 'a "b"')
    assert f"gfx1151 ({result['assembly']['compiler']})" in " ".join(pf("results", "show").stdout.split())
    also_edit_the_helper(patch)
    assert check(toy, 1)["assembly"]["problems"] == [
        "shift is outside the patch, but compiles to other code than before"
    ]
    edit(patch / "patch.toml", 'assembly.hip.j2"', 'assembly.hip.j2", changed = "scale|shift"')
    assert check(toy)["assembly"]["held_fixed"] == 0
    assert "does not show that other kernels are unchanged" in pf("results", "show").stdout


@needs_clang
def test_a_patch_that_edits_no_kernel_itself_claims_nothing_of_the_others(toy, patch):
    edit(patch / "patch.toml", 'text = "0.5f * 4.0f + 0.0f * out[1]"', 'text = "0.5f * 4.0f"\nwhen = "false"')
    edit(patch / "patch.toml", 'name = "wrong-factor"', 'name = "wrong-factor"\nwhen = "false"')
    also_edit_the_helper(patch)
    result = check(toy)
    assert (result["assembly"]["held_fixed"], result["execution"]) == (0, "unknown")
    items = pf_json("pr", "halved", "-C", toy, "--out", "pr", code=1)["readiness"]
    assert "no mutation" in next(
        item["detail"] for item in items if item["name"] == "check evidence" and not item["ok"]
    )


@pytest.mark.quick
def test_a_harness_that_lifts_none_of_the_change_says_so(toy, patch):
    edit(patch / "patch.toml", 'function = "scale"', 'function = "unlifted"')
    edit(
        patch / "patch.toml", 'find = "$[0.5f$]", text = "0.6f"', 'function = "scale", find = "$[2.0f$]", text = "3.0f"'
    )
    assert check(toy, code=1)["execution"] == "not-run"


@pytest.mark.quick
def test_a_case_that_starts_and_never_ends_has_failed(toy, patch):
    edit(patch / "check.cpp.j2", "    return 0;", '    cases.start("second");\n    return 0;')
    assert [case["outcome"] for case in check(toy, 1)["cases"][:2]] == ["passed", "failed"]


def test_a_pattern_that_is_none_is_refused(toy, patch):
    edit(patch / "patch.toml", 'assembly.hip.j2"', 'assembly.hip.j2", changed = "("')
    assert "not a regular expression" in check(toy, 2)["error"]


@pytest.mark.parametrize(("file", "old", "new"), [("check.cpp.j2", "== 6", "== 7"), ("patch.toml", "0.6f", "0.50f")])
def test_a_check_is_stale_once_its_harness_or_mutations_change(toy, patch, file, old, new):
    result = check(toy)
    assert pf_json("results", "-C", toy)["stale"] == {}
    edit(patch / file, old, new)
    assert pf_json("results", "-C", toy)["stale"] == {result["id"]: "another harness"}


def test_a_kernel_benchmark_that_fails_keeps_the_patch_from_being_ready(toy, patch):
    (patch / "bench.cpp.j2").write_text("int main(int, char ** argv) { return argv[1][0] == 'p'; }")
    edit(patch / "patch.toml", "[harness]", '[harness]\nbench = "bench.cpp.j2"')
    pf("bench", "halved", "--kernel", "--backend", "emulator", "-C", toy, code=1)
    items = pf_json("pr", "halved", "-C", toy, "--out", "pr", code=1)["readiness"]
    assert [item["detail"][:19] for item in items if item["name"] == "no other failure"] == ["kernel-bench failed"]


def test_a_pass_closes_a_failure_that_the_first_release_stored(toy, patch, released):
    edit(patch / "check.cpp.j2", r'''"a \"b\""''', '"a"')
    edit(patch / "check.cpp.j2", "== 6", "== 7")
    released("check", "halved", "-C", toy, "--backend", "emulator", code=1)
    edit(patch / "check.cpp.j2", "== 7", "== 6")
    check(toy)
    items = pf_json("pr", "halved", "-C", toy, "--out", "pr", code=1)["readiness"]
    assert [item["ok"] for item in items if item["name"] == "check evidence"] == [True]


@needs_clang
def test_a_barrier_costs_no_call_and_a_call_that_stays_is_named(toy, patch):
    edit(toy / "kernels.cu", "    out[0] = load(x) * ", "    __syncthreads();\n    out[0] = load(x) * ")
    assert "stayed a call" not in str(check(toy)["notes"])
    edit(toy / "kernels.cu", "__syncthreads();", "out[1] = sinf(x[0]);")
    has_libraries = "-nogpulib" not in amd_assembler("gfx1151").flags
    assert ("__ocml_sin_f32 stayed a call" in str(check(toy)["notes"])) != has_libraries


def test_a_harness_includes_its_targets_files_and_a_change_to_one_outdates_the_check(toy, patch, isolated):
    shared = next(isolated.glob("patches/**/toy.toml")).with_name("expected.h")
    edit(patch / "check.cpp.j2", "== 6", '== {% include "@target/expected.h" %}')
    assert "expected.h" in pf("check", "halved", "-C", toy, "--backend", "emulator", code=2).stderr
    shared.write_text("6")
    before = check(toy)["subject"]["harnesses"]
    shared.write_text("7")
    assert check(toy, 1)["subject"]["harnesses"] != before
