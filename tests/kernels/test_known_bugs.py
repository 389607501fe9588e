"""Kinds of bug from llama.cpp's history, each in a kernel of a few lines, under `check`."""

import re
import shutil
from pathlib import Path

import pytest

from tests.helpers import commit_all, edit, git, pf, pf_json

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


def test_check_finds_a_race_whose_output_is_right(check, tmp_path, with_clang):
    """Both waves write the same value, so neither order of threads changes the result."""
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


@pytest.mark.parametrize("lines_above", [0, 200])
def test_a_race_counts_unless_the_baseline_has_it_on_the_same_lines(tmp_path, with_clang, lines_above):
    shutil.copytree(BUGS, tmp_path / "bugs")
    folder, path = tmp_path / "bugs/patches/missing-syncwarp", "ggml/src/ggml-cuda/missing-syncwarp.cu"
    shutil.copy(BUGS / "two-arms.cpp.j2", folder / "check.cpp.j2")
    edit(folder / "patch.toml", "__syncwarp", "__syncthreads")
    kernel = tmp_path / "bugs/checkout" / path
    kernel.write_text("\n" * lines_above + (BUGS / "hidden-race.cu").read_text())
    command = ("check", "missing-syncwarp", "-C", commit_all(tmp_path / "bugs/checkout"), "--patches", folder.parent)
    detail = pf_json(*command, code=1)["cases"][0]["detail"]
    places = re.findall(rf"{path}:(\d+) `(.*?)`", detail)
    lines = ["", *kernel.read_text().splitlines()]
    assert len(places) == 2 and all(lines[int(number)].strip() == text for number, text in places), detail

    edit(kernel, "__syncthreads();", ";")
    edit(kernel, "__shared__ int shared;", "__shared__ int shared; __syncthreads();")
    git(kernel.parent, "commit", "-qam", "Race in both arms")
    assert pf_json(*command)["conclusion"] == "passed"


def test_a_patch_that_only_moves_the_lifted_lines_does_not_pass(check, tmp_path):
    manifest = tmp_path / "bugs/patches/missing-syncwarp/patch.toml"
    edit(manifest, '"replace"\nfind = "$[int * y$])"\ntext = "int * const y"', '"insert-before"\ntext = "int a;\\n"')
    assert check("missing-syncwarp", "false", code=1) == ("undecided", False)


def test_lanes_keep_step_only_for_a_patch_that_never_runs_on_nvidia(check, tmp_path, with_clang):
    assert check("missing-syncwarp", "true") == ("failed", True)
    edit(tmp_path / "bugs/patches/missing-syncwarp/patch.toml", "summary", 'backends = ["hip"]\nsummary')
    assert check("missing-syncwarp", "true", code=0) == ("passed", False)
