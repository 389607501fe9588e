"""Kinds of bug from llama.cpp's history, each in a kernel of a few lines, under `check`."""

import shutil
from pathlib import Path

import pytest

from tests.helpers import commit_all, edit, pf_json

pytestmark = pytest.mark.slow
BUGS = Path(__file__).parent / "bugs"


@pytest.fixture
def check(tmp_path):
    shutil.copytree(BUGS, tmp_path / "bugs")
    where = ("-C", commit_all(tmp_path / "bugs/checkout"), "--patches", tmp_path / "bugs/patches")

    def run(name, bug, env=None):
        result = pf_json("check", name, *where, "--set", f"bug={bug}", code=int(bug == "true"), env=env)
        return result["conclusion"], any(case["outcome"] == "failed" for case in result["cases"])

    return run


@pytest.mark.parametrize("name", sorted(path.name for path in (BUGS / "patches").iterdir()))
def test_a_kernel_fails_with_its_bug_and_passes_without(check, name):
    assert check(name, "true") == ("failed", True)
    assert check(name, "false") == ("passed", False)


def test_the_switch_for_other_processors_finds_the_same(check, tmp_path):
    name = "missing-barrier-one-case"
    edit(tmp_path / f"bugs/patches/{name}/check.cpp.j2", "#include", "#define EMULATOR_PORTABLE_SWITCH\n#include")
    assert (check(name, "true")[0], check(name, "false")[0]) == ("failed", "passed")


def test_a_harness_may_still_define_an_intrinsic_itself(check, tmp_path):
    own = "inline void __syncwarp() { __syncthreads(); }\nstruct int2 { int x, y; };\n"
    edit(tmp_path / "bugs/patches/missing-syncwarp/check.cpp.j2", "{{ arms.patched }}", own + "{{ arms.patched }}")
    assert check("missing-syncwarp", "false")[0] == "passed"
