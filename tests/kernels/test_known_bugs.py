"""Kinds of bug from llama.cpp's history, each in a kernel of a few lines, under `check`."""

import shutil
from pathlib import Path

import pytest

from patchforge.devices import llvm
from tests.helpers import commit_all, edit, pf, pf_json

pytestmark = pytest.mark.slow
BUGS = Path(__file__).parent / "bugs"


@pytest.fixture
def check(tmp_path):
    shutil.copytree(BUGS, tmp_path / "bugs")
    where = ("-C", commit_all(tmp_path / "bugs/checkout"), "--patches", tmp_path / "bugs/patches")

    def run(name, bug, env=None, code=None):
        result = pf_json(
            "check", name, *where, "--set", f"bug={bug}", code=int(bug == "true") if code is None else code, env=env
        )
        return result["conclusion"], any(case["outcome"] == "failed" for case in result["cases"])

    return run


@pytest.mark.parametrize("name", sorted(path.name for path in (BUGS / "patches").iterdir()))
@pytest.mark.parametrize("env", [{}, {"PATCHFORGE_CLANG": "none"}], ids=["clang", "any compiler"])
def test_a_kernel_fails_with_its_bug_and_passes_without(check, name, env):
    assert check(name, "true", env) == ("failed", True)
    assert check(name, "false", env) == ("passed", False)


def test_the_switch_for_other_processors_finds_the_same(check, tmp_path):
    name = "missing-barrier-one-case"
    edit(tmp_path / f"bugs/patches/{name}/check.cpp.j2", "#include", "#define EMULATOR_PORTABLE_SWITCH\n#include")
    env = {"PATCHFORGE_CLANG": "none"}  # Then the harness holds the scheduler.
    assert (check(name, "true", env)[0], check(name, "false", env)[0]) == ("failed", "passed")


def test_a_harness_may_still_define_an_intrinsic_itself(check, tmp_path):
    own = "inline void __syncwarp() { __syncthreads(); }\nstruct int2 { int x, y; };\n"
    edit(tmp_path / "bugs/patches/missing-syncwarp/check.cpp.j2", "{{ arms.patched }}", own + "{{ arms.patched }}")
    assert check("missing-syncwarp", "false")[0] == "passed"


def test_check_finds_a_race_whose_output_is_right(check, tmp_path):
    """Both waves write the same value, so neither order of threads changes the result."""
    if isinstance(missing := llvm.find(), str):
        pytest.skip(missing)
    kernel = tmp_path / "bugs/checkout/ggml/src/ggml-cuda/missing-syncwarp.cu"
    shutil.copy(BUGS / "hidden-race.cu", kernel)
    folder = tmp_path / "bugs/patches/missing-syncwarp"
    edit(folder / "patch.toml", "__syncwarp", "__syncthreads")
    edit(folder / "check.cpp.j2", "<<<1, 32>>>", "<<<1, 64>>>")
    assert check("missing-syncwarp", "false") == ("passed", False)
    assert check("missing-syncwarp", "true") == ("failed", True)
    assert "race: " in pf("results", "show").stdout
    assert check("missing-syncwarp", "true", {"PATCHFORGE_CLANG": "none"}, code=0) == ("passed", False)
    assert "Races on shared memory were not looked for" in pf("results", "show").stdout


def test_lanes_keep_step_only_for_a_patch_that_never_runs_on_nvidia(check, tmp_path):
    if isinstance(missing := llvm.find(), str):
        pytest.skip(missing)
    assert check("missing-syncwarp", "true") == ("failed", True)
    edit(tmp_path / "bugs/patches/missing-syncwarp/patch.toml", "summary", 'backends = ["hip"]\nsummary')
    assert check("missing-syncwarp", "true", code=0) == ("passed", False)
