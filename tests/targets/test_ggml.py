"""ggml's own repository, and patches that go between it and llama.cpp."""

import shutil
import tomllib
from pathlib import Path

import pytest

from patchforge.workspace.targets import load_targets
from tests.helpers import MMQ_FILES, commit_all, contents, edit, git, pf, pf_json, state, status

KERNEL = "int scale(int value) {\n    int factor = 2;\n    return value * factor;\n}\n"
GGML = {
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.14)\nproject(ggml C)\n"
    "set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)\nadd_subdirectory(src)\n"
    "add_executable(test-backend-ops tests/main.c)\ntarget_link_libraries(test-backend-ops ggml)\n",
    "src/CMakeLists.txt": "add_library(ggml SHARED ggml.c)\n",
    "src/ggml.c": KERNEL,
    "include/ggml.h": "int scale(int value);\n",
}
TESTS = """#include <stdio.h>
int scale(int value);
int main(void) {
    int ok = scale(2) == 4;
    printf("  SCALE(n=2): %s\\n  %d/1 tests passed\\n%d/1 backends passed\\n", ok ? "OK" : "FAIL", ok, ok);
    return !ok;
}
"""


def written(root, files):
    for path, text in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return commit_all(root)


@pytest.fixture(autouse=True)
def own_patches(isolated):
    config = isolated / "patchforge.toml"
    config.write_text('patches = ["patches"]\n[build]\nbackend = "cpu"\n' + config.read_text())
    (isolated / "patches").mkdir()


@pytest.fixture
def ggml(tmp_path):
    return written(tmp_path / "ggml", GGML | {"tests/main.c": TESTS})


@pytest.fixture
def outer(tmp_path):
    own = {"include/llama.h": "", "src/llama.cpp": KERNEL, "CMakeLists.txt": "project(llama)\n"}
    return written(tmp_path / "llama", own | {f"ggml/{path}": text for path, text in GGML.items()})


def made_patch(checkout, name, file, old="factor = 2", new="factor = 3", *more):
    edit(checkout / file, old, new)
    pf("new", name, "-C", checkout, *more)
    pf("revert", name, "-C", checkout)


def manifest_of(name):
    return tomllib.loads(Path("patches", name, "patch.toml").read_text())


def test_llama_cpps_own_copy_is_part_of_llama_cpp(ggml, outer):
    assert pf_json("status", "-C", ggml / "src")["target"] == "ggml"
    for folder in ("ggml", "ggml/src"):
        found = pf_json("status", "-C", outer / folder)
        assert (found["target"], found["root"]) == ("llama.cpp", str(outer))


def test_patches_made_in_either_stack_up_in_both(ggml, outer):
    (ggml / "src/extra.h").write_text("#define EXTRA 1\n")
    git(ggml, "add", "-N", "src/extra.h")
    made_patch(ggml, "below", "src/ggml.c")
    pf("apply", "below", "-C", outer)
    edit(outer / "ggml/src/ggml.c", "factor = 3", "factor = 3 + EXTRA")
    pf("new", "above", "-C", outer, "--requires", "below")
    assert [manifest_of(name)["target"] for name in ("below", "above")] == ["ggml", "llama.cpp"]

    pf("apply", "above", "-C", ggml)
    assert contents(ggml / "src") == contents(outer / "ggml/src")
    assert b"3 + EXTRA" in contents(ggml / "src")["ggml.c"]
    for checkout in (ggml, outer):
        assert [state(checkout, name) for name in ("below", "above")] == ["applied"] * 2
        pf("revert", "above", "below", "-C", checkout)
        assert not git(checkout, "diff", "HEAD") and not list(checkout.rglob("extra.h"))


def test_a_patch_on_the_rest_of_llama_cpp_is_foreign(ggml, outer):
    made_patch(outer, "inner", "ggml/src/ggml.c")
    pf("apply", "inner", "-C", outer)
    made_patch(outer, "mixed", "CMakeLists.txt", "llama", "alpaca", "--requires", "inner")
    pf("apply", "mixed", "-C", outer)
    made_patch(outer, "top", "ggml/include/ggml.h", "int value", "int", "--requires", "mixed")

    assert [state(ggml, name) for name in ("inner", "mixed", "top")] == ["applicable", "foreign", "foreign"]
    assert "llama.cpp's CMakeLists.txt" in status(ggml, "mixed", "mixed")["reason"]
    assert "its prerequisite mixed" in pf("apply", "top", "-C", ggml, code=3).stderr
    pf("apply", "-C", ggml)
    assert git(ggml, "diff", "--name-only") == "src/ggml.c"
    pf("revert", "inner", "-C", ggml)
    assert not git(ggml, "diff")


def test_a_patch_keeps_its_targets_paths_when_it_changes_in_the_other(ggml, outer):
    made_patch(outer, "mine", "ggml/src/ggml.c")
    pf("apply", "mine", "-C", ggml)
    edit(ggml / "include/ggml.h", "int value", "int")
    pf("refresh", "mine", "-C", ggml, "--add", "include/ggml.h")
    pf("apply", "mine", "-C", outer)
    assert git(outer, "diff", "--name-only").split() == ["ggml/include/ggml.h", "ggml/src/ggml.c"]

    before = contents(Path("patches"))
    edit(ggml / "tests/main.c", "n=2", "n=two")
    assert "does not hold tests/main.c" in pf("refresh", "mine", "-C", ggml, "--add", "tests", code=3).stderr
    assert contents(Path("patches")) == before


def test_rebase_merges_from_where_the_patch_last_was_when_its_base_is_the_others(ggml, outer):
    made_patch(outer, "mine", "ggml/src/ggml.c")
    pf("apply", "mine", "-C", ggml)
    pf("revert", "-C", ggml)
    edit(ggml / "src/ggml.c", "factor;\n}\n", "factor;\n}\n\nlong scale(long value) {\n    int factor = 2;\n}\n")
    commit_all(ggml)
    assert state(ggml, "mine") == "drifted"
    assert pf_json("rebase", "mine", "-C", ggml)["patches"][0]["outcome"] == "refitted"
    assert (ggml / "src/ggml.c").read_text().startswith(KERNEL.replace("2", "3"))
    assert "ggml/src/ggml.c" in Path("patches/mine/patch.toml").read_text()


def test_ggml_borrows_llama_cpps_settings_under_its_own_paths():
    [layout] = load_targets()["ggml"].layouts
    assert layout.backends["vulkan"].sources == ("src/ggml-vulkan/*",)
    assert {"*.md", "src/ggml-metal/*"} <= set(layout.unbuilt)
    assert layout.units.include_folders == ("include", "src", "src/ggml-cpu", ".")
    assert layout.operation_bench and not layout.bench


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ('borrows = ["test"]', "Add that table"),
        ('shares.gml = { a = "b" }', "Did you mean 'ggml'?"),
        ('shares.ggml = { a = "../b" }', "cannot hold '../b'"),
    ],
)
def test_a_wrong_sharing_is_explained(keys, error):
    Path("patches/targets").mkdir()
    Path("patches/targets/mine.toml").write_text(
        f'name = "mine"\ndescription = ""\nrepository = ""\n[[layouts]]\nname = "a"\nmarkers = [["a"]]\n{keys}\n'
    )
    assert error in pf("list", code=2).stderr


@pytest.mark.slow
def test_each_arm_runs_with_its_own_library_and_nothing_runs_a_model(ggml):
    made_patch(ggml, "wrong", "src/ggml.c")
    cases = pf_json("test", "wrong", "-C", ggml, code=1)["cases"]
    assert {(case["arm"], case["outcome"]) for case in cases} == {("baseline", "passed"), ("patched", "failed")}
    assert "`bench -o OP`" in pf("bench", "wrong", "-C", ggml, code=2).stderr
    made_patch(ggml, "right", "src/ggml.c", "= 2", "= 1 + 1")
    stages = pf_json("run", "right", "-C", ggml, code=1)["results"]  # It compiles to the same code.
    assert [(it["kind"], it["conclusion"]) for it in stages] == [("check", "undecided"), ("test", "undecided")]


@pytest.mark.slow
def test_the_moe_patch_makes_the_same_change_in_both(llama, tmp_path):
    alone = commit_all(shutil.copytree(llama / "ggml", tmp_path / "alone"))
    for checkout in (llama, alone):
        pf("apply", "moe-compact-grid", "-C", checkout)
    assert contents(alone) == contents(llama / "ggml")
    assert git(alone, "diff", "--name-only").split() == sorted(path.removeprefix("ggml/") for path in MMQ_FILES[:2])
    pf("revert", "-C", alone)
    assert not git(alone, "diff")
